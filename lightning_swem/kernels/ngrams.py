"""Hashes word n-grams as `modeling/ngrams.py` does, and sums rows of a hashed table, forward and backward."""

import numpy as np

from lightning_swem.kernels.lanes import prefetch
from lightning_swem.kernels.runtime import F32, I32, I64, exact_kernel, inner, kernel

# `modeling/ngrams.py` explains these. Saved weights depend on them.
MULTIPLIER = 1_327_217_885
KEY_BITS = 31
MODULUS = 1 << KEY_BITS
PRIME = MODULUS - 1  # which is also the mask of a key's bits
EDGE = 1 << 30

WIDE = 8  # columns; fewer do not vectorise
_PREFETCH_DISTANCE = 64  # rows


@inner
def hash_step(state: int, token: int) -> int:
    """Extend the hash of an n-gram by one token."""
    return (state + token + 1) * MULTIPLIER & PRIME


@inner
def bag_scale(count: int) -> np.float32:
    """Return the factor for a sum of `count` n-grams: one over its square root."""
    return np.float32(1 / np.sqrt(max(count, 1)))


@kernel
def hash_ngrams(ids: I32, offsets: I64, order: int, buckets: int, edges: bool) -> tuple[I32, I64]:
    """Return the bucket of each n-gram of 1 to `order` tokens and of any `edges`, and each text's offset in those.

    With `MODULUS` buckets, an n-gram's bucket is its key.
    """
    size = offsets[-1] - offsets[0]
    rows = np.empty(size * order + 2 * len(offsets), np.int32)
    row_offsets = np.zeros(len(offsets), np.int64)
    states = np.empty(size, np.uint32)
    count = 0
    for text in range(len(offsets) - 1):
        tokens = ids[offsets[text] : offsets[text + 1]]
        states[: len(tokens)] = 0
        for step in range(min(order, len(tokens))):  # all n-grams of one length at a time, which vectorises
            last_tokens = tokens[step:]
            output = rows[count:]
            for start in range(len(last_tokens)):
                states[start] = hash_step(states[start], last_tokens[start])
                output[start] = np.uint64(states[start]) * np.uint32(buckets) >> np.uint64(KEY_BITS)
            count += len(last_tokens)
        if edges and len(tokens):
            rows[count] = hash_step(hash_step(0, EDGE), tokens[0]) * buckets >> KEY_BITS
            rows[count + 1] = hash_step(hash_step(0, tokens[-1]), EDGE) * buckets >> KEY_BITS
            count += 2
        row_offsets[text + 1] = count
    return rows[:count], row_offsets


@inner
def _table_bits(count: int) -> int:
    """Size a hash table so that collisions are rare or, for a huge text, so that it stays small."""
    bits = 4
    while 1 << bits < min(16 * count, count + count // 2 + 65_536, 1 << KEY_BITS):
        bits += 1
    return bits


@kernel
def distinct_values(values: I32, offsets: I64) -> tuple[I32, I64]:
    """Return the ragged batch with only the first of the equal `values` in each text, which have 31 bits."""
    longest = 0
    for text in range(len(offsets) - 1):
        longest = max(longest, offsets[text + 1] - offsets[text])
    table = np.zeros(1 << _table_bits(longest), np.int64)  # a hash table, in which an earlier text's entries are free
    kept = np.empty(offsets[-1] - offsets[0], np.int32)
    kept_offsets = np.zeros(len(offsets), np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        own = values[offsets[text] : offsets[text + 1]]
        bits = _table_bits(len(own))
        for value in own:
            entry = (text + 1) << KEY_BITS | value & PRIME
            slot = (value * MULTIPLIER & PRIME) >> (KEY_BITS - bits)
            difference = table[np.uint64(slot)] ^ entry
            while (difference > 0) & (difference <= PRIME):  # another value of this text: one branch, seldom taken
                slot = (slot + 1) & ((1 << bits) - 1)
                difference = table[np.uint64(slot)] ^ entry
            table[np.uint64(slot)] = entry
            kept[np.uint64(count)] = value
            count += difference != 0
        kept_offsets[text + 1] = count
    return kept[:count], kept_offsets


@kernel
def count_ngrams(rows: I32, offsets: I64, classes: I64, weights: F32, counts: F32) -> None:
    """Add each text's weight to `counts` (buckets, labels), in its class's column, for each of its `rows`."""
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1]):
            prefetch(counts, rows[min(at + _PREFETCH_DISTANCE, len(rows) - 1)] * counts.shape[1])
            counts[np.uint64(rows[at]), classes[text]] += weights[text]


@exact_kernel
def ngram_logits(table: F32, rows: I32, offsets: I64) -> F32:
    """Sum each text's `rows` of a `table` (buckets, width), scaled by `bag_scale`, into (texts, width)."""
    width = table.shape[1]
    logits = np.zeros((len(offsets) - 1, width), np.float32)
    for text in range(len(logits)):
        start = offsets[text]
        stop = offsets[text + 1]
        if width >= WIDE:
            for row in rows[start:stop]:
                for column in range(width):
                    logits[text, column] += table[np.uint64(row), column]
        else:  # keep two sums in registers instead
            for left in range(0, width, 2):
                right = min(left + 1, width - 1)
                left_sum = right_sum = np.float32(0)
                for at in range(start, stop):
                    prefetch(table, rows[np.uint64(min(at + _PREFETCH_DISTANCE, len(rows) - 1))] * width)
                    bucket = np.uint64(rows[np.uint64(at)])
                    left_sum += table[bucket, np.uint64(left)]
                    right_sum += table[bucket, np.uint64(right)]
                logits[text, left] = left_sum
                logits[text, right] = right_sum
        for column in range(width):
            logits[text, column] *= bag_scale(stop - start)
    return logits


@kernel
def ngram_gradient(gradient: F32, slots: I32, offsets: I64, touched: int) -> F32:
    """Return the touched rows' gradient (touched, width), from that of `ngram_logits` and `distinct_rows`' slots."""
    width = gradient.shape[1]
    rows = np.zeros((touched, width), np.float32)
    for text in range(len(offsets) - 1):
        text_slots = slots[offsets[text] : offsets[text + 1]]
        scale = bag_scale(len(text_slots))
        if width >= WIDE:
            for slot in text_slots:
                for column in range(width):
                    rows[np.uint64(slot), column] += scale * gradient[text, column]
        else:
            for column in range(width):
                value = scale * gradient[text, column]
                for slot in text_slots:
                    rows[np.uint64(slot), column] += value
    return rows
