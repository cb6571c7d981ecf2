"""Computes linear layers and attention, and handles logits, for inference.

NumPy's matrix product would start threads that `Predictor` cannot limit.
"""

import numpy as np

from lightning_swem.kernels.lanes import LANES, add, broadcast, load, multiply, store, where_greater
from lightning_swem.kernels.runtime import F32, I32, I64, exact_kernel, kernel, numpy_version_of, small_job


@kernel
def linear(inputs: F32, weight: F32, bias: F32) -> np.ndarray:
    """Return `inputs @ weight.T + bias` (texts, units), from (texts, features), (units, features) and (units,)."""
    count = len(inputs)
    units = len(weight)
    outputs = np.empty((count, units), np.float32)
    # Four texts by two units at a time: eight sums for six loads. At the edges the last text or unit repeats.
    for text0 in range(0, count, 4):
        text1 = min(text0 + 1, count - 1)
        text2 = min(text0 + 2, count - 1)
        text3 = min(text0 + 3, count - 1)
        for left in range(0, units, 2):
            right = min(left + 1, units - 1)
            left0 = left1 = left2 = left3 = right0 = right1 = right2 = right3 = np.float32(0)
            for at in range(inputs.shape[1]):
                left_weight = weight[left, at]
                right_weight = weight[right, at]
                left0 += inputs[text0, at] * left_weight
                left1 += inputs[text1, at] * left_weight
                left2 += inputs[text2, at] * left_weight
                left3 += inputs[text3, at] * left_weight
                right0 += inputs[text0, at] * right_weight
                right1 += inputs[text1, at] * right_weight
                right2 += inputs[text2, at] * right_weight
                right3 += inputs[text3, at] * right_weight
            sums = ((text0, left0, right0), (text1, left1, right1), (text2, left2, right2), (text3, left3, right3))
            for text, left_sum, right_sum in sums:
                outputs[text, left] = left_sum + bias[left]
                outputs[text, right] = right_sum + bias[right]
    return outputs


@numpy_version_of(linear)
def _linear(inputs: F32, weight: F32, bias: F32) -> F32:
    return np.einsum("tf,uf->tu", inputs, weight) + bias


@kernel
def alignment_features(table: F32, directions: F32, slots: I32, offsets: I64, sharpness: np.float32) -> F32:
    """Return the comparison layer's inputs (words, 3 * width + 1), by the attention of `modeling/alignment.py`.

    `slots` index both tables (distinct words, width).
    """
    width = table.shape[1]
    features = np.empty((offsets[-1], 3 * width + 1), np.float32)
    no_bias = np.zeros(offsets[-1], np.float32)
    match = np.empty(width, np.float32)
    for text in range(len(offsets) - 1):
        partner = text ^ 1
        words = slots[offsets[text] : offsets[text + 1]]
        others = slots[offsets[partner] : offsets[partner + 1]]
        cosines = linear(directions[words], directions[others], no_bias)
        for word in range(len(words)):
            best = np.float32(-1)
            peak = np.float32(-np.inf)
            for other in range(len(others)):
                best = max(best, cosines[word, other])
                peak = max(peak, sharpness * cosines[word, other])

            total = np.float32(0)
            match[:] = 0
            for other in range(len(others)):
                attention = np.exp(sharpness * cosines[word, other] - peak)
                total += attention
                slot = np.uint64(others[other])
                for column in range(width):
                    match[column] += attention * table[slot, column]

            row = np.uint64(offsets[text] + word)
            slot = np.uint64(words[word])
            scale = np.float32(1 / max(total, np.float32(1)))
            for column in range(width):
                value = table[slot, column]
                partner_value = scale * match[column]
                features[row, column] = value
                features[row, np.uint64(width + column)] = value - partner_value
                features[row, np.uint64(2 * width + column)] = value * partner_value
            features[row, -1] = 4 * best - 2
    return features


@numpy_version_of(alignment_features)
def _alignment_features(table: F32, directions: F32, slots: I32, offsets: I64, sharpness: np.float32) -> F32:
    texts = np.split(slots[: offsets[-1]], offsets[1:-1])
    rows = []
    for text, words in enumerate(texts):
        others = texts[text ^ 1] if len(offsets) > 1 else words  # an empty batch splits into one empty text
        cosines = np.einsum("wd,od->wo", directions[words], directions[others])
        scores = sharpness * cosines
        attention = np.exp(scores - scores.max(1, keepdims=True, initial=-np.inf))
        matches = np.einsum("wo,od->wd", attention / attention.sum(1, keepdims=True), table[others])
        best = cosines.max(1, keepdims=True, initial=-1)
        vectors = table[words]
        rows.append(np.hstack([vectors, vectors - matches, vectors * matches, 4 * best - 2]))
    return np.concatenate(rows, dtype=np.float32)


def to_lane_layout(weight: F32, bias: F32, min_features: int = 0) -> F32:
    """Lay out a layer for `lane_linear`: transposed, with the bias as its last row, and padded with zeros."""
    units, features = weight.shape
    rows = max(min_features, features) + 1
    columns = units + -units % LANES
    memory = np.zeros(rows * columns + LANES, np.float32)
    start = -memory.ctypes.data // memory.itemsize % LANES  # so that no load straddles two cache lines
    weights = memory[start:][: rows * columns].reshape(rows, columns)
    weights[:features, :units] = weight.T
    weights[-1, :units] = bias
    return weights


@exact_kernel
def lane_linear(inputs: F32, weights: F32, minimum: float) -> F32:
    """Return `maximum(inputs @ weights[:-1] + weights[-1], minimum)`, so a `minimum` of zero is a ReLU.

    `weights` is (features + 1, a multiple of `LANES`). On a single text this is quicker than `linear`.
    """
    count, features = inputs.shape
    floor = broadcast(np.float32(minimum))
    outputs = np.empty((count, weights.shape[1]), np.float32)
    tiles = count * (weights.shape[1] // LANES)  # each is `LANES` units of one text
    for tile0 in range(0, tiles, 2):  # two sums at a time hide each other's latency. At the end, the last tile repeats
        tile1 = min(tile0 + 1, tiles - 1)
        text0 = tile0 % count
        text1 = tile1 % count
        unit0 = tile0 // count * LANES
        unit1 = tile1 // count * LANES
        total0 = load(weights, features, unit0)
        total1 = load(weights, features, unit1)
        for at in range(features):
            total0 = add(total0, multiply(load(weights, at, unit0), broadcast(inputs[np.uint64(text0), at])))
            total1 = add(total1, multiply(load(weights, at, unit1), broadcast(inputs[np.uint64(text1), at])))
        store(outputs, text0, unit0, where_greater(floor, total0, floor, total0))  # which keeps a NaN
        store(outputs, text1, unit1, where_greater(floor, total1, floor, total1))
    return outputs


@numpy_version_of(lane_linear)
def _lane_linear(inputs: F32, weights: F32, minimum: float) -> F32:
    totals = weights[-1:].repeat(len(inputs), 0)
    for column, row in zip(inputs.T, weights, strict=False):  # in the kernel's order, for the same bits
        totals += column[:, None] * row
    return np.maximum(totals, np.float32(minimum))


@kernel
def project_words(ids: I32, table: F32, weights: F32, projections: F32, is_filled: np.ndarray) -> None:
    """Fill the missing rows of `projections` for these ids, by a ReLU layer over `table`. Threads may share them."""
    for word in ids:
        if not is_filled[np.uint64(word)]:
            row = lane_linear(table[word : word + 1], weights, 0.0)
            for column in range(table.shape[1]):
                projections[word, column] = row[0, column]
            is_filled[word] = True  # last, since another thread takes it to mean that the row is complete


@exact_kernel
def add_channel(total: F32, logits: F32, weight: float, coverage: F32, offsets: I64, shrinks: bool) -> None:
    """Add a channel's weighted `logits` to the `total` (rows, labels), with OOV shrinkage if the model `shrinks`.

    `coverage` (texts,) is the sum over each text's words, and `offsets` count those words. A row may be two texts.
    """
    for row in range(len(total)):
        scale = weight
        if shrinks:
            sides = len(coverage) // len(total)
            first = row * sides
            words = offsets[first + sides] - offsets[first]
            covered = np.float64(0)
            for text in range(first, first + sides):
                covered += coverage[text]
            scale *= min(1.0, 2 * covered / max(words, 1)) ** 2
        for label in range(total.shape[1]):
            total[row, label] += np.float32(scale) * logits[row, label]


@exact_kernel
def damp(logits: F32, damping: float) -> np.ndarray:
    """Apply a config's `logit_damping` to `logits` (rows, labels) in place, and return them."""
    for row in logits:
        largest = row[0]
        total = np.float64(0)
        for logit in row:
            largest = max(largest, logit)
            total += logit
        divisor = 1 + damping * (largest - total / len(row))
        for label in range(len(row)):
            row[label] /= divisor
    return logits


@exact_kernel
def divide_by_sum(odds: F32) -> None:
    """Normalise one row (1, labels) in place."""
    total = np.float64(0)
    for label in range(odds.shape[1]):
        total += odds[0, label]
    for label in range(odds.shape[1]):
        odds[0, label] /= np.float32(total)


def top_k_columns(scores: F32, k: int) -> np.ndarray:
    """Return the columns (rows, k) of each row's highest scores, for a small `k`. Ties keep their order."""
    return small_job(lambda: _top_k_columns(scores, k), scores.size)


@kernel
def _top_k_columns(scores: F32, k: int) -> I64:
    best = np.empty((len(scores), min(k, scores.shape[1])), np.int64)
    last = best.shape[1] - 1
    for row in range(len(best)):
        values = scores[row]
        lowest = values[0]
        for column in range(len(values)):  # an insertion sort
            if column <= last or values[column] > lowest:
                at = min(column, last)
                while at and values[column] > values[best[row, at - 1]]:
                    best[row, at] = best[row, at - 1]
                    at -= 1
                best[row, at] = column
                lowest = values[best[row, min(column, last)]]
    return best
