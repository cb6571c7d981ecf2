"""A row on each line: plain texts, pairs with a tab between them, or fastText's `__label__` lines."""

import re
from collections.abc import Callable, Iterable
from statistics import fmean

from lightning_swem.core.errors import listing
from lightning_swem.core.notices import RowNotices
from lightning_swem.data.readers.delimited import SUFFIX_SEPARATORS, unquoted
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import Reading, Rows, Table

_PREFIX = "__label__"
# A label is a word of its own, but people also put commas between labels.
_LABEL = re.compile(rf"(?<![^\s,;]){_PREFIX}(\S+?)(?:[,;]+(?={_PREFIX})|[,;]*(?:\s|$))")
_JOINT = re.compile(rf"[,;|]*{_PREFIX}")  # between labels that no space parts
_MARK, _MARK_NAMES = re.compile("[,;|]"), {",": "comma", ";": "semicolon", "|": "bar"}
_LABEL_WORDS = 4  # on average; more are the start of a text
_QUOTED = re.compile(r'"((?:[^"]|"")*)"\s*')
_COMMENT = " __comment__"  # Doccano ends a line with these

Lines = Callable[[], Iterable[str]]


def plain_table(lines: Lines, notices: RowNotices) -> Table:
    """A blank line is a row too."""

    def select(columns: list[str]) -> Rows:
        return ((number, [line.rstrip("\r\n")] * len(columns)) for number, line in enumerate(lines(), 1))

    return Table(notices, ["text"], select, has_own_names=False)


def pair_table(lines: Lines, notices: RowNotices, reading: Reading) -> Table:
    def select(columns: list[str]) -> Rows:
        for number, line in enumerate(lines(), 1):
            text, tab, pair = line.rstrip("\r\n").partition("\t")
            if not tab or "\t" in pair:
                reading.reject(notices, number, "does not hold two texts with one tab between them")
            yield number, [text if column == "text" else pair for column in columns]

    return Table(notices, ["text", "text_pair"], select, has_own_names=False)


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


def _split_cells(line: str, separator: str) -> tuple[list[str], str]:
    """As `split_labels`, but a label runs to the end of its cell, spaces and all."""
    cells = line.rstrip(f"\r\n{separator}").split(separator)
    label_cells = "".join(cell for cell in cells if cell.lstrip().startswith(_PREFIX))
    text = separator.join(cell for cell in cells if not cell.lstrip().startswith(_PREFIX))
    return [label.strip(" ,;|") for label in label_cells.split(_PREFIX)[1:]], text


def _cell_separator(sample: list[str]) -> tuple[str | None, bool]:
    """The one that parts most lines' labels from their texts, and whether those labels are short and recur."""
    labelled = [line for line in sample if _PREFIX in line]
    for separator in "\t,;|":
        rows = [labels for labels, text in (_split_cells(line, separator) for line in labelled) if labels and text]
        if len(rows) > 0.75 * len(labelled):
            labels = [label for row in rows for label in row]
            are_short = fmean(len(label.split()) for label in labels) <= _LABEL_WORDS
            return separator, are_short and len(set(labels)) <= len(labels) / 2
    return None, False


def fasttext_table(source: Source) -> Table:
    """A label is a string, and several are a list. A blank line is a row only where plain lines would do.

    If the user names this format, a label is exactly one word, as it is to fastText.
    """
    reading, notices = source.reading, source.notices
    separator, are_cells = _cell_separator(source.sample)
    is_table = separator == "\t" or source.suffix in SUFFIX_SEPARATORS  # prose has commas too

    def parsed(number: int, line: str) -> tuple[list[str], str]:
        labels, text = split_labels(line)
        if reading.format is None and line.count(_PREFIX) > len(labels):
            labels = [part for label in labels for part in _JOINT.split(label) if part]
        if separator and (are_cells or separator == "\t"):
            whole, rest = _split_cells(line, separator)
            if rest and whole and all(whole) and whole != labels:
                if are_cells and is_table and reading.format is None:
                    flag = "--format fasttext ends a label at a space"
                    notices.add_once(number, f"is read with the label {listing(whole)}, up to {separator!r}; {flag}")
                    return whole, rest if separator == "\t" else unquoted(rest)
                flag = f"if it is {listing(whole)}, --format tsv or csv reads the file as columns"
                notices.add_once(number, f"is read with the label {listing(labels)}; {flag}")
        if labels and (mark := _MARK.search(labels[0])):
            flags = f"--label-separator {mark[0]!r} cuts it there, and --separator {mark[0]!r} reads columns"
            notices.add_once(number, f"has a {_MARK_NAMES[mark[0]]} inside the label {listing(labels[:1])}; {flags}")
        if labels and f"{_PREFIX}{labels[0]}\xa0" in line:
            advice = "a tab after each label keeps it whole"
            notices.add_once(number, f"has its label {listing(labels[:1])} cut at a no-break space; {advice}")
        return labels, text

    def select(columns: list[str]) -> Rows:
        for number, line in enumerate(source.lines(), 1):
            if not line.isspace() or not reading.needs_columns:
                labels, text = parsed(number, line)
                row = {"text": text, "label": labels[0] if len(labels) == 1 else labels or None}
                yield number, [row[column] for column in columns]

    return Table(notices, ["label", "text"], select, class_names={"label": []}, has_own_names=False)
