"""Pretrained word vectors: loading them, caching slow formats, and matching them to a vocabulary."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vector_formats import VectorFile

_CACHE_VERSION = 1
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
    if file.is_binary and not file.is_packed:
        return _read(file.width, file.blocks)
    status = path.stat()
    identity = (_CACHE_VERSION, str(path.resolve()), member, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return cached_vectors(identity, file.width, file.blocks)


def cached_vectors(identity: object, width: int, blocks: _Blocks) -> WordVectors:
    """Those that are kept under this `identity`, or else those that `blocks` gives, which are then kept."""
    entry = cache_folder() / "vectors" / hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    with suppress(OSError, ValueError):  # absent or damaged
        return _open_entry(entry, width)
    try:
        _write_entry(entry, blocks)
    except OSError:  # a cache that cannot be written costs only time
        return _read(width, blocks)
    return _open_entry(entry, width)


def cache_folder() -> Path:
    if folder := os.environ.get("LIGHTNING_SWEM_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lightning-swem"


def _read(width: int, blocks: _Blocks) -> WordVectors:
    words, numbers = [], bytearray()
    for block_words, vectors in blocks():
        words += block_words
        numbers += vectors.data
    return WordVectors(words, np.frombuffer(numbers, np.float32).reshape(len(words), width))


def _open_entry(entry: Path, width: int) -> WordVectors:
    words = json.loads(entry.with_suffix(".json").read_bytes())
    return WordVectors(words, np.memmap(entry.with_suffix(".f32"), np.float32, "r", shape=(len(words), width)))


def _write_entry(entry: Path, blocks: _Blocks) -> None:
    # Each file appears whole or not at all, so a killed run, or two at once, leave nothing half written.
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as folder:
        numbers, words_file, words = Path(folder, "numbers"), Path(folder, "words"), []
        with numbers.open("wb") as output:
            for block_words, vectors in blocks():
                words += block_words
                output.write(vectors.data)
        words_file.write_text(json.dumps(words))
        numbers.replace(entry.with_suffix(".f32"))
        words_file.replace(entry.with_suffix(".json"))
