"""Scores texts with the default model, from UTF-8 bytes to logits, in one call: the fast path.

It chains the kernels that `inference/network.py` calls one by one. For a short text, Python between them costs most.
"""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.dense import add_channel, damp, lane_linear, project_words
from lightning_swem.kernels.lanes import borrow, box
from lightning_swem.kernels.ngrams import distinct_values, hash_ngrams, ngram_logits
from lightning_swem.kernels.pooling import pool_wide_words
from lightning_swem.kernels.runtime import F32, I64, U8, exact_kernel
from lightning_swem.kernels.scan import SLACK, normalise, scan
from lightning_swem.kernels.sparse_ngrams import Index, WordCache, sparse_ngram_sums
from lightning_swem.kernels.words import count_known, whole_words


class FastModel(NamedTuple):
    """The tokenizer, the head, any hashed n-gram table and the calibration."""

    scanner: tuple  # the scanner's `scanning_arrays`
    table: F32  # (vocabulary, width), at least `LANES` wide
    hidden: F32  # (2 * width + 1, units): see `to_lane_layout`
    output: F32  # (units + 1, labels or more): likewise
    head_weight: float
    bias: F32  # (labels,)
    shrinks: bool
    damping: float
    is_distinct: bool  # the config's `distinct_ngrams`
    ngram_table: F32 = np.empty((0, 0), np.float32)  # (buckets, labels)
    order: int = 0
    edges: bool = False
    ngram_weight: float = 0.0


class SparseNgrams(NamedTuple):
    """The sparse n-gram channel."""

    lookup: Index
    weight: F32
    cache: WordCache
    bias: F32  # (labels,)
    channel_weight: float


class Projection(NamedTuple):
    """What `project_words` needs to fill the table of a model with frozen word vectors."""

    vectors: F32
    weights: F32
    is_filled: np.ndarray


@exact_kernel
def score_texts(
    data: U8, offsets: I64, model: FastModel, sparse: SparseNgrams | None, projection: Projection | None, logits: F32
) -> bool:
    """Write the `logits` (texts, labels) and return True, unless the scanner has yet to learn one of the characters."""
    characters, slots, spelling, bounds, words, unknown, first_byte = model.scanner
    count, labels = logits.shape
    cells = np.empty(2 * len(data) + SLACK, np.uint16)
    ends = np.empty(count, np.int64)
    if normalise(data, offsets, characters, cells, ends, np.empty(len(data) // 2, np.int32)):
        return False
    ids = np.empty(2 * ends[-1] if count else 0, np.int32)
    starts = np.empty(count + 1, np.int64)
    scan(cells, ends, slots, spelling, bounds, words, unknown, first_byte, ids, starts)

    for text in range(count):
        for label in range(labels):
            logits[text, label] = model.bias[label]
    if sparse is not None:
        sums = np.empty_like(logits)
        coverage = np.empty(count, np.float32)
        sparse_ngram_sums(0, count, ids, starts, sparse.lookup, sparse.weight, sparse.cache, sums, coverage)
        for text in range(count):
            for label in range(labels):
                sums[text, label] += sparse.bias[label]
        ids, starts = whole_words(ids, starts, first_byte, unknown)
        add_channel(logits, sums, sparse.channel_weight, coverage, starts, model.shrinks)

    if projection is not None:
        project_words(ids[: starts[-1]], projection.vectors, projection.weights, model.table, projection.is_filled)
    width = model.table.shape[1]
    pooled = np.empty((2, count, width), np.float32)
    no_factors = model.bias[:0]
    no_ids = ids[:0]
    bags, bag_starts = distinct_values(ids, starts) if model.is_distinct else (ids, starts)
    pool_wide_words(
        0, count, model.table, bags, bag_starts, no_factors, no_ids, pooled[0], pooled[1], no_ids.reshape(0, 0)
    )
    features = np.empty((count, 2 * width), np.float32)
    for text in range(count):
        length = np.float32(max(bag_starts[text + 1] - bag_starts[text], 1))
        for column in range(width):
            features[text, column] = pooled[0, text, column] / length
        for column in range(width):
            features[text, width + column] = pooled[1, text, column]
    head_logits = lane_linear(lane_linear(features, model.hidden, 0.0), model.output, -np.inf)
    known = count_known(ids, starts, unknown)
    add_channel(logits, head_logits, model.head_weight, known, starts, model.shrinks)

    if model.order:
        rows, row_offsets = hash_ngrams(ids, starts, model.order, len(model.ngram_table), model.edges)
        if model.is_distinct:
            rows, row_offsets = distinct_values(rows, row_offsets)
        sums = ngram_logits(model.ngram_table, rows, row_offsets)
        add_channel(logits, sums, model.ngram_weight, known, starts, model.shrinks)
    if model.damping:
        damp(logits, model.damping)
    return True


@exact_kernel
def box_tables(model: FastModel, sparse: SparseNgrams | None, projection: Projection | None) -> SimpleNamespace:
    """Return the `tables` of `score_text`. Python must keep the arguments for as long as it uses those."""
    return box((borrow(model), borrow(sparse), borrow(projection)))


@exact_kernel
def score_text(text: bytes, tables: SimpleNamespace, logits: F32, subtracts_max: bool | np.bool_) -> int:
    """Write one text's `logits` (1, labels), and return their argmax: -1 if there are none, or one is not finite.

    With `subtracts_max`, it also takes the first step of a softmax.
    """
    offsets = np.zeros(2, np.int64)
    offsets[1] = len(text)
    data = np.frombuffer(text, np.uint8)
    model, sparse, projection = tables.value
    if not score_texts(data, offsets, model, sparse, projection, borrow(logits)):
        return -1
    best = 0
    for label in range(logits.shape[1]):
        if not np.isfinite(logits[0, label]):
            return -1
        if logits[0, label] > logits[0, best]:
            best = label
    if subtracts_max:
        highest = logits[0, best]
        for label in range(logits.shape[1]):
            logits[0, label] -= highest
    return best
