"""A pipe that may stay open, read in bursts: a burst is the whole lines that have arrived, and none is waited for."""

import io
import json
import os
import select
import stat
import time
import weakref
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError
from lightning_swem.data.readers import files
from lightning_swem.data.readers.decoding import as_text, text_lines
from lightning_swem.data.readers.json_files import read_json
from lightning_swem.data.readers.lines import pair_table, plain_table
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import Reading, Table
from lightning_swem.text.packing import unpacked

_BURST_BYTES, _READ_BYTES = 1 << 22, 1 << 20
_GATHERING_SECONDS = 0.02  # a pipe holds little, so even a busy writer needs moments to fill it again


def is_pipe(stream: Any) -> bool:
    """Whether a read may have to wait. A terminal and a socket count too."""
    with suppress(OSError):
        return not stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False


class _Arrivals(io.RawIOBase):
    """The pipe's bytes. They seem to end with each burst, so that nothing which reads ahead can wait for the next."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._rest, self._has_ended = stream, bytearray(), False
        self.burst = io.BytesIO()
        self.is_continuous = False  # then they end only with the pipe

    @property
    def is_between_lines(self) -> bool:
        """Whether the writer paused at a line's end. One that sends a file stops anywhere, if it stops at all."""
        return not self._rest and len(self.burst.getvalue()) < _BURST_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self.burst.readinto(buffer)) and self.is_continuous and self.advance():
            pass
        return size

    def advance(self) -> int:
        """Wait for the next burst, and count its lines. There are none once the pipe has ended."""
        data, feeds = self._rest, 0
        longest = 4 * (limits.TEXT_CHARACTERS + 1)  # bytes that make too long a line in any encoding
        while not feeds and not self._has_ended and len(data) < longest:
            self._has_more(None)
            feeds += self._receive()
        is_lone = feeds == 1 and data.endswith(b"\n")  # whose writer may be waiting for the answer
        deadline = time.monotonic() + (0 if is_lone else _GATHERING_SECONDS)
        while not self._has_ended and len(data) < _BURST_BYTES and self._has_more(max(deadline - time.monotonic(), 0)):
            feeds += self._receive()
        end = data.rfind(b"\n") + 1 if feeds and not self._has_ended else len(data)
        self.burst, self._rest = io.BytesIO(data[:end]), data[end:]
        return feeds + (end > 0 and not data.endswith(b"\n", 0, end))

    def _receive(self) -> int:
        piece = self._stream.read1(_READ_BYTES)
        self._rest += piece
        self._has_ended = not piece
        return piece.count(b"\n")

    def _has_more(self, seconds: float | None) -> bool:
        with suppress(OSError):  # Windows can watch only sockets, so there a burst is what one read gives
            return bool(select.select([self._stream], [], [], seconds)[0])
        return False


class Pipe(Source):
    """Until `flow` is called, its lines are the first burst's, so that its columns can be found without waiting.

    Attributes:
        is_drained: Whether the row just read is the last of its burst, so that the next may be long in coming.
        is_sample_small: Whether it is JSON Lines whose first burst has too few rows to show all the columns.
    """

    def __init__(self, stream: Any, reading: Reading, name: str) -> None:
        super().__init__(Path(name), reading, name=name)
        self.is_drained = self.is_sample_small = self._is_flowing = False
        self._placeholder: list[str] = []
        self._arrivals, self._first = _Arrivals(stream), list[str]()
        self._bursts: Iterator[list[str]] = iter(())

    @classmethod
    def named(cls, path: Path, reading: Reading) -> "Pipe":
        pipe = cls(file := path.open("rb"), reading, str(path))
        weakref.finalize(pipe, file.close)
        return pipe

    def table(self, pairs: bool) -> Table:
        """Plain lines and JSON Lines come in bursts. Anything else is read like any stream, to its end if need be."""
        count, stream = self._arrivals.advance(), io.BufferedReader(self._arrivals)
        start, kind = self._arrivals.burst.getvalue(), self.reading.format
        if kind in (None, "json") and _opens_with_a_row(start, self.reading):
            kind = "jsonl"
        if kind not in ("lines", "jsonl") or not _has_plain_line_ends(start, self.reading):
            self._arrivals.is_continuous = True
            read = files.stream_lines if kind == "lines" else files.read_stream
            return read(stream, self.name, self.reading, pairs=pairs)
        self.reading, self._bursts = replace(self.reading, format=kind), self._decoded(stream, count)
        if kind == "lines" and pairs:
            return pair_table(self.lines, self.notices, self.reading)
        if kind == "lines":
            return plain_table(self.lines, self.notices)
        while all(map(str.isspace, self._first)) and (burst := next(self._bursts, None)):
            self._first += burst
        rows = list(islice(filter(_is_row, self._first), 2))
        self.is_sample_small = len(rows) < 2
        if not rows:
            self._placeholder = ['{"text": null}\n']  # since a table needs a column
        return read_json(self)

    def flow(self) -> None:
        """From now on the table has all the rows, and can be read once."""
        self._is_flowing = True

    def lines(self, piece: int | None = None) -> Generator[str, None, None]:
        for burst in chain([self._first], self._bursts if self._is_flowing else [self._placeholder]):
            last = len(burst) - 1
            while last > 0 and self.reading.format == "jsonl" and burst[last].isspace():  # which is no row there
                last -= 1
            self.is_drained = False
            yield from burst[:last]
            self.is_drained = True
            yield from burst[last:]

    def _decoded(self, stream: Any, count: int) -> Iterator[list[str]]:
        encoding = self.reading.encoding
        if encoding is None and self._arrivals.is_between_lines:
            with suppress(UnicodeError):  # or a later line's one bad byte would choose the encoding of all the rest
                self._arrivals.burst.getvalue().decode()
                encoding = "utf-8"
        lines = text_lines(stream, encoding, self.notices)
        while count:
            yield list(islice(lines, count))
            count = self._arrivals.advance()


def _parsed(line: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(line, strict=False)
    return None


def _is_row(line: str) -> bool:
    value = _parsed(line)
    return isinstance(value, str) or (isinstance(value, dict | list) and bool(value))


def _opens_with_a_row(start: bytes, reading: Reading) -> bool:
    """Whether the first line is a JSON object with a text, rather than a whole document with the rows inside it."""
    row = _parsed(start.lstrip().partition(b"\n")[0].decode("utf-8-sig", "replace"))
    if not isinstance(row, dict):
        return False
    is_flat = not any(isinstance(value, list | dict) for value in row.values())
    return is_flat or any(isinstance(row.get(name), str) for name in ("text", *reading.expected))


def _has_plain_line_ends(start: bytes, reading: Reading) -> bool:
    """Whether its lines can be counted by their bytes: not if it is packed, in UTF-16, or ends them with returns."""
    with suppress(InputError):  # which the reader of streams will raise again
        if unpacked(head := io.BufferedReader(io.BytesIO(start)), "") is head:
            text = as_text(head, reading.encoding, "")
            return "\n".encode(text.encoding) == b"\n" and text.readline().endswith("\n")
    return False
