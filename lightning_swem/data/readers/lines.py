"""A row on each line: plain texts, pairs with a tab between them, or fastText's `__label__` lines."""

import re
from collections.abc import Callable, Iterable
from itertools import takewhile

from lightning_swem.base.notices import RowNotices
from lightning_swem.data.tables import Reading, Rows, Table

_PREFIX = "__label__"
_LEADING_LABEL = re.compile(rf"\s*{_PREFIX}(\S+)\s?")

Lines = Callable[[], Iterable[str]]


def plain_table(lines: Lines, notices: RowNotices) -> Table:
    """A blank line is a row too."""

    def select(columns: list[str]) -> Rows:
        return ((number, [line.rstrip("\r\n")] * len(columns)) for number, line in enumerate(lines(), 1))

    return Table(notices, ["text"], select)


def pair_table(lines: Lines, notices: RowNotices, reading: Reading) -> Table:
    def select(columns: list[str]) -> Rows:
        for number, line in enumerate(lines(), 1):
            text, tab, pair = line.rstrip("\r\n").partition("\t")
            if not tab or "\t" in pair:
                reading.reject(notices, number, "does not hold two texts with one tab between them")
            yield number, [text if column == "text" else pair for column in columns]

    return Table(notices, ["text", "text_pair"], select)


def split_labels(line: str) -> tuple[list[str], str]:
    """The labels that open the line or, if none does, those that end it. In the middle of a text they are words."""
    labels, start = [], 0
    while match := _LEADING_LABEL.match(line, start):
        labels.append(match[1])
        start = match.end()
    if labels or _PREFIX not in line:
        return labels, line[start:].rstrip("\r\n")
    ending = list(takewhile(_LEADING_LABEL.fullmatch, reversed(line.split())))
    text = line.rsplit(None, len(ending))[0] if ending else line.rstrip("\r\n")
    return [word.removeprefix(_PREFIX) for word in reversed(ending)], text


def has_labels(sample: list[str]) -> bool:
    lines = [line for line in sample if line.strip()]
    return sum(bool(split_labels(line)[0]) for line in lines) > len(lines) / 2


def fasttext_table(lines: Lines, notices: RowNotices, reading: Reading) -> Table:
    """A label is a string, and several are a list. A blank line is a row only where plain lines would do."""

    def select(columns: list[str]) -> Rows:
        for number, line in enumerate(lines(), 1):
            if not line.isspace() or not reading.needs_columns:
                labels, text = split_labels(line)
                row = {"text": text, "label": labels[0] if len(labels) == 1 else labels or None}
                yield number, [row[column] for column in columns]

    return Table(notices, ["label", "text"], select)
