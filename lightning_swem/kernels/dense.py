"""Linear layers, for serving. NumPy's matrix product would start threads that `Predictor` cannot limit."""

import numpy as np

from lightning_swem.kernels.lanes import LANES, filled, if_greater, load, plus, store, times
from lightning_swem.kernels.runtime import F32, kernel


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


@kernel
def rectified_layer(inputs: F32, weights: F32) -> np.ndarray:
    """`relu(inputs @ weights[:-1] + weights[-1])`, where `weights` is (features + 1, a multiple of `LANES`)."""
    (count, features), zero = inputs.shape, filled(np.float32(0))
    outputs = np.empty((count, weights.shape[1]), np.float32)
    for text0 in range(0, count, 2):
        text1 = min(text0 + 1, count - 1)
        for unit in range(0, weights.shape[1], LANES):
            total0 = total1 = load(weights, features, unit)
            for at in range(features):
                row = load(weights, at, unit)
                total0 = plus(total0, times(row, filled(inputs[text0, at])))
                total1 = plus(total1, times(row, filled(inputs[text1, at])))
            store(outputs, text0, unit, if_greater(zero, total0, zero, total0))  # which keeps a NaN
            store(outputs, text1, unit, if_greater(zero, total1, zero, total1))
    return outputs


@kernel
def damp(logits: F32, damping: float) -> np.ndarray:
    """Apply a config's `logit_damping` to `logits` (rows, labels), in place."""
    for row in logits:
        largest, total = row[0], 0.0
        for logit in row:
            largest, total = max(largest, logit), total + logit
        divisor = 1 + damping * (largest - total / len(row))
        for label in range(len(row)):
            row[label] /= divisor
    return logits


@kernel
def likeliest(scores: F32, count: int) -> np.ndarray:
    """(rows, count): the columns of each row's highest `scores`, for a small count. On a tie, the first comes first."""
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
