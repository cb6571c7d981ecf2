"""Reading CSV, TSV, JSON Lines and plain text, as UTF-8, gzipped or not. No value is ever retyped."""

import csv
import gzip
import json
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from lightning_swem.data.tables import Row, Table
from lightning_swem.errors import InputError, first_line, listing

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".txt")
_MAX_FIELD_CHARACTERS = 2**31 - 1  # the csv module's own limit, 128 KB, is less than a long document


def format_of(path: Path) -> str:
    """The suffix that tells the format, before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path) -> Table:
    suffix = format_of(path)
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is not in a format that we read; its name must end in {', '.join(SUFFIXES)}.")
    if suffix == ".txt":
        return Table(str(path), ["text"], lambda columns: _plain_rows(_lines(path)))
    return _read_delimited(path, "," if suffix == ".csv" else "\t") if suffix in (".csv", ".tsv") else _read_json(path)


def read_lines(name: str, lines: Iterable[bytes], *, pairs: bool = False) -> Table:
    """A stream that holds a text on each line, or a pair with a tab between its texts."""
    if not pairs:
        return Table(name, ["text"], lambda columns: _plain_rows(_decode(name, lines)))
    header = ["text", "text_pair"]

    def select(columns: list[str]) -> Iterator[Row]:
        for number, (line,) in _plain_rows(_decode(name, lines)):
            if len(texts := line.split("\t")) != 2:
                raise InputError(f"Line {number:,} of {name} must hold two texts with one tab between them.")
            yield number, [texts[header.index(column)] for column in columns]

    return Table(name, header, select)


def _plain_rows(lines: Iterable[str]) -> Iterator[Row]:
    return ((number, [line.rstrip("\r\n")]) for number, line in enumerate(lines, 1))


def _lines(path: Path) -> Iterator[str]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from _decode(str(path), file)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} cannot be unpacked: {first_line(error)}.") from error


def _decode(name: str, lines: Iterable[bytes]) -> Iterator[str]:
    lines = iter(lines)
    first = next(lines, b"")
    # Without any line feed, carriage returns end the lines. Otherwise a stray one must not add a row.
    for number, line in enumerate(chain([first], lines) if first.endswith(b"\n") else first.splitlines(True), 1):
        try:
            yield line.decode("utf-8-sig" if number == 1 else "utf-8")
        except UnicodeDecodeError as error:
            raise InputError(f"Line {number:,} of {name} is not UTF-8; save the file in that encoding.") from error


def _quoted_records(path: Path, separator: str) -> Generator[Row, None, None]:
    csv.field_size_limit(_MAX_FIELD_CHARACTERS)
    reader, number = csv.reader(_lines(path), delimiter=separator, strict=True), 1
    try:
        for fields in reader:
            if fields:
                yield number, fields
            number = reader.line_num + 1
    except csv.Error as error:
        problem = "a stray carriage return" if "new-line" in str(error) else "a stray or unclosed quote"
        advice = "put the field in quotes, and double the quotes inside it"
        raise InputError(f"Line {number:,} of {path} has {problem}; {advice}.") from error


def _has_a_row_on_each_line(path: Path) -> bool:
    """Most TSV is written without quoting, and then a quote that opens a text must not swallow the next rows."""
    tabs = {line.count("\t") for _, (line,) in _plain_rows(_lines(path)) if line}
    return len(tabs) == 1 and tabs != {0}


def _tabbed_records(path: Path) -> Generator[Row, None, None]:
    for number, (line,) in _plain_rows(_lines(path)):
        if line:
            fields = line.split("\t")
            yield number, [field[1:-1].replace('""', '"') if _is_quoted(field) else field for field in fields]


def _is_quoted(field: str) -> bool:
    return len(field) > 1 and field[0] == field[-1] == '"' and '"' not in field[1:-1].replace('""', "")


def _read_delimited(path: Path, separator: str) -> Table:
    by_line = separator == "\t" and _has_a_row_on_each_line(path)

    def records() -> Generator[Row, None, None]:
        return _tabbed_records(path) if by_line else _quoted_records(path, separator)

    with closing(records()) as start:
        header = next(start, (0, list[str]()))[1]
    if not header:
        raise InputError(f"{path} is empty.")

    def select(columns: list[str]) -> Iterator[Row]:
        positions, rows = [header.index(column) for column in columns], records()
        next(rows)
        for number, fields in rows:
            if len(fields) != len(header):
                counts = f"{len(fields)} fields, but the header ({listing(header)}) has {len(header)}"
                raise InputError(f"Line {number:,} of {path} has {counts}.")
            yield number, [fields[position] for position in positions]

    return Table(str(path), header, select)


def _read_json(path: Path) -> Table:
    def records() -> Generator[tuple[int, dict[str, Any]], None, None]:
        for number, line in enumerate(_lines(path), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(f"Line {number:,} of {path} is not a JSON object.")
            yield number, record

    with closing(records()) as start:
        first = next(start, (0, dict[str, Any]()))[1]
    if not first:
        raise InputError(f"{path} is empty.")

    def select(columns: list[str]) -> Iterator[Row]:
        return ((number, [record.get(column) for column in columns]) for number, record in records())

    return Table(str(path), list(first), select)
