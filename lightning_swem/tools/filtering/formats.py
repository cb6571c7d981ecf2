"""Telling a shard's format, and what is read from and added to the rows of a corpus."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_swem.core.errors import InputError
from lightning_swem.data.parsing import Schema
from lightning_swem.data.readers.files import TABLE_SUFFIXES
from lightning_swem.data.readers.source import suffix_of
from lightning_swem.data.tables import SAMPLE_ROWS, Columns, table_from_columns
from lightning_swem.text.packing import packing_of
from lightning_swem.tools.filtering import lines, parquet
from lightning_swem.tools.filtering.judge import Judge, Layout, free_names
from lightning_swem.tools.filtering.work import Work

_HEAD_BYTES = 1 << 16
_SAMPLE_DEPTH = 10
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


@dataclass(frozen=True)
class Format:
    filter: Callable[[Path, Work], None]
    columns: Callable[[Path], list[str]]  # as far as the start of the shard shows them
    sample: Callable[[Path], list[dict[str, Any]]]


JSON_LINES = Format(lines.filter_objects, lines.columns, lines.sample)
PARQUET = Format(parquet.filter_rows, parquet.columns, parquet.sample)
PLAIN_LINES = Format(lines.filter_texts, lambda path: [], lambda path: [])


def format_of(path: Path) -> Format:
    """By its content first, and by its name second."""
    suffix, packing = suffix_of(path.name), packing_of(path)
    if packing is None:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if suffix in (".parquet", ".pq") or (head.startswith(b"PAR1") and b"\0" in head):
            return PARQUET
    if packing != "zip" and (line_format := _line_format(path, suffix)):
        return line_format
    raise InputError(f"{path} is not JSON Lines, Parquet or plain lines; convert it, or use `lightning-swem predict`.")


def _line_format(path: Path, suffix: str) -> Format | None:
    first_lines = lines.first_lines(path)
    head = b"".join(first_lines)
    are_objects = lines.are_objects(first_lines)
    if sum(are_objects) >= len(are_objects) / 2 > 0 or (any(are_objects[:1]) and suffix != ".txt"):
        return JSON_LINES
    if head.startswith(_WIDE_MARKS):
        raise InputError(f"{path} is in UTF-16 or UTF-32; save it as UTF-8.")
    nulls = sorted(line.count(0) for line in first_lines)
    if sum(nulls[:-1] or nulls) > len(head) / 100:  # one damaged line does not make it binary
        return None
    if len(first_lines) == 1 and b"\r" in head.rstrip():
        raise InputError(f"{path} ends its lines with a carriage return alone; save it with line feeds.")
    is_document = re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", head)
    if (suffix in (".jsonl", ".ndjson") and not is_document) or (suffix == ".json" and not head.strip()):
        return JSON_LINES
    return None if suffix in TABLE_SUFFIXES else PLAIN_LINES


def layout_of(paths: list[Path], judge: Judge) -> Layout:
    """One for the whole corpus, so that its shards stay alike. The text's column is found as `predict` finds it."""
    rule, taken, rows, name = judge.rule, set[str](), list[dict[str, Any]](), ""
    for path in paths:
        with suppress(InputError):  # a damaged shard is reported when its turn comes
            its = format_of(path)
            taken.update(its.columns(path))
            if len(rows) < SAMPLE_ROWS:
                name = name if rows else str(path)
                rows += its.sample(path)
    names = free_names([rule.prefix + field for field in judge.fields], taken)
    if not rows:
        sides = [rule.text or "text", rule.text_pair or "text_pair"][: 1 + judge.predictor.takes_pairs]
        return Layout([side.split(",") for side in sides], names)
    keys = dict.fromkeys(key for row in rows for key in row)
    table = table_from_columns(name, {key: [_pruned(row.get(key)) for row in rows] for key in keys}, in_memory=False)
    schema = Schema(Columns(rule.text, text_pair=rule.text_pair), has_pairs=judge.predictor.takes_pairs)
    return Layout(list(schema.or_that_of(judge.predictor.artifact.config).text_roles(table).values()), names)


def _pruned(value: Any, depth: int = _SAMPLE_DEPTH) -> Any:
    """Without what is nested deeper, which could overflow the stack while the text is guessed."""
    if isinstance(value, dict):
        return {key: _pruned(inner, depth - 1) for key, inner in value.items()} if depth else None
    if isinstance(value, list):
        return [_pruned(inner, depth - 1) for inner in value] if depth else None
    return value
