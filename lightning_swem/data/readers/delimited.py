"""CSV, TSV and their like, by clevercsv and the `csv` module. A stray quote never makes one row of several."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lightning_swem.core import limits
from lightning_swem.core.notices import RowNotices
from lightning_swem.data.readers.grid import filled, grid_table, named_header, usual_width
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import Row, Rows, Table

SUFFIX_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".psv": "|"}
_SEPARATORS = "\t;|,"  # a comma is the likeliest to be regular by chance
_ONE_COLUMN = "\x1f"  # which no text holds
_DETECTED_CHARACTERS = 1 << 15
_DECLARATION = re.compile(r"sep=(.)\s*", re.IGNORECASE)  # Excel's


@dataclass(frozen=True)
class Dialect:
    separator: str
    width: int = 1
    header: int | None = None  # the place of a row with a familiar or an expected name
    regularity: float = 0.0  # the share of rows that have that width
    skips_spaces: bool = False

    @property
    def has_names(self) -> bool:
        return self.header is not None


def find_dialect(source: Source) -> Dialect:
    given = source.reading.separator or ("\t" if source.reading.format == "tsv" else None)
    declared = _DECLARATION.fullmatch(source.sample[0]) if source.sample else None
    if separator := given or (declared and declared[1] != '"' and declared[1]):
        return _tried(source, separator)
    # A header with a familiar name shows its separator. Under a lone "text", any separators belong to the texts.
    tried = [_tried(source, separator) for separator in (*_SEPARATORS, _ONE_COLUMN)]
    if named := [its for its in tried if its.has_names and (its.width > 1 or its.separator == _ONE_COLUMN)]:
        return min(named, key=lambda its: (its.width == 1, its.header, -its.regularity))
    # Left to itself, clevercsv splits a column of prose at its commas, and it takes 0.2 s to import.
    tables = {its.separator: its for its in tried if its.width > 1 and its.regularity > 0.7}
    if len(tables) > 1:
        from clevercsv import Detector

        found = Detector().detect("".join(source.sample)[:_DETECTED_CHARACTERS], tables)
        if found and found.delimiter:
            return tables[found.delimiter]
    return next(iter(tables.values()), tried[-1])


def _tried(source: Source, separator: str) -> Dialect:
    counts = Counter(line.count(separator) + 1 for line in source.sample if line.strip())
    likely_width = max(counts, key=counts.__getitem__, default=1)

    def parsed(skips_spaces: bool) -> list[Row]:
        records = _records(source.sample, Dialect(separator, likely_width, skips_spaces=skips_spaces))
        return [row for row in records if filled(row[1])]

    rows = parsed(skips_spaces=False)
    spaced = [cells[-1].startswith(" ") for _, cells in rows if len(cells) > 1]
    if is_spaced := separator != " " and sum(spaced) > 0.9 * len(spaced):
        rows = parsed(skips_spaces=True)
    header = named_header(rows, source.reading)
    width = usual_width(rows) if header is None else len(rows[header][1])
    widths = [len(cells) for _, cells in rows]
    widths = widths[widths.index(width) :] if width in widths[:20] else widths  # without any title
    return Dialect(separator, width, header, widths.count(width) / max(len(widths), 1), is_spaced)


def read_delimited(source: Source, dialect: Dialect) -> Table:
    def read() -> Rows:
        rows = _records(source.lines(), dialect, source.notices)
        yield from (row for row in rows if row[0] > 1 or not _DECLARATION.fullmatch(source.sample[0]))

    return grid_table(read, source.notices, source.reading)


def _records(lines: Iterable[str], dialect: Dialect, notices: RowNotices | None = None) -> Iterator[Row]:
    """If quoting cannot explain a row, its first line is read without, and the others are read again."""
    # Its own limit is less than a long document. Ours leaves room to tell a text that is too long from a stray quote.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.TEXT_CHARACTERS))
    separator, remaining, taken, again = dialect.separator, iter(lines), list[str](), deque[str]()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(remaining, ""):
            taken.append(line)
            yield line

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=separator, skipinitialspace=dialect.skips_spaces, strict=True)

    reader, number = new_reader(), 1
    while True:
        try:
            cells: list[str] | None = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        if cells is None or (len(taken) > 1 and _are_rows(taken, cells, separator, dialect.width)):
            cells = [unquoted(cell) for cell in taken[0].rstrip("\r\n").split(separator)]
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            reader = new_reader()
            if notices and separator != "\t":
                notices.add(number, "has a stray quote or carriage return, which is read as part of its text")
        yield number, cells
        number += len(taken)
        taken.clear()


def _are_rows(lines: list[str], cells: list[str], separator: str, width: int) -> bool:
    """Whether lines that quotes have joined are rows of their own, as in TSV, which is mostly written unquoted."""
    counts = [line.count(separator) + 1 for line in lines if line.strip()]
    if counts[0] != width or width == 1:
        return False
    return len(cells) != width or (separator == "\t" and counts.count(width) > max(1, 0.8 * len(counts)))


def unquoted(cell: str) -> str:
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return cell[1:-1].replace('""', '"') if is_quoted else cell
