"""Telling a shard's format, and what is read from and added to the rows of a corpus."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_swem.base.errors import InputError
from lightning_swem.data.parsing import Schema
from lightning_swem.data.readers.files import TABLE_SUFFIXES
from lightning_swem.data.readers.source import suffix_of
from lightning_swem.data.tables import SAMPLE_ROWS, Columns, table_from_columns
from lightning_swem.filtering import lines, parquet
from lightning_swem.filtering.judge import Judge, Layout, free_names
from lightning_swem.filtering.work import Work
from lightning_swem.text.packing import open_unpacked, packing_of

_HEAD_BYTES = 1 << 16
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
    with open_unpacked(path, str(path)) as stream:
        head = stream.read(_HEAD_BYTES)
    suffix, packing = suffix_of(path.name), packing_of(path)
    if packing is None and (head.startswith(b"PAR1") or suffix in (".parquet", ".pq")):
        return PARQUET
    if head.startswith(_WIDE_MARKS):
        raise InputError(f"{path} is in UTF-16 or UTF-32; save it as UTF-8.")
    is_text = packing != "zip" and head.count(0) <= len(head) / 100
    if is_text and b"\n" not in head and head.rstrip().count(b"\r"):
        raise InputError(f"{path} ends its lines with a carriage return alone; save it with line feeds.")
    is_document = re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", head)
    is_called_so = (suffix in (".jsonl", ".ndjson") and not is_document) or (suffix == ".json" and not head.strip())
    if (is_text and is_called_so) or (packing != "zip" and lines.holds_objects(path)):
        return JSON_LINES
    if is_text and suffix not in TABLE_SUFFIXES:
        return PLAIN_LINES
    raise InputError(f"{path} is not JSON Lines, Parquet or plain lines; convert it, or use `lightning-swem predict`.")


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
    table = table_from_columns(name, {key: [row.get(key) for row in rows] for key in keys}, in_memory=False)
    schema = Schema(Columns(rule.text, text_pair=rule.text_pair), has_pairs=judge.predictor.takes_pairs)
    return Layout(list(schema.or_that_of(judge.predictor.artifact.config).text_roles(table).values()), names)
