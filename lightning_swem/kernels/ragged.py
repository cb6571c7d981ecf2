"""Rearranging ragged ids: `ids` (tokens,) int32, where text `i` is `ids[offsets[i]:offsets[i + 1]]`."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.runtime import kernel

_RADIX_BITS = 11


class RowGroups(NamedTuple):
    """A batch's tokens, grouped by the table row that they read."""

    rows: np.ndarray  # (touched,) int64, ascending
    offsets: np.ndarray  # (touched + 1,) into `tokens`
    tokens: np.ndarray  # (tokens,) int32 positions in the batch, ascending within a row
    texts: np.ndarray  # (tokens,) int32: the text that each of `tokens` is in
    slots: np.ndarray  # (tokens,) int32, in the batch's order: each token's place in `rows`


def group_by_row(ids: np.ndarray, offsets: np.ndarray) -> RowGroups:
    """Group the tokens in time proportional to their number, whatever the table's size."""
    return RowGroups(*_group_by_row(ids, offsets))


@kernel
def _group_by_row(ids: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
    count = len(ids)
    entries = np.empty(count, np.int64)  # id << 32 | position
    text_of = np.empty(count, np.int32)
    id_bits = 0
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1]):
            entries[at] = int(ids[at]) << 32 | at
            text_of[at] = text
            id_bits |= ids[at]

    spare = np.empty(count, np.int64)
    mask = (1 << _RADIX_BITS) - 1
    shift = 32
    while id_bits:  # a stable radix sort
        places = np.zeros(mask + 2, np.int64)
        for at in range(count):
            places[(entries[at] >> shift & mask) + 1] += 1
        for digit in range(mask):
            places[digit + 1] += places[digit]
        for at in range(count):
            digit = entries[at] >> shift & mask
            spare[np.uint64(places[digit])] = entries[at]
            places[digit] += 1
        entries, spare = spare, entries
        id_bits >>= _RADIX_BITS
        shift += _RADIX_BITS

    rows, starts = np.empty(count + 1, np.int64), np.empty(count + 1, np.int64)
    tokens, texts, slots = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.int32)
    touched, previous = 0, -1
    for at in range(count):
        row, token = entries[at] >> 32, entries[at] & 0xFFFFFFFF
        rows[touched], starts[touched] = row, at  # overwritten unless the row is new: no branch to mispredict
        touched += row != previous
        previous = row
        tokens[at], texts[at], slots[token] = token, text_of[token], touched - 1
    starts[touched] = count
    return rows[:touched], starts[: touched + 1], tokens, texts, slots
