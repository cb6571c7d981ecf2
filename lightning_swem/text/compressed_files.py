"""Reads and writes compressed files with xopen and zipfile, whatever they are called and within the size limit."""

import io
import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line, listing

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_MAGIC = re.compile(
    rb"(?P<gz>\x1f\x8b)|(?P<xz>\xfd7zXZ)|(?P<zip>PK\x03\x04)"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"  # a data frame, or a skippable one as pzstd writes
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))"  # a text may begin with the letters alone
)
_MAGIC_BYTES = 10
_BUFFER_BYTES = 1 << 16
_MEGABYTE = 1 << 20
_SUSPECT_RATIO = 100  # prose compresses to about a third
_EMPTY_ZSTANDARD = b"\x28\xb5\x2f\xfd\x20\x00\x01\x00\x00"


def _compression_in(stream: io.BufferedReader) -> str | None:
    """Go by the first bytes, since xopen would believe a file's name, and a plain file need not wait for its import."""
    match = _MAGIC.match(stream.peek())
    return match.lastgroup if match else None


def compression_of(path: Path) -> str | None:
    """Return "gz", "bz2", "xz", "zst" or "zip", or None for a plain file."""
    with path.open("rb") as file:
        return _compression_in(file)


def is_compressed(path: Path) -> bool:
    return compression_of(path) is not None


@contextmanager
def compress(file: IO[bytes], compression: str | None) -> Iterator[IO[bytes]]:
    """Yield a stream that writes to a new file with any compression but zip. The file stays open."""
    if compression is None:
        yield file
        return
    from xopen import xopen

    with xopen(file, "wb", threads=0, format=compression) as stream:
        yield stream
    if compression == "zst" and not file.tell():  # xopen leaves no bytes, which readers take for a truncated file
        file.write(_EMPTY_ZSTANDARD)


@contextmanager
def open_decompressed(path: Path, name: str, member: str | None = None) -> Iterator[io.BufferedReader]:
    """Yield the file's content. `member` picks one file of a zip archive that holds several."""
    with path.open("rb", _BUFFER_BYTES) as file:
        yield decompress(file, name, limits.decompressed_bytes(path.stat().st_size), member)  # type: ignore[arg-type]


def check_decompressed_size(path: Path, name: str, member: str | None) -> None:
    """Refuse a decompression bomb now, rather than after minutes of parsing. It reads little of an ordinary file."""
    with path.open("rb") as file:
        stream = decompress(file, name, limits.decompressed_bytes(path.stat().st_size), member)
        size = 0
        # A decompressor may have read a megabyte ahead.
        while size >= _SUSPECT_RATIO * (file.tell() - _MEGABYTE) and (block := stream.read(_MEGABYTE)):
            size += len(block)


def decompress(
    stream: io.BufferedReader, name: str, max_bytes: float = math.inf, member: str | None = None
) -> io.BufferedReader:
    """Return the stream itself if it is not compressed, and otherwise a stream of its content."""
    compression = _compression_in(stream)
    if compression is None:
        if name.lower().endswith(COMPRESSED_SUFFIXES) and len(stream.peek()) < _MAGIC_BYTES:
            raise truncation_error(name)
        return stream
    from xopen import xopen

    with _as_input_errors(name):
        if compression == "zip":
            if stream.seekable() and not zipfile.is_zipfile(stream):  # its directory is at its end
                raise truncation_error(name)
            archive = zipfile.ZipFile(stream)
            entry = archive.getinfo(choose_member(archive, member))
            check_size(name, entry.file_size, max_bytes)
            content = archive.open(entry)
        else:
            content = xopen(stream, "rb", threads=0, format=compression)
    return io.BufferedReader(_BoundedStream(content, name, max_bytes), _BUFFER_BYTES)


def choose_member(archive: zipfile.ZipFile, member: str | None = None) -> str:
    """Return the name of the given member, or else of the archive's only file."""
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if member in names or (member is None and len(names) == 1):
        return member or names[0]
    raise InputError(f"{archive.filename} holds {listing(names)}; name one of them, as in {archive.filename}/NAME.")


def archive_and_member(path: Path) -> tuple[Path, str | None]:
    """Split `archive.zip/member` into its two parts. Any other path comes back with None."""
    for parent in path.parents:
        if parent.is_file() and zipfile.is_zipfile(parent):
            return parent, path.relative_to(parent).as_posix()
    return path, None


def check_size(name: str, size: int, max_bytes: float) -> None:
    if size > max_bytes:
        limit = f"{max_bytes / _MEGABYTE:,.0f} MB, the limit for its size"
        raise InputError(f"{name} decompresses to over {limit}; if that is meant, decompress it yourself.")


def truncation_error(name: str) -> InputError:
    return InputError(f"{name} cannot be decompressed, because it is cut short; copy or write it again.")


@contextmanager
def _as_input_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except EOFError as error:
        raise truncation_error(name) from error
    except Exception as error:  # each decompressor has errors of its own
        raise InputError(f"{name} cannot be decompressed: {first_line(error)}.") from error


class _BoundedStream(io.RawIOBase):
    """Passes on a decompressor's output, and raises an InputError if that is damaged or too large."""

    def __init__(self, content: IO[bytes], name: str, max_bytes: float) -> None:
        self._content = content
        self._name = name
        self._max_bytes = max_bytes
        self._size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        with _as_input_errors(self._name):
            data = self._content.read(len(buffer))
        self._size += len(data)
        check_size(self._name, self._size, self._max_bytes)
        buffer[: len(data)] = data
        return len(data)
