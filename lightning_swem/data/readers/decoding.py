"""From bytes to lines of text."""

import codecs
import io
import re
from collections.abc import Generator
from typing import Any

from lightning_swem.base import limits
from lightning_swem.base.errors import InputError
from lightning_swem.base.notices import RowNotices
from lightning_swem.data.tables import refuse_long_text

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")  # as "surrogateescape" marks it
_LONG_HEAD = 1 << 15  # bytes
_FLAG = "name its encoding with --encoding (in Python, encoding=)"


def encoding_of(head: bytes, name: str) -> str:
    """UTF-16 or UTF-32 by its mark or its zeros, or else "utf-8", whose stray bytes `text_lines` mends."""
    if marked := next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None):
        return marked
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(2, len(head) / 8, 4 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    lines = head.decode(errors="surrogateescape").split("\n")
    # Western languages have few letters beyond ASCII. Runs of them are another script, or no text at all.
    foreign = sum(bool(re.search("[\udc80-\udcff]{4}", line)) for line in lines)
    if foreign > max(2, len(lines) / 5) or even + odd > max(8, len(head) / 20):
        raise InputError(f"{name} is not in a format that we read, or not in UTF-8, UTF-16 or Windows-1252; {_FLAG}.")
    return "utf-8"


def text_lines(
    stream: Any, encoding: str | None, notices: RowNotices, piece: int | None = None
) -> Generator[str, None, None]:
    """The lines of a buffered stream, with their endings. With `piece`, a longer one is cut rather than refused."""
    head = stream.peek()
    codec = encoding or encoding_of(head, notices.name)
    is_utf8 = codecs.lookup(codec).name in ("utf-8", "utf-8-sig")
    errors, number = "surrogateescape" if is_utf8 else "replace", 0
    try:
        start = codecs.getincrementaldecoder(codec)(errors).decode(head)
        file = io.TextIOWrapper(stream, codec, errors, newline=_line_ending(start, len(head)))
        while line := file.readline(piece or limits.TEXT_CHARACTERS + 1):
            number += 1
            if piece is None and len(line) > limits.TEXT_CHARACTERS:
                raise refuse_long_text(notices, number)
            if not line.isascii():
                line = line.removeprefix("\ufeff")  # on any line, since files get joined
                if is_utf8 and _has_stray_bytes(line):
                    line = _mended(line, number, notices, may_be_western=encoding is None)
                elif not is_utf8 and "\ufffd" in line:
                    notices.add(number, f"has U+FFFD, which may stand for bytes that are not {codec}")
            yield line
    except UnicodeError as error:  # UTF-16 that lacks its mark, say
        raise InputError(f"{notices.name} cannot be read as {codec}; {_FLAG}.") from error


def _line_ending(start: str, size: int) -> str:
    """A line feed, so that a stray carriage return adds no row, unless returns clearly end the lines."""
    returns, feeds = len(re.findall("\r(?!\n)", start)), start.count("\n")
    is_short = not feeds and size < _LONG_HEAD and start.rstrip("\r").count("\r")
    return "\r" if is_short or returns > max(8, 2 * feeds) else "\n"


def _has_stray_bytes(line: str) -> bool:
    try:
        line.encode()  # quicker than a search
    except UnicodeEncodeError:
        return True
    return False


def _mended(line: str, number: int, notices: RowNotices, may_be_western: bool) -> str:
    """Line by line, because a file's first accent may come after gigabytes of ASCII."""
    data, strays = line.encode(errors="surrogateescape"), len(_STRAY_BYTE.findall(line))
    proper = len(line) - strays - len(line.encode("ascii", "ignore"))
    if may_be_western and strays > proper:
        notices.add_once(number, "is not UTF-8, so such lines are read as Windows-1252; --encoding names another")
        return data.decode("cp1252", "replace")
    notices.add(number, "has bytes that are not UTF-8, which are read as U+FFFD")
    return data.decode(errors="replace")
