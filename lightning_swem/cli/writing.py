"""Writes results, in UTF-8 whatever the locale. Users' text never becomes a formula or a terminal's command."""

import csv
import io
import json
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from lightning_swem.core.errors import InputError
from lightning_swem.core.escaping import escape_controls, escape_formula
from lightning_swem.core.files import atomic_write, name_in_errors

SEPARATORS = {".csv": ",", ".tsv": "\t"}
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
LIST_SUFFIXES = (*JSON_SUFFIXES, *SEPARATORS)
HTML_SUFFIXES = (".html", ".htm")
# The names that promise a format, unlike .txt or .out.
_FORMATS = """jsonl ndjson json csv tsv html htm xlsx xlsm xlsb xls ods parquet pq arrow feather orc avro npy npz pt pkl
    pickle safetensors h5 db sqlite gz bz2 xz zst zip tar tgz 7z tab psv xml yaml yml md tex rtf doc docx pdf png svg
    jpg jpeg"""
_RAW_IN_JSON = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # a terminal obeys these, or a reader ends a line
_encode_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


@contextmanager
def open_output(output: Path | None, suffixes: Iterable[str], sources: Iterable[Path]) -> Iterator[IO[bytes]]:
    """Yield standard output, or a file that appears once it is whole. Check it with `refuse_overwriting` first.

    Args:
        suffixes: Those of the formats that the caller writes. A name that promises another format is refused. In a
            .json file, the caller's JSON lines become one list.
        sources: The files that the results come from. A file of results is no more readable than they are.
    """
    if output is None or _is_standard_output(output):  # replacing that would lose what `>>` is to keep
        yield sys.stdout.buffer
        return
    if output.is_dir():
        raise InputError(f"{output} is a folder; name a file for the results.")
    if output.exists() and not output.is_file():  # a device or a pipe
        with name_in_errors(output), output.open("wb") as device:
            yield device
        return
    suffix = output.suffix.lower()
    if suffix[1:] in _FORMATS.split() and suffix not in suffixes:
        advice = f"end the name of {output} in one of {', '.join(suffixes)}"
        raise InputError(f"These results are not written as {output.suffix}; {advice}.")
    with atomic_write(Path(os.path.realpath(output)) if output.is_symlink() else output, sources) as file:
        if suffix != ".json":
            yield file
            return
        with tempfile.TemporaryFile() as lines:
            yield lines
            lines.seek(0)
            file.write(b"[")
            for index, line in enumerate(lines):
                file.write((b",\n" if index else b"\n") + line.rstrip(b"\n"))
            file.write(b"\n]\n")


def _is_standard_output(output: Path) -> bool:
    with suppress(OSError):
        status = output.stat()
        return status.st_ino != 0 and os.path.samestat(status, os.fstat(sys.stdout.fileno()))
    return False


def write(file: IO[bytes], text: str, *, is_printable: bool = False) -> None:
    """Write and flush. Only a file on disk gets control characters as they are: even a pipe may end at a terminal.

    Args:
        is_printable: Whether users' text in it is `printable` already, so that any control characters are our own.
    """
    if not is_printable and not _is_on_disk(file):
        text = escape_controls(text)
    file.write(text.encode(errors="backslashreplace"))
    file.flush()


def _is_on_disk(file: IO[bytes]) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    return False


def say(text: object, stream: IO[str] | None = None) -> None:
    """Print for a person, in what the stream can encode: on Windows, a pipe has a code page of 256 characters."""
    stream = stream or sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def printable(text: object) -> str:
    """Escape control characters, except tabs and line ends."""
    return escape_controls(str(text).replace("\r\n", "\n"))


def _json_lines(records: Iterable[object]) -> str:
    text = "".join(_encode_json(record) + "\n" for record in records)
    is_plain = text.isascii() and "\x7f" not in text
    return text if is_plain else _RAW_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def write_json(file: IO[bytes], records: Iterable[object]) -> None:
    write(file, _json_lines(records), is_printable=True)


def write_csv(file: IO[bytes], rows: Iterable[Iterable[object]], separator: str) -> None:
    """Write rows with all text quoted, so that no other separator can cut a cell in two and expose a formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_csv_cell, row) for row in rows)
    write(file, buffer.getvalue())


def _csv_cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    return escape_formula(",".join(map(str, value)) if isinstance(value, list) else str(value))


def list_as_json(value: object) -> object:
    """Spell several labels as a JSON list, which `train` reads back whatever characters they hold."""
    return _json_lines([value]).removesuffix("\n") if isinstance(value, list | tuple) else value


def separator_for(path: Path | None) -> str | None:
    return SEPARATORS.get(path.suffix.lower()) if path else None


def write_rows(file: IO[bytes], path: Path | None, columns: list[str], rows: list[list]) -> None:
    """Write rows for a person to go through, in the format of the file's `path`. A table always has its header."""
    if separator := separator_for(path):
        write_csv(file, (map(list_as_json, row) for row in [columns, *rows]), separator)
    else:
        write_json(file, (dict(zip(columns, row, strict=True)) for row in rows))
