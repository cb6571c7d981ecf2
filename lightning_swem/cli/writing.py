"""Writing results, in UTF-8 whatever the locale. Users' text never becomes a formula or a terminal's command."""

import argparse
import csv
import io
import json
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from lightning_swem.core.errors import InputError
from lightning_swem.core.escaping import escape_controls, escape_formula
from lightning_swem.core.files import naming, replacing
from lightning_swem.core.labels import is_missing

JSON_SUFFIXES, TABLE_SUFFIXES, HTML_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv"), (".html", ".htm")
_TEXT_SUFFIXES = (*JSON_SUFFIXES, *TABLE_SUFFIXES, *HTML_SUFFIXES)
_OTHER_FORMATS = """xlsx xlsm xlsb xls ods parquet pq arrow feather orc avro npy npz pt pkl pickle safetensors h5 db
    sqlite gz bz2 xz zst zip tar tgz 7z tab psv xml yaml yml md tex rtf doc docx pdf png svg jpg jpeg"""
_FORMAT_SUFFIXES = {*_TEXT_SUFFIXES, *(f".{name}" for name in _OTHER_FORMATS.split())}  # unlike .txt or .out
_RAW_IN_JSON = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")  # a terminal obeys these, or a reader ends a line
_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


def add_output_argument(parser: argparse.ArgumentParser, more: str = "") -> None:
    parser.add_argument("--output", metavar="FILE", type=Path, help=f"in place of standard output{more}")


def shows_progress(parsed: argparse.Namespace) -> bool:
    """Not if the results go to the terminal too."""
    return parsed.output is not None or not sys.stdout.isatty()


@contextmanager
def opened(output: Path | None, suffixes: Sequence[str], sources: Iterable[Path]) -> Iterator[IO[bytes]]:
    """Standard output, or a file that appears once it is whole. Check it with `refuse_overwriting` first.

    Args:
        suffixes: Those of the formats that the caller writes. A name that promises another format is refused. In a
            .json file, the caller's JSON lines become one list.
        sources: The files that the results come from. A file of results is no more readable than they are.
    """
    if output is None or _is_standard_output(output):  # replacing that would lose what `>>` is to keep
        yield sys.stdout.buffer
    elif output.is_dir():
        raise InputError(f"{output} is a folder; name a file for the results.")
    elif output.exists() and not output.is_file():  # a device or a pipe
        with naming(output), output.open("wb") as file:
            yield file
    elif output.suffix.lower() in _FORMAT_SUFFIXES.difference(suffixes):
        advice = f"end the name of {output} in one of {', '.join(suffixes)}"
        raise InputError(f"These results are not written as {output.suffix}; {advice}.")
    else:
        with replacing(Path(os.path.realpath(output)) if output.is_symlink() else output, sources) as file:
            is_document = output.suffix.lower() == ".json"
            with _as_json_list(file) if is_document else nullcontext(file) as stream:
                yield stream


@contextmanager
def _as_json_list(file: IO[bytes]) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as lines:
        yield lines
        lines.seek(0)
        file.write(b"[")
        for number, line in enumerate(lines):
            file.write((b",\n" if number else b"\n") + line.rstrip(b"\n"))
        file.write(b"\n]\n")


def _is_standard_output(output: Path) -> bool:
    with suppress(OSError):
        return (status := output.stat()).st_ino != 0 and os.path.samestat(status, os.fstat(sys.stdout.fileno()))
    return False


def write(file: IO[bytes], text: str, *, is_printable: bool = False) -> None:
    """Only a file on disk gets control characters as they are: even a pipe may end at a terminal.

    Args:
        is_printable: Whether users' text in it is `printable` already, so that those that are left are our own.
    """
    file.write((text if is_printable or _is_on_disk(file) else escape_controls(text)).encode(errors="backslashreplace"))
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


def json_lines(records: Iterable[Any]) -> str:
    text = "".join(_encode(record) + "\n" for record in records)
    is_plain = text.isascii() and "\x7f" not in text
    return text if is_plain else _RAW_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def with_ids(records: Iterable[dict[str, Any]], ids: list[Any] | None) -> Iterable[dict[str, Any]]:
    if ids is None:
        return records
    return ({"id": None if is_missing(its) else its, **record} for its, record in zip(ids, records, strict=True))


def csv_lines(rows: Iterable[Sequence[Any]], separator: str) -> str:
    """All text is quoted, so that no other separator can cut a cell in two and expose a formula."""
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return escape_formula(text)


def printable(text: object) -> str:
    """With control characters spelled out, but for tabs and line ends."""
    return escape_controls(str(text).replace("\r\n", "\n"))
