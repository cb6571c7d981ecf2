"""JSON Lines, and JSON documents in the shapes that APIs and pandas write."""

import json
import re
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.core.notices import RowNotices, notice
from lightning_swem.data.names import EXAMPLE_NAMES, KNOWN_NAMES, LABEL_NAMES, PAIR_NAMES
from lightning_swem.data.readers.decoding import as_text
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import SAMPLE_ROWS, Rows, Table, simplified

_parse = json.JSONDecoder(strict=False).decode  # which takes a raw tab in a string
_UNREADABLE = object()
_LINES_SUFFIXES = (".jsonl", ".ndjson")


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
        if source.suffix in _LINES_SUFFIXES or "Extra data" in str(error):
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
        document = _rows_in(document, source)
    if not isinstance(document, list) or not document:
        raise InputError(f"{source.name} holds no list of rows; save it as JSON Lines, with an object for each text.")
    if _is_list_of(document, dict):
        document = _ungrouped(document, source)
    notices, records = RowNotices(source.name, "Index"), list(map(_record, document))
    for index in (index for index, record in enumerate(records) if record is None):
        source.reading.reject(notices, index, "is not a JSON object")

    def select(columns: list[str]) -> Rows:
        return ((index, [(record or {}).get(column) for column in columns]) for index, record in enumerate(records))

    return Table(notices, list(dict.fromkeys(name for record in records for name in record or ())), select)


def _rows_in(document: dict[str, Any], source: Source) -> list[Any] | None:
    """The rows of an object, which may hold them in a list, by their ids, by column or by class, or be one."""
    values = list(document.values())
    expected = {simplified(part) for name in source.reading.expected for part in re.split("[,.]", str(name))}
    by_name = {simplified(name): value for name, value in document.items()}
    used = [by_name[name] for name in by_name.keys() & {"text", *expected}]
    is_familiar = bool(used) or not (KNOWN_NAMES | PAIR_NAMES).isdisjoint(by_name)
    lists = [name for name, value in document.items() if _is_list_of(value, dict) or _is_list_of(value, list)]

    if _is_list_of(document.get("columns"), str) and _is_list_of(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    is_line = source.suffix in _LINES_SUFFIXES
    if any(isinstance(value, str) for value in (used if is_line else [by_name.get("text")])):
        return [document]
    if not used and all(_is_list_of(value, str) for value in values) and _are_classes(values, is_familiar):
        notice(f"The keys of {source.name} are taken for classes, each with a list of its texts.")
        return [{"text": text, "label": label} for label, texts in document.items() for text in texts]
    are_columns = all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1
    if are_columns and len(lists) < len(values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if len(lists) > 1:
        raise InputError(f"{source.name} has several lists of rows, {listing(lists)}; save each in a file of its own.")
    if lists:
        notice(f"The rows of {source.name} are taken from its {lists[0]!r}.")
        return document[lists[0]]
    if _is_list_of(values, dict):
        keys = dict.fromkeys(key for value in values for key in value)
        if all(key.isdecimal() for key in keys) or ("text" in by_name and "text" not in keys):  # by column
            return [{name: value.get(key) for name, value in document.items()} for key in keys]
        if len(values) == 1 and any(_is_list_of(inner, dict) for inner in values[0].values()):
            return _rows_in(values[0], source)
        return [document] if used else values
    has_texts = any(isinstance(by_name.get(name), list) for name in EXAMPLE_NAMES)
    is_row = is_line or (is_familiar and not has_texts and not _is_list_of(values, list))
    return [document] if is_row else None


def _are_classes(lists: list[list[str]], is_familiar: bool) -> bool:
    """Rather than columns, which are equally long, and of which one has ids or labels."""
    if len(set(map(len, lists))) > 1:
        return not is_familiar or len(lists) > 2
    are_texts = all(len(set(texts)) > len(texts) / 2 and any(" " in text for text in texts) for texts in lists)
    return len(lists) > 1 and are_texts and not is_familiar


def _ungrouped(records: list[dict[str, Any]], source: Source) -> list[dict[str, Any]]:
    """A row for each text, where each record is a class with a list of its texts, as in a chatbot's intents."""
    keys = {simplified(key): key for key in records[0]}

    def names_classes(key: str) -> bool:
        names = [record.get(key) for record in records]
        return _is_list_of(names, str) and len(set(names)) == len(names)

    def lists_texts(key: str) -> bool:
        return all(isinstance(record.get(key), list) for record in records)

    label = next((key for name, key in keys.items() if name in LABEL_NAMES and names_classes(key)), None)
    text = next((keys[name] for name in EXAMPLE_NAMES if name in keys and lists_texts(keys[name])), None)
    if label is None or text is None or isinstance(records[0].get("text"), str):
        return records
    notice(f"Each of the {text!r} of {source.name} is taken for a row, with the label under {label!r}.")
    return [{text: example, label: record[label]} for record in records for example in record[text]]


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)
