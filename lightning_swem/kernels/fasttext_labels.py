"""From sentence vectors to labels, by each of fastText's losses, with its roundings and its order among ties."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.fasttext_words import mean_rows
from lightning_swem.kernels.runtime import F32, I32, I64, kernel

SOFTMAX, TABLE, TREE, SIGMOID = range(4)  # what makes probabilities of the scores; the last is for our own models
FLOOR = np.float32(1e-5)  # fastText adds it to each probability, to take the logarithm
NOT_FINITE = -1  # in place of a count of labels

_STEPS, _EDGE = 512, 8
_SIGMOIDS = (1 / (1 + np.exp(-np.linspace(-_EDGE, _EDGE, _STEPS + 1)))).astype(np.float32)
_ONE = np.float32(1)
_LEFT_OUT = np.float32(-30)  # the logit of a label whose path in the tree falls under the floor


class Output(NamedTuple):
    """The kernels take it as a plain tuple."""

    weights: F32  # (labels, width)
    children: I32  # (labels - 1, 2): see `huffman_tree`; no rows under another loss
    activation: int


@kernel
def huffman_tree(counts: I64) -> np.ndarray:
    """The children of nodes `labels`, `labels + 1` and so on up to the root. The labels come commonest first."""
    labels = len(counts)
    children, sums = np.empty((labels - 1, 2), np.int32), np.zeros(labels - 1, np.int64)
    leaf, inner = labels - 1, 0
    for node in range(labels - 1):
        for side in range(2):
            if leaf >= 0 and (inner == node or counts[leaf] < sums[inner]):
                children[node, side], sums[node], leaf = leaf, sums[node] + counts[leaf], leaf - 1
            else:
                children[node, side], sums[node], inner = labels + inner, sums[node] + sums[inner], inner + 1
    return children


# A heap with the least value on top. Labels often tie under the table, and their order is then that which the heap of
# the C++ library leaves, so this one moves its items just as that does.
@kernel
def _rise(values: F32, labels: I32, hole: int, value: np.float32, label: int) -> None:
    while hole and values[(hole - 1) >> 1] > value:
        values[hole], labels[hole], hole = values[(hole - 1) >> 1], labels[(hole - 1) >> 1], (hole - 1) >> 1
    values[hole], labels[hole] = value, label


@kernel
def _move_least_to(values: F32, labels: I32, last: int) -> None:
    value, label, hole = values[last], np.int64(labels[last]), np.int64(0)
    values[last], labels[last] = values[0], labels[0]
    while 2 * hole + 1 < last:
        child = 2 * hole + 1
        if child + 1 < last and values[child + 1] <= values[child]:
            child += 1
        values[hole], labels[hole], hole = values[child], labels[child], child
    _rise(values, labels, hole, value, label)


@kernel
def _offer(values: F32, labels: I32, size: int, value: np.float32, label: int) -> int:
    """The heap keeps one place free. Returns its new size."""
    _rise(values, labels, size, value, label)
    if size + 1 < len(values):
        return size + 1
    _move_least_to(values, labels, size)
    return size


@kernel
def _sort(values: F32, labels: I32, size: int) -> None:
    for last in range(size - 1, 0, -1):
        _move_least_to(values, labels, last)


@kernel
def activate(scores: F32, activation: int) -> bool:
    """Make probabilities of one text's scores, in place. Returns whether they were finite."""
    largest, total = scores[0], np.float32(0)
    for label in range(len(scores)):
        largest, total = max(largest, scores[label]), total + scores[label]
    if not np.isfinite(total):
        return False
    total = np.float32(0)
    for label in range(len(scores)):
        score = scores[label]
        if activation == SOFTMAX:
            scores[label] = np.exp(score - largest)
        elif activation == SIGMOID:
            scores[label] = _ONE / (_ONE + np.exp(-score))
        elif abs(score) > _EDGE:
            scores[label] = score > 0
        else:
            scores[label] = _SIGMOIDS[int((score + np.float32(_EDGE)) * np.float32(_STEPS / 2 / _EDGE))]
        total += scores[label]
    for label in range(len(scores) if activation == SOFTMAX else 0):
        scores[label] /= total
    return True


@kernel
def rank_scores(scores: F32, activation: int, floor: float, k: int, threshold: float) -> tuple:
    """Each row's `k` likeliest labels and their probabilities plus `floor`, as (rows, k + 1) arrays, and their count.

    It spoils the `scores` (rows, labels).
    """
    values, labels = np.zeros((len(scores), k + 1), np.float32), np.zeros((len(scores), k + 1), np.int32)
    counts = np.empty(len(scores), np.int64)
    for row in range(len(scores)):
        own, heap, heap_labels, size = scores[row], values[row], labels[row], np.int64(0)
        if not activate(own, activation):
            counts[row] = NOT_FINITE
            continue
        for label in range(len(own)):
            value = own[label] + np.float32(floor)
            if own[label] >= np.float32(threshold) and (size < k or value >= heap[0]):
                size = _offer(heap, heap_labels, size, value, label)
        _sort(heap, heap_labels, size)
        counts[row] = size
    return labels, values, counts


@kernel
def _rank_leaves(vectors: F32, weights: F32, children: I32, k: int, threshold: float) -> tuple:
    """As `rank_scores`. It leaves a path once that is under the threshold, or under the `k` best so far."""
    values, labels = np.zeros((len(vectors), k + 1), np.float32), np.zeros((len(vectors), k + 1), np.int32)
    counts, leaves, least = np.empty(len(vectors), np.int64), len(weights), np.float32(threshold) + FLOOR
    nodes, shares = np.empty(leaves + 1, np.int64), np.empty(leaves + 1, np.float32)
    for row in range(len(vectors)):
        heap, heap_labels, size, waiting = values[row], labels[row], np.int64(0), 1
        nodes[0], shares[0] = 2 * leaves - 2, 1
        while waiting:
            waiting -= 1
            node, share = nodes[waiting], shares[waiting]
            if share < least or (size == k and share < heap[0]):
                continue
            if node < leaves:
                size = _offer(heap, heap_labels, size, share, node)
                continue
            inner, score = np.uint64(node - leaves), np.float32(0)
            for column in range(vectors.shape[1]):
                score += weights[inner, column] * vectors[row, column]
            if not np.isfinite(score):
                size = NOT_FINITE
                break
            second = _ONE / (_ONE + np.exp(-score))
            sooner = int(second > 0.5)  # the likelier child goes first, which rules out the most
            nodes[waiting + sooner], shares[waiting + sooner] = children[inner, 1], share * (second + FLOOR)
            nodes[waiting + 1 - sooner] = children[inner, 0]
            shares[waiting + 1 - sooner] = share * (np.float64(_ONE - second) + FLOOR)
            waiting += 2
        _sort(heap, heap_labels, size)
        counts[row] = size
    return labels, values, counts


@kernel
def rank_vectors(vectors: F32, output: tuple, k: int, threshold: float) -> tuple:
    """As `rank_scores`, with fastText's very numbers."""
    weights, children, activation = output
    if activation == TREE:
        return _rank_leaves(vectors, weights, children, k, threshold)
    scores = linear(vectors, weights, np.zeros(len(weights), np.float32))
    return rank_scores(scores, activation, np.float64(FLOOR), k, threshold)


@kernel
def rank_text(text: bytes, dictionary: tuple, matrix: tuple, output: tuple, k: int, threshold: float) -> tuple:
    """For one text in one call: its labels, their probabilities in float64, and their count."""
    offsets = np.zeros(2, np.int64)
    offsets[1] = len(text)
    vectors, rows = mean_rows(np.frombuffer(text, np.uint8), offsets, np.bool_(False), dictionary, matrix)
    labels, values, counts = rank_vectors(vectors, output, k, threshold)
    count = counts[0] if rows[0, 0] else 0
    wide = np.empty(max(count, 0), np.float64)
    for place in range(count):
        wide[place] = values[0, place]
    return labels[0, : len(wide)], wide, count


@kernel
def logits_of(vectors: F32, output: tuple, as_odds: bool) -> np.ndarray:
    """(texts, labels): a softmax's scores. Under another loss, the logarithms of its probabilities or odds."""
    weights, children, activation = output
    if activation == TREE:
        logits = np.full((len(vectors), len(weights)), _LEFT_OUT)
        labels, values, counts = _rank_leaves(vectors, weights, children, len(weights), np.float64(0))
        for row in range(len(logits)):
            logits[row, 0] = np.nan if counts[row] == NOT_FINITE else _LEFT_OUT
            for place in range(counts[row]):
                logits[row, labels[row, place]] = np.log(values[row, place])
        return logits
    logits = linear(vectors, weights, np.zeros(len(weights), np.float32))
    for row in range(len(logits) if activation == TABLE else 0):
        is_finite = activate(logits[row], activation)
        for label in range(len(weights)):
            # Of tied labels, fastText's best is the last. So a later one gets a larger part of the floor.
            share = min(np.float64(logits[row, label]), 1 - FLOOR) + FLOOR * (label + 0.5) / len(weights)
            logits[row, label] = np.log(np.float32(share / (1 - share) if as_odds else share)) if is_finite else np.nan
    return logits
