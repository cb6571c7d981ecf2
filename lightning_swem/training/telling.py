"""Step sizes for the spelling channel, so that a weight moves as fast as its run is rare, and tells of its label.

They do what scaling the features would do, by inverse document frequency and by naive-Bayes ratios (Wang and Manning,
2012), and leave the model as it is.
"""

import numpy as np

from lightning_swem.kernels.lexicon import Index
from lightning_swem.training.cooccurrence import COLUMN_BITS, Counts

_BY_RATIO = 0.4  # the power of the naive-Bayes ratio; rarity has the rest
_IMAGINED_ROWS, _LEAST_RATIO = 2, 0.05
_CELLS_AT_ONCE = 1 << 20  # with thousands of labels, arrays of all weights would be the peak of a run's memory


def step_sizes(index: Index, kinds: list[Counts], documents: int, labels: int) -> np.ndarray:
    """(weights, 1) float32, about 1 for a usual run. In `documents`, a text counts once for each label."""
    lengths = np.diff(index.starts)
    columns = index.columns[: lengths.sum()]
    totals, rarities = np.ones((2, len(lengths)), np.float32)
    kinds = [kind for kind in kinds if len(kind.cells) and len(columns)]
    for kind in kinds:
        counts = np.add.reduceat(kind.counts, firsts := kind.firsts).astype(float)
        rarity = 1 + np.log((1 + documents) / (1 + counts.clip(max=documents)))
        rows, is_there = _places(index.keys, kind.cells[firsts] >> COLUMN_BITS)
        totals[rows], rarities[rows] = counts[is_there], _in_usual_units(rarity, counts)[is_there]
    met = _counts_by_weight(index.keys, lengths, columns, kinds)
    if labels > 1 and met.any():
        sizes = _ratios(met, totals.repeat(lengths), columns)
        sizes **= _BY_RATIO
        sizes *= (rarities ** (1 - _BY_RATIO)).repeat(lengths)
    else:
        sizes = rarities.repeat(lengths)
    return np.pad(sizes, (0, len(index.columns) - len(sizes)), constant_values=1)[:, None]


def _counts_by_weight(keys: np.ndarray, lengths: np.ndarray, columns: np.ndarray, kinds: list[Counts]) -> np.ndarray:
    """(weights,): how often each weight's run occurs with its label."""
    cells = (keys.astype(np.int64) << COLUMN_BITS).repeat(lengths)
    cells |= columns
    met = np.zeros(len(cells), np.float32)
    for kind in kinds:
        for start in range(0, len(kind.cells), _CELLS_AT_ONCE):
            part = slice(start, start + _CELLS_AT_ONCE)
            places, is_there = _places(cells, kind.cells[part])
            met[places] = kind.counts[part][is_there]
    return met


def _ratios(met: np.ndarray, totals: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(weights,): how far each run moves its label's log-odds, either way. It overwrites the runs' `totals`."""
    by_column = np.ones(columns.max() + 1)
    for start in range(0, len(met), _CELLS_AT_ONCE):
        part = slice(start, start + _CELLS_AT_ONCE)
        by_column += np.bincount(columns[part], met[part], len(by_column))
    shares = (by_column / (by_column.sum() + 1)).astype(np.float32)
    for start in range(0, len(met), _CELLS_AT_ONCE):
        part = slice(start, start + _CELLS_AT_ONCE)
        share = shares[columns[part]]
        given = met[part] + _IMAGINED_ROWS * share
        odds = given / np.maximum(totals[part] + _IMAGINED_ROWS - given, 1e-3)
        totals[part] = np.abs(np.log(odds * ((1 - share) / share)))
    return _in_usual_units(totals, met) + _LEAST_RATIO


def _places(known: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where those of the `wanted` are that are known, and which they are."""
    places = np.searchsorted(known, wanted).clip(max=len(known) - 1)
    return places[is_there := known[places] == wanted], is_there


def _in_usual_units(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return values / max(float(np.sqrt((values * values * counts).sum() / counts.sum())), 1e-3)
