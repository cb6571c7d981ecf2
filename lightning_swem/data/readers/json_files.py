"""JSON Lines, and JSON documents in the shapes that APIs and pandas write."""

import json
import re
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from lightning_swem.base import limits
from lightning_swem.base.errors import InputError, first_line
from lightning_swem.base.notices import RowNotices, notice
from lightning_swem.data.readers.decoding import as_text
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import SAMPLE_ROWS, Rows, Table, table_from_columns

_parse = json.JSONDecoder(strict=False).decode  # which takes a raw tab in a string
_UNREADABLE = object()


def _parsed(line: str) -> Any:
    try:
        return _parse(line)
    except (ValueError, RecursionError):
        return _UNREADABLE


def _record(value: Any) -> dict[str, Any] | None:
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list):
        return {str(position): cell for position, cell in enumerate(value)}
    return value if isinstance(value, dict) else None


def starts_as_json(source: Source) -> bool:
    """Whether it opens an object, or a list of objects. This reads no whole line, since a document may be one."""
    with source.open() as stream:
        start = as_text(stream, source.reading.encoding, source.name).read(4096).removeprefix("\ufeff").lstrip()
    with suppress(ValueError, RecursionError):
        line = start.partition("\n")[0]
        if line[json.JSONDecoder().raw_decode(line)[1] :].strip():  # a text that opens with some JSON
            return False
    return bool(re.match(r'(\[\s*)?\{\s*"', start))


def read_json(source: Source) -> Table:
    """A document or, where more follows the first value, JSON Lines."""
    if source.reading.format == "jsonl" or (text := _document_text(source)) is None:
        return _read_lines(source)
    try:
        document = _parse(text)
    except (ValueError, RecursionError) as error:
        if source.suffix in (".jsonl", ".ndjson") or "Extra data" in str(error):
            return _read_lines(source)
        raise InputError(f"{source.name} is not valid JSON: {first_line(error)}.") from error
    del text  # which may be large
    return _document_table(document, source)


def _document_text(source: Source) -> str | None:
    """None if the first line is a whole value, and another follows."""
    parts, size, filled = list[str](), 0, 0
    for part in source.lines(limits.JSON_DOCUMENT_BYTES):
        filled += not part.isspace()
        if filled == 2 and not part.isspace() and _parsed("".join(parts)) is not _UNREADABLE:
            return None
        parts.append(part)
        size += len(part if part.isascii() else part.encode(errors="replace"))
        if size > limits.JSON_DOCUMENT_BYTES:
            limit = f"{limits.JSON_DOCUMENT_BYTES >> 20} MB, the limit for one JSON document"
            raise InputError(f"{source.name} is over {limit}; save it as JSON Lines, or pass --format jsonl.")
    return "".join(parts)


def _read_lines(source: Source) -> Table:
    def records() -> Generator[tuple[int, dict[str, Any]], None, None]:
        for number, line in enumerate(source.lines(), 1):
            if not line.isspace():
                if (record := _record(_parsed(line))) is None:
                    source.reading.reject(source.notices, number, "is not a JSON object")
                yield number, record or {}

    def select(columns: list[str]) -> Rows:
        return ((number, [record.get(column) for column in columns]) for number, record in records())

    with closing(records()) as start:
        names = list(dict.fromkeys(name for _, record in islice(start, SAMPLE_ROWS) for name in record))
    if not names:
        raise InputError(f"{source.name} is empty, or holds no JSON object.")
    return Table(source.notices, names, select)


def _document_table(document: Any, source: Source) -> Table:
    if isinstance(document, dict) and document:
        values = list(document.values())
        lists = [name for name, value in document.items() if _is_list_of(value, dict)]
        if _is_list_of(document.get("columns"), str) and _is_list_of(document.get("data"), list):
            document = [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
        elif len(lists) > 1:
            raise InputError(f"{source.name} has several lists of rows; save each in a file of its own.")
        elif lists:
            notice(f"The rows of {source.name} are taken from its {lists[0]!r}.")
            document = document[lists[0]]
        elif _is_list_of(values, list):
            return table_from_columns(source.name, document, in_memory=False)
        elif _is_list_of(values, dict) and all(key.isdecimal() for value in values for key in value):  # by column
            keys = dict.fromkeys(key for value in values for key in value)
            document = [{name: value.get(key) for name, value in document.items()} for key in keys]
        else:
            document = values if _is_list_of(values, dict) else [document]
    if not isinstance(document, list) or not document:
        raise InputError(f"{source.name} holds no list of rows.")
    notices, records = RowNotices(source.name, "Index"), list(map(_record, document))
    for index in (index for index, record in enumerate(records) if record is None):
        source.reading.reject(notices, index, "is not a JSON object")

    def select(columns: list[str]) -> Rows:
        return ((index, [(record or {}).get(column) for column in columns]) for index, record in enumerate(records))

    return Table(notices, list(dict.fromkeys(name for record in records for name in record or ())), select)


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)
