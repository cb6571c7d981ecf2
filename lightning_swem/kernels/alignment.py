"""Computes the attention of `modeling/alignment.py`, which gives each word its soft match in the other text."""

import numpy as np

from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.runtime import F32, I32, I64, kernel, numpy_version_of


@kernel
def alignment_features(table: F32, directions: F32, slots: I32, offsets: I64, sharpness: np.float32) -> F32:
    """Return the comparison layer's inputs (words, 3 * width + 1). `slots` index both tables (distinct, width)."""
    width = table.shape[1]
    features = np.empty((offsets[-1], 3 * width + 1), np.float32)
    no_bias = np.zeros(offsets[-1], np.float32)
    match = np.empty(width, np.float32)
    for text in range(len(offsets) - 1):
        partner = text ^ 1
        words = slots[offsets[text] : offsets[text + 1]]
        others = slots[offsets[partner] : offsets[partner + 1]]
        cosines = linear(_gather(directions, words), _gather(directions, others), no_bias)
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


@kernel
def _gather(table: F32, slots: I32) -> F32:
    """Return `table[slots]`, which Numba is slower to compile and to run."""
    rows = np.empty((len(slots), table.shape[1]), np.float32)
    for at in range(len(slots)):
        for column in range(table.shape[1]):
            rows[at, column] = table[slots[at], column]
    return rows
