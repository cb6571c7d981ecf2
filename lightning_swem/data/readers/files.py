"""Telling a file's format, by its content first and by its name second."""

import io
import zipfile
from pathlib import Path
from typing import IO, Any

from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import RowNotices
from lightning_swem.data.readers import columnar, excel, json_files, lines
from lightning_swem.data.readers.decoding import text_lines
from lightning_swem.data.readers.delimited import SUFFIX_SEPARATORS, Dialect, find_dialect, read_delimited
from lightning_swem.data.readers.source import Source, suffix_of
from lightning_swem.data.tables import Reading, Table, simplified, table_from_columns
from lightning_swem.text.packing import (
    PACKED_SUFFIXES,
    archive_and_member,
    is_packed,
    open_unpacked,
    refuse_cut,
    unpacked,
)

_FEWEST_REGULAR_LINES = 3
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_BINARY_SUFFIXES = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
}
_MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow", b"\xd0\xcf\x11\xe0": "excel"}
_BINARY_READERS = {"parquet": columnar.read_parquet, "arrow": columnar.read_arrow, "excel": excel.read_excel}
TABLE_SUFFIXES = (*SUFFIX_SEPARATORS, *_JSON_SUFFIXES, *_BINARY_SUFFIXES)


def is_data_file(path: Path) -> bool:
    """Whether it is a file, a pipe, or `archive.zip/member`."""
    return (path.exists() and not path.is_dir()) or archive_and_member(path)[1] is not None


def is_blank(path: Path) -> bool:
    """Whether it is a file that, unpacked, holds no more than some spaces and line ends."""
    if not path.is_file() or suffix_of(path.name) in _BINARY_SUFFIXES or zipfile.is_zipfile(path):  # as a workbook is
        return False
    with open_unpacked(path, str(path)) as stream:
        return not stream.read(1024).strip() and not stream.read(1)


def read_file(path: Path, reading: Reading, *, pairs: bool = False) -> Table:
    """With `pairs`, plain lines hold two texts each."""
    if not is_data_file(path):
        raise InputError(f"There is no file or folder at {path}.")
    archive, member = archive_and_member(path)
    if archive.is_file():
        return _read(Source(archive, reading, member), pairs)
    with path.open("rb") as pipe:
        return read_stream(pipe, str(path), reading, pairs=pairs)


def read_stream(stream: IO[bytes], name: str, reading: Reading, *, pairs: bool = False) -> Table:
    """Any format. The stream is copied to a temporary file, because most are read more than once."""
    return _read(Source.copied(stream, reading, name), pairs)


def stream_lines(stream: Any, name: str, reading: Reading, *, pairs: bool = False) -> Table:
    """Plain lines, as they arrive. The table can be read once."""
    notices, buffered = RowNotices(name), stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    return _plain(lambda: text_lines(unpacked(buffered, name), reading.encoding, notices), notices, reading, pairs)


def _plain(read: lines.Lines, notices: RowNotices, reading: Reading, pairs: bool) -> Table:
    return lines.pair_table(read, notices, reading) if pairs else lines.plain_table(read, notices)


def _read(source: Source, pairs: bool) -> Table:
    reading = source.reading
    if not source.path.stat().st_size:
        if source.name.lower().endswith((*PACKED_SUFFIXES, *_BINARY_SUFFIXES)):  # these have bytes even without rows
            raise refuse_cut(source.name)
        if not reading.is_lenient:
            raise InputError(f"{source.name} is empty.")
        names = dict.fromkeys(map(str, ("text", "text_pair", "label", *reading.expected)), ())
        return table_from_columns(source.name, names, has_own_names=False)
    source.check_size()
    kind = reading.format or _format_of(source)
    if kind in _BINARY_READERS:
        if is_packed(source.path) and not excel.is_workbook(source):  # they are read out of order
            with source.open() as stream:
                source = Source.copied(stream, reading, source.name)
        return _BINARY_READERS[kind](source)
    if kind in ("json", "jsonl"):
        return json_files.read_json(source)
    if kind == "fasttext":
        return lines.fasttext_table(source)
    if kind != "lines":
        dialect = find_dialect(source)
        is_said = kind or reading.separator or reading.header is not None or source.suffix in SUFFIX_SEPARATORS
        if is_said or _is_table(source, dialect, pairs):
            return read_delimited(source, dialect)
    return _plain(source.lines, source.notices, reading, pairs)


def _is_table(source: Source, dialect: Dialect, pairs: bool) -> bool:
    """Lines of prose may all have one comma, so where they would do, it takes more to make a table of them."""
    reading, is_text_file = source.reading, source.suffix == ".txt"
    if dialect.width <= 1:
        names = map(simplified, ("text", *reading.expected))
        return not is_text_file and dialect.header == 0 and simplified(source.sample[0]) in names
    if reading.needs_columns or dialect.has_names:
        return True
    is_telling = not pairs if dialect.separator == "\t" else not is_text_file
    return is_telling and dialect.regularity == 1 and len(source.sample) >= _FEWEST_REGULAR_LINES


def _format_of(source: Source) -> str | None:
    """None for separated values or plain lines."""
    if excel.is_workbook(source):
        return "excel"
    with source.open() as stream:
        start = stream.read(8)
    if kind := next((kind for magic, kind in _MAGIC.items() if start.startswith(magic)), None):
        return kind
    if _BINARY_SUFFIXES.get(source.suffix) in ("parquet", "arrow"):
        return _BINARY_SUFFIXES[source.suffix]
    if source.suffix in _JSON_SUFFIXES or json_files.starts_as_json(source):
        return "json"
    if source.suffix == ".spacy":
        raise InputError(f"{source.name} is spaCy's own format; save each Doc's text and cats as JSON Lines.")
    has_labels = source.reading.separator is None and lines.has_labels(
        source.sample, source.suffix in SUFFIX_SEPARATORS
    )
    return "fasttext" if has_labels else None
