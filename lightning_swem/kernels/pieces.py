"""Cutting UTF-8 texts into pieces that a subword tokenizer treats alone, as cells for `scan.py`, and spelling them."""

import numpy as np

from lightning_swem.kernels.runtime import I32, I64, U8, U16, kernel
from lightning_swem.kernels.scan import MARK, SINGLE

# A character's kind; 0 stands for one that is not known yet.
SOFT = 1  # may turn into white space or nothing, so no cut is made beside it
SOLID = 2  # a space between two of these starts a piece
ALONE = 3  # is a piece by itself
FIRST_PIECE = 0xFF  # stands before a text's first piece; UTF-8 has no such byte


@kernel
def cut_pieces(data: U8, offsets: I64, kinds: U8, cells: U16, ends: I64, new: I32) -> int:
    """Write the `cells` of valid UTF-8 texts and each text's end; `kinds` is (code points,).

    Returns how many code points it wrote to `new` because `kinds` lacks them. Only with none is the result whole.
    """
    size = missing = 0
    for text in range(len(offsets) - 1):
        at, stop = offsets[text], offsets[text + 1]
        cells[size] = SINGLE << 8 | FIRST_PIECE
        size += 1
        before, follows_gap = np.int64(SOFT), False
        while at < stop:
            point = np.int64(data[np.uint64(at)])
            first = size
            cells[np.uint64(size)] = MARK << 8 | point
            at, size = at + 1, size + 1
            if point >= 0x80:
                trailing = 1 if point < 0xE0 else 2 if point < 0xF0 else 3
                point &= 0x3F >> trailing
                for _ in range(trailing):
                    cells[size] = MARK << 8 | data[at]
                    point = point << 6 | data[at] & 0x3F
                    at, size = at + 1, size + 1
            kind = np.int64(kinds[np.uint64(point)])
            if kind == 0:
                new[missing] = point
                missing += 1
            if follows_gap and kind >= SOLID:
                cells[np.uint64(first - 1)] = SINGLE << 8 | 0x20
            elif kind == ALONE or before == ALONE:
                cells[np.uint64(first)] = SINGLE << 8 | cells[np.uint64(first)] & 0xFF
            before, follows_gap = kind, (point == 0x20) & (before >= SOLID)
        ends[text] = size
    return missing


@kernel
def spell_pieces(
    pieces: I32, offsets: I64, ids: I32, bounds: I64, before: I32, after: I32
) -> tuple[np.ndarray, np.ndarray]:
    """Ragged ids, in which piece `i` is `ids[bounds[i]:bounds[i + 1]]` and `before` and `after` frame each text."""
    count = (len(offsets) - 1) * (len(before) + len(after))
    for piece in pieces:
        count += bounds[piece + 1] - bounds[piece]
    spelled, spelled_offsets = np.empty(count, np.int32), np.zeros(len(offsets), np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        for token in before:
            spelled[count] = token
            count += 1
        for piece in pieces[offsets[text] : offsets[text + 1]]:
            for at in range(bounds[piece], bounds[piece + 1]):
                spelled[np.uint64(count)] = ids[np.uint64(at)]
                count += 1
        for token in after:
            spelled[count] = token
            count += 1
        spelled_offsets[text + 1] = count
    return spelled, spelled_offsets
