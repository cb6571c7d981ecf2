"""Turns a file or a pipe into blocks of whole lines, as raw bytes or as text. Every line-based reader starts here."""

import codecs
import io
import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import AnyStr

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import RowNotices, notice
from lightning_swem.data.tables import Reading, long_text_error
from lightning_swem.text.compressed_files import COMPRESSED_SUFFIXES, choose_member, compression_of, open_decompressed

CHUNK_BYTES = 1 << 16
_SAMPLE_LINES = 400
_MIN_SAMPLE_LINES = 20
_SAMPLE_CHARACTERS = 1 << 22
# Among all that chardet knows, a few accents fit many a code page that nobody saves in.
_ENCODINGS = """ascii utf-8 utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1250 cp1251 cp1252 cp1253 cp1254
    cp1255 cp1256 cp1257 cp874 cp932 cp949 gb18030 big5 euc_jp koi8-r"""
_WESTERN_SHARE = 0.7  # of the best guess's confidence
_FEW_ACCENTS = re.compile(rb"[\xa0-\xff]( [\xa0-\xff])?")  # one or two kinds, never side by side
_ENCODING_ADVICE = "name its encoding with --encoding (in Python, encoding=)"
_UNDECODABLE = "\udcff"  # marks bytes that do not fit the encoding; unlike U+FFFD, no valid file holds it
codecs.register_error(__name__, lambda error: (_UNDECODABLE, error.end))


def line_blocks(chunks: Iterable[AnyStr], newline: AnyStr, max_length: int) -> Iterator[tuple[AnyStr, bool]]:
    """Regroup chunks into blocks of whole lines, without waiting for the next chunk.

    Each block comes with whether it is whole. A line that spans chunks and exceeds `max_length` is never held: it comes
    in pieces that are not whole, of which the last ends with `newline`.
    """
    join = newline[:0].join
    pending: list[AnyStr] = []  # the unfinished line
    length = 0
    for chunk in chunks:
        end = chunk.find(newline)
        if end >= 0 and length + end > max_length:
            pending.append(chunk[: end + 1])
            yield join(pending), False
            chunk = chunk[end + 1 :]
            pending = []
            length = 0
        lines, ending, rest = chunk.rpartition(newline)
        if ending:
            pending += lines, ending
            yield join(pending), True
            pending = []
            length = 0
        pending.append(rest)
        length += len(rest)
        if length > max_length:
            yield join(pending), False
            pending = []
    if length > max_length:
        yield newline, False
    elif length:
        yield join(pending), True


def detect_encoding(data: bytes, name: str) -> str:
    """Return UTF-8 for data that is mostly valid in it, which spares importing chardet, or else chardet's answer."""
    text, size = codecs.utf_8_decode(data, "ignore")
    invalid_bytes = size - len(text.encode())
    non_ascii_characters = len(text) - len(text.encode("ascii", "ignore"))
    if invalid_bytes <= non_ascii_characters and b"\0" not in data:
        return "utf-8"
    import chardet

    # Long stretches of ASCII are shortened, because they would outweigh the bytes that tell encodings apart.
    evidence = re.sub(rb"([\1-\x7f]{99})[\1-\x7f]+([\1-\x7f]{99})", rb"\1 \2", data)
    guesses = chardet.detect_all(evidence, True, include_encodings=_ENCODINGS.split(), compat_names=False)
    encoding = guesses[0]["encoding"]
    if encoding is None:
        raise InputError(f"{name} is not in a format that we read; if it is text, {_ENCODING_ADVICE}.")
    if encoding.startswith(("ascii", "utf")):
        return encoding.replace("ascii", "utf-8")
    # A few accents fit many code pages, of which Windows-1252 is by far the most common.
    bar = _WESTERN_SHARE * guesses[0]["confidence"]
    is_close = any(guess["encoding"] == "cp1252" and guess["confidence"] >= bar for guess in guesses)
    if is_close or _FEW_ACCENTS.fullmatch(b" ".join(set(re.findall(rb"[\x80-\xff]+", data)))):
        encoding = "cp1252"
    notice(f"{name} is not UTF-8, and is read as {encoding}; if that is wrong, {_ENCODING_ADVICE}.")
    return encoding


def line_ending(start: str) -> str:
    """Return a line feed, so that a stray carriage return adds no row, unless returns clearly end the lines."""
    returns = len(re.findall("\r(?!\n)", start))
    feeds = start.count("\n")
    is_short_file = not feeds and len(start) < CHUNK_BYTES // 4 and "\r" in start.rstrip("\r")
    return "\r" if is_short_file or returns > max(8, 2 * feeds) else "\n"


def decode_if_valid(data: bytes | None) -> str | bytes | None:
    """Decode one value as UTF-8, or else give it back."""
    with suppress(UnicodeDecodeError):
        return None if data is None else data.decode()
    return data


def suffix_of(name: str) -> str:
    """Return the suffix that tells the format, such as ".csv" for "a.CSV.gz"."""
    path = Path(name.lower())
    return Path(path.stem).suffix if path.suffix in COMPRESSED_SUFFIXES else path.suffix


class Source:
    """A data file, compressed or not, that can be read any number of times."""

    def __init__(self, path: Path, reading: Reading, member: str | None = None, name: str | None = None) -> None:
        self.path = path
        self.reading = reading
        self.member = member
        self.name = name or str(path / member if member else path)
        self.notices = RowNotices(self.name)
        self.encoding = reading.encoding  # None until the first chunk that is not ASCII

    @classmethod
    def from_chunks(cls, chunks: Iterable[bytes], reading: Reading, name: str) -> "Source":
        """Copy the bytes to a temporary file, which lasts as long as the source does."""
        folder = Path(tempfile.mkdtemp(prefix="lightning-swem-"))
        source = cls(folder / Path(name).name, reading, name=name)
        weakref.finalize(source, shutil.rmtree, folder, ignore_errors=True)
        with source.path.open("wb") as copy:
            copy.writelines(chunks)
        return source

    def open(self) -> AbstractContextManager[io.BufferedReader]:
        return open_decompressed(self.path, self.name, self.member)

    def chunks(self) -> Iterator[bytes]:
        with self.open() as stream:
            while chunk := stream.read(CHUNK_BYTES):
                yield chunk

    def text_chunks(self) -> Iterator[str]:
        """Decode the file. Its encoding is detected late, since a first accent may come after gigabytes of ASCII."""
        decoder = None
        for index, chunk in enumerate(chain(self.chunks(), [b""])):
            if self.encoding is None:
                evidence = chunk.replace(b"\0", b"") if index else chunk  # only at the start can nulls mean UTF-16
                if not evidence.isascii() or b"\0" in evidence:
                    self.encoding = detect_encoding(evidence, self.name)
            if self.encoding and not decoder:
                decoder = codecs.getincrementaldecoder(self.encoding)(__name__)
            try:
                yield decoder.decode(chunk, final=not chunk) if decoder else chunk.decode()
            except UnicodeError as error:  # as for UTF-16 that lacks its byte-order mark
                raise InputError(f"{self.name} cannot be read as {self.encoding}; {_ENCODING_ADVICE}.") from error

    def line_batches(self, cut_at: int | None = None) -> Iterator[list[str]]:
        """Yield lists of lines with their endings. With `cut_at`, a longer line comes in pieces and is not refused."""
        chunks = self.text_chunks()
        start = next(chunks)
        newline = line_ending(start)
        # JSON spells an emoji with twelve characters, and a row has other cells beside its text.
        max_length = cut_at or 12 * limits.TEXT_CHARACTERS + CHUNK_BYTES
        number = 1
        for block, is_whole in line_blocks(chain([start], chunks), newline, max_length):
            if not is_whole and not cut_at:
                raise long_text_error(self.notices, number)
            # Any line may start with a byte-order mark, since files get concatenated.
            lines = [line.removeprefix("\ufeff") + newline for line in block.split(newline)]
            if unterminated := lines.pop()[:-1]:
                lines.append(unterminated)
            if _UNDECODABLE in block:
                lines = [self._mend(line, number + offset) for offset, line in enumerate(lines)]
            number += len(lines)
            yield lines

    def _mend(self, line: str, number: int) -> str:
        if _UNDECODABLE in line:
            self.notices.add(number, f"has U+FFFD for bytes that are not {self.encoding}; --encoding names another")
        return line.replace(_UNDECODABLE, "\ufffd")

    def lines(self, cut_at: int | None = None) -> Generator[str, None, None]:
        for batch in self.line_batches(cut_at):
            yield from batch

    @cached_property
    def archive(self) -> zipfile.ZipFile | None:
        """The closed zip archive, whose directory can still be read, if the file is one and no member was named."""
        if self.member is None and compression_of(self.path) == "zip":
            with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(self.path) as archive:
                return archive
        return None

    @cached_property
    def suffix(self) -> str:
        return suffix_of(choose_member(self.archive) if self.archive else self.member or self.path.name)

    @cached_property
    def sample(self) -> list[str]:
        """The first lines."""
        sample = []
        size = 0
        with closing(self.lines()) as lines:
            for line in lines:
                sample.append(line)
                size += len(line)
                if len(sample) == _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and len(sample) > _MIN_SAMPLE_LINES):
                    break
        return sample
