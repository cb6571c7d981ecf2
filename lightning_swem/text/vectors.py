"""Reads and caches GloVe, word2vec and fastText vector files, and matches their words to a vocabulary."""

import codecs
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import IO

import numpy as np

from lightning_swem.core import limits
from lightning_swem.core.cache import cached
from lightning_swem.core.errors import InputError, listing
from lightning_swem.text.compressed_files import is_compressed, open_decompressed
from lightning_swem.text.tokenizer import Tokenizer

Block = tuple[list[str], np.ndarray]  # words, and their vectors (words, width) float32

_MAX_WORD_BYTES = 4096
_HEAD_BYTES = 1 << 20  # from which the format is detected
_BLOCK_BYTES = 1 << 22
_BLOCK_LINES = 2048


@dataclass(frozen=True, eq=False, repr=False)
class WordVectors:
    words: list[str]  # in the file's order, which is usually commonest first; a word may repeat
    table: np.ndarray  # (words, width) float32, perhaps a read-only memory map
    tokenizer: Tokenizer | None = None  # for a model's vectors, the tokenizer whose ids index the table

    @property
    def width(self) -> int:
        return self.table.shape[1]

    def rows_for(self, tokenizer: Tokenizer) -> np.ndarray:
        """Return the row of each of the tokenizer's ids, or -1."""
        own_vocabulary = self.tokenizer and self.tokenizer.definition["model"]["vocab"]
        if own_vocabulary != tokenizer.definition["model"]["vocab"]:
            return self.find(tokenizer.words)
        rows = np.arange(tokenizer.vocab_size)  # by their words, "cat" and "##cat" might be confused
        return np.where(rows < len(self.table), rows, -1)

    def find(self, words: Sequence[str]) -> np.ndarray:
        """Return each word's row, or -1. A missing word takes the first row that differs from it only in case."""
        rows = self._rows
        return np.array([rows.get(word, rows.get(word.lower(), -1)) for word in words], np.int64)

    @cached_property
    def _rows(self) -> dict[str, int]:
        backwards = range(len(self.words))[::-1]  # so that a word's first row wins
        rows = dict(zip(map(str.lower, reversed(self.words)), backwards, strict=True))
        rows.update(zip(reversed(self.words), backwards, strict=True))
        return rows


def load_vectors(path: Path, member: str | None = None) -> WordVectors:
    """Read a vector file. Text and compressed files are parsed once, and then memory-mapped from the cache."""
    file = VectorFile(path, member)
    if file.is_binary and not is_compressed(path):
        buffer = io.BytesIO()
        words = _write_blocks(buffer, file.blocks())
        return WordVectors(words, np.frombuffer(buffer.getbuffer(), np.float32).reshape(-1, file.width))
    status = path.stat()
    key = (str(path.resolve()), member, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return cached_vectors(key, file.width, file.blocks)


def cached_vectors(key: object, width: int, blocks: Callable[[], Iterable[Block]]) -> WordVectors:
    """Return the vectors that are cached under this key. If there are none, `blocks` gives them."""

    def write(file: IO[bytes]) -> dict:
        return {"words": json.dumps(_write_blocks(file, blocks())).encode()}

    data, extras = cached("vectors", repr(key).encode(), write, checksum=False)  # a run reads few of the rows
    return WordVectors(json.loads(extras["words"].item()), data.view(np.float32).reshape(-1, width))


def _write_blocks(file: IO[bytes], blocks: Iterable[Block]) -> list[str]:
    """Write the vectors to the file, and return their words."""
    all_words = []
    for words, vectors in blocks:
        all_words += words
        file.write(vectors.data)
    return all_words


class VectorFile:
    """A vector file, whose format and compression are detected from its content, not its name.

    Words are UTF-8, and other bytes become U+FFFD. A word may hold spaces: a line's last fields are its vector.

    Args:
        member: The file to read, in a zip archive that holds several.
    """

    def __init__(self, path: Path, member: str | None = None) -> None:
        self._path = path
        self._member = member
        self.name = f"{path}/{member}" if member else str(path)
        with open_decompressed(path, self.name, member) as stream:
            head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
        if b"\n" not in head and b"\r" in head.rstrip():
            raise InputError(f"{self.name} ends its lines with carriage returns alone; convert them to line feeds.")
        first_line, _, body = head.partition(b"\n")
        fields = first_line.split()
        self._has_header = len(fields) == 2 and all(field.isdigit() and len(field) < 12 for field in fields)
        if self._has_header:
            self._count, self.width = map(int, fields)
        else:
            # The commonest width wins, because a word such as "at 5" adds one to that of its line.
            widths = [_count_last_numbers(line) for line in head.split(b"\n")[:100] if line.strip()]
            self.width = mode(widths or [0])
        self.is_binary = self._has_header and _is_binary(body, self.width)
        if self.width > limits.VECTOR_WIDTH:
            raise InputError(f"{self.name} has {self.width:,} dimensions; the limit is {limits.VECTOR_WIDTH:,}.")
        if not self.width or (self._has_header and not self._count):
            raise InputError(f"{self.name} is not a GloVe, word2vec or fastText .vec file: it starts with no vectors.")

    def blocks(self) -> Iterator[Block]:
        count = 0
        with open_decompressed(self._path, self.name, self._member) as stream:
            if self._has_header:
                stream.readline()
            for words, vectors in self._binary_blocks(stream) if self.is_binary else self._text_blocks(stream):
                is_finite = np.isfinite(vectors).all(axis=1)
                if not is_finite.all():
                    word = words[is_finite.argmin()]
                    raise InputError(f"{self.name} has a NaN or infinity in the vector of {listing([word])}.")
                count += len(words)
                yield words, vectors
        if self._has_header and count != self._count:
            raise InputError(f"{self.name} holds {count:,} words, but its first line promises {self._count:,}.")

    def _text_blocks(self, stream: IO[bytes]) -> Iterator[Block]:
        numbered = enumerate(stream, 2 if self._has_header else 1)
        lines = ((number, line.removeprefix(codecs.BOM_UTF8)) for number, line in numbered if not line.isspace())
        while block := dict(islice(lines, _BLOCK_LINES)):
            try:
                yield self._parse(block.values())
            except ValueError:
                for number, line in block.items():  # again, one at a time, to name the line
                    try:
                        self._parse([line])
                    except ValueError:
                        message = f"Line {number:,} of {self.name} is not a word followed by {self.width} numbers."
                        raise InputError(message) from None
                raise

    def _parse(self, lines: Iterable[bytes]) -> Block:
        words = []
        rows = []
        for line in lines:
            line = line.rstrip().replace(b"\t", b" ")
            if line.count(b" ") == self.width:  # the usual case, which needs no splitting
                word, _, row = line.partition(b" ")
            else:
                word, *fields = line.rsplit(None, self.width)
                if len(fields) != self.width:
                    raise ValueError("too few fields")
                row = b" ".join(fields)
            words.append(word.decode(errors="replace"))
            rows.append(row)
        with np.errstate(over="ignore"):
            return words, np.loadtxt(rows, np.float32, delimiter=" ", comments=None, ndmin=2)

    def _binary_blocks(self, stream: IO[bytes]) -> Iterator[Block]:
        """Read word2vec's records, each of which is a word, a space and its floats."""
        size = 4 * self.width
        data = b""
        while len(data) <= size + _MAX_WORD_BYTES and (more := stream.read(_BLOCK_BYTES)):
            data += more
            view = memoryview(data)
            words = []
            rows = []
            at = 0
            while 0 <= (space := data.find(b" ", at, at + _MAX_WORD_BYTES)) < len(data) - size:
                words.append(data[at:space].lstrip(b"\n").decode(errors="replace"))
                at = space + 1 + size
                rows.append(view[space + 1 : at])
            data = data[at:]
            yield words, np.frombuffer(b"".join(rows), "<f4").reshape(-1, self.width)
        if data.strip():
            raise InputError(f"{self.name} is cut short or damaged: it ends inside a word2vec record.")


def _is_binary(body: bytes, width: int) -> bool:
    """Tell whether floats follow the header. A broken text file is not binary, so that its error names the line."""
    if _count_last_numbers(body.partition(b"\n")[0]) >= width:
        return False
    try:
        sample = codecs.getincrementaldecoder("utf-8")().decode(body[:4096])
    except UnicodeDecodeError:
        return True
    return any(character < " " and character not in "\t\r\n" for character in sample)


def _count_last_numbers(line: bytes) -> int:
    """Count the numbers at the end of a line, whose first field is always a word."""
    fields = line.split()[1:]
    for count, field in enumerate(reversed(fields)):
        try:
            float(field)
        except ValueError:
            return count
    return len(fields)
