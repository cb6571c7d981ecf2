"""A row on each line: plain texts, pairs with a tab between them, or fastText's `__label__` lines."""

import re
from collections.abc import Callable, Iterable

from lightning_swem.base.errors import listing
from lightning_swem.base.notices import RowNotices
from lightning_swem.data.tables import Reading, Rows, Table

_PREFIX = "__label__"
# A label is a word of its own, but people also put commas between labels.
_LABEL = re.compile(rf"(?<![^\s,;]){_PREFIX}(\S+?)(?:[,;]+(?={_PREFIX})|[,;]*(?:\s|$))")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"\s*')
_COMMENT = " __comment__"  # Doccano ends a line with these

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
    """The labels, wherever they stand, and the rest."""
    if line.startswith('"') and (quoted := _QUOTED.fullmatch(line)):  # as a CSV writer leaves a lone column
        line = quoted[1].replace('""', '"')
    line = line.partition(_COMMENT)[0].rstrip("\r\n")
    if (last := line.rfind(_PREFIX)) < 0:
        return [], line
    end = match.end() if (match := _LABEL.match(line, last)) else len(line)  # which spares the search a long text
    parts = _LABEL.split(line[:end])
    text = "".join(parts[::2]) + line[end:]
    return parts[1::2], text.strip() if parts[0] else text


def has_labels(sample: list[str], is_named_table: bool) -> bool:
    """A table may have a column of such labels, so there only those at a line's start or end tell."""
    rows = [(line.split(), split_labels(line)[0]) for line in sample if line.strip()]
    if rows and rows[0][1] and not is_named_table:
        return sum(bool(labels) for _, labels in rows) > len(rows) / 2
    ends = ((words[0].lstrip('"'), words[-1]) for words, labels in rows if labels)
    return sum(any(word.startswith(_PREFIX) for word in words) for words in ends) > len(rows) / 2


def fasttext_table(lines: Lines, notices: RowNotices, reading: Reading) -> Table:
    """A label is a string, and several are a list. A blank line is a row only where plain lines would do."""

    def select(columns: list[str]) -> Rows:
        for number, line in enumerate(lines(), 1):
            if not line.isspace() or not reading.needs_columns:
                labels, text = split_labels(line)
                if labels and "," in labels[0]:
                    flags = "--label-separator , cuts it there, and --separator , reads the file as columns"
                    notices.add_once(number, f"has a comma inside the label {listing(labels[:1])}; {flags}")
                row = {"text": text, "label": labels[0] if len(labels) == 1 else labels or None}
                yield number, [row[column] for column in columns]

    return Table(notices, ["label", "text"], select)
