"""Kernels that rank labels under each of fastText's losses, with its rounding and its order among ties."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.fasttext_words import Dictionary, InputMatrix, mean_rows
from lightning_swem.kernels.runtime import F32, I32, I64, inner, kernel
from lightning_swem.kernels.scoring import score_text

SOFTMAX, TABLE, TREE, SIGMOID = range(4)  # the activations; only our own models use the exact sigmoid
EPSILON = np.float32(1e-5)  # fastText adds it to each probability before taking the logarithm
NOT_FINITE = -1  # in place of a count of labels

# fastText reads the sigmoid from a table. Ours has one more entry at each end, for the scores beyond the edges.
_STEPS = 512
_EDGE = np.float32(8)
SIGMOID_TABLE = np.r_[0, 1 / (1 + np.exp(-np.linspace(-8, 8, _STEPS + 1))), 1].astype(np.float32)
_ONE = np.float32(1)
_PRUNED_LOGIT = np.float32(-30)  # of a label whose path in the tree falls under `EPSILON`

# Each row's top-k labels (rows, k + 1), their probabilities (rows, k + 1), and how many of them are valid (rows,).
Ranking = tuple[I32, F32, I64]


class OutputLayer(NamedTuple):
    weights: F32  # (labels, dim)
    children: I32  # (labels - 1, 2) from `huffman_tree`, or empty under another loss
    activation: int


@kernel
def huffman_tree(counts: I64) -> I32:
    """Return the children of nodes `labels`, `labels + 1` and so on up to the root. `counts` must descend."""
    labels = len(counts)
    children = np.empty((labels - 1, 2), np.int32)
    sums = np.zeros(labels - 1, np.int64)
    leaf = labels - 1
    merged = 0
    for node in range(labels - 1):
        for side in range(2):
            if leaf >= 0 and (merged == node or counts[leaf] < sums[merged]):
                children[node, side] = leaf
                sums[node] += counts[leaf]
                leaf -= 1
            else:
                children[node, side] = labels + merged
                sums[node] += sums[merged]
                merged += 1
    return children


# A min-heap of values with their labels. Labels often tie under the sigmoid table, and fastText then gives them in the
# order that C++'s heap leaves, so this heap moves its items in exactly the same way.
@inner
def _sift_up(values: F32, labels: I32, hole: int, value: np.float32, label: int) -> None:
    while hole:
        parent = (hole - 1) >> 1
        if values[parent] <= value:
            break
        values[hole] = values[parent]
        labels[hole] = labels[parent]
        hole = parent
    values[hole] = value
    labels[hole] = label


@inner
def _pop(values: F32, labels: I32, last: int) -> None:
    """Move the least item to the index `last`, as `std::pop_heap` does."""
    value = values[last]
    label = labels[last]
    values[last] = values[0]
    labels[last] = labels[0]
    hole = 0
    while 2 * hole + 1 < last:
        child = 2 * hole + 1
        if child + 1 < last and values[child + 1] <= values[child]:
            child += 1
        values[hole] = values[child]
        labels[hole] = labels[child]
        hole = child
    _sift_up(values, labels, hole, value, label)


@inner
def _push(values: F32, labels: I32, size: int, value: np.float32, label: int) -> int:
    """Add an item, drop the least if that fills the arrays, and return the heap's new size."""
    _sift_up(values, labels, size, value, label)
    if size + 1 < len(values):
        return size + 1
    _pop(values, labels, size)
    return size


@inner
def _sort(values: F32, labels: I32, size: int) -> None:
    for last in range(size - 1, 0, -1):
        _pop(values, labels, last)


@inner
def _are_finite(scores: F32) -> bool:
    total = np.float32(0)
    for label in range(len(scores)):
        total += scores[label]
    return np.isfinite(total)


@inner
def _table_index(score: np.float32) -> np.uint32:
    step = np.int32((min(max(score, -_EDGE), _EDGE) + _EDGE) * np.float32(_STEPS / 2 / _EDGE))
    return np.uint32(step + (score >= -_EDGE) + (score > _EDGE))


@inner
def _activate(scores: F32, activation: int) -> None:
    """Turn one text's scores into probabilities, in place."""
    if activation == TABLE:
        for label in range(len(scores)):
            scores[label] = SIGMOID_TABLE[_table_index(scores[label])]
    elif activation == SIGMOID:
        for label in range(len(scores)):
            scores[label] = _ONE / (_ONE + np.exp(-scores[label]))
    else:
        largest = scores[_last_argmax(scores)]
        total = np.float32(0)
        for label in range(len(scores)):
            scores[label] = np.exp(scores[label] - largest)
            total += scores[label]
        for label in range(len(scores)):
            scores[label] /= total


@inner
def _last_argmax(values: np.ndarray) -> int:
    """Return the last of the tied best labels, which is the one that a heap of size 1 keeps."""
    best = 0
    largest = values[0]
    for label in range(len(values)):
        if values[label] >= largest:
            best = label
            largest = values[label]
    return best


@kernel
def _empty_ranking(rows: int, k: int) -> Ranking:
    return np.zeros((rows, k + 1), np.int32), np.zeros((rows, k + 1), np.float32), np.empty(rows, np.int64)


@kernel
def rank_scores(scores: F32, activation: int, epsilon: float, k: int, threshold: float) -> Ranking:
    """Rank labels by their `scores` (rows, labels), which are overwritten. Probabilities get `epsilon` added."""
    labels, values, counts = _empty_ranking(len(scores), k)
    for row in range(len(scores)):
        row_scores = scores[row]
        if not _are_finite(row_scores):
            counts[row] = NOT_FINITE
            continue
        _activate(row_scores, activation)
        heap = values[row]
        heap_labels = labels[row]
        size = 0
        first = _last_argmax(row_scores) if k == 1 else 0  # this spares the heap hundreds of ties at zero
        for label in range(first, first + 1 if k == 1 else len(row_scores)):
            value = row_scores[label] + np.float32(epsilon)
            if row_scores[label] >= np.float32(threshold) and (size < k or value >= heap[0]):
                size = _push(heap, heap_labels, size, value, label)
        _sort(heap, heap_labels, size)
        counts[row] = size
    return labels, values, counts


@kernel
def _rank_leaves(vectors: F32, weights: F32, children: I32, k: int, threshold: float) -> Ranking:
    """Search the tree depth first, and leave a path once it falls under the threshold or the `k` best so far."""
    labels, values, counts = _empty_ranking(len(vectors), k)
    leaves = len(weights)
    least = np.float32(threshold) + EPSILON
    nodes = np.empty(leaves + 1, np.int64)  # a stack
    paths = np.empty(leaves + 1, np.float32)  # the probability of reaching each of its nodes
    for row in range(len(vectors)):
        heap = values[row]
        heap_labels = labels[row]
        size = 0
        nodes[0] = 2 * leaves - 2
        paths[0] = 1
        depth = 1
        while depth:
            depth -= 1
            node = nodes[depth]
            path = paths[depth]
            if path < least or (size == k and path < heap[0]):
                continue
            if node < leaves:
                size = _push(heap, heap_labels, size, path, node)
                continue
            fork = np.uint64(node - leaves)
            score = np.float32(0)
            for column in range(vectors.shape[1]):
                score += weights[fork, column] * vectors[row, column]
            if not np.isfinite(score):
                size = NOT_FINITE
                break
            right = _ONE / (_ONE + np.exp(-score))
            right_first = int(right > 0.5)  # the more probable child goes on top, which prunes the most
            nodes[depth + right_first] = children[fork, 1]
            paths[depth + right_first] = path * (right + EPSILON)
            nodes[depth + 1 - right_first] = children[fork, 0]
            paths[depth + 1 - right_first] = path * (np.float64(_ONE - right) + EPSILON)
            depth += 2
        _sort(heap, heap_labels, size)
        counts[row] = size
    return labels, values, counts


@kernel
def rank_vectors(vectors: F32, output: OutputLayer, k: int, threshold: float) -> Ranking:
    """Rank labels for sentence `vectors` (rows, dim), with exactly fastText's probabilities."""
    weights, children, activation = output
    if activation == TREE:
        return _rank_leaves(vectors, weights, children, k, threshold)
    scores = linear(vectors, weights, np.zeros(len(weights), np.float32))
    return rank_scores(scores, activation, np.float64(EPSILON), k, threshold)


@kernel
def rank_text(
    text: bytes, dictionary: Dictionary, matrix: InputMatrix, output: OutputLayer, k: int, threshold: float
) -> tuple:
    """Return one text's labels, their probabilities in float64 and their count, in one compiled call."""
    data = np.frombuffer(text, np.uint8)
    offsets = np.zeros(2, np.int64)
    offsets[1] = len(text)
    # For a literal `False`, Numba would compile `mean_rows` a second time.
    vectors, counts = mean_rows(data, offsets[:1], offsets[1:], np.bool_(False), dictionary, matrix)  # type: ignore[arg-type]
    ranking = rank_vectors(vectors, output, k, threshold)
    if counts[0, 0] == 0:  # a text without any row gets no label
        ranking[2][0] = 0
    return _first_row(ranking)


@kernel
def rank_own_text(text: bytes, tables: SimpleNamespace, activation: int, k: int, threshold: float) -> tuple:
    """Do as `rank_text` for a model of ours. The count is `NOT_FINITE` if `score_text` gives no logits."""
    logits = np.empty((1, len(tables.value[0].bias)), np.float32)
    if score_text(text, tables, logits, np.bool_(False)) < 0:
        logits[0, 0] = np.nan
    return _first_row(rank_scores(logits, activation, np.float64(0), k, threshold))


@kernel
def _first_row(ranking: Ranking) -> tuple:
    labels, values, counts = ranking
    count = max(counts[0], 0)
    return labels[0, :count], values[0, :count].astype(np.float64), counts[0]


@kernel
def tree_logits(vectors: F32, weights: F32, children: I32) -> F32:
    """Return the log-probabilities (texts, labels) of a hierarchical softmax."""
    logits = np.full((len(vectors), len(weights)), _PRUNED_LOGIT)
    labels, values, counts = _rank_leaves(vectors, weights, children, len(weights), np.float64(0))
    for row in range(len(logits)):
        if counts[row] == NOT_FINITE:
            logits[row, 0] = np.nan
        for rank in range(counts[row]):
            logits[row, labels[row, rank]] = np.log(values[row, rank])
    return logits


@kernel
def round_to_steps(scores: F32, table: F32) -> None:
    """Replace each score by its step's entry in `table[0]`, and a row's best score by that in `table[1]`."""
    steps = np.empty(scores.shape[1], np.uint32)
    for row in range(len(scores)):
        if _are_finite(scores[row]):
            for label in range(len(steps)):
                steps[label] = _table_index(scores[row, label])
            for label in range(len(steps)):
                scores[row, label] = table[0, steps[label]]
            best = _last_argmax(steps)
            scores[row, best] = table[1, steps[best]]
