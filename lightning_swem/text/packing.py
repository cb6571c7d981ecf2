"""Packing and unpacking by xopen and zipfile, whatever a file is called, and never past the limit on unpacked size."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line, listing

PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_MAGIC = {"gz": rb"\x1f\x8b", "xz": rb"\xfd7zXZ", "zip": rb"PK\x03\x04"}
_MAGIC["zst"] = rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"  # a data frame, or a skippable one as pzstd writes
_MAGIC["bz2"] = rb"BZh[1-9](1AY&SY|\x17rE8P)"  # a text may begin with the letters alone
_MAGIC_BYTES = 10
_BUFFER_BYTES, _READ_AHEAD_BYTES = 1 << 16, 1 << 20
_SUSPECT_RATIO = 100
_EMPTY_ZSTANDARD = b"\x28\xb5\x2f\xfd\x20\x00\x01\x00\x00"


def _format_of(stream: Any) -> str | None:
    """xopen would believe a file's name, and a plain file need not wait for its import."""
    return next((kind for kind, magic in _MAGIC.items() if re.match(magic, stream.peek(_MAGIC_BYTES))), None)


def packing_of(path: Path) -> str | None:
    with path.open("rb") as file:
        return _format_of(file)


def is_packed(path: Path) -> bool:
    return packing_of(path) is not None


@contextmanager
def packed(file: IO[bytes], kind: str | None) -> Iterator[IO[bytes]]:
    """A stream that writes to a new file in this packing, which is not zip. The file stays open."""
    if kind is None:
        yield file
        return
    from xopen import xopen

    with xopen(file, "wb", threads=0, format=kind) as stream:
        yield stream
    if kind == "zst" and not file.tell():  # xopen leaves no bytes, which readers take for a cut file
        file.write(_EMPTY_ZSTANDARD)


@contextmanager
def open_unpacked(path: Path, name: str, member: str | None = None) -> Iterator[io.BufferedReader]:
    """The file's bytes. `member` picks one file of a zip archive that holds several."""
    with path.open("rb", _BUFFER_BYTES) as file:
        yield unpacked(file, name, limits.unpacked_bytes(path.stat().st_size), member)


def check_unpacked_size(path: Path, name: str, member: str | None) -> None:
    """Refuse now what parsing would take minutes to run into. An ordinary file shows itself after a megabyte."""
    with path.open("rb") as file:
        stream, size = unpacked(file, name, limits.unpacked_bytes(path.stat().st_size), member), 0
        while size >= _SUSPECT_RATIO * (file.tell() - _READ_AHEAD_BYTES) and (block := stream.read(1 << 20)):
            size += len(block)


def unpacked(stream: Any, name: str, most: float = float("inf"), member: str | None = None) -> io.BufferedReader:
    """A buffered stream as it is, or unpacked to at most `most` bytes."""
    if (kind := _format_of(stream)) is None:
        if name.lower().endswith(PACKED_SUFFIXES) and len(stream.peek(_MAGIC_BYTES)) < _MAGIC_BYTES:
            raise refuse_cut(name)
        return stream
    from xopen import xopen

    with _blaming(name):
        if kind == "zip":
            if stream.seekable() and not zipfile.is_zipfile(stream):  # its directory is at its end
                raise refuse_cut(name)
            archive = zipfile.ZipFile(stream)
            entry = archive.getinfo(only_member(archive, member))
            if entry.file_size > most:
                raise refuse_unpacked_size(name, most)
            inner = archive.open(entry)
        else:
            inner = xopen(stream, "rb", threads=0, format=kind)
    return io.BufferedReader(_Bounded(inner, name, most), _BUFFER_BYTES)


def only_member(archive: zipfile.ZipFile, member: str | None = None) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if member in names or (member is None and len(names) == 1):
        return member or names[0]
    raise InputError(f"{archive.filename} holds {listing(names)}; name one of them, as in {archive.filename}/NAME.")


def archive_and_member(path: Path) -> tuple[Path, str | None]:
    """For `archive.zip/member`, its two parts; for any other path, itself and None."""
    archive = None if path.exists() else next((parent for parent in path.parents if parent.is_file()), None)
    if archive is None or not zipfile.is_zipfile(archive):
        return path, None
    return archive, path.relative_to(archive).as_posix()


def refuse_unpacked_size(name: str, most: float) -> InputError:
    advice = "if that is meant, unpack it yourself"
    return InputError(f"{name} unpacks to over {most / 2**20:,.0f} MB, the limit for its size; {advice}.")


def refuse_cut(name: str) -> InputError:
    return InputError(f"{name} cannot be unpacked, because it is cut short; copy or write it again.")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except EOFError as error:
        raise refuse_cut(name) from error
    except Exception as error:  # each decompressor has errors of its own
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
