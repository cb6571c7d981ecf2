"""Writing results, in UTF-8 whatever the locale. Users' text never becomes a formula or a terminal's command."""

import argparse
import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from lightning_swem.base.errors import InputError
from lightning_swem.base.labels import is_missing

_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20]")  # with the full-width forms
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NOT_WRITTEN = (".xlsx", ".xls", ".parquet", ".gz", ".zip")
_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode


def add_output_argument(parser: argparse.ArgumentParser, more: str = "") -> None:
    parser.add_argument("--output", metavar="FILE", type=Path, help=f"in place of standard output{more}")


def shows_progress(parsed: argparse.Namespace) -> bool:
    """Not if the results go to the terminal too."""
    return parsed.output is not None or not sys.stdout.isatty()


@contextmanager
def opened(output: Path | None, source: str) -> Iterator[IO[bytes]]:
    """Standard output, or a file that appears once it is whole. It may not be the `source` of the rows."""
    if output is None:
        yield sys.stdout.buffer
        return
    if output.exists() and not output.is_file():  # a device or a pipe
        with output.open("wb") as file:
            yield file
        return
    if output.suffix.lower() in _NOT_WRITTEN:
        raise InputError(f"Results are not written as {output.suffix}; choose another name for {output}.")
    if output.exists() and Path(source).exists() and output.samefile(source):
        raise InputError(f"The results would overwrite {source}; choose another file.")
    (target := output.resolve()).parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        with (partial := Path(folder, "results")).open("wb") as file:
            yield file
        partial.replace(target)


def write(file: IO[bytes], text: str) -> None:
    file.write(text.encode(errors="backslashreplace"))
    file.flush()


def json_lines(records: Iterable[dict[str, Any]]) -> str:
    text = "".join(_encode(record) + "\n" for record in records)
    # Some readers end a line at these, and a terminal obeys others.
    return text if text.isascii() else re.sub("[\x80-\x9f\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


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
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def printable(text: object) -> str:
    """With control characters spelled out, but for tabs and line ends."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))
