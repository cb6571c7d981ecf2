"""From bytes to lines of text. A file has one encoding: the given one, UTF-8, or what chardet finds."""

import codecs
import io
import re
from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import RowNotices
from lightning_swem.data.tables import refuse_long_text

# Among all that chardet knows, a few accents fit many a code page that nobody saves in.
_LEGACY = (*(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5", "euc_jp", "koi8-r")
_WESTERN_SHARE = 0.7  # of the best confidence; with it, Windows-1252 wins, since English with a "£" fits others too
_LONG_HEAD, _EVIDENCE, _LOOK_AHEAD = 1 << 15, 1 << 16, 1 << 24  # bytes
_MORE_THAN_CHANCE = 12  # UTF-8's continuation bytes in a line; the GB18030 of a short word may be valid UTF-8
_OTHER_CELLS = 1 << 16  # characters
_FLAG = "name its encoding with --encoding (in Python, encoding=)"


def as_text(stream: Any, encoding: str | None, name: str) -> io.TextIOWrapper:
    """In the given encoding, UTF-16 or UTF-32, or else in UTF-8 that lets any other bytes through."""
    head = stream.peek()
    if encoding is None and (b"\0" in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))):
        import chardet

        if (found := chardet.detect(head, compat_names=False)["encoding"]) is None:
            raise _refusal(name)
        encoding = found if found.startswith(("utf-16", "utf-32")) else None
    codec = codecs.lookup(encoding or "utf-8").name.replace("utf-8-sig", "utf-8")
    errors = "surrogateescape" if codec == "utf-8" else "replace"
    try:
        start = codecs.getincrementaldecoder(codec)(errors).decode(head)
    except UnicodeError as error:  # UTF-16 that lacks its mark, say
        raise InputError(f"{name} cannot be read as {codec}; {_FLAG}.") from error
    return io.TextIOWrapper(stream, codec, errors, newline=_line_ending(start, len(head)))


def _line_ending(start: str, size: int) -> str:
    """A line feed, so that a stray carriage return adds no row, unless returns clearly end the lines."""
    returns, feeds = len(re.findall("\r(?!\n)", start)), start.count("\n")
    is_short = not feeds and size < _LONG_HEAD and start.rstrip("\r").count("\r")
    return "\r" if is_short or returns > max(8, 2 * feeds) else "\n"


def longest_row() -> int:
    """The characters that a row of a file may take for a text within the limit: JSON spells an emoji with twelve."""
    return 12 * limits.TEXT_CHARACTERS + _OTHER_CELLS


def text_lines(
    stream: Any, encoding: str | None, notices: RowNotices, piece: int | None = None, longest: int | None = None
) -> Generator[str, None, None]:
    """The lines of a buffered stream, with their endings. With `piece`, a longer one is cut rather than refused.

    Args:
        longest: The most characters in a line. By default, those of one text and a line ending.
    """
    is_suspect = not _is_utf8(codecs.utf_8_decode(stream.peek(), "surrogateescape")[0])
    file, number, ahead = as_text(stream, encoding, notices.name), 0, deque[str]()
    codec = file.encoding if encoding or file.encoding != "utf-8" else None
    longest = longest or limits.TEXT_CHARACTERS + 2
    size = piece or longest + 1
    while line := ahead.popleft() if ahead else file.readline(size):
        number += 1
        if piece is None and len(line) > longest:
            raise refuse_long_text(notices, number)
        if not line.isascii():
            if codec is None:  # only now, because a file's first accent may come after gigabytes of ASCII
                if is_suspect or not _is_utf8(line):
                    ahead = _enough(iter(lambda: file.readline(size), ""))
                codec = _encoding_of([line, *ahead], notices.name)
                if codec != "utf-8":
                    notices.add_once(number, f"goes beyond ASCII, and the file is taken for {codec}; if not, {_FLAG}")
            line = line.removeprefix("\ufeff")  # on any line, since files get joined
            if codec != "utf-8" or not _is_utf8(line):
                line = _recoded(line, codec, number, notices) if file.encoding == "utf-8" else line
                if "\ufffd" in line:
                    notices.add(number, f"has U+FFFD, which may stand for bytes that are not {codec}")
        yield line


def _is_utf8(line: str) -> bool:
    try:
        line.encode()  # quicker than a search for escaped bytes
    except UnicodeEncodeError:
        return False
    return True


def _enough(lines: Iterator[str]) -> deque[str]:
    """The next lines, as many as it takes to tell their encoding."""
    taken, size, evidence = deque[str](), 0, 0
    while size < _LOOK_AHEAD and evidence < _EVIDENCE and (line := next(lines, "")):
        taken.append(line)
        size += len(line) + 64
        evidence += 0 if line.isascii() else len(line)
    return taken


def _encoding_of(lines: list[str], name: str) -> str:
    """UTF-8 if most that is beyond ASCII is UTF-8, and otherwise what chardet makes of the lines that are not."""
    data = "".join(line for line in lines if not _is_utf8(line)).encode(errors="surrogateescape")
    text = "".join(lines).encode(errors="surrogateescape").decode(errors="replace")
    if not data or 2 * text.count("\ufffd") < len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"
    import chardet

    data = re.sub(rb"([\0-\x7f]{99})[\0-\x7f]+([\0-\x7f]{99})", rb"\1 \2", data)  # it reads only the start
    found = chardet.detect_all(data, ignore_threshold=True, include_encodings=_LEGACY, compat_names=False)
    close = [its["encoding"] for its in found if its["confidence"] >= _WESTERN_SHARE * found[0]["confidence"]]
    if close[0] is None:
        raise _refusal(name)
    return "cp1252" if "cp1252" in close else close[0]


def _recoded(line: str, codec: str, number: int, notices: RowNotices) -> str:
    """A line that was read as UTF-8, in the file's encoding, unless it really is UTF-8."""
    data = line.encode(errors="surrogateescape")
    if _is_utf8(line):
        if len(data) - len(line) > _MORE_THAN_CHANCE or len(line.encode(codec, "ignore")) == len(line):
            notices.add(number, f"is UTF-8 among lines in {codec}, and is read as UTF-8")
            return line
        notices.add(number, f"could be UTF-8, but is read as {codec} like the other lines")
    return data.decode(codec, "replace")


def _refusal(name: str) -> InputError:
    return InputError(f"{name} is not in a format that we read; if it is text, {_FLAG}.")
