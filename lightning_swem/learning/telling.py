"""Step sizes for the spelling channel, so that a weight moves as fast as its run is rare, and tells of its label.

They do what scaling the features would do, by inverse document frequency and by naive-Bayes ratios (Wang and Manning,
2012), and leave the model as it is.
"""

import numpy as np

from lightning_swem.kernels.lexicon import Index
from lightning_swem.learning.cooccurrence import COLUMN_BITS, Counts

_BY_RATIO = 0.4  # the power of the naive-Bayes ratio; rarity has the rest
_IMAGINED_ROWS, _LEAST_RATIO = 2, 0.05


def step_sizes(index: Index, kinds: list[Counts], documents: int, labels: int) -> np.ndarray:
    """(weights, 1) float32, about 1 for a usual run. In `documents`, a text counts once for each label."""
    lengths = np.diff(index.starts)
    cells = (index.keys.astype(np.int64) << COLUMN_BITS).repeat(lengths) | index.columns[: lengths.sum()]
    totals, rarities, met = *np.ones((2, len(lengths)), np.float32), np.zeros(len(cells), np.float32)
    for kind in (kind for kind in kinds if len(kind.cells) and len(cells)):
        counts = np.add.reduceat(kind.counts, firsts := kind.firsts).astype(float)
        rarity = 1 + np.log((1 + documents) / (1 + counts.clip(max=documents)))
        rows, is_there = _places(index.keys, kind.cells[firsts] >> COLUMN_BITS)
        totals[rows], rarities[rows] = counts[is_there], _in_usual_units(rarity, counts)[is_there]
        places, is_there = _places(cells, kind.cells)
        met[places] = kind.counts[is_there]
    sizes = rarities.repeat(lengths)
    if labels > 1 and met.any():
        columns = index.columns[: len(cells)]
        shares = ((by_column := np.bincount(columns, met) + 1) / (by_column.sum() + 1)).astype(np.float32)
        given = met + _IMAGINED_ROWS * shares[columns]
        odds = given / np.maximum(totals.repeat(lengths) + _IMAGINED_ROWS - given, 1e-3)
        ratios = _in_usual_units(np.abs(np.log(odds * ((1 - shares) / shares)[columns])), met) + _LEAST_RATIO
        sizes *= (ratios / sizes) ** _BY_RATIO
    return np.pad(sizes, (0, len(index.columns) - len(sizes)), constant_values=1)[:, None]


def _places(known: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where those of the `wanted` are that are known, and which they are."""
    places = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return places[is_there := known[places] == wanted], is_there


def _in_usual_units(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return values / max(float(np.sqrt((values * values * counts).sum() / counts.sum())), 1e-3)
