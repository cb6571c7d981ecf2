"""Parsing GloVe, word2vec and fastText vector files, block by block.

Words are UTF-8, and bytes that are not become U+FFFD. A word may hold spaces: a line's last fields are its numbers.
"""

import codecs
from collections.abc import Iterator
from contextlib import AbstractContextManager
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.text.packing import open_unpacked

Block = tuple[list[str], np.ndarray]  # words, and their vectors (words, width) float32

_MAX_WORD_BYTES = 4096
_HEAD_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 22
_BLOCK_LINES = 2048
_NUMBER_BYTES = b"0123456789+-.eE \t\r\n"


class VectorFile:
    """A vector file, whose format and packing are told from its content, not its name.

    `member` picks one file of a zip archive that holds several.
    """

    def __init__(self, path: Path, member: str | None = None) -> None:
        self.path, self.member = path, member
        self.name = f"{path}/{member}" if member else str(path)
        with self._open() as stream:
            head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
        if b"\n" not in head and b"\r" in head.rstrip():
            raise InputError(f"{self.name} ends its lines with carriage returns alone; convert them to line feeds.")
        header, _, body = head.partition(b"\n")
        fields = header.split()
        self._count: int | None = None
        self.is_binary = False
        if len(fields) == 2 and all(field.isdigit() and len(field) < 12 for field in fields):
            self._count, self.width = map(int, fields)
            self.is_binary = _looks_binary(body, self.width)
        else:
            self.width = _guess_width(head)
        if self.width > limits.VECTOR_WIDTH:
            raise InputError(
                f"{self.name} has vectors of {self.width:,} numbers; the limit is {limits.VECTOR_WIDTH:,}."
            )
        if not self.width or self._count == 0:
            raise InputError(f"{self.name} is not a GloVe, word2vec or fastText .vec file: it starts with no vectors.")

    def blocks(self) -> Iterator[Block]:
        count = 0
        with self._open() as stream:
            if self._count is not None:
                stream.readline()
            for words, vectors in self._binary_blocks(stream) if self.is_binary else self._text_blocks(stream):
                if not np.isfinite(vectors).all():
                    row = int(np.isfinite(vectors).all(axis=1).argmin())
                    raise InputError(f"{self.name} has a NaN or infinity in the vector of {listing([words[row]])}.")
                count += len(words)
                yield words, vectors
        if self._count not in (None, count):
            raise InputError(f"{self.name} holds {count:,} words, but its first line promises {self._count:,}.")

    def _open(self) -> AbstractContextManager[BufferedReader]:
        return open_unpacked(self.path, self.name, self.member)

    def _text_blocks(self, stream: IO[bytes]) -> Iterator[Block]:
        numbered = enumerate(stream, 1 if self._count is None else 2)
        while block := list(islice(numbered, _BLOCK_LINES)):
            lines = [(number, line.removeprefix(codecs.BOM_UTF8)) for number, line in block if not line.isspace()]
            if not lines:
                continue
            try:
                yield self._parse([line for _, line in lines])
            except ValueError:
                for number, line in lines:  # again, one at a time, to name the line
                    try:
                        self._parse([line])
                    except ValueError:
                        message = f"Line {number:,} of {self.name} is not a word followed by {self.width} numbers."
                        raise InputError(message) from None
                raise

    def _parse(self, lines: list[bytes]) -> Block:
        words, numbers = [], []
        for line in lines:
            line = line.rstrip().replace(b"\t", b" ")
            if line.count(b" ") == self.width:
                word, _, rest = line.partition(b" ")
            else:
                word, *fields = line.rsplit(None, self.width)
                if len(fields) != self.width:
                    raise ValueError("too few fields")
                rest = b" ".join(fields)
            words.append(word.decode(errors="replace"))
            numbers.append(rest)
        with np.errstate(over="ignore"):
            vectors = np.loadtxt(numbers, np.float32, delimiter=" ", comments=None, ndmin=2)
        return words, vectors

    def _binary_blocks(self, stream: IO[bytes]) -> Iterator[Block]:
        size, rest = 4 * self.width, b""
        while len(rest) <= size + _MAX_WORD_BYTES and (more := stream.read(_BLOCK_BYTES)):
            data, at, words, rows = rest + more, 0, [], []
            view = memoryview(data)
            while 0 <= (space := data.find(b" ", at, at + _MAX_WORD_BYTES)) < len(data) - size:
                words.append(data[at:space].lstrip(b"\n").decode(errors="replace"))
                at = space + 1 + size
                rows.append(view[space + 1 : at])
            rest = data[at:]
            yield words, np.frombuffer(b"".join(rows), "<f4").reshape(-1, self.width)
        if rest.strip():
            raise InputError(f"{self.name} is cut short or damaged: it ends inside a word2vec record.")


def _looks_binary(body: bytes, width: int) -> bool:
    fields = body.partition(b"\n")[0].split()
    if len(fields) > width and not b"".join(fields[-width:]).translate(None, _NUMBER_BYTES):
        return False
    # Not a line of numbers: either floats, or a broken text file that should be reported as one.
    try:
        sample = codecs.getincrementaldecoder("utf-8")().decode(body[:4096])
    except UnicodeDecodeError:
        return True
    return any(character < " " and character not in "\t\r\n" for character in sample)


def _guess_width(head: bytes) -> int:
    """The commonest count of numbers at the end of the first lines. A word such as "at 5" adds one to its own."""
    widths = []
    for line in head.split(b"\n")[:100]:
        width = 0
        for field in reversed(line.split()[1:]):
            try:
                float(field)
            except ValueError:
                break
            width += 1
        if line.strip():
            widths.append(width)
    return max(widths, key=widths.count, default=0)
