"""A column of texts: a list while it is small, and then a memory-mapped file that vanishes with the process."""

import hashlib
import mmap
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import IO, Any

import numpy as np

from lightning_swem.core.cache import cache_folder
from lightning_swem.text.strings import interleave

CHARACTERS_IN_MEMORY = 1 << 26
_ROWS_AT_ONCE, _BLOCK_CHARACTERS = 4096, 1 << 23
_ROW_OVERHEAD = 64  # a short string takes more than its characters


class TextFile:
    """Texts end to end, in UTF-8 that lets lone surrogates through."""

    def __init__(self, content: Any, bounds: np.ndarray, digest: bytes) -> None:
        self._content, self._bounds, self.digest = content, bounds, digest

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._content[:], self._bounds, self.digest)

    def read(self, rows: np.ndarray) -> list[str]:
        content, spans = self._content, zip(self._bounds[rows].tolist(), self._bounds[rows + 1].tolist(), strict=True)
        texts = [content[start:stop].decode(errors="surrogatepass") for start, stop in spans]
        self._release()
        return texts

    def copy_to(self, file: IO[bytes]) -> np.ndarray:
        """Append the texts. Returns their bounds there."""
        first, last = self._bounds[[0, -1]].tolist()
        bounds = self._bounds - first + file.tell()
        for start in range(first, last, _BLOCK_CHARACTERS):
            file.write(self._content[start : min(start + _BLOCK_CHARACTERS, last)])
            self._release()
        return bounds

    def _release(self) -> None:
        if hasattr(self._content, "madvise"):  # the pages stay in the system's cache, but no longer count as ours
            self._content.madvise(mmap.MADV_DONTNEED)


class StoredTexts(Sequence[str]):
    """The texts at `rows`, which count through all `parts`."""

    def __init__(self, parts: Sequence[TextFile | list[str]], rows: np.ndarray) -> None:
        self.parts, self.rows = list(parts), rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self._read(self.rows[index]) if isinstance(index, slice) else self._read(self.rows[[index]])[0]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), step := _ROWS_AT_ONCE // 16):
            yield from self[start : start + step]

    def _read(self, rows: np.ndarray) -> list[str]:
        texts = np.empty(len(rows), object)
        for part, start in zip(self.parts, accumulate(map(len, self.parts), initial=0), strict=False):
            if len(own := rows[inside := (rows >= start) & (rows < start + len(part))] - start):
                found = part.read(own) if isinstance(part, TextFile) else [part[row] for row in own.tolist()]
                texts[inside] = np.array(found, object)
        return texts.tolist()


class TextCollector:
    def __init__(self) -> None:
        self._texts: list[str] = []
        self._size, self._file = 0, None
        self._lengths, self._digest = array("q", [0]), hashlib.sha256()

    def append(self, text: str) -> None:
        self._texts.append(text)
        self._size += len(text) + _ROW_OVERHEAD
        if self._size > (CHARACTERS_IN_MEMORY // 16 if self._file else CHARACTERS_IN_MEMORY):
            self._write()

    def _write(self) -> IO[bytes]:
        self._file = file = self._file or _scratch_file()
        for start in range(0, len(self._texts), _ROWS_AT_ONCE):
            encoded = [text.encode(errors="surrogatepass") for text in self._texts[start : start + _ROWS_AT_ONCE]]
            self._lengths.extend(map(len, encoded))
            file.write(data := b"".join(encoded))
            self._digest.update(data)
        self._texts, self._size = [], 0
        return file

    def finish(self) -> Sequence[str]:
        if self._file is None:
            return self._texts
        with self._write() as file:
            file.write(b"\n")  # an empty file cannot be mapped
            file.flush()
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._digest.update(self._lengths)
        part = TextFile(content, np.cumsum(self._lengths), self._digest.digest())
        return StoredTexts([part], np.arange(len(part)))


def _scratch_file() -> Any:
    """A file without a name. It lies in the cache folder, because the temporary folder may itself be memory."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_folder())
    except OSError:
        return tempfile.TemporaryFile()


def blocks(texts: Sequence[str]) -> Iterator[list[str]]:
    """Runs that fit in memory. There is at least one."""
    if isinstance(texts, list):
        yield texts
        return
    block, size = [], 0
    for text in texts:
        block.append(text)
        if (size := size + len(text) + _ROW_OVERHEAD) > _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    yield block


def taken(values: Sequence[Any], rows: np.ndarray) -> Any:
    """The texts, or any other column's values, at these rows."""
    if isinstance(values, StoredTexts):
        return StoredTexts(values.parts, values.rows[rows])
    return np.fromiter(values, object, len(values))[rows].tolist()


def joined(first: Sequence[Any], second: Sequence[Any]) -> Any:
    if not isinstance(first, StoredTexts) and not isinstance(second, StoredTexts):
        return [*first, *second]
    one, other = (
        part if isinstance(part, StoredTexts) else StoredTexts([list(part)], np.arange(len(part)))
        for part in (first, second)
    )
    return StoredTexts(one.parts + other.parts, np.concatenate([one.rows, other.rows + sum(map(len, one.parts))]))


def interleaved(texts: Sequence[str], pairs: Sequence[str]) -> Sequence[str]:
    if isinstance(texts, list) and isinstance(pairs, list):
        return interleave(texts, pairs)
    return taken(joined(texts, pairs), np.arange(2 * len(texts)).reshape(2, -1).T.ravel())


def digest_of(values: Iterable[Any]) -> bytes:
    """The same for the same values. Stored texts were hashed as they were written."""
    digest = hashlib.sha256()
    if isinstance(values, StoredTexts):
        for part in values.parts:
            digest.update(part.digest if isinstance(part, TextFile) else digest_of(part))
        digest.update(np.ascontiguousarray(values.rows).data)
        return digest.digest()
    values = list(values)
    for start in range(0, len(values), _ROWS_AT_ONCE):
        digest.update(ascii(values[start : start + _ROWS_AT_ONCE]).encode())
    return digest.digest()
