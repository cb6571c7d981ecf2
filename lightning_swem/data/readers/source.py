"""A data file that can be read more than once, whether it is packed, or a pipe."""

import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Generator
from contextlib import AbstractContextManager, closing, suppress
from functools import cached_property
from io import BufferedReader
from pathlib import Path
from typing import IO

from lightning_swem.core.notices import RowNotices
from lightning_swem.data.readers.decoding import longest_row, text_lines
from lightning_swem.data.tables import Reading
from lightning_swem.text.packing import PACKED_SUFFIXES, check_unpacked_size, is_packed, only_member, open_unpacked

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 400, 1 << 22


def suffix_of(name: str) -> str:
    """The one that tells the format, before any that tells the packing."""
    path = Path(name.lower())
    return Path(path.stem).suffix if path.suffix in PACKED_SUFFIXES else path.suffix


class Source:
    def __init__(self, path: Path, reading: Reading, member: str | None = None, name: str | None = None) -> None:
        self.path, self.reading, self._member = path, reading, member
        self.name = name or str(path / member if member else path)
        self.notices = RowNotices(self.name)

    @classmethod
    def copied(cls, stream: IO[bytes], reading: Reading, name: str) -> "Source":
        """Over a temporary copy, which lasts as long as the source does."""
        folder = Path(tempfile.mkdtemp(prefix="lightning-swem-"))
        source = cls(folder / Path(name).name, reading, name=name)
        weakref.finalize(source, shutil.rmtree, folder, ignore_errors=True)
        with source.path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return source

    def open(self) -> AbstractContextManager[BufferedReader]:
        return open_unpacked(self.path, self.name, self._member)

    def check_size(self) -> None:
        if is_packed(self.path) and not self.archived:  # a zip archive states its sizes
            check_unpacked_size(self.path, self.name, self._member)

    def lines(self, piece: int | None = None) -> Generator[str, None, None]:
        with self.open() as stream:
            yield from text_lines(stream, self.reading.encoding, self.notices, piece, longest_row())

    @cached_property
    def archived(self) -> list[zipfile.ZipInfo]:
        """The files of a zip archive, if it is one and none of them was named."""
        if is_packed(self.path) and self._member is None:
            with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(self.path) as archive:
                return archive.infolist()
        return []

    @cached_property
    def suffix(self) -> str:
        if self.archived:
            with zipfile.ZipFile(self.path) as archive:
                return suffix_of(only_member(archive))
        return suffix_of(self._member or self.path.name)

    @cached_property
    def sample(self) -> list[str]:
        """The first lines."""
        lines, size = [], 0
        with closing(self.lines()) as all_lines:
            for line in all_lines:
                lines.append(line)
                size += len(line)
                if len(lines) == _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and len(lines) > 20):
                    break
        return lines
