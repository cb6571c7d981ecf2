"""Reads JSON Lines, and JSON documents in the shapes that APIs and pandas write."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.core.notices import RowNotices, notice
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import (
    EXAMPLE_NAMES,
    KNOWN_NAMES,
    LABEL_NAMES,
    PAIR_NAMES,
    SAMPLE_ROWS,
    Cells,
    Reading,
    Record,
    Table,
    normalise_name,
    table_from_records,
)

_DECODER = json.JSONDecoder(strict=False)  # which takes a raw tab in a string
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_SNIFFED_LINES = 10


def _parse(text: str) -> object:
    """Return the JSON value, or None for a text that is not JSON."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def _as_record(value: object) -> Record | None:
    """Return a JSON value as a row, or None. A string counts as its text, and a list as its cells."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {str(position): cell for position, cell in enumerate(value)}
    return {"text": value} if isinstance(value, str) else None


def parse_record(line: str) -> Record | None:
    return _as_record(_parse(line))


def looks_like_json(start: str) -> bool:
    """Return whether half of the first lines are objects, or the text opens one object or list of objects."""
    start = start.removeprefix("\ufeff").strip()
    values = [_parse(line) for line in start.split("\n", _SNIFFED_LINES)[:_SNIFFED_LINES] if line.strip()]
    if sum(isinstance(value, dict) for value in values) >= len(values) / 2 > 0:
        return True
    with suppress(ValueError, RecursionError):
        if _DECODER.raw_decode(start)[1] < len(start):  # a text that only opens with some JSON
            return False
    return bool(re.match(r'(\[\s*)?\{\s*"', start))


def starts_with_row(start: bytes, reading: Reading) -> bool:
    """Return whether the first line is an object with a text, rather than a whole document with the rows inside it."""
    row = _parse(start.lstrip().partition(b"\n")[0].decode("utf-8-sig", "replace"))
    if not isinstance(row, dict):
        return False
    is_flat = not any(isinstance(value, list | dict) for value in row.values())
    return is_flat or any(isinstance(row.get(name), str) for name in ("text", *reading.expected))


def read_json(source: Source) -> Table:
    """Read one document or, where more follows the first value, JSON Lines."""
    text = None if source.reading.format == "jsonl" else _document_text(source)
    if text is not None:
        try:
            document = _DECODER.decode(text)
        except (ValueError, RecursionError) as error:
            if source.suffix not in _LINES_SUFFIXES and "Extra data" not in str(error):
                raise InputError(f"{source.name} is not valid JSON: {first_line(error)}.") from error
        else:
            del text  # which may be large
            return _document_table(document, source)
    table = read_json_lines(source)
    if not table.columns:
        raise InputError(f"{source.name} is empty, or holds no JSON object.")
    return table


def _document_text(source: Source) -> str | None:
    """Return the whole file, or None if its first line is a whole value that another line follows."""
    parts: list[str] = []
    size = 0
    filled_lines = 0
    for part in source.lines(cut_at=limits.JSON_DOCUMENT_BYTES):
        if not part.isspace():
            filled_lines += 1
            if filled_lines == 2 and _parse("".join(parts)) is not None:
                return None
        parts.append(part)
        size += len(part if part.isascii() else part.encode())
        if size > limits.JSON_DOCUMENT_BYTES:
            limit = f"{limits.JSON_DOCUMENT_BYTES >> 20} MB, the limit for one JSON document"
            raise InputError(f"{source.name} is over {limit}; save it as JSON Lines, or pass --format jsonl.")
    return "".join(parts)


def read_json_lines(source: Source) -> Table:
    """Read an object from each line. The table's columns are the keys of its first rows."""

    def values() -> Iterable[tuple[int, object]]:
        return ((number, _parse(line)) for number, line in enumerate(source.lines(), 1) if not line.isspace())

    return _table(values, source.notices, source.reading, SAMPLE_ROWS)


def _table(
    values: Callable[[], Iterable[tuple[int, object]]], notices: RowNotices, reading: Reading, sample_rows: int | None
) -> Table:
    def records() -> Iterable[tuple[int, Record]]:
        for number, value in values():
            record = _as_record(value)
            if record is None:
                reading.reject(notices, number, "is not a JSON object")
            yield number, record or {}

    names = dict.fromkeys(name for _, record in islice(records(), sample_rows) for name in record)
    return table_from_records(notices, list(names), records)


def _document_table(document: object, source: Source) -> Table:
    rows = _rows_in(document, source) if isinstance(document, dict) and document else document
    if not isinstance(rows, list) or not rows:
        raise InputError(f"{source.name} holds no list of rows; save it as JSON Lines, with an object for each text.")
    if _is_list_of(rows, dict):
        rows = _expand_intents(rows, source.name)
    return _table(lambda: enumerate(rows), RowNotices(source.name, "Index"), source.reading, None)


def _rows_in(document: Record, source: Source) -> Cells | None:
    """Find the rows of an object, which may hold them in a list, by id, by column or by class, or may be one row."""
    values = list(document.values())
    by_name = {normalise_name(name): value for name, value in document.items()}
    expected = {normalise_name(part) for name in source.reading.expected for part in re.split("[,.]", str(name))}
    expected_values = [by_name[name] for name in by_name.keys() & {"text", *expected}]
    has_known_names = bool(expected_values) or not (KNOWN_NAMES | PAIR_NAMES).isdisjoint(by_name)
    row_lists = [name for name, value in document.items() if _is_list_of(value, dict) or _is_list_of(value, list)]
    is_line = source.suffix in _LINES_SUFFIXES

    # pandas' orient="split"
    if _is_list_of(document.get("columns"), str) and _is_list_of(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    # One row
    if any(isinstance(value, str) for value in (expected_values if is_line else [by_name.get("text")])):
        return [document]
    # {"billing": [texts], "bug": [texts]}
    are_string_lists = all(_is_list_of(value, str) for value in values)
    if not expected_values and are_string_lists and _are_classes(values, has_known_names):
        notice(f"The keys of {source.name} are taken for classes, each with a list of its texts.")
        return [{"text": text, "label": label} for label, texts in document.items() for text in texts]
    # {"text": [...], "label": [...]}
    if _is_list_of(values, list) and len(set(map(len, values))) == 1 and len(row_lists) < len(values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    # {"results": [rows]}
    if len(row_lists) > 1:
        advice = "save each in a file of its own"
        raise InputError(f"{source.name} has several lists of rows, {listing(row_lists)}; {advice}.")
    if row_lists:
        notice(f"The rows of {source.name} are taken from its {row_lists[0]!r}.")
        return document[row_lists[0]]
    # pandas' orient="columns", a wrapper around another shape, or rows by id
    if _is_list_of(values, dict):
        keys = dict.fromkeys(key for value in values for key in value)
        if all(map(str.isdecimal, keys)) or ("text" in by_name and "text" not in keys):
            return [{name: value.get(key) for name, value in document.items()} for key in keys]
        if len(values) == 1 and any(_is_list_of(inner, dict) for inner in values[0].values()):
            return _rows_in(values[0], source)
        return [document] if expected_values else values
    has_examples = any(isinstance(by_name.get(name), list) for name in EXAMPLE_NAMES)
    is_row = is_line or (has_known_names and not has_examples and not _is_list_of(values, list))
    return [document] if is_row else None


def _are_classes(lists: list[list[str]], has_known_names: bool) -> bool:
    """Tell each class's texts from columns, which are equally long and of which one holds ids or labels."""
    if len(set(map(len, lists))) > 1:
        return not has_known_names or len(lists) > 2
    are_texts = all(len(set(texts)) > len(texts) / 2 and " " in "".join(texts) for texts in lists)
    return len(lists) > 1 and are_texts and not has_known_names


def _expand_intents(records: list[Record], name: str) -> list[Record]:
    """Make a row of each text, where each record is a class with a list of its texts, as a chatbot's intents are."""
    keys = {normalise_name(key): key for key in records[0]}

    def holds_class_names(key: str) -> bool:
        names = [record.get(key) for record in records]
        return _is_list_of(names, str) and len(set(names)) == len(names)

    def holds_lists(key: str) -> bool:
        return all(isinstance(record.get(key), list) for record in records)

    label = next((key for form, key in keys.items() if form in LABEL_NAMES and holds_class_names(key)), None)
    text = next((keys[form] for form in EXAMPLE_NAMES if form in keys and holds_lists(keys[form])), None)
    if label is None or text is None or isinstance(records[0].get("text"), str):
        return records
    notice(f"Each of the {text!r} of {name} is taken for a row, with the label under {label!r}.")
    return [{text: example, label: record[label]} for record in records for example in record[text]]


def _is_list_of(value: object, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)
