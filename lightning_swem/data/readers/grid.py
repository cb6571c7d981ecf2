"""Rows of cells, as in a CSV file or a sheet: finding the header, and the rows that are data."""

import re
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.escaping import is_escaped, needs_escape
from lightning_swem.core.notices import RowNotices, notice
from lightning_swem.data.names import KNOWN_NAMES
from lightning_swem.data.tables import Reading, Row, Rows, Table, refuse_long_text, simplified

_SAMPLE_ROWS, _TITLE_ROWS = 200, 20
_LONGEST_NAME = 60
_PLAIN_NAME = re.compile(r"[\w\s#:-]+")
_FLAGS = "--header or --no-header (in Python, header=)"


@dataclass(frozen=True)
class _Layout:
    start: int  # the header's or the first row's place in the sample
    has_header: bool
    is_guess: bool = False


def _is_filled(cell: Any) -> bool:
    return cell is not None and (not isinstance(cell, str) or bool(cell and not cell.isspace()))


def filled(cells: list[Any]) -> int:
    return sum(map(_is_filled, cells))


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells; on a tie, the larger, since titles are short."""
    widths = Counter(len(cells) for _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def named_header(rows: list[Row], reading: Reading) -> int | None:
    """The place of the first row that has a familiar or an expected name, which no later row repeats as a value."""
    expected = {simplified(part) for name in reading.expected for part in (name, *str(name).split(","))}
    expected = {name for name in expected if name and not name.isdecimal()}

    def is_known(cell: str) -> bool:
        return simplified(cell) in expected or (simplified(cell) in KNOWN_NAMES and bool(_PLAIN_NAME.fullmatch(cell)))

    width = usual_width(rows)
    for place, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
        found = [at for at, cell in enumerate(cells) if _is_name(cell) and is_known(cell)]
        found = [at for at in found if not _recurs(rows, place, at)]
        is_whole = filled(cells) >= min(2, width) or place + 1 == len(rows) or filled(rows[place + 1][1]) < 2
        are_titles = all(filled(above) < filled(cells) for _, above in rows[:place]) or len(found) > 1
        if found and is_whole and are_titles and (len(found) > 1 or all(map(_may_be_name, cells))):
            return place
    return None


def _recurs(rows: list[Row], place: int, at: int) -> bool:
    cells = rows[place][1]
    return any(other[at : at + 1] == [cells[at]] and other != cells for _, other in rows[place + 1 :])


def _is_name(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) <= _LONGEST_NAME


def _is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) or bool(_is_name(cell) and re.fullmatch(r"\s*[-+]?\d[\d.,:/ -]*", cell))


def _may_be_name(cell: Any) -> bool:
    return cell is None or (_is_name(cell) and len(cell.split()) <= 8 and not cell.rstrip().endswith("!"))


def _looks_like_name(cell: Any) -> bool:
    if not _is_filled(cell):
        return True
    return _is_name(cell) and len(cell.split()) <= 4 and not _is_number(cell) and cell.rstrip()[-1] not in ".!"


def _layout(rows: list[Row], reading: Reading, name: str) -> _Layout:
    if reading.header is False:
        return _Layout(0, False)
    if (place := named_header(rows, reading)) is not None:
        return _Layout(place, True)
    width = usual_width(rows)
    fullest = min(2, max(filled(cells) for _, cells in rows))
    full = (at for at, (_, cells) in enumerate(rows[:_TITLE_ROWS]) if len(cells) >= width and filled(cells) >= fullest)
    start = next(full, 0)
    is_header = reading.header or _is_header(rows[start][1], [cells for _, cells in rows[start + 1 :]])
    if is_header is None:
        cells = listing(rows[start][1])
        raise InputError(f"The first row of {name} ({cells}) may be a header or data; say which with {_FLAGS}.")
    if not is_header:  # a row with a gap is then data, and only one with too few cells is a title
        start = next((at for at, (_, cells) in enumerate(rows[:start]) if len(cells) >= width), start)
    return _Layout(start, is_header, reading.header is None)


def _is_header(first: list[Any], below: list[list[Any]]) -> bool | None:
    """By how the first row differs from the others. None if it does not tell."""
    if len(first) > 1 and list(map(str, first)) == list(map(str, range(len(first)))):  # as pandas names them
        return True
    columns = [[cells[at] for cells in below if at < len(cells) and _is_filled(cells[at])] for at in range(len(first))]
    if not all(map(_looks_like_name, first)) or any(
        cell in column for cell, column in zip(first, columns, strict=True)
    ):
        return False
    if len(first) == 1:
        return None if len(first[0].split()) == 1 else False
    if any(column and all(map(_is_number, column)) for column in columns):
        return True
    if any(len(str(cell).split()) > 2 for cell in first):  # it may as well be a short text
        return None
    for counts in map(Counter, filter(None, columns)):
        # Labels that nearly all recur, while the first row's does not.
        if sum(count == 1 for count in counts.values()) <= counts.total() / 8:
            return True
    return True if below and not any(all(map(_looks_like_name, cells)) for cells in below) else None


def grid_table(read: Callable[[], Rows], notices: RowNotices, reading: Reading) -> Table:
    """`read` gives the cells of every row, be it a title, the header or empty."""
    with closing(read()) as start:
        sample = list(islice((row for row in start if filled(row[1])), _SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{notices.name} is empty.")
    layout = _layout(sample, reading, notices.name)
    first, header = sample[layout.start]
    width = len(header) if layout.has_header else usual_width(sample)
    names = ["" if cell is None else str(cell).strip() for cell in header] if layout.has_header else [""] * width
    needed = max([1, *(at + 1 for at, name in enumerate(names) if name or not layout.has_header)])
    names = [name or str(position) for position, name in enumerate(names)]
    if layout.start:
        notice(f"{notices.place(first)} starts the table, and what stands above it is taken for a title.")
    if layout.is_guess:
        taken = f"the header ({listing(names)})" if layout.has_header else "data, not for a header"
        notice(f"{notices.place(first)} is taken for {taken}; {_FLAGS} settles it.")

    is_own_list = {"row", "text"} <= set(names)  # as `suggest`, `audit` and `--errors` write

    @cache
    def escapes_formulas() -> bool:
        """A writer that escapes one formula escapes them all. Otherwise, the apostrophes belong to the texts."""
        texts = (cell for _, cells in read() for cell in cells if isinstance(cell, str))
        return all(is_escaped(text) or not needs_escape(text) for text in texts)

    def unescaped(number: int, cell: str) -> str:
        if is_own_list:
            return cell[1:]
        if not escapes_formulas():
            notices.add_once(number, "keeps the ' at a cell's start, since cells that start with = + - or @ have none")
            return cell
        notices.add_once(number, "has a ' that guards against a spreadsheet's formulas, and all such are taken off")
        return cell[1:]

    def select(columns: list[str]) -> Rows:
        positions, empty = [names.index(column) for column in columns], deque[int]()
        for number, cells in read():
            if number < first + layout.has_header:
                continue
            # A lone column holds an empty text as "".
            if not any(map(_is_filled, cells)) and (width > 1 or not cells):
                empty.append(number)
                continue
            while empty:  # those at the end shift no result, and go unmentioned
                notices.add(empty.popleft(), "is empty, so it is not a row")
            if layout.has_header and width > 1 and cells == header:
                notices.add(number, "repeats the header, so it is not a row")
                continue
            if len(cells) != width:
                if any(len(str(cell)) > limits.TEXT_CHARACTERS for cell in cells):  # the likelier cause
                    raise refuse_long_text(notices, number)
                if len(cells) < needed or filled(cells[width:]):
                    fault = f"has {len(cells)} fields, but the table ({listing(names)}) has {width}"
                    reading.reject(notices, number, fault, "put its text in quotes, or check --separator")
                cells = cells + [None] * width
            values = (cells[position] for position in positions)
            yield number, [unescaped(number, value) if is_escaped(value) else value for value in values]

    return Table(notices, names, select)
