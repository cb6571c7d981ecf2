"""The n-gram channel of `modeling/ngrams.py`, forward and backward."""

import numpy as np

from lightning_swem.kernels.lanes import prefetch
from lightning_swem.kernels.runtime import F32, I32, I64, exact_kernel, kernel

MULTIPLIER = 1_327_217_885
STATE_BITS, PRIME = 31, 2**31 - 1
EDGE = 1 << 30
_RUNS_AHEAD = 64
_WIDE = 8  # columns


@kernel
def mix(state: int, token: int) -> int:
    return (state + token + 1) * MULTIPLIER & (1 << STATE_BITS) - 1


@kernel
def hash_ngrams(ids: I32, offsets: I64, order: int, buckets: int, edges: bool) -> tuple[np.ndarray, np.ndarray]:
    """The bucket of every run of 1 to `order` tokens inside a text and of any `edges`, and each text's offset."""
    hashed = np.empty((offsets[-1] - offsets[0]) * order + 2 * len(offsets), np.int32)
    hashed_offsets, states = np.zeros(len(offsets), np.int64), np.empty(offsets[-1] - offsets[0], np.uint32)
    count = 0
    for text in range(len(offsets) - 1):
        tokens = ids[offsets[text] : offsets[text + 1]]
        states[: len(tokens)] = 0
        for step in range(min(order, len(tokens))):  # all runs of one length at a time, which vectorises
            shifted, runs = tokens[step:], hashed[count:]
            for start in range(len(shifted)):
                states[start] = mix(states[start], shifted[start])
                runs[start] = np.uint64(states[start]) * np.uint32(buckets) >> np.uint64(STATE_BITS)
            count += len(shifted)
        if edges and len(tokens):
            hashed[count] = mix(mix(0, EDGE), tokens[0]) * buckets >> STATE_BITS
            hashed[count + 1] = mix(mix(0, tokens[-1]), EDGE) * buckets >> STATE_BITS
            count += 2
        hashed_offsets[text + 1] = count
    return hashed[:count], hashed_offsets


@kernel
def count_ngrams(hashed: I32, offsets: I64, classes: I64, weights: F32, counts: F32) -> None:
    """Add each text's weight to `counts` (buckets, labels), in its class's column, once for each distinct bucket."""
    is_met = np.zeros(len(counts) // 8 + 1, np.uint8)  # bits, so that they stay in the cache
    distinct = np.empty(len(hashed) + 1, np.int32)
    for text in range(len(offsets) - 1):
        buckets, column, weight = hashed[offsets[text] : offsets[text + 1]], classes[text], weights[text]
        count = 0
        for bucket in buckets:
            byte, bit = np.uint64(bucket >> 3), 1 << (bucket & 7)
            prefetch(counts, bucket * counts.shape[1] + column)
            distinct[count] = bucket  # overwritten unless it is new: no branch to mispredict
            count += is_met[byte] & bit == 0
            is_met[byte] |= bit
        for bucket in distinct[:count]:
            counts[np.uint64(bucket), column] += weight
            is_met[np.uint64(bucket >> 3)] = 0


@exact_kernel
def ngram_logits(table: F32, hashed: I32, offsets: I64) -> np.ndarray:
    """(texts, labels) from a `table` (buckets, labels) and the result of `hash_ngrams`."""
    width = table.shape[1]
    logits = np.zeros((len(offsets) - 1, width), np.float32)
    for text in range(len(logits)):
        buckets = hashed[offsets[text] : offsets[text + 1]]
        if width >= _WIDE:
            for bucket in buckets:
                for column in range(width):
                    logits[text, column] += table[np.uint64(bucket), column]
        else:  # too few columns to vectorise: keep two sums in registers instead
            for left in range(0, width, 2):
                right = min(left + 1, width - 1)
                one = other = np.float32(0)
                for at in range(offsets[text], offsets[text + 1]):
                    prefetch(table, hashed[np.uint64(min(at + _RUNS_AHEAD, len(hashed) - 1))] * width)
                    one += table[np.uint64(hashed[np.uint64(at)]), np.uint64(left)]
                    other += table[np.uint64(hashed[np.uint64(at)]), np.uint64(right)]
                logits[text, left], logits[text, right] = one, other
        for column in range(width):
            logits[text, column] *= _scale(len(buckets))
    return logits


@kernel
def ngram_gradient(gradient: F32, slots: I32, offsets: I64, touched: int) -> np.ndarray:
    """That of the touched rows (touched, labels), given that of `ngram_logits` and the `slots` of `distinct_rows`."""
    width = gradient.shape[1]
    rows = np.zeros((touched, width), np.float32)
    for text in range(len(offsets) - 1):
        own = slots[offsets[text] : offsets[text + 1]]
        scale = _scale(len(own))
        if width >= _WIDE:
            for slot in own:
                for column in range(width):
                    rows[np.uint64(slot), column] += scale * gradient[text, column]
        else:
            for column in range(width):
                share = scale * gradient[text, column]
                for slot in own:
                    rows[np.uint64(slot), column] += share
    return rows


@kernel
def _scale(runs: int) -> np.float32:
    return np.float32(1 / np.sqrt(max(runs, 1)))
