"""The soft matches of `modeling/alignment.py`."""

import numpy as np

from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.runtime import F32, I32, I64, kernel, twin_of


@kernel
def with_matches(table: F32, directions: F32, slots: I32, offsets: I64, sharpness: float) -> np.ndarray:
    """What the comparing layer sees (words, 3 * width + 1). The `slots` count the rows (any, width) of both tables."""
    width = table.shape[1]
    features, no_bias = np.empty((offsets[-1], 3 * width + 1), np.float32), np.zeros(offsets[-1], np.float32)
    match = np.empty(width, np.float32)
    for text in range(len(offsets) - 1):
        own, others = slots[offsets[text] : offsets[text + 1]], slots[offsets[text ^ 1] : offsets[(text ^ 1) + 1]]
        cosines = linear(_rows(directions, own), _rows(directions, others), no_bias)
        for word in range(len(own)):
            best, peak, total = np.float32(-1), np.float32(-np.inf), np.float32(0)
            for cosine in cosines[word]:
                best, peak = max(best, cosine), max(peak, np.float32(sharpness) * cosine)
            match[:] = 0
            for other in range(len(others)):
                share, vector = np.exp(np.float32(sharpness) * cosines[word, other] - peak), table[others[other]]
                total += share
                for column in range(width):
                    match[column] += share * vector[column]
            row, vector, scale = features[offsets[text] + word], table[own[word]], 1 / max(total, np.float32(1))
            for column in range(width):
                value, matched = vector[column], np.float32(scale) * match[column]
                row[column], row[width + column], row[2 * width + column] = value, value - matched, value * matched
            row[-1] = 4 * best - 2
    return features


@twin_of(with_matches)
def _with_matches_in_numpy(table: F32, directions: F32, slots: I32, offsets: I64, sharpness: float) -> np.ndarray:
    texts, rows = np.split(slots[: offsets[-1]], offsets[1:-1]), []
    for text, own in enumerate(texts):
        others = texts[text ^ 1] if len(offsets) > 1 else own
        cosines = np.einsum("wd,od->wo", directions[own], directions[others])
        shares = np.exp(sharpness * cosines - (sharpness * cosines).max(1, keepdims=True, initial=-np.inf))
        matches = np.einsum("wo,od->wd", shares / shares.sum(1, keepdims=True), table[others])
        best = cosines.max(1, keepdims=True, initial=-1)
        rows.append(np.hstack([table[own], table[own] - matches, table[own] * matches, 4 * best - 2]))
    return np.concatenate(rows, dtype=np.float32)


@kernel
def _rows(table: F32, slots: I32) -> np.ndarray:
    rows = np.empty((len(slots), table.shape[1]), np.float32)
    for at in range(len(slots)):
        for column in range(table.shape[1]):
            rows[at, column] = table[slots[at], column]
    return rows
