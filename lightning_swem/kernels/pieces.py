"""Kernels that cut texts into pieces that a subword tokenizer encodes independently, and join the pieces' ids."""

import numpy as np

from lightning_swem.kernels.runtime import I32, I64, U8, U16, kernel
from lightning_swem.kernels.scan import MARK, SINGLE

# The character classes; 0 stands for a character that has not been classed yet.
SOFT = 1  # may be normalised to white space or to nothing, so no cut is made beside it
SOLID = 2  # a space between two of these starts a piece
ALONE = 3  # is a piece by itself

FIRST_PIECE = 0xFF  # marks a text's first piece; UTF-8 has no such byte


@kernel
def cut_pieces(data: U8, offsets: I64, classes: U8, cells: U16, ends: I64, new: I32) -> int:
    """Like `scan.normalise`, but the `cells` make a token of each piece. `classes` is (code points,)."""
    size = missing = 0
    for text in range(len(ends)):
        at = offsets[text]
        stop = offsets[text + 1]
        cells[size] = SINGLE << 8 | FIRST_PIECE
        size += 1
        previous = np.int64(SOFT)
        follows_gap = False
        while at < stop:
            point = np.int64(data[np.uint64(at)])
            first = size
            cells[np.uint64(size)] = MARK << 8 | point
            at += 1
            size += 1
            if point >= 0x80:
                trailing = 1 if point < 0xE0 else 2 if point < 0xF0 else 3
                point &= 0x3F >> trailing
                for _ in range(trailing):
                    cells[size] = MARK << 8 | data[at]
                    point = point << 6 | data[at] & 0x3F
                    at += 1
                    size += 1
            current = np.int64(classes[np.uint64(point)])
            if current == 0:
                new[missing] = point
                missing += 1
            if follows_gap and current >= SOLID:
                cells[np.uint64(first - 1)] = SINGLE << 8 | 0x20
            elif current == ALONE or previous == ALONE:
                cells[np.uint64(first)] = SINGLE << 8 | cells[np.uint64(first)] & 0xFF
            follows_gap = (point == 0x20) & (previous >= SOLID)
            previous = current
        ends[text] = size
    return missing


@kernel
def join_pieces(pieces: I32, offsets: I64, ids: I32, bounds: I64, before: I32, after: I32) -> tuple[I32, I64]:
    """Return the texts' ids, each between `before` and `after`. Piece `i` is `ids[bounds[i]:bounds[i + 1]]`."""
    count = (len(offsets) - 1) * (len(before) + len(after))
    for piece in pieces:
        count += bounds[piece + 1] - bounds[piece]
    text_ids = np.empty(count, np.int32)
    text_offsets = np.zeros_like(offsets)
    count = 0
    for text in range(len(offsets) - 1):
        for token in before:
            text_ids[count] = token
            count += 1
        for piece in pieces[offsets[text] : offsets[text + 1]]:
            for at in range(bounds[piece], bounds[piece + 1]):
                text_ids[np.uint64(count)] = ids[np.uint64(at)]
                count += 1
        for token in after:
            text_ids[count] = token
            count += 1
        text_offsets[text + 1] = count
    return text_ids, text_offsets
