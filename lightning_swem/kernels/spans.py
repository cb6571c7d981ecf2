"""Blanking URLs and user names in the scanner's cells (see `scan.py`), as the patterns in `text/rules.py` do."""

import numpy as np

from lightning_swem.kernels.runtime import I64, U8, U16, kernel
from lightning_swem.kernels.scan import LETTER, SPACE

_HTTP, _HTTPS, _WWW, _AT, _U, _SLASH_U = (
    np.frombuffer(start, np.uint8) for start in (b"http://", b"https://", b"www.", b"@", b"u/", b"/u/")
)


@kernel
def blank_spans(cells: U16, ends: I64, urls: bool, user_names: bool) -> None:
    """Make spaces of them. Their bytes stay, because the next span may not start right after a letter."""
    at = 0
    for stop in ends:
        inside_word = False
        while at < stop:
            end = at
            if urls and not inside_word:
                end = _url_end(cells, at, stop)
            if user_names and not inside_word and end == at:
                end = _user_name_end(cells, at, stop)
            for blanked in range(at, end):
                cells[blanked] = SPACE << 8 | cells[blanked] & 0xFF
            at = max(end, at + 1)
            byte = cells[at - 1] & 0xFF
            inside_word = 97 <= byte | 32 <= 122 or 48 <= byte <= 57 or byte == 95


@kernel
def _url_end(cells: U16, at: int, stop: int) -> int:
    for start in (_HTTP, _HTTPS, _WWW):
        if _spells(cells, at, stop, start, True):
            while at < stop and cells[at] >> 8 != SPACE:
                at += 1
            break
    return at


@kernel
def _user_name_end(cells: U16, at: int, stop: int) -> int:
    for start in (_AT, _U, _SLASH_U):
        end = at + len(start)
        if end < stop and _spells(cells, at, stop, start, False) and cells[end] >> 8 == LETTER:
            while end < stop and cells[end] >> 8 >= LETTER:
                end += 1
            return end
    return at


@kernel
def _spells(cells: U16, at: int, stop: int, start: U8, any_case: bool) -> bool:
    if at + len(start) > stop:
        return False
    for index in range(len(start)):
        byte = cells[at + index] & 0xFF
        if (byte | 32 if any_case and 65 <= byte <= 90 else byte) != start[index]:
            return False
    return True
