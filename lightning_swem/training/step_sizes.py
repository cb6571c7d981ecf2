"""Scales each n-gram weight's learning rate by its naive-Bayes ratio and, in the sparse n-gram channel, by its IDF.

Wang and Manning (2012) scale a linear model's features by these ratios. Scaling the steps has a like effect, and leaves
the model as it is.
"""

from itertools import pairwise

import numpy as np
import torch

from lightning_swem.kernels.ngrams import count_ngrams, distinct_values, hash_ngrams
from lightning_swem.kernels.runtime import F32
from lightning_swem.kernels.sparse_ngrams import Index
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.text.ragged import Ragged
from lightning_swem.training.cooccurrence import COLUMN_BITS, Counts
from lightning_swem.training.threads import lend_threads

_RATIO_POWER = 0.4  # of the naive-Bayes ratio; the IDF has the rest
_PSEUDO_COUNT = 2  # smooths the ratio
_MIN_RATIO = 0.05
_TOKENS_AT_ONCE = 1 << 18
_WEIGHTS_AT_ONCE = 1 << 17  # so that a block stays in the CPU's cache
_CELLS_AT_ONCE = 1 << 20  # with thousands of labels, arrays of all weights would be the peak of a run's memory


def hashed_step_sizes(config: ModelConfig, texts: Ragged, classes: np.ndarray, weights: F32 | None) -> torch.Tensor:
    """Return how far each bucket moves the log-odds of each class against the rest, either way (buckets, labels)."""
    labels = config.num_labels
    counts = np.zeros((config.ngram_buckets, labels), np.float32)
    if weights is None:
        weights = np.ones(len(texts), np.float32)
    cuts = np.unique(np.searchsorted(texts.offsets[:-1], np.arange(0, len(texts.ids), _TOKENS_AT_ONCE)))
    for first, last in pairwise([*cuts, len(texts)]):
        chunk = texts.take(np.arange(first, last))
        ngrams = hash_ngrams(chunk.ids, chunk.offsets, config.ngram_order, len(counts), config.ngram_edges)
        count_ngrams(*distinct_values(*ngrams), classes[first:last], weights[first:last], counts)

    table = torch.from_numpy(counts)
    totals = torch.from_numpy(np.einsum("bc->c", counts, dtype=np.float64) + 1)
    priors = (totals / totals.sum()).float()
    with lend_threads():  # beside a busy process, torch's threads would wait at each of these small operations
        for block in table.split(max(1, _WEIGHTS_AT_ONCE // labels)):
            smoothed = block + labels * priors  # by as many rows as there are classes, in which the bucket says nothing
            rest = (smoothed @ torch.ones_like(priors))[:, None].sub(smoothed).clamp(min=1e-6)
            block.copy_((smoothed / rest).log_().sub_(priors.logit(1e-7)).abs_())
    return table


def sparse_step_sizes(index: Index, kinds: list[Counts], documents: int, labels: int) -> F32:
    """Return (weights, 1), about 1 for a usual n-gram. Among the `documents`, a text counts once for each label."""
    lengths = np.diff(index.starts)
    columns = index.columns[: lengths.sum()]
    cells = (index.keys.astype(np.int64) << COLUMN_BITS).repeat(lengths)
    cells |= columns
    totals, idf = np.ones((2, len(lengths)), np.float32)  # of each row's n-gram
    joint = np.zeros(len(columns), np.float32)  # how often each weight's n-gram occurs with its label
    for kind in kinds:
        if not len(kind.cells) or not len(columns):
            continue
        starts = kind.key_starts()
        counts = np.add.reduceat(kind.counts, starts).astype(float)
        rows, is_found = _find(index.keys, kind.cells[starts] >> COLUMN_BITS)
        totals[rows] = counts[is_found]
        idf[rows] = _normalise(1 + np.log((1 + documents) / (1 + counts.clip(max=documents))), counts)[is_found]
        for chunk in _slices(len(kind.cells)):
            places, is_found = _find(cells, kind.cells[chunk])
            joint[places] = kind.counts[chunk][is_found]
    del cells

    if labels > 1 and joint.any():
        sizes = _ratios(joint, totals.repeat(lengths), columns)
        sizes **= _RATIO_POWER
        sizes *= (idf ** (1 - _RATIO_POWER)).repeat(lengths)
    else:
        sizes = idf.repeat(lengths)
    return np.pad(sizes, (0, len(index.columns) - len(sizes)), constant_values=1)[:, None]


def _ratios(joint: F32, totals: F32, columns: np.ndarray) -> F32:
    """Return how far each weight's n-gram moves its label's log-odds, either way. This overwrites the `totals`."""
    by_column = np.ones(columns.max() + 1)
    for chunk in _slices(len(joint)):
        by_column += np.bincount(columns[chunk], joint[chunk], len(by_column))
    priors = (by_column / (by_column.sum() + 1)).astype(np.float32)
    for chunk in _slices(len(joint)):
        prior = priors[columns[chunk]]
        smoothed = joint[chunk] + _PSEUDO_COUNT * prior
        odds = smoothed / np.maximum(totals[chunk] + _PSEUDO_COUNT - smoothed, 1e-3)
        totals[chunk] = np.abs(np.log(odds * ((1 - prior) / prior)))
    return _normalise(totals, joint) + _MIN_RATIO


def _slices(size: int) -> list[slice]:
    return [slice(start, start + _CELLS_AT_ONCE) for start in range(0, size, _CELLS_AT_ONCE)]


def _find(known: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in sorted `known` of those `queries` that it has, and a mask of those queries."""
    places = np.searchsorted(known, queries).clip(max=len(known) - 1)
    is_found = known[places] == queries
    return places[is_found], is_found


def _normalise(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Scale the values to a root mean square of 1, where each counts so many times."""
    return values / max(float(np.sqrt((values * values * counts).sum() / counts.sum())), 1e-3)
