"""Writing a list of rows for a person to go through: as JSON lines, or as a table for a spreadsheet."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

from lightning_swem.cli import writing
from lightning_swem.core.errors import InputError

FORMATS_HELP = "; a name that ends in .json, .csv or .tsv gives that format"
SUFFIXES = (*writing.JSON_SUFFIXES, *writing.TABLE_SUFFIXES)
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def check_rows(count: int | None) -> None:
    """The value of `--rows`."""
    if count is not None and count < 1:
        raise InputError(f"rows must be a whole number from 1, not {count}.")


def write_rows(file: IO[bytes], path: Path | None, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    """`path` is the file's, and chooses the format. A table has its header even without rows."""
    if separator := _SEPARATORS.get(path.suffix.lower() if path else ""):
        cells = ([_cell(row[name]) for name in columns] for row in rows)
        writing.write(file, writing.csv_lines([columns, *cells], separator))
    else:
        writing.write(file, writing.json_lines(rows), is_printable=True)


def text_columns(has_pairs: bool) -> list[str]:
    return ["row", "text", *["text_pair"] * has_pairs]


def _cell(value: Any) -> Any:
    """Several labels are a JSON list, which `train` reads back whatever characters they hold."""
    return writing.json_lines([value]).removesuffix("\n") if isinstance(value, list) else value
