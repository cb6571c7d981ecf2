"""Filters shards with a row on each line. A row is written as the bytes that it came in, so no value can change."""

import codecs
import json
import re
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import orjson

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError
from lightning_swem.data.readers.files import TABLE_SUFFIXES
from lightning_swem.data.readers.source import Source, decode_if_valid, line_blocks
from lightning_swem.data.tables import Cells, Record
from lightning_swem.text.compressed_files import compress, compression_of, decompress
from lightning_swem.tools.filtering.judge import Judge, Layout, Verdicts, free_names
from lightning_swem.tools.filtering.output import BAD_ROWS, SCORES, Draft

_BLOCK_BYTES = 1 << 20
_MIN_SAMPLE_LINES = 10  # so that no single row decides how a shard is read
_DOCUMENT = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*\{|\{\s*\n)")  # a list of objects, or an indented object
_BLANK = object()
_LENIENT_DECODER = json.JSONDecoder(strict=False, parse_int=Decimal)  # int takes only 4,300 digits


class _Result(NamedTuple):
    verdicts: Verdicts
    kept_rows: bytes
    scores: bytes
    renamed_rows: int  # which had a key of the same name as one that is added


class LinesShard:
    """A shard of JSON Lines or of plain lines, in UTF-8. Any other file is refused.

    Attributes:
        sample: The objects among its first lines.
        columns: Their keys.
    """

    def __init__(self, source: Source, file_format: str | None) -> None:
        lines: list[bytes] = []
        for block, is_whole in line_blocks(source.chunks(), b"\n", limits.TEXT_CHARACTERS):
            if is_whole:
                lines += _split_lines(block)
            if len(lines) >= _MIN_SAMPLE_LINES:
                break
        self._source = source
        values = [value for value in _parse_lines(lines) if value is not _BLANK]
        self.sample = [value for value in values if isinstance(value, dict)]
        # A damaged or very long first line may have hidden the objects from `detect_format`.
        are_objects = len(self.sample) >= len(values) / 2 > 0
        self._is_json = are_objects or file_format == "json"
        if not self._is_json:
            self.sample = []
        self.columns = list({key for record in self.sample for key in record})

        is_binary_format = file_format not in (None, "json") or source.archive
        if is_binary_format or not are_objects:
            start = next(source.chunks(), b"")
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
                raise InputError(f"{source.name} is in UTF-16 or UTF-32; save it as UTF-8.")
            if is_binary_format or (_DOCUMENT.match(start) if self._is_json else not _are_plain_lines(source, lines)):
                advice = "convert it, or use `lightning-swem predict`"
                raise InputError(f"{source.name} is not JSON Lines, Parquet or plain lines; {advice}.")
            if len(lines) <= 1 and b"\r" in start.rstrip():
                raise InputError(f"{source.name} ends its lines with a carriage return alone; save it with line feeds.")

    def filter(self, judge: Judge, layout: Layout, draft: Draft) -> None:
        path = self._source.path
        if not self._is_json:
            if len(layout.sides) > 1:
                raise InputError(f"{path} holds plain lines, but this model needs two texts a row; use JSON Lines.")
            draft.file(SCORES)  # a line has no place for its score, so the scores get a file of their own

        def judge_block(block: bytes, is_whole: bool) -> tuple:
            if not is_whole:
                return block, None
            lines = _split_lines(block)
            return lines, (_judge_objects if self._is_json else _judge_texts)(lines, judge, layout)

        size = path.stat().st_size
        number = 1
        with path.open("rb") as file, compress(draft.file(), compression_of(path)) as output:
            stream = decompress(file, str(path), limits.decompressed_bytes(size))
            chunks = iter(partial(stream.read, min(_BLOCK_BYTES, limits.TEXT_CHARACTERS)), b"")
            for lines, result in draft.map(judge_block, line_blocks(chunks, b"\n", limits.TEXT_CHARACTERS)):
                draft.advance(file.tell() / size)
                if result is None:  # a piece of a line that is too long to hold
                    draft.file(BAD_ROWS).write(lines)
                    if lines.endswith(b"\n"):
                        fault = f"is longer than {limits.TEXT_CHARACTERS:,} bytes"
                        draft.record(Verdicts([], [], 0, {0: fault}), "Line", number)
                        number += 1
                    continue
                output.write(result.kept_rows)
                if result.scores:
                    draft.file(SCORES).write(result.scores)
                for row in result.verdicts.faults:
                    draft.file(BAD_ROWS).write(lines[row] + b"\n")
                draft.record(result.verdicts, "Line", number)
                draft.counts.renamed += result.renamed_rows
                number += len(lines)


def _are_plain_lines(source: Source, lines: list[bytes]) -> bool:
    """Rule out tables and binary files. One damaged line does not make a file binary."""
    nulls = sorted(line.count(0) for line in lines)
    return source.suffix not in TABLE_SUFFIXES and sum(nulls[:-1] or nulls) <= sum(map(len, lines)) / 100


def _split_lines(block: bytes) -> list[bytes]:
    lines = block.split(b"\n")
    return lines if lines[-1] else lines[:-1]


def _parse_lines(lines: list[bytes]) -> Cells:
    with suppress(orjson.JSONDecodeError):
        return list(map(orjson.loads, lines))
    return list(map(_parse_line, lines))


def _parse_line(line: bytes) -> object:
    """Return a line's JSON value or None, and allow NaN, half an emoji, a raw tab and a byte-order mark."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(line)
    with suppress(ValueError, RecursionError):
        text = line.decode("utf-8-sig")
        return _LENIENT_DECODER.decode(text) if text.strip() else _BLANK
    return None


def _judge_objects(lines: list[bytes], judge: Judge, layout: Layout) -> _Result:
    values = _parse_lines(lines)
    records = [value if type(value) is dict else {} for value in values]
    verdicts = judge([[_cells(records, name) for name in side] for side in layout.sides])
    for row in list(verdicts.faults):
        if values[row] is _BLANK:  # which is no row
            del verdicts.faults[row]
        elif type(values[row]) is not dict:
            is_utf8 = isinstance(decode_if_valid(lines[row]), str)
            verdicts.faults[row] = "is not a JSON object" if is_utf8 else "is not UTF-8"

    pieces: list[bytes] = []
    renamed_rows = 0
    for row, *added in zip(verdicts.kept, *verdicts.added, strict=True):
        names = layout.names
        if not records[row].keys().isdisjoint(names):
            names = free_names(names, records[row])
            renamed_rows += 1
        unclosed = lines[row].removeprefix(codecs.BOM_UTF8).rstrip()[:-1]
        pieces += unclosed, b",", orjson.dumps(dict(zip(names, added, strict=True)))[1:], b"\n"
    return _Result(verdicts, b"".join(pieces), b"", renamed_rows)


def _cells(records: list[Record], name: str) -> Cells:
    """Return the values of a key or, by its dotted name, of a nested field."""
    if "." not in name:
        return [record.get(name) for record in records]
    cells: Cells = records
    for key in name.split("."):
        cells = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
    return [record.get(name, cell) for record, cell in zip(records, cells, strict=True)]


def _judge_texts(lines: list[bytes], judge: Judge, layout: Layout) -> _Result:
    verdicts = judge([[[decode_if_valid(line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\r")) for line in lines]]])
    scores = (dict(zip(layout.names, added, strict=True)) for added in zip(*verdicts.added, strict=True))
    kept_rows = b"".join([lines[row] + b"\n" for row in verdicts.kept])
    return _Result(verdicts, kept_rows, b"".join([orjson.dumps(score) + b"\n" for score in scores]), 0)
