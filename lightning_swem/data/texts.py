"""Holds a column of texts: in a list while it is small, and then in a memory-mapped temporary file."""

import hashlib
import mmap
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from lightning_swem.core.cache import cache_folder
from lightning_swem.text import strings

CHARACTERS_IN_MEMORY = 1 << 26
_BLOCK_CHARACTERS = 1 << 23
_BLOCK_ROWS = 4096
_ITERATION_ROWS = 256
_ROW_OVERHEAD = 64  # a short string takes more memory than its characters


class TextFile:
    """Holds texts end to end, in UTF-8 that lets lone surrogates through. `bounds` is (texts + 1,) byte offsets."""

    def __init__(self, content: mmap.mmap | bytes, bounds: np.ndarray, digest: bytes) -> None:
        self._content = content
        self._bounds = bounds
        self.digest = digest

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __reduce__(self) -> tuple[object, ...]:
        return TextFile, (self._content[:], self._bounds, self.digest)

    def read(self, rows: np.ndarray) -> list[str]:
        spans = zip(self._bounds[rows].tolist(), self._bounds[rows + 1].tolist(), strict=True)
        texts = [self._content[start:stop].decode(errors="surrogatepass") for start, stop in spans]
        self._release_pages()
        return texts

    def copy_to(self, file: IO[bytes]) -> np.ndarray:
        """Append the texts to the file, and return their bounds there."""
        first, last = self._bounds[[0, -1]].tolist()
        bounds = self._bounds - first + file.tell()
        for start in range(first, last, _BLOCK_CHARACTERS):
            file.write(self._content[start : min(start + _BLOCK_CHARACTERS, last)])
            self._release_pages()
        return bounds

    def _release_pages(self) -> None:
        if hasattr(self._content, "madvise"):  # the pages stay in the system's cache, but no longer count as ours
            self._content.madvise(mmap.MADV_DONTNEED)


class StoredTexts(Sequence[str]):
    """A view of the texts at `rows`, which count through all the `parts`."""

    def __init__(self, parts: list[TextFile | list[str]], rows: np.ndarray) -> None:
        self.parts = parts
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice) -> Any:
        return self._read(self.rows[index]) if isinstance(index, slice) else self._read(self.rows[[index]])[0]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _ITERATION_ROWS):
            yield from self[start : start + _ITERATION_ROWS]

    def _read(self, rows: np.ndarray) -> list[str]:
        texts = np.empty(len(rows), object)
        for part in self.parts:
            is_inside = (rows >= 0) & (rows < len(part))
            if is_inside.any():
                inside = rows[is_inside]
                found = part.read(inside) if isinstance(part, TextFile) else [part[row] for row in inside.tolist()]
                texts[is_inside] = np.array(found, object)
            rows = rows - len(part)
        return texts.tolist()


class TextCollector:
    """Gathers texts in a list, and moves them to a file once they are too many for memory."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._size = 0
        self._file: IO[bytes] | None = None
        self._lengths = array("q", [0])
        self._digest = hashlib.sha256()

    def append(self, text: str) -> None:
        self._texts.append(text)
        self._size += len(text) + _ROW_OVERHEAD
        if self._size > (CHARACTERS_IN_MEMORY // 16 if self._file else CHARACTERS_IN_MEMORY):
            self._file = self._file or _temporary_file()
            self._flush(self._file)

    def _flush(self, file: IO[bytes]) -> None:
        for start in range(0, len(self._texts), _BLOCK_ROWS):
            encoded = [text.encode(errors="surrogatepass") for text in self._texts[start : start + _BLOCK_ROWS]]
            self._lengths.extend(map(len, encoded))
            data = b"".join(encoded)
            file.write(data)
            self._digest.update(data)
        self._texts = []
        self._size = 0

    def finish(self) -> Sequence[str]:
        if self._file is None:
            return self._texts
        with self._file as file:
            self._flush(file)
            file.write(b"\n")  # an empty file cannot be mapped
            file.flush()
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._digest.update(self._lengths)
        part = TextFile(content, np.cumsum(self._lengths), self._digest.digest())
        return StoredTexts([part], np.arange(len(part)))


def _temporary_file() -> IO[bytes]:
    """Make a file without a name. It lies in the cache folder, because the temporary folder may itself be memory."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_folder())
    except OSError:
        return tempfile.TemporaryFile()


def blocks(texts: Sequence[str]) -> Iterator[list[str]]:
    """Yield the texts in lists that fit in memory. There is at least one."""
    if isinstance(texts, list):
        yield texts
        return
    block = []
    size = 0
    for text in texts:
        block.append(text)
        size += len(text) + _ROW_OVERHEAD
        if size > _BLOCK_CHARACTERS:
            yield block
            block = []
            size = 0
    yield block


def take(values: Sequence[object], rows: np.ndarray) -> Any:
    """Return the texts, or any other column's values, at these rows. Stored texts are not read."""
    if isinstance(values, StoredTexts):
        return StoredTexts(values.parts, values.rows[rows])
    return values[rows] if isinstance(values, np.ndarray) else np.fromiter(values, object, len(values))[rows].tolist()


def concatenate(first: Sequence[Any], second: Sequence[Any]) -> Any:
    """Join two columns. Stored texts are not read."""
    if isinstance(first, np.ndarray):
        return np.append(first, second)
    if not isinstance(first, StoredTexts) and not isinstance(second, StoredTexts):
        return [*first, *second]
    head, tail = map(_as_stored, (first, second))
    return StoredTexts(head.parts + tail.parts, np.append(head.rows, tail.rows + sum(map(len, head.parts))))


def _as_stored(texts: Sequence[str]) -> StoredTexts:
    return texts if isinstance(texts, StoredTexts) else StoredTexts([list(texts)], np.arange(len(texts)))


def interleave(texts: Sequence[str], pairs: Sequence[str]) -> Sequence[str]:
    """Return each text followed by its pair."""
    if isinstance(texts, list) and isinstance(pairs, list):
        return strings.interleave(texts, pairs)
    return take(concatenate(texts, pairs), np.arange(2 * len(texts)).reshape(2, -1).T.ravel())


def digest_of(values: Sequence[object]) -> bytes:
    """Hash a column. Stored texts were hashed as they were written."""
    digest = hashlib.sha256()
    if isinstance(values, StoredTexts):
        for part in values.parts:
            digest.update(part.digest if isinstance(part, TextFile) else digest_of(part))
        digest.update(np.ascontiguousarray(values.rows).data)
    else:
        for start in range(0, len(values), _BLOCK_ROWS):
            digest.update(ascii(list(values[start : start + _BLOCK_ROWS])).encode())
    return digest.digest()
