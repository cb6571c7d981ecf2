"""Shards with a row on each line. A row is written as the bytes that it came in, so no value in it can change."""

import codecs
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import IO, Any

import orjson

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError
from lightning_swem.text.packing import open_unpacked, packed, packing_of, unpacked
from lightning_swem.tools.filtering.judge import Verdicts, free_names
from lightning_swem.tools.filtering.output import BAD_ROWS, SCORES
from lightning_swem.tools.filtering.work import Work

_BLOCK_BYTES, _HEAD_BYTES = 1 << 20, 1 << 16
_HEAD_LINES = 10
_LINE_BYTES = limits.TEXT_CHARACTERS
_BLANK = object()
_parse_leniently = json.JSONDecoder(strict=False, parse_int=Decimal).decode  # int takes only 4,300 digits


@dataclass(frozen=True)
class _Judged:
    lines: list[bytes]
    verdicts: Verdicts
    written: bytes
    scores: bytes = b""
    blank: int = 0  # lines that are no rows
    renamed: int = 0  # rows that had a key of the same name as one that is added


def first_lines(path: Path) -> list[bytes]:
    """Always several, so that no single row decides how a shard is read. One that is too long to hold is cut short."""
    lines: list[bytes] = []
    with open_unpacked(path, str(path)) as stream:
        size = 0
        while (size < _HEAD_BYTES or len(lines) < _HEAD_LINES) and (line := stream.readline(_LINE_BYTES + 1)):
            size += len(line)
            lines.append(line if len(line) <= _LINE_BYTES or line.endswith(b"\n") else line[:_HEAD_BYTES])
            while line and not line.endswith(b"\n"):
                line = stream.readline(_BLOCK_BYTES)
    return lines


def are_objects(lines: list[bytes]) -> list[bool]:
    """For each line that is not blank, whether it is a JSON object."""
    return [isinstance(value, dict) for value in _parsed(lines) if value is not _BLANK]


def sample(path: Path) -> list[dict[str, Any]]:
    return [value for value in _parsed(first_lines(path)) if isinstance(value, dict)]


def columns(path: Path) -> list[str]:
    return list({key for row in sample(path) for key in row})


def filter_objects(path: Path, work: Work) -> None:
    _filter(path, work, partial(_judge_objects, work))


def filter_texts(path: Path, work: Work) -> None:
    """A line has no place for its score, so the scores go to a file of their own."""
    if len(work.layout.sides) > 1:
        raise InputError(f"{path} holds plain lines, but this model needs two texts a row; save it as JSON Lines.")
    work.draft.file(SCORES)
    _filter(path, work, partial(_judge_texts, work))


def _filter(path: Path, work: Work, judge: Callable[[bytes], _Judged]) -> None:
    draft, size, number = work.draft, path.stat().st_size, 1
    with path.open("rb") as file, packed(draft.file(), packing_of(path)) as output:
        stream = unpacked(file, str(path), limits.unpacked_bytes(size))
        while True:
            overlong: list[bytes] = []
            for judged in work.map(judge, _blocks(stream, overlong)):
                output.write(judged.written)
                if judged.scores:
                    draft.file(SCORES).write(judged.scores)
                for row, fault in judged.verdicts.faults.items():
                    draft.file(BAD_ROWS).write(judged.lines[row] + b"\n")
                    draft.set_aside(f"Line {number + row:,}", fault)
                draft.counts.rows += len(judged.lines) - judged.blank
                draft.counts.kept += len(judged.verdicts.kept)
                draft.counts.renamed += judged.renamed
                number += len(judged.lines)
                work.advance(file.tell() / size)
            if not overlong:
                return
            _copy_line(overlong.pop(), stream, draft.file(BAD_ROWS))
            draft.set_aside(f"Line {number:,}", f"is longer than {_LINE_BYTES:,} bytes")
            draft.counts.rows += 1
            number += 1


def _blocks(stream: IO[bytes], overlong: list[bytes]) -> Iterator[bytes]:
    """Runs of whole lines. It stops at a line that is too long to hold, and leaves that one's start in `overlong`."""
    while block := stream.read(_BLOCK_BYTES):
        whole = block.rfind(b"\n") + 1
        room = _LINE_BYTES + 1 - (len(block) - whole)  # for the rest of the last line, and its line feed
        rest = stream.readline(room)
        if len(rest) == room and not rest.endswith(b"\n"):
            overlong.append(block[whole:] + rest)
            yield from [block[:whole]] if whole else ()
            return
        yield block + rest


def _copy_line(start: bytes, stream: IO[bytes], file: IO[bytes]) -> None:
    piece = start
    while piece and not piece.endswith(b"\n"):
        file.write(piece)
        piece = stream.readline(_BLOCK_BYTES)
    file.write(piece or b"\n")


def _lines_of(block: bytes) -> list[bytes]:
    lines = block.split(b"\n")
    return lines if lines[-1] else lines[:-1]


def _parsed(lines: list[bytes]) -> list[Any]:
    """None for a line that is no JSON."""
    with suppress(orjson.JSONDecodeError):
        return list(map(orjson.loads, lines))
    values = []
    for line in lines:
        try:
            values.append(orjson.loads(line))
        except orjson.JSONDecodeError:
            values.append(_leniently_parsed(line))
    return values


def _leniently_parsed(line: bytes) -> Any:
    """What strict JSON forbids, and real corpora hold: NaN, half an emoji, a raw tab, a byte-order mark."""
    with suppress(ValueError, RecursionError):
        text = line.decode("utf-8-sig")
        return _parse_leniently(text) if text.strip() else _BLANK
    return None


def _judge_objects(work: Work, block: bytes) -> _Judged:
    lines, names = _lines_of(block), work.layout.names
    records = _parsed(lines)
    unread = {row: records[row] for row, record in enumerate(records) if type(record) is not dict}
    faults = {row: "is not a JSON object" if type(_decoded(lines[row])) is str else "is not UTF-8" for row in unread}
    for row in unread:
        records[row] = {}
    verdicts = work.judge([[_cells(records, name) for name in side] for side in work.layout.sides], faults)
    blanks = [verdicts.faults.pop(row) for row, value in unread.items() if value is _BLANK]

    pieces, renamed = list[bytes | memoryview](), 0
    for row, *values in zip(verdicts.kept, *verdicts.added.values(), strict=True):
        own = names if records[row].keys().isdisjoint(names) else free_names(names, records[row])
        renamed += own is not names
        opened = lines[row].removeprefix(codecs.BOM_UTF8).rstrip()[:-1]
        pieces += opened, b",", orjson.dumps(dict(zip(own, values, strict=True)))[1:], b"\n"
    return _Judged(lines, verdicts, b"".join(pieces), blank=len(blanks), renamed=renamed)


def _cells(records: list[dict[str, Any]], name: str) -> list[Any]:
    """The values of a key or, by its dotted name, of a nested field."""
    if "." not in name:
        return [record.get(name) for record in records]
    cells: list[Any] = records
    for key in name.split("."):
        cells = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
    return [record.get(name, cell) for record, cell in zip(records, cells, strict=True)]


def _judge_texts(work: Work, block: bytes) -> _Judged:
    lines, names = _lines_of(block), work.layout.names
    verdicts = work.judge([[list(map(_decoded, lines))]], {})
    scores = (dict(zip(names, values, strict=True)) for values in zip(*verdicts.added.values(), strict=True))
    written = b"".join([lines[row] + b"\n" for row in verdicts.kept])
    return _Judged(lines, verdicts, written, b"".join([orjson.dumps(its) + b"\n" for its in scores]))


def _decoded(line: bytes) -> str | bytes:
    try:
        return line.decode().removeprefix("\ufeff").removesuffix("\r")
    except UnicodeDecodeError:
        return line
