"""The default model from UTF-8 bytes to logits in one call: for a short text, Python between the kernels costs most."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.dense import linear, rectified_layer
from lightning_swem.kernels.ngrams import hash_ngrams, ngram_logits
from lightning_swem.kernels.pooling import pool_wide_words
from lightning_swem.kernels.runtime import kernel
from lightning_swem.kernels.scan import normalise, scan


class Model(NamedTuple):
    """The kernels take it as a plain tuple, which Numba unpacks sooner."""

    characters: np.ndarray  # these six as in `scan.py`
    slots: np.ndarray
    spelling: np.ndarray
    bounds: np.ndarray
    words: int
    unknown: int
    table: np.ndarray  # (vocabulary, width), at least `LANES` wide
    hidden: np.ndarray  # (2 * width + 1, units): see `rectified_layer`
    output: np.ndarray  # (labels, units)
    bias: np.ndarray  # (labels,)
    ngrams: np.ndarray  # (buckets, labels)
    order: int
    edges: bool
    ngram_scale: float


@kernel
def score_texts(data: np.ndarray, offsets: np.ndarray, model: tuple, logits: np.ndarray) -> bool:
    """Write the `logits` (texts, labels), unless a character is new to `characters`. Returns whether it did."""
    characters, slots, spelling, bounds, words, unknown, table, hidden, output, bias = model[:10]
    ngrams, order, edges, ngram_scale = model[10:]
    count, width = len(logits), table.shape[1]
    cells, ends, ids = np.empty(2 * len(data), np.uint16), np.empty(count, np.int64), np.empty(2 * len(data), np.int32)
    if normalise(data, offsets, characters, cells, ends, ids):
        return False
    starts = np.empty(count + 1, np.int64)
    scan(cells, ends, slots, spelling, bounds, words, unknown, ids, starts)

    pooled = np.empty((2, count, width), np.float32)
    no_noise, no_winners = bias[:0], ids[:0].reshape(0, 0)
    pool_wide_words(0, count, table, ids, starts, no_noise, ids[:0], pooled[0], pooled[1], no_winners)
    features = np.empty((count, 2 * width), np.float32)
    for text in range(count):
        length = np.float32(max(starts[text + 1] - starts[text], 1))
        for column in range(width):
            features[text, column] = pooled[0, text, column] / length
        for column in range(width):
            features[text, width + column] = pooled[1, text, column]

    of_head = linear(rectified_layer(features, hidden), output, bias)
    hashed, hashed_starts = hash_ngrams(ids, starts, order, len(ngrams), edges)
    of_ngrams = ngram_logits(ngrams, hashed, hashed_starts)
    for text in range(count):
        for label in range(len(bias)):
            logits[text, label] = of_head[text, label] + np.float32(ngram_scale) * of_ngrams[text, label]
    return True


@kernel
def best_label(text: bytes, model: tuple) -> int:
    """The index of one text's highest logit; -1 if `score_texts` gave none, or one that is not finite."""
    offsets, logits = np.empty(2, np.int64), np.empty((1, len(model[9])), np.float32)
    offsets[0], offsets[1] = 0, len(text)
    if not score_texts(np.frombuffer(text, np.uint8), offsets, model, logits):
        return -1
    best = 0
    for label in range(logits.shape[1]):
        if not np.isfinite(logits[0, label]):
            return -1
        if logits[0, label] > logits[0, best]:
            best = label
    return best
