"""Reads rows of cells from delimited text and from workbooks, and finds the header and the data among them."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, TypeGuard

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.core.escaping import is_escaped, needs_escape
from lightning_swem.core.notices import RowNotices, notice
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import KNOWN_NAMES, Cells, Reading, Row, Rows, Table, long_text_error, normalise_name
from lightning_swem.text.compressed_files import check_size

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

SUFFIX_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".psv": "|"}
_SEPARATORS = "\t;|,"  # the comma is last, since it is the most likely to be regular by chance
_NO_SEPARATOR = "\x1f"  # which no text holds, so that it gives one column
_SNIFFED_CHARACTERS = 1 << 15
_DECLARATION = re.compile(r"sep=(.)\s*", re.IGNORECASE)  # Excel's first line
_SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 20
_MAX_NAME_LENGTH = 60
_HEADER_FLAGS = "--header or --no-header (in Python, header=)"


# Delimited text


@dataclass(frozen=True)
class Dialect:
    separator: str
    width: int = 1
    skips_spaces: bool = False
    header: int | None = None  # the index of a row with a known or an expected column name
    regularity: float = 0.0  # the share of rows that have that width


def find_dialect(source: Source) -> Dialect:
    """Take the separator that was given, or that a header shows, or that gives the rows one width."""
    separator = source.reading.separator or ("\t" if source.reading.format == "tsv" else None)
    declaration = _DECLARATION.fullmatch(source.sample[0]) if source.sample else None
    if not separator and declaration and declaration[1] != '"':
        separator = declaration[1]
    if separator:
        return _try_separator(source, separator)

    tables = [_try_separator(source, separator) for separator in _SEPARATORS]
    tables = [dialect for dialect in tables if dialect.width > 1]
    if with_header := [dialect for dialect in tables if dialect.header is not None]:
        return min(with_header, key=lambda dialect: (dialect.header, -dialect.regularity))
    one_column = _try_separator(source, _NO_SEPARATOR)
    if one_column.header is not None:  # under a lone "text", any separators belong to the texts
        return one_column
    # Left to itself, clevercsv splits a column of prose at its commas, and it takes 0.2 s to import.
    regular = {dialect.separator: dialect for dialect in tables if dialect.regularity > 0.7}
    if len(regular) > 1:
        from clevercsv import Detector

        found = Detector().detect("".join(source.sample)[:_SNIFFED_CHARACTERS], regular)
        if found and found.delimiter:
            return regular[found.delimiter]
    return next(iter(regular.values()), one_column)


def _try_separator(source: Source, separator: str) -> Dialect:
    counts = Counter(line.count(separator) + 1 for line in source.sample if line.strip())
    likely_width = max(counts, key=counts.__getitem__, default=1)

    def parse(skips_spaces: bool) -> list[Row]:
        rows = _parse_rows(source.sample, Dialect(separator, likely_width, skips_spaces))
        return [row for row in rows if _count_filled(row[1])]

    rows = parse(skips_spaces=False)
    have_space = [cells[-1].startswith(" ") for _, cells in rows if len(cells) > 1]
    skips_spaces = separator != " " and sum(have_space) > 0.9 * len(have_space)
    if skips_spaces:
        rows = parse(skips_spaces=True)
    header = _find_named_header(rows, source.reading)
    width = _usual_width(rows) if header is None else len(rows[header][1])
    widths = [len(cells) for _, cells in rows]
    if width in widths[:_MAX_TITLE_ROWS]:
        widths = widths[widths.index(width) :]  # without any title
    return Dialect(separator, width, skips_spaces, header, widths.count(width) / max(len(widths), 1))


def read_delimited(source: Source, dialect: Dialect) -> Table:
    def read_rows() -> Iterator[Row]:
        has_declaration = any(map(_DECLARATION.fullmatch, source.sample[:1]))
        return islice(_parse_rows(source.lines(), dialect, source.notices), int(has_declaration), None)

    return _grid_table(read_rows, source.notices, source.reading)


def _parse_rows(lines: Iterable[str], dialect: Dialect, notices: RowNotices | None = None) -> Iterator[Row]:
    """Parse with the `csv` module, but never let a stray quote make one row of several.

    If quoting cannot explain a row, its first line is split without regard to quotes, and the others are read again.
    """
    # The module's own limit is less than a long document. Ours leaves room to tell a long text from a stray quote.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.TEXT_CHARACTERS))
    separator = dialect.separator
    unread = iter(lines)
    to_read_again = deque[str]()
    row_lines: list[str] = []

    def feed() -> Iterator[str]:
        while line := to_read_again.popleft() if to_read_again else next(unread, ""):
            row_lines.append(line)
            yield line

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=separator, skipinitialspace=dialect.skips_spaces, strict=True)

    reader = new_reader()
    number = 1
    while True:
        try:
            cells: list[str] | None = next(reader)
        except StopIteration:
            return
        except csv.Error:
            cells = None
        if cells is None or (len(row_lines) > 1 and _are_separate_rows(row_lines, cells, dialect)):
            cells = [unquote(cell) for cell in row_lines[0].rstrip("\r\n").split(separator)]
            to_read_again.extendleft(reversed(row_lines[1:]))
            del row_lines[1:]
            reader = new_reader()
            if notices and separator != "\t":
                notices.add(number, "has a stray quote or carriage return, which is read as part of its text")
        yield number, cells
        number += len(row_lines)
        row_lines.clear()


def _are_separate_rows(lines: list[str], cells: list[str], dialect: Dialect) -> bool:
    """Return whether lines that quotes have joined are rows of their own, as in TSV, which is mostly not quoted."""
    width = dialect.width
    widths = [line.count(dialect.separator) + 1 for line in lines if line.strip()]
    if widths[0] != width or width == 1:
        return False
    return len(cells) != width or (dialect.separator == "\t" and widths.count(width) > max(1, 0.8 * len(widths)))


def unquote(cell: str) -> str:
    """Take the quotes off a cell that is wholly and validly quoted."""
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return cell[1:-1].replace('""', '"') if is_quoted else cell


# Workbooks


def is_workbook(source: Source) -> bool:
    """Return whether the file is a zip archive in Excel's or OpenDocument's layout."""
    names = source.archive.namelist() if source.archive else []
    return any(name.startswith("xl/workbook.") or name == "content.xml" for name in names)


def read_excel(source: Source) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    if source.archive:
        size = sum(file.file_size for file in source.archive.infolist())
        check_size(source.name, size, limits.decompressed_bytes(source.path.stat().st_size))
    try:
        with source.path.open("rb") as file:  # given the path, calamine would go by the suffix
            sheet = _choose_sheet(CalamineWorkbook.from_filelike(file), source)
            rows = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"{source.name} cannot be read as a workbook: {first_line(error)}.") from error

    def read_rows() -> Iterator[Row]:
        return enumerate((list(map(_as_displayed, cells)) for cells in rows), 1)

    return _grid_table(read_rows, RowNotices(source.name, "Row"), source.reading)


def _choose_sheet(book: "CalamineWorkbook", source: Source) -> "CalamineSheet":
    """Return the sheet that the user gave by name or position, or else the longest."""
    names = book.sheet_names
    wanted = source.reading.sheet
    if wanted is not None:
        by_position = {str(position): name for position, name in enumerate(names)}
        name = str(wanted) if wanted in names else by_position.get(str(wanted))
        if name is None:
            raise InputError(f"{source.name} has no sheet {wanted!r}; choose one of {listing(names)} with --sheet.")
        return book.get_sheet_by_name(name)
    sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
    if not sheets:
        raise InputError(f"{source.name} is empty.")
    longest = max(sheets, key=lambda sheet: sheet.height)
    if len(sheets) > 1:
        notice(f"Of the sheets of {source.name}, the longest is read, {longest.name!r}; --sheet names another.")
    return longest


def _as_displayed(value: object) -> object:
    """Give a whole number as an int, since Excel holds every number as a float, and a date as text."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value if isinstance(value, str | int) else str(value)


# Finding the header


def _is_filled(cell: object) -> bool:
    return cell != "" and not (isinstance(cell, str) and cell.isspace())


def _count_filled(cells: Cells) -> int:
    return sum(map(_is_filled, cells))


def _usual_width(rows: list[Row]) -> int:
    """Return the commonest number of cells. The larger wins a tie, since titles are short."""
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_short_text(cell: object) -> TypeGuard[str]:
    return isinstance(cell, str) and len(cell) <= _MAX_NAME_LENGTH


def _is_number(cell: object) -> bool:
    return isinstance(cell, int | float) or bool(_is_short_text(cell) and re.fullmatch(r"\s*[-+]?\d[\d.,:/ -]*", cell))


def _may_be_name(cell: object) -> bool:
    """Judge a cell leniently, as befits a row that has a known name."""
    return _is_short_text(cell) and len(cell.split()) <= 8 and not cell.rstrip().endswith("!")


def _looks_like_name(cell: object) -> bool:
    """Judge a cell strictly, as befits a row that has no known name."""
    if not _is_filled(cell):
        return True
    return _is_short_text(cell) and len(cell.split()) <= 4 and not _is_number(cell) and cell.rstrip()[-1] not in ".!"


def _find_named_header(rows: list[Row], reading: Reading) -> int | None:
    """Return the index of the first row with a known or an expected name that no later row repeats as a value."""
    expected = {normalise_name(part) for name in reading.expected for part in (name, *str(name).split(","))}
    expected = {name for name in expected if name and not name.isdecimal()}
    grid = [cells for _, cells in rows]
    width = _usual_width(rows)

    def is_column_name(index: int, column: int) -> bool:
        cell = grid[index][column]
        if not _is_short_text(cell):
            return False
        name = normalise_name(cell)
        if name not in expected and not (name in KNOWN_NAMES and re.fullmatch(r"[\w\s#:-]+", cell)):
            return False
        return not any(row[column : column + 1] == [cell] and row != grid[index] for row in grid[index + 1 :])

    for index, cells in enumerate(grid[:_MAX_TITLE_ROWS]):
        names = sum(is_column_name(index, column) for column in range(len(cells)))
        filled = _count_filled(cells)
        is_title = filled < min(2, width) and any(_count_filled(row) > 1 for row in grid[index + 1 : index + 2])
        follows_titles = all(_count_filled(row) < filled for row in grid[:index])
        if not is_title and (names > 1 or (names and follows_titles and all(map(_may_be_name, cells)))):
            return index
    return None


def _is_header(first: Cells, below: list[Cells]) -> bool | None:
    """Judge by how the first row differs from the others. Return None if that does not tell."""
    if len(first) > 1 and all(str(cell) == str(index) for index, cell in enumerate(first)):  # as pandas names columns
        return True
    columns = [[row[index] for row in below if _count_filled(row[index : index + 1])] for index in range(len(first))]
    has_recurring_cell = any(map(list.__contains__, columns, first))
    if has_recurring_cell or not all(map(_looks_like_name, first)):
        return False
    if len(first) == 1:
        return None if len(first[0].split()) == 1 else False
    if any(column and all(map(_is_number, column)) for column in columns):
        return True
    if any(len(cell.split()) > 2 for cell in first):  # it may as well be a short text
        return None
    for counts in map(Counter, filter(None, columns)):
        # These are labels that nearly all recur, while the first row's does not.
        if list(counts.values()).count(1) <= counts.total() / 8:
            return True
    return True if below and not any(all(map(_looks_like_name, row)) for row in below) else None


def _find_start(rows: list[Row], reading: Reading, name: str) -> tuple[int, bool, bool]:
    """Return the index of the first row after any title, whether it is a header, and whether that is a guess."""
    if reading.header is False:
        return 0, False, False
    start = _find_named_header(rows, reading)
    if start is not None:
        return start, True, False
    grid = [cells for _, cells in rows]
    width = _usual_width(rows)
    min_filled = min(2, max(map(_count_filled, grid)))
    wide = [index for index, cells in enumerate(grid[:_MAX_TITLE_ROWS]) if len(cells) >= width]
    start = next((index for index in wide if _count_filled(grid[index]) >= min_filled), 0)
    is_header = reading.header or _is_header(grid[start], grid[start + 1 :])
    if is_header is None:
        problem = f"The first row of {name} ({listing(grid[start])}) may be a header or data"
        raise InputError(f"{problem}; say which with {_HEADER_FLAGS}.")
    if not is_header:  # a row with a gap is then data, and only one with too few cells is a title
        start = min([start, *wide])
    return start, is_header, reading.header is None


def _grid_table(read_rows: Callable[[], Iterator[Row]], notices: RowNotices, reading: Reading) -> Table:
    """Make a table of `read_rows`, which gives every row's cells, be it a title, the header or empty."""
    sample = list(islice((row for row in read_rows() if _count_filled(row[1])), _SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{notices.name} is empty.")
    start, has_header, is_guess = _find_start(sample, reading, notices.name)
    first_number, header = sample[start]
    if has_header:
        names = [str(cell).strip() or str(index) for index, cell in enumerate(header)]
        min_width = max(index + 1 for index, cell in enumerate(header) if _is_filled(cell))
    else:
        min_width = _usual_width(sample)
        names = list(map(str, range(min_width)))
    width = len(names)
    if start:
        notice(f"{notices.place(first_number)} starts the table, and what stands above it is taken for a title.")
    if is_guess:
        role = f"the header ({listing(names)})" if has_header else "data, not for a header"
        notice(f"{notices.place(first_number)} is taken for {role}; {_HEADER_FLAGS} settles it.")
    is_our_output = {"row", "text"} <= set(names)  # as `suggest`, `audit` and `--errors` write

    @cache
    def escapes_formulas() -> bool:
        """A writer that escapes one formula escapes them all. Otherwise, the apostrophes belong to the texts."""
        texts = (cell for _, cells in read_rows() for cell in cells if isinstance(cell, str))
        return all(is_escaped(text) or not needs_escape(text) for text in texts)

    def unescape(number: int, cell: str) -> str:
        if is_our_output:
            return cell[1:]
        if not escapes_formulas():
            notices.add_once(number, "keeps the ' at a cell's start, since cells that start with = + - or @ have none")
            return cell
        notices.add_once(number, "has a ' that guards against a spreadsheet's formulas, and all such are taken off")
        return cell[1:]

    def read(columns: list[str]) -> Rows:
        positions = [names.index(column) for column in columns]
        empty_rows = deque[int]()
        for number, cells in read_rows():
            if number < first_number + has_header:
                continue
            if not any(map(_is_filled, cells)) and (width > 1 or not cells):  # a lone column holds an empty text as ""
                empty_rows.append(number)
                continue
            while empty_rows:  # those at the end shift no result, and go unmentioned
                notices.add(empty_rows.popleft(), "is empty, so it is not a row")
            if has_header and width > 1 and cells == header:
                notices.add(number, "repeats the header, so it is not a row")
                continue
            if len(cells) != width:
                if any(len(str(cell)) > limits.TEXT_CHARACTERS for cell in cells):  # the more likely cause
                    raise long_text_error(notices, number)
                if len(cells) < min_width or _count_filled(cells[width:]):
                    fault = f"has {len(cells)} fields, but the table ({listing(names)}) has {width}"
                    reading.reject(notices, number, fault, "put its text in quotes, or check --separator")
                cells = cells + [None] * width
            values = (cells[position] for position in positions)
            yield number, [unescape(number, value) if is_escaped(value) else value for value in values]

    return Table(notices, names, read)
