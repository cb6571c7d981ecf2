"""Unpacking gzip, bzip2, xz, Zstandard and zip, told by their content, and never past the limit on unpacked size."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lightning_swem.base import limits
from lightning_swem.base.errors import InputError, first_line, listing

PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
ZIP_MAGIC = b"PK\x03\x04"
_DAMAGE = (EOFError, OSError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_BUFFER_BYTES, _READ_AHEAD_BYTES = 1 << 16, 1 << 20
_SUSPECT_RATIO = 100


def _zstandard(stream: Any) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(stream, "zstd")


_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": _zstandard,
}


def is_packed(start: bytes) -> bool:
    return start.startswith(ZIP_MAGIC) or any(re.match(magic, start) for magic in _OPENERS)


@contextmanager
def open_unpacked(path: Path, name: str, member: str | None = None) -> Iterator[io.BufferedReader]:
    """The file's bytes. `member` picks one file of a zip archive that holds several."""
    with io.BufferedReader(io.FileIO(path), _BUFFER_BYTES) as file, _unpacking(file, path, name, member) as stream:
        yield stream


def check_unpacked_size(path: Path, name: str, member: str | None = None) -> None:
    """Refuse now what parsing would take minutes to run into. An ordinary file shows itself after a megabyte."""
    with io.BufferedReader(io.FileIO(path), _BUFFER_BYTES) as file, _unpacking(file, path, name, member) as stream:
        size = 0
        while size >= _SUSPECT_RATIO * (file.tell() - _READ_AHEAD_BYTES) and (block := stream.read(1 << 20)):
            size += len(block)


@contextmanager
def _unpacking(file: Any, path: Path, name: str, member: str | None) -> Iterator[io.BufferedReader]:
    most = limits.unpacked_bytes(path.stat().st_size)
    if not file.peek().startswith(ZIP_MAGIC):
        yield unpacked(file, name, most)
        return
    with ExitStack() as stack:
        with _blaming(name):
            archive = stack.enter_context(zipfile.ZipFile(file))
            entry = archive.getinfo(only_member(archive, path, member))
            if entry.file_size > most:
                raise refuse_unpacked_size(name, most)
            inner = stack.enter_context(archive.open(entry))
        yield io.BufferedReader(_Bounded(inner, name, most), _BUFFER_BYTES)


def unpacked(stream: Any, name: str, most: float = float("inf")) -> io.BufferedReader:
    """A buffered stream as it is, or unpacked if it is packed in a way that needs no seeking."""
    start = stream.peek(16)
    opener = next((opener for magic, opener in _OPENERS.items() if re.match(magic, start)), None)
    return io.BufferedReader(_Bounded(opener(stream), name, most), _BUFFER_BYTES) if opener else stream


def only_member(archive: zipfile.ZipFile, path: Path, member: str | None = None) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if member in names or (member is None and len(names) == 1):
        return member or names[0]
    raise InputError(f"{path} holds {listing(names)}; name one of them, as in {path}/NAME.")


def archive_and_member(path: Path) -> tuple[Path, str | None]:
    """For `archive.zip/member`, its two parts; for any other path, itself and None."""
    archive = None if path.exists() else next((parent for parent in path.parents if parent.is_file()), None)
    if archive is None or not zipfile.is_zipfile(archive):
        return path, None
    return archive, path.relative_to(archive).as_posix()


def refuse_unpacked_size(name: str, most: float) -> InputError:
    advice = "if that is meant, unpack it yourself"
    return InputError(f"{name} unpacks to over {most / 2**20:,.0f} MB, the limit for its size; {advice}.")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{name} cannot be unpacked: {first_line(error)}.") from error


class _Bounded(io.RawIOBase):
    def __init__(self, inner: Any, name: str, most: float) -> None:
        self._inner, self._name, self._most, self._count = inner, name, most, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _blaming(self._name):
            data = self._inner.read(len(buffer))
        self._count += len(data)
        if self._count > self._most:
            raise refuse_unpacked_size(self._name, self._most)
        buffer[: len(data)] = data
        return len(data)
