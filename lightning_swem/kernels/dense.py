"""Linear layers, for serving. NumPy's matrix product would start threads that `Predictor` cannot limit."""

import numpy as np

from lightning_swem.kernels.lanes import filled, if_greater, load, plus, store, times
from lightning_swem.kernels.runtime import F32, I32, exact_kernel, kernel, small_job, twin_of
from lightning_swem.kernels.widths import LANES


@kernel
def linear(inputs: F32, weight: F32, bias: F32) -> np.ndarray:
    """`inputs @ weight.T + bias`: (texts, features), (units, features) and (units,) give (texts, units)."""
    count, units = len(inputs), len(weight)
    outputs = np.empty((count, units), np.float32)
    # Four texts by two units at a time: eight sums for six loads. At the edges the last text or unit repeats.
    for text0 in range(0, count, 4):
        text1, text2, text3 = min(text0 + 1, count - 1), min(text0 + 2, count - 1), min(text0 + 3, count - 1)
        for left in range(0, units, 2):
            right = min(left + 1, units - 1)
            left0 = left1 = left2 = left3 = right0 = right1 = right2 = right3 = np.float32(0)
            for at in range(inputs.shape[1]):
                left0 += inputs[text0, at] * weight[left, at]
                left1 += inputs[text1, at] * weight[left, at]
                left2 += inputs[text2, at] * weight[left, at]
                left3 += inputs[text3, at] * weight[left, at]
                right0 += inputs[text0, at] * weight[right, at]
                right1 += inputs[text1, at] * weight[right, at]
                right2 += inputs[text2, at] * weight[right, at]
                right3 += inputs[text3, at] * weight[right, at]
            outputs[text0, left], outputs[text0, right] = left0 + bias[left], right0 + bias[right]
            outputs[text1, left], outputs[text1, right] = left1 + bias[left], right1 + bias[right]
            outputs[text2, left], outputs[text2, right] = left2 + bias[left], right2 + bias[right]
            outputs[text3, left], outputs[text3, right] = left3 + bias[left], right3 + bias[right]
    return outputs


@twin_of(linear)
def _linear_in_numpy(inputs: F32, weight: F32, bias: F32) -> np.ndarray:
    return np.einsum("tf,uf->tu", inputs, weight) + bias


def in_lanes(weight: F32, bias: F32, features: int = 0) -> F32:
    """The `weights` of `rectified_layer`, for at least so many features, from those of `linear`. New units give 0."""
    rows, units = max(features, weight.shape[1]) + 1, len(bias) + -len(bias) % LANES
    memory = np.zeros(rows * units + LANES, np.float32)
    start = -memory.ctypes.data // memory.itemsize % LANES  # so that no load straddles two lines of the cache
    weights = memory[start:][: rows * units].reshape(rows, units)
    weights[: weight.shape[1], : len(bias)], weights[-1, : len(bias)] = weight.T, bias
    return weights


@kernel
def rectified_layer(inputs: F32, weights: F32) -> np.ndarray:
    """`relu(inputs @ weights[:-1] + weights[-1])`, where `weights` is (features + 1, a multiple of `LANES`)."""
    return floored_layer(inputs, weights, np.float32(0))


@exact_kernel
def floored_layer(inputs: F32, weights: F32, least: np.float32) -> np.ndarray:
    """The same, with any floor in place of zero."""
    (count, features), floor = inputs.shape, filled(least)
    outputs = np.empty((count, weights.shape[1]), np.float32)
    tiles = count * (weights.shape[1] // LANES)  # each is one text's lanes of units
    for tile in range(0, tiles, 2):  # two sums at a time hide each other's latency. At the end, the last tile repeats
        other = min(tile + 1, tiles - 1)
        text0, unit0, text1, unit1 = tile % count, tile // count * LANES, other % count, other // count * LANES
        total0, total1 = load(weights, features, unit0), load(weights, features, unit1)
        for at in range(features):
            total0 = plus(total0, times(load(weights, at, unit0), filled(inputs[np.uint64(text0), at])))
            total1 = plus(total1, times(load(weights, at, unit1), filled(inputs[np.uint64(text1), at])))
        store(outputs, text0, unit0, if_greater(floor, total0, floor, total0))  # which keeps a NaN
        store(outputs, text1, unit1, if_greater(floor, total1, floor, total1))
    return outputs


@twin_of(floored_layer)
def _floored_layer_in_numpy(inputs: F32, weights: F32, least: np.float32) -> np.ndarray:
    totals = weights[-1:].repeat(len(inputs), 0)
    for column, row in zip(inputs.T, weights, strict=False):
        totals += column[:, None] * row
    return np.maximum(totals, least)


@kernel
def project_words(ids: I32, table: F32, weights: F32, projected: F32, is_filled: np.ndarray) -> None:
    """Fill these words' rows of `projected` with the `rectified_layer` of theirs in `table`. Threads may share it."""
    for word in ids:
        if not is_filled[np.uint64(word)]:
            row = rectified_layer(table[word : word + 1], weights)
            for column in range(table.shape[1]):
                projected[word, column] = row[0, column]
            is_filled[word] = True  # last, since another thread takes it to mean that all is there


@exact_kernel
def divide_by_sum(odds: F32) -> None:
    """Of one row (1, labels), in place."""
    total = np.float64(0)
    for label in range(odds.shape[1]):
        total += odds[0, label]
    for label in range(odds.shape[1]):
        odds[0, label] /= np.float32(total)


@exact_kernel
def damp(logits: F32, damping: float) -> np.ndarray:
    """Apply a config's `logit_damping` to `logits` (rows, labels), in place."""
    for row in logits:
        largest, total = row[0], np.float64(0)
        for logit in row:
            largest, total = max(largest, logit), total + logit
        divisor = 1 + damping * (largest - total / len(row))
        for label in range(len(row)):
            row[label] /= divisor
    return logits


def likeliest(scores: F32, count: int) -> np.ndarray:
    """(rows, count): the columns of each row's highest `scores`, for a small count. On a tie, the first comes first."""
    return small_job(lambda: _likeliest(scores, count), scores.size)


@kernel
def _likeliest(scores: F32, count: int) -> np.ndarray:
    best = np.empty((len(scores), min(count, scores.shape[1])), np.int64)
    for row in range(len(best)):
        own, last = scores[row], best.shape[1] - 1
        least = own[0]
        for column in range(len(own)):
            if column <= last or own[column] > least:
                at = min(column, last)
                while at and own[column] > own[best[row, at - 1]]:
                    best[row, at], at = best[row, at - 1], at - 1
                best[row, at] = column
                least = own[best[row, min(column, last)]]
    return best
