"""Reads a row from each line: a plain text, a pair with a tab between its texts, or fastText's `__label__` format."""

import re
from collections.abc import Iterator
from statistics import fmean

from lightning_swem.core.errors import listing
from lightning_swem.data.readers.source import Source
from lightning_swem.data.readers.spreadsheets import SUFFIX_SEPARATORS, unquote
from lightning_swem.data.tables import Record, Rows, Table, table_from_records

LABEL_PREFIX = "__label__"
# A label is a word of its own, but people also put commas between labels.
_LABEL = re.compile(rf"(?<![^\s,;]){LABEL_PREFIX}(\S+?)(?:[,;]+(?={LABEL_PREFIX})|[,;]*(?:\s|$))")
_UNSPACED_PREFIX = re.compile(rf"[,;|]*{LABEL_PREFIX}")  # between labels that no space parts
_SEPARATOR = re.compile("[,;|]")
_SEPARATOR_NAMES = {",": "comma", ";": "semicolon", "|": "bar"}
_MAX_LABEL_WORDS = 4  # on average; more are the start of a text
_COMMENT = " __comment__"  # Doccano ends a line with comments


def read_plain(source: Source) -> Table:
    """Make a row of each line, even a blank one."""

    def read_texts(columns: list[str]) -> Rows:
        for number, line in enumerate(source.lines(), 1):
            yield number, [line.rstrip("\r\n")] * len(columns)

    def read_pairs(columns: list[str]) -> Rows:
        for number, line in enumerate(source.lines(), 1):
            text, tab, pair = line.rstrip("\r\n").partition("\t")
            if not tab or "\t" in pair:
                source.reading.reject(source.notices, number, "does not hold two texts with one tab between them")
            yield number, [text if column == "text" else pair for column in columns]

    if source.reading.has_pairs:
        return Table(source.notices, ["text", "text_pair"], read_pairs, has_own_names=False)
    return Table(source.notices, ["text"], read_texts, has_own_names=False)


def split_labels(line: str) -> tuple[list[str], str]:
    """Return a line's labels, wherever they stand, and its text."""
    if line.startswith('"') and unquote(line.rstrip()) != line.rstrip():  # as a CSV writer leaves a lone column
        line = unquote(line.rstrip())
    line = line.partition(_COMMENT)[0].rstrip("\r\n")
    last_prefix = line.rfind(LABEL_PREFIX)
    if last_prefix < 0:
        return [], line
    last_label = _LABEL.match(line, last_prefix)
    end = last_label.end() if last_label else len(line)  # which spares the search a long text
    parts = _LABEL.split(line[:end])
    text = "".join(parts[::2]) + line[end:]
    return parts[1::2], text.strip() if parts[0] else text


def has_fasttext_labels(source: Source) -> bool:
    """Return whether most lines have labels. A table may have a column of them, so there they must start or end it."""
    lines = [line for line in source.sample if line.strip()]
    labelled = [line for line in lines if split_labels(line)[0]]
    if labelled[:1] != lines[:1] or source.suffix in SUFFIX_SEPARATORS:
        labelled = [line for line in labelled if _starts_or_ends_with_label(line.split())]
    return source.reading.separator is None and len(labelled) > len(lines) / 2


def _starts_or_ends_with_label(words: list[str]) -> bool:
    return words[0].lstrip('"').startswith(LABEL_PREFIX) or words[-1].startswith(LABEL_PREFIX)


def _split_cells(line: str, separator: str) -> tuple[list[str], str]:
    """Return what `split_labels` does, except that a label extends to the end of its cell, spaces and all."""
    cells = line.rstrip(f"\r\n{separator}").split(separator)
    label_cells = "".join(cell for cell in cells if cell.lstrip().startswith(LABEL_PREFIX))
    text = separator.join(cell for cell in cells if not cell.lstrip().startswith(LABEL_PREFIX))
    return [label.strip(" ,;|") for label in label_cells.split(LABEL_PREFIX)[1:]], text


def _find_cell_separator(sample: list[str]) -> tuple[str | None, bool]:
    """Return the character that parts most lines' labels from their texts, and whether those labels look real."""
    lines = [line for line in sample if LABEL_PREFIX in line]
    for separator in "\t,;|":
        splits = (_split_cells(line, separator) for line in lines)
        rows = [labels for labels, text in splits if labels and text]
        if len(rows) > 0.75 * len(lines):
            labels = [label for row in rows for label in row]
            are_short = fmean(len(label.split()) for label in labels) <= _MAX_LABEL_WORDS
            return separator, are_short and len(set(labels)) <= len(labels) / 2
    return None, False


def read_fasttext(source: Source) -> Table:
    """Give one label as a string and several as a list. A blank line is a row only where plain lines would do.

    If the user names this format, a label is exactly one word, as it is to fastText.
    """
    notices = source.notices
    is_detected = source.reading.format is None
    separator, are_labels_cells = _find_cell_separator(source.sample)
    is_table = separator == "\t" or source.suffix in SUFFIX_SEPARATORS  # prose has commas too

    def parse(number: int, line: str) -> tuple[list[str], str]:
        labels, text = split_labels(line)
        if is_detected and line.count(LABEL_PREFIX) > len(labels):
            labels = [part for label in labels for part in _UNSPACED_PREFIX.split(label) if part]
        if separator and (are_labels_cells or separator == "\t"):
            cells, rest = _split_cells(line, separator)
            if rest and cells and all(cells) and cells != labels:
                if are_labels_cells and is_table and is_detected:
                    advice = "--format fasttext ends a label at a space"
                    notices.add_once(number, f"is read with the label {listing(cells)}, up to {separator!r}; {advice}")
                    return cells, rest if separator == "\t" else unquote(rest)
                advice = f"if it is {listing(cells)}, --format tsv or csv reads the file as columns"
                notices.add_once(number, f"is read with the label {listing(labels)}; {advice}")
        if labels and (match := _SEPARATOR.search(labels[0])):
            problem = f"has a {_SEPARATOR_NAMES[match[0]]} inside the label {listing(labels[:1])}"
            advice = f"--label-separator {match[0]!r} cuts it there, and --separator {match[0]!r} reads columns"
            notices.add_once(number, f"{problem}; {advice}")
        if labels and f"{LABEL_PREFIX}{labels[0]}\xa0" in line:
            advice = "a tab after each label keeps it whole"
            notices.add_once(number, f"has its label {listing(labels[:1])} cut at a no-break space; {advice}")
        return labels, text

    def records() -> Iterator[tuple[int, Record]]:
        for number, line in enumerate(source.lines(), 1):
            if not line.isspace() or not source.reading.needs_columns:
                labels, text = parse(number, line)
                yield number, {"text": text, "label": labels[0] if len(labels) == 1 else labels or None}

    return table_from_records(notices, ["label", "text"], records, class_column="label")
