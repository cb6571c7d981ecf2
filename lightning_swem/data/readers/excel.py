"""Excel and OpenDocument workbooks, by calamine."""

from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.core.notices import RowNotices, notice
from lightning_swem.data.readers.grid import grid_table
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import Rows, Table
from lightning_swem.text.packing import refuse_unpacked_size


def is_workbook(source: Source) -> bool:
    return any(file.filename.startswith("xl/workbook.") or file.filename == "content.xml" for file in source.archived)


def read_excel(source: Source) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    if sum(file.file_size for file in source.archived) > (most := limits.unpacked_bytes(source.path.stat().st_size)):
        raise refuse_unpacked_size(source.name, most)
    try:
        with source.path.open("rb") as file:  # by its path, calamine would go by the suffix
            rows = _sheet_rows(CalamineWorkbook.from_filelike(file), source)
    except CalamineError as error:
        raise InputError(f"{source.name} cannot be read as a workbook: {first_line(error)}.") from error

    def read() -> Rows:
        return ((number, list(map(_cell, cells))) for number, cells in enumerate(rows, 1))

    return grid_table(read, RowNotices(source.name, "Row"), source.reading)


def _sheet_rows(book: Any, source: Source) -> list[list[Any]]:
    names, wanted = book.sheet_names, source.reading.sheet
    if wanted is not None:
        by_position = {str(position): name for position, name in enumerate(names)}
        name = wanted if wanted in names else by_position.get(str(wanted))
        if name is None:
            raise InputError(f"{source.name} has no sheet {wanted!r}; choose one of {listing(names)} with --sheet.")
        return book.get_sheet_by_name(name).to_python(skip_empty_area=False)
    sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
    if not sheets:
        return []
    longest = max(sheets, key=lambda sheet: sheet.height)
    if len(sheets) > 1:
        notice(f"Of the sheets of {source.name}, the longest is read, {longest.name!r}; --sheet names another.")
    return longest.to_python(skip_empty_area=False)


def _cell(value: Any) -> Any:
    """As the sheet shows it: Excel holds every number as a float."""
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < 2**53 else value
    return value if isinstance(value, str | int) else str(value)
