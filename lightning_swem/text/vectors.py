"""Pretrained word vectors: loading them, caching slow formats, and matching them to a vocabulary."""

import io
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from lightning_swem.core.cache import Extras, cached
from lightning_swem.text.packing import is_packed
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vector_formats import VectorFile

_Blocks = Callable[[], Iterable[tuple[list[str], np.ndarray]]]  # words, and their vectors (words, width) float32


@dataclass(frozen=True, eq=False, repr=False)
class WordVectors:
    words: list[str]  # in the file's order, which is usually commonest first; a word may repeat
    table: np.ndarray  # (words, width) float32, perhaps a read-only memory map
    tokenizer: Tokenizer | None = None  # a model's own, whose ids count the rows

    @property
    def width(self) -> int:
        return int(self.table.shape[1])

    def rows_for(self, tokenizer: Tokenizer) -> np.ndarray:
        """Each id's row, or -1."""
        own = self.tokenizer and self.tokenizer.definition["model"]["vocab"]
        if own != tokenizer.definition["model"]["vocab"]:
            return self.find(tokenizer.words)
        rows = np.arange(tokenizer.vocab_size)  # by their words, "cat" and "##cat" might be confused
        return np.where(rows < len(self.table), rows, -1)

    def find(self, words: Sequence[str]) -> np.ndarray:
        """Each word's row, or -1. A word that is missing takes the first row that differs from it only in case."""
        rows = self._rows
        return np.array([rows.get(word, rows.get(word.lower(), -1)) for word in words], np.int64)

    @cached_property
    def _rows(self) -> dict[str, int]:
        backwards = range(len(self.words) - 1, -1, -1)
        rows = dict(zip(map(str.lower, reversed(self.words)), backwards, strict=True))
        rows.update(zip(reversed(self.words), backwards, strict=True))
        return rows


def load_vectors(path: Path, member: str | None = None) -> WordVectors:
    """Read a vector file. Text and packed files are parsed once, then memory-mapped from the cache."""
    file = VectorFile(path, member)
    if file.is_binary and not is_packed(path):
        words = _write_numbers(numbers := io.BytesIO(), file.blocks)
        return WordVectors(words, np.frombuffer(numbers.getbuffer(), np.float32).reshape(-1, file.width))
    status = path.stat()
    identity = (str(path.resolve()), member, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return cached_vectors(identity, file.width, file.blocks)


def cached_vectors(identity: object, width: int, blocks: _Blocks) -> WordVectors:
    """Those that are kept under this `identity`, or else those that `blocks` gives, which are then kept."""

    def write(file: IO[bytes]) -> Extras:
        return {"words": json.dumps(_write_numbers(file, blocks)).encode()}

    data, extras = cached("vectors", repr(identity).encode(), write, checksum=False)  # a run reads few of the rows
    return WordVectors(json.loads(extras["words"].item()), data.view(np.float32).reshape(-1, width))


def _write_numbers(file: IO[bytes], blocks: _Blocks) -> list[str]:
    """Returns their words."""
    words = []
    for block_words, vectors in blocks():
        words += block_words
        file.write(vectors.data)
    return words
