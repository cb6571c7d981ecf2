"""Rearranging ragged ids: `ids` (tokens,) int32, where text `i` is `ids[offsets[i]:offsets[i + 1]]`."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.lanes import count_ones
from lightning_swem.kernels.runtime import I32, I64, kernel

_MOST_MARKED_ROWS = 1 << 24  # past this, sorting costs less than a bit for each row


class RowGroups(NamedTuple):
    """A batch's tokens, grouped by the table row that they read."""

    rows: np.ndarray  # (touched,) int64, ascending
    offsets: np.ndarray  # (touched + 1,) into `tokens`
    tokens: np.ndarray  # (tokens,) int32 positions in the batch, ascending within a row
    texts: np.ndarray  # (tokens,) int32: the text that each of `tokens` is in
    slots: np.ndarray  # (tokens,) int32, in the batch's order: each token's place in `rows`


def distinct_rows(ids: I32, table_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The `rows` and `slots` of `RowGroups`."""
    if table_rows <= _MOST_MARKED_ROWS:
        return _distinct_rows(ids, table_rows)
    rows, slots = np.unique(ids, return_inverse=True)
    return rows.astype(np.int64), slots.astype(np.int32)


def group_by_row(ids: I32, offsets: I64, table_rows: int) -> RowGroups:
    rows, slots = distinct_rows(ids, table_rows)
    return RowGroups(rows, *_sort_by_slot(slots, offsets, len(rows)), slots)


@kernel
def copy_texts(ids: I32, starts: I64, offsets: I64) -> np.ndarray:
    """The ids from each of `starts` on, laid out by the new `offsets`."""
    copied = np.empty(offsets[-1], ids.dtype)
    for text in range(len(starts)):
        source, target = ids[starts[text] :], copied[offsets[text] : offsets[text + 1]]
        for at in range(len(target)):
            target[at] = source[at]
    return copied


@kernel
def fingerprints(ids: I32, offsets: I64, most: int) -> np.ndarray:
    """(texts,) uint64: a hash of each text's first ids."""
    keys = np.empty(len(offsets) - 1, np.uint64)
    for text in range(len(keys)):
        key = np.uint64(1)
        for at in range(offsets[text], offsets[text] + min(most, offsets[text + 1] - offsets[text])):
            key = (key + np.uint64(ids[at])) * np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(29)
        keys[text] = key
    return keys


@kernel
def document_counts(ids: I32, offsets: I64, keys: np.ndarray, size: int) -> tuple[I32, np.ndarray]:
    """For each of `size` ids: how many texts have it, and whether their `keys` (texts,) uint64 differ."""
    counts, last_texts, is_varied = np.zeros(size, np.int32), np.full(size, -1, np.int32), np.zeros(size, np.bool_)
    for text in range(len(offsets) - 1):
        for token in ids[offsets[text] : offsets[text + 1]]:
            last = last_texts[token]
            counts[token] += last != text
            if last >= 0 and not is_varied[token]:
                is_varied[token] = keys[last] != keys[text]
            last_texts[token] = text
    return counts, is_varied


@kernel
def _distinct_rows(ids: I32, table_rows: int) -> tuple[np.ndarray, np.ndarray]:
    # A bit for each row. The bits that are set before a row's own give its slot, with no sorting and no branch.
    one, marks = np.uint64(1), np.zeros(table_rows // 64 + 1, np.uint64)
    for row in ids:
        marks[np.uint64(row >> 6)] |= one << np.uint64(row & 63)
    before, touched = np.empty(len(marks), np.int32), 0
    for word in range(len(marks)):
        before[word] = touched
        touched += count_ones(marks[word])
    rows, slots = np.empty(touched, np.int64), np.empty(len(ids), np.int32)
    for at in range(len(ids)):
        row = ids[at]
        block = np.uint64(row >> 6)
        slot = before[block] + count_ones(marks[block] & (one << np.uint64(row & 63)) - one)
        rows[np.uint64(slot)], slots[at] = row, slot
    return rows, slots


@kernel
def _sort_by_slot(slots: I32, offsets: I64, touched: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    starts = np.zeros(touched + 2, np.int64)
    for slot in slots:
        starts[np.uint64(slot + 2)] += 1
    for slot in range(touched):
        starts[slot + 2] += starts[slot + 1]
    tokens, texts = np.empty(len(slots), np.int32), np.empty(len(slots), np.int32)
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1]):
            cursor = np.uint64(slots[np.uint64(at)] + 1)  # which ends as the next slot's start
            tokens[np.uint64(starts[cursor])], texts[np.uint64(starts[cursor])] = at, text
            starts[cursor] += 1
    return starts[:-1], tokens, texts
