"""Detects the format of a file or a pipe, by its content first and its name second, and calls that format's reader."""

import io
import select
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from lightning_swem.core.errors import InputError
from lightning_swem.data.readers import json_files, lines, spreadsheets
from lightning_swem.data.readers.source import Source, detect_encoding, suffix_of
from lightning_swem.data.readers.spreadsheets import SUFFIX_SEPARATORS, Dialect
from lightning_swem.data.tables import Reading, Table, normalise_name, table_from_columns
from lightning_swem.text.compressed_files import (
    COMPRESSED_SUFFIXES,
    archive_and_member,
    check_decompressed_size,
    decompress,
    is_compressed,
    truncation_error,
)

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
ARROW_SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow"}
_BINARY_SUFFIXES = (*ARROW_SUFFIXES, ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (*SUFFIX_SEPARATORS, *JSON_SUFFIXES, *_BINARY_SUFFIXES)
_MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff\xff\xff\xff": "arrow", b"\xd0\xcf\x11\xe0": "excel"}
_MIN_REGULAR_LINES = 3
_BURST_BYTES = 1 << 22
_READ_BYTES = 1 << 20
_BURST_SECONDS = 0.02  # a pipe holds little, so even a busy writer needs a moment to fill it again


def is_data_file(path: Path) -> bool:
    """Return whether the path names a file, a pipe, or `archive.zip/member`."""
    return (path.exists() and not path.is_dir()) or archive_and_member(path)[1] is not None


def is_blank(path: Path) -> bool:
    """Return whether the path names a file that holds only some white space once it is decompressed."""
    if not path.is_file() or suffix_of(path.name) in _BINARY_SUFFIXES or zipfile.is_zipfile(path):  # as a workbook is
        return False
    return all(map(bytes.isspace, Source(path, Reading()).chunks()))


def detect_format(source: Source) -> str | None:
    """Return "parquet", "arrow", "excel" or "json" from the file's first chunk, or None for any other text."""
    if spreadsheets.is_workbook(source):
        return "excel"
    start = next(source.chunks(), b"")
    for magic, file_format in _MAGIC.items():
        if start.startswith(magic) and b"\0" in start:  # a text may start with the same letters
            return file_format
    if source.suffix in ARROW_SUFFIXES:
        return ARROW_SUFFIXES[source.suffix]
    if source.suffix == ".spacy":
        raise InputError(f"{source.name} is spaCy's own format; save each Doc's text and cats as JSON Lines.")
    is_json = source.suffix in JSON_SUFFIXES or json_files.looks_like_json(next(source.text_chunks()))
    return "json" if is_json else None


def read_file(path: Path, reading: Reading) -> Table:
    """Open a file of any format."""
    if not is_data_file(path):
        raise InputError(f"There is no file or folder at {path}.")
    archive, member = archive_and_member(path)
    if archive.is_file():
        return _read_source(Source(archive, reading, member))
    with path.open("rb") as pipe:
        return read_stream(pipe, str(path), reading)


def read_stream(stream: io.BufferedReader, name: str, reading: Reading) -> Table:
    """Copy a stream to its end and open the copy, since most formats are read more than once."""
    return _read_source(Source.from_chunks(_bursts(stream), reading, name))


def _read_source(source: Source) -> Table:
    reading = source.reading
    if not source.path.stat().st_size:
        if source.name.lower().endswith(COMPRESSED_SUFFIXES + _BINARY_SUFFIXES):  # these have bytes even without rows
            raise truncation_error(source.name)
        if not reading.is_lenient:
            raise InputError(f"{source.name} is empty.")
        columns = dict.fromkeys(("text", "text_pair", "label", *reading.expected), ())
        return table_from_columns(source.name, columns, has_own_names=False)
    needs_decompressing = is_compressed(source.path) and not spreadsheets.is_workbook(source)
    if needs_decompressing and not source.archive:  # a zip archive states its sizes
        check_decompressed_size(source.path, source.name, source.member)

    file_format = reading.format or detect_format(source)
    if needs_decompressing and file_format in ("parquet", "arrow", "excel"):  # these are read out of order
        source = Source.from_chunks(source.chunks(), reading, source.name)
    if file_format == "excel":
        return spreadsheets.read_excel(source)
    if file_format in ("parquet", "arrow"):
        from lightning_swem.data.readers import columnar

        return columnar.read_parquet(source) if file_format == "parquet" else columnar.read_arrow(source)
    if file_format in ("json", "jsonl"):
        return json_files.read_json(source)
    if file_format == "fasttext" or (file_format is None and lines.has_fasttext_labels(source)):
        return lines.read_fasttext(source)
    if file_format != "lines":
        dialect = spreadsheets.find_dialect(source)
        has_table_flags = file_format or reading.separator or reading.header is not None
        if has_table_flags or source.suffix in SUFFIX_SEPARATORS or _is_table(source, dialect):
            return spreadsheets.read_delimited(source, dialect)
    return lines.read_plain(source)


def _is_table(source: Source, dialect: Dialect) -> bool:
    """Tell a table from plain lines. Lines of prose may all have one comma, so that alone makes no table."""
    is_text_file = source.suffix == ".txt"
    if dialect.width <= 1:
        names = map(normalise_name, ("text", *source.reading.expected))
        return not is_text_file and dialect.header == 0 and normalise_name(source.sample[0]) in names
    if source.reading.needs_columns or dialect.header is not None:
        return True
    is_separator_evidence = not source.reading.has_pairs if dialect.separator == "\t" else not is_text_file
    return is_separator_evidence and dialect.regularity == 1 and len(source.sample) >= _MIN_REGULAR_LINES


class Pipe(Source):
    """A stream that may stay open, whose lines are handed on as soon as they have arrived.

    Until `is_streaming` is set, it gives only its first batch, so that the columns can be found without waiting.

    Attributes:
        is_streaming: Whether it gives all its lines, which can be done once.
        is_drained: Whether the row just read is the last that has arrived, so that the next may be long in coming.
        has_few_rows: Whether it is JSON Lines whose first batch has too few valid rows to show all the columns.
    """

    is_streaming = False
    is_drained = False
    has_few_rows = False

    def __init__(self, stream: io.BufferedReader, reading: Reading, name: str) -> None:
        super().__init__(Path(name), reading, name=name)
        bursts = _bursts(decompress(stream, name) if reading.format in ("lines", "jsonl") else stream)
        self._start = next(bursts, b"")
        self._chunks = chain([self._start], bursts)
        self._first_batch: list[str] = []
        self._batches = super().line_batches()

    def chunks(self) -> Iterator[bytes]:
        return self._chunks

    def table(self) -> Table:
        """Stream plain lines and JSON Lines. Any other format is copied to its end, and then read as a file."""
        file_format = self.reading.format
        if file_format in (None, "json") and json_files.starts_with_row(self._start, self.reading):
            file_format = "jsonl"
        if file_format not in ("lines", "jsonl"):
            return _read_source(Source.from_chunks(self._chunks, self.reading, self.name))
        if self._start.endswith(b"\n"):  # or else one bad byte of a later request would choose the encoding of the rest
            self.encoding = self.encoding or detect_encoding(self._start, self.name)
        if file_format == "lines":
            return lines.read_plain(self)
        while all(map(str.isspace, self._first_batch)) and (batch := next(self._batches, None)):
            self._first_batch += batch
        self.has_few_rows = len(list(filter(json_files.parse_record, self._first_batch[:100]))) < 2
        return json_files.read_json_lines(self)

    def line_batches(self, cut_at: int | None = None) -> Iterator[list[str]]:
        """Give the last row of each batch apart from the others, with `is_drained` set."""
        for batch in chain([self._first_batch], self._batches if self.is_streaming else []):
            last = len(batch) - 1
            while last > 0 and self.reading.format != "lines" and batch[last].isspace():  # which is no row in JSON
                last -= 1
            self.is_drained = False
            yield batch[:last]
            self.is_drained = True
            yield batch[last:]


def _bursts(stream: io.BufferedReader) -> Iterator[bytes]:
    """Yield what has arrived, once that ends a line and the writer pauses."""
    burst = bytearray()
    deadline = 0.0
    while piece := stream.read1(_READ_BYTES):
        if not burst:
            is_one_line = piece.find(b"\n") == len(piece) - 1  # whose writer may be waiting for the answer
            deadline = time.monotonic() + (0 if is_one_line else _BURST_SECONDS)
        burst += piece
        if len(burst) >= _BURST_BYTES or (b"\n" in burst and not _has_more(stream, deadline)):
            yield bytes(burst)
            burst.clear()
    if burst:
        yield bytes(burst)


def _has_more(stream: io.BufferedReader, deadline: float) -> bool:
    with suppress(OSError):  # Windows can watch only sockets, so there a burst is what one read gives
        return bool(select.select([stream], [], [], max(deadline - time.monotonic(), 0))[0])
    return False
