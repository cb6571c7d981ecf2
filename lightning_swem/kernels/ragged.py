"""Rearranges and counts ragged ids: `ids` (tokens,) int32, where text `i` is `ids[offsets[i]:offsets[i + 1]]`."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.lanes import count_ones
from lightning_swem.kernels.runtime import F32, I32, I64, kernel


class RowGroups(NamedTuple):
    """A batch's tokens, grouped by the table row that they read."""

    rows: I64  # (touched,), ascending
    offsets: I64  # (touched + 1,) into `tokens`
    tokens: I32  # (tokens,): positions in the batch, ascending within a row
    texts: I32  # (tokens,): the text that each of `tokens` is in
    slots: I32  # (tokens,), in the batch's order: each token's index in `rows`


@kernel
def distinct_rows(ids: I32, table_rows: int) -> tuple[I64, I32]:
    """Return the distinct ids in order, and each token's index ("slot") among them."""
    # A bit for each row. The bits that are set before a row's own give its slot, with no sorting and no branch.
    one = np.uint64(1)
    marks = np.zeros(table_rows // 64 + 1, np.uint64)
    for row in ids:
        marks[np.uint64(row >> 6)] |= one << np.uint64(row & 63)
    before = np.empty(len(marks), np.int32)
    touched = 0
    for index, bits in enumerate(marks):
        before[index] = touched
        touched += count_ones(bits)
    rows = np.empty(touched, np.int64)
    slots = np.empty(len(ids), np.int32)
    for at in range(len(ids)):
        row = ids[at]
        block = np.uint64(row >> 6)
        slot = before[block] + count_ones(marks[block] & (one << np.uint64(row & 63)) - one)
        rows[np.uint64(slot)] = row
        slots[at] = slot
    return rows, slots


def group_by_row(ids: I32, offsets: I64, table_rows: int) -> RowGroups:
    rows, slots = distinct_rows(ids, table_rows)
    return RowGroups(rows, *_sort_by_slot(slots, offsets, len(rows)), slots)


@kernel
def _sort_by_slot(slots: I32, offsets: I64, touched: int) -> tuple[I64, I32, I32]:
    """Return the `offsets`, `tokens` and `texts` of `RowGroups`, by a counting sort."""
    starts = np.zeros(touched + 2, np.int64)
    for slot in slots:
        starts[np.uint64(slot + 2)] += 1
    for slot in range(touched):
        starts[slot + 2] += starts[slot + 1]
    tokens = np.empty(len(slots), np.int32)
    texts = np.empty(len(slots), np.int32)
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1]):
            cursor = np.uint64(slots[np.uint64(at)] + 1)  # which ends as the next slot's start
            place = np.uint64(starts[cursor])
            tokens[place] = at
            texts[place] = text
            starts[cursor] += 1
    return starts[:-1], tokens, texts


@kernel
def copy_texts(ids: I32, starts: I64, offsets: I64) -> np.ndarray:
    """Copy the texts that begin at `starts` into a new array, laid out by the new `offsets`."""
    result = np.empty(offsets[-1], ids.dtype)
    for text in range(len(starts)):
        source = ids[starts[text] :]
        target = result[offsets[text] : offsets[text + 1]]
        for at in range(len(target)):
            target[at] = source[at]
    return result


@kernel
def fingerprints(ids: I32, offsets: I64) -> np.ndarray:
    """Hash each text's ids into (texts,) uint64."""
    keys = np.empty(len(offsets) - 1, np.uint64)
    for text in range(len(keys)):
        key = np.uint64(1)
        for token in ids[offsets[text] : offsets[text + 1]]:
            key = (key + np.uint64(token)) * np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(29)
        keys[text] = key
    return keys


@kernel
def document_counts(ids: I32, offsets: I64, keys: np.ndarray, size: int) -> tuple[I32, np.ndarray]:
    """Return, for each of `size` ids, how many texts have it, and whether their `keys` (texts,) uint64 differ."""
    counts = np.zeros(size, np.int32)
    last_texts = np.full(size, -1, np.int32)
    is_varied = np.zeros(size, np.bool_)
    for text in range(len(offsets) - 1):
        for token in ids[offsets[text] : offsets[text + 1]]:
            last = last_texts[token]
            counts[token] += last != text
            if last >= 0 and not is_varied[token]:
                is_varied[token] = keys[last] != keys[text]
            last_texts[token] = text
    return counts, is_varied


# The rest serve `training/cooccurrence.py`. NumPy would need several arrays of their inputs' size.


@kernel
def cross_join(uppers: I32, upper_offsets: I64, lowers: I64, lower_offsets: I64, lower_bits: int) -> I64:
    """Return `upper << lower_bits | lower` for every pairing within each text of two ragged arrays."""
    texts = len(upper_offsets) - 1
    size = 0
    for text in range(texts):
        size += (upper_offsets[text + 1] - upper_offsets[text]) * (lower_offsets[text + 1] - lower_offsets[text])
    result = np.empty(size, np.int64)
    size = 0
    for text in range(texts):
        for lower in lowers[lower_offsets[text] : lower_offsets[text + 1]]:
            for upper in uppers[upper_offsets[text] : upper_offsets[text + 1]]:
                result[size] = np.int64(upper) << lower_bits | lower
                size += 1
    return result


@kernel
def merge_counts(numbers: I64, counts: F32, entries: I64, count_bits: int) -> tuple[I64, F32]:
    """Add `entries`, each `number << count_bits | count`, to distinct `numbers` and their `counts`. Both ascend."""
    capacity = len(numbers) + len(entries)  # the pages that are never written take no memory
    new_numbers = np.empty(capacity, np.int64)
    new_counts = np.empty(capacity, np.float32)
    size = old = at = 0
    while old < len(numbers) or at < len(entries):
        total = 0.0
        if at == len(entries) or (old < len(numbers) and numbers[old] <= entries[at] >> count_bits):
            number = numbers[old]
            total += counts[old]
            old += 1
        else:
            number = entries[at] >> count_bits
        while at < len(entries) and entries[at] >> count_bits == number:
            total += entries[at] & (1 << count_bits) - 1
            at += 1
        new_numbers[size] = number
        new_counts[size] = total
        size += 1
    return new_numbers[:size], new_counts[:size]


@kernel
def group_starts(numbers: I64, lower_bits: int) -> I64:
    """Return the indices at which the ascending `numbers` change in more than their lower bits."""
    starts = np.empty(len(numbers), np.int64)
    size = 0
    for at in range(len(numbers)):
        if at == 0 or numbers[at] >> lower_bits != numbers[at - 1] >> lower_bits:
            starts[size] = at
            size += 1
    return starts[:size]
