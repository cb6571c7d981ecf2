"""From sentence vectors to labels, by each of fastText's losses, with its roundings and its order among ties."""

from typing import Any, NamedTuple

import numpy as np

from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.fasttext_words import mean_rows
from lightning_swem.kernels.inner import inner
from lightning_swem.kernels.runtime import F32, I32, I64, kernel
from lightning_swem.kernels.scoring import OFFSET, score_text

SOFTMAX, TABLE, TREE, SIGMOID = range(4)  # what makes probabilities of the scores; the last is for our own models
FLOOR = np.float32(1e-5)  # fastText adds it to each probability, to take the logarithm
NOT_FINITE = -1  # in place of a count of labels

_STEPS, _EDGE = 512, np.float32(8)
SIGMOIDS = np.r_[0, 1 / (1 + np.exp(-np.linspace(-_EDGE, _EDGE, _STEPS + 1, dtype=float))), 1].astype(np.float32)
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
    leaf, joined = labels - 1, 0
    for node in range(labels - 1):
        for side in range(2):
            if leaf >= 0 and (joined == node or counts[leaf] < sums[joined]):
                children[node, side], sums[node], leaf = leaf, sums[node] + counts[leaf], leaf - 1
            else:
                children[node, side], sums[node], joined = labels + joined, sums[node] + sums[joined], joined + 1
    return children


# A heap with the least value on top. Labels often tie under the table, and their order is then that which the heap of
# the C++ library leaves, so this one moves its items just as that does.
@inner
def _rise(values: F32, labels: I32, hole: int, value: np.float32, label: int) -> None:
    while hole and values[(hole - 1) >> 1] > value:
        values[hole], labels[hole], hole = values[(hole - 1) >> 1], labels[(hole - 1) >> 1], (hole - 1) >> 1
    values[hole], labels[hole] = value, label


@inner
def _move_least_to(values: F32, labels: I32, last: int) -> None:
    value, label, hole = values[last], labels[last], 0
    values[last], labels[last] = values[0], labels[0]
    while 2 * hole + 1 < last:
        child = 2 * hole + 1
        if child + 1 < last and values[child + 1] <= values[child]:
            child += 1
        values[hole], labels[hole], hole = values[child], labels[child], child
    _rise(values, labels, hole, value, label)


@inner
def _offer(values: F32, labels: I32, size: int, value: np.float32, label: int) -> int:
    """The heap keeps one place free. Returns its new size."""
    _rise(values, labels, size, value, label)
    if size + 1 < len(values):
        return size + 1
    _move_least_to(values, labels, size)
    return size


@inner
def _sort(values: F32, labels: I32, size: int) -> None:
    for last in range(size - 1, 0, -1):
        _move_least_to(values, labels, last)


@inner
def _are_finite(scores: F32) -> bool:
    total = np.float32(0)
    for label in range(len(scores)):
        total += scores[label]
    return np.isfinite(total)


@inner
def _step(score: np.float32) -> Any:
    """Its place in `SIGMOIDS`."""
    within = np.int32((min(max(score, -_EDGE), _EDGE) + _EDGE) * np.float32(_STEPS / 2 / _EDGE))
    return np.uint32(within + (score >= -_EDGE) + (score > _EDGE))


@inner
def _activate(scores: F32, activation: int) -> None:
    """Make probabilities of one text's scores, in place."""
    if activation == TABLE:
        for label in range(len(scores)):
            scores[label] = SIGMOIDS[_step(scores[label])]
    elif activation == SIGMOID:
        for label in range(len(scores)):
            scores[label] = _ONE / (_ONE + np.exp(-scores[label]))
    else:
        largest, total = scores[_last_best(scores)], np.float32(0)
        for label in range(len(scores)):
            scores[label] = np.exp(scores[label] - largest)
            total += scores[label]
        for label in range(len(scores)):
            scores[label] /= total


@inner
def _last_best(values: Any) -> int:
    """Of tied labels, a heap for one keeps the last."""
    best, largest = 0, values[0]
    for label in range(len(values)):
        if values[label] >= largest:
            best, largest = label, values[label]
    return best


@kernel
def rank_scores(scores: F32, activation: int, floor: float, k: int, threshold: float) -> tuple:
    """Each row's `k` likeliest labels and their probabilities plus `floor`, as (rows, k + 1) arrays, and their count.

    It spoils the `scores` (rows, labels).
    """
    values, labels = np.zeros((len(scores), k + 1), np.float32), np.zeros((len(scores), k + 1), np.int32)
    counts = np.empty(len(scores), np.int64)
    for row in range(len(scores)):
        own, heap, heap_labels, size = scores[row], values[row], labels[row], 0
        if not _are_finite(own):
            counts[row] = NOT_FINITE
            continue
        _activate(own, activation)
        best = _last_best(own) if k == 1 else 0  # which spares the heap hundreds of ties at zero
        for label in range(best, best + 1 if k == 1 else len(own)):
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
        heap, heap_labels, size, waiting = values[row], labels[row], 0, 1
        nodes[0], shares[0] = 2 * leaves - 2, 1
        while waiting:
            waiting -= 1
            node, share = nodes[waiting], shares[waiting]
            if share < least or (size == k and share < heap[0]):
                continue
            if node < leaves:
                size = _offer(heap, heap_labels, size, share, node)
                continue
            fork, score = np.uint64(node - leaves), np.float32(0)
            for column in range(vectors.shape[1]):
                score += weights[fork, column] * vectors[row, column]
            if not np.isfinite(score):
                size = NOT_FINITE
                break
            second = _ONE / (_ONE + np.exp(-score))
            sooner = int(second > 0.5)  # the likelier child goes first, which rules out the most
            nodes[waiting + sooner], shares[waiting + sooner] = children[fork, 1], share * (second + FLOOR)
            nodes[waiting + 1 - sooner] = children[fork, 0]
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
    # For a literal `False`, Numba would compile that kernel a second time.
    vectors, rows = mean_rows(
        np.frombuffer(text, np.uint8), offsets[:1], offsets[1:], np.bool_(False), dictionary, matrix
    )
    ranking = rank_vectors(vectors, output, k, threshold)
    ranking[2][0] *= rows[0, 0] > 0
    return _first_row(ranking)


@kernel
def rank_row(scores: F32, activation: int, k: int, threshold: float) -> tuple:
    """The same from a model of ours, for its logits (1, labels)."""
    return _first_row(rank_scores(scores, activation, np.float64(0), k, threshold))


@kernel
def rank_own_text(
    text: bytes, model: tuple, lexicon: tuple | None, frozen: tuple | None, activation: int, k: int, threshold: float
) -> tuple:
    """The same in one call, for a model that `score_text` takes. The count is `NOT_FINITE` if that gives no logits."""
    logits = np.empty((1, len(model[OFFSET])), np.float32)
    if score_text(text, model, lexicon, frozen, logits, np.bool_(False)) < 0:
        logits[0, 0] = np.nan
    return rank_row(logits, activation, k, threshold)


@kernel
def _first_row(ranking: tuple) -> tuple:
    labels, values, counts = ranking
    wide = np.empty(max(counts[0], 0), np.float64)
    for place in range(len(wide)):
        wide[place] = values[0, place]
    return labels[0, : len(wide)], wide, counts[0]


@kernel
def tree_logits(vectors: F32, weights: F32, children: I32) -> np.ndarray:
    """(texts, labels): the logarithms of the probabilities."""
    logits = np.full((len(vectors), len(weights)), _LEFT_OUT)
    labels, values, counts = _rank_leaves(vectors, weights, children, len(weights), np.float64(0))
    for row in range(len(logits)):
        logits[row, 0] = np.nan if counts[row] == NOT_FINITE else _LEFT_OUT
        for place in range(counts[row]):
            logits[row, labels[row, place]] = np.log(values[row, place])
    return logits


@kernel
def round_to_steps(scores: F32, values: F32) -> None:
    """Replace each score by its step's entry in `values[0]`, and a row's best by that in `values[1]`."""
    steps = np.empty(scores.shape[1], np.uint32)
    for row in range(len(scores)):
        if _are_finite(scores[row]):
            for label in range(len(steps)):
                steps[label] = _step(scores[row, label])
            for label in range(len(steps)):
                scores[row, label] = values[0, steps[label]]
            best = _last_best(steps)
            scores[row, best] = values[1, steps[best]]
