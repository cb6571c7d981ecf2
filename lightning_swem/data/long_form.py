"""Data with a row for each of a text's labels, as a database join or yes-or-no annotation leaves it."""

from dataclasses import replace
from itertools import islice
from typing import Any

from lightning_swem.core.notices import notice
from lightning_swem.data.splits import Split

_ROWS_SAMPLED = 5000
_MANY = 0.1  # of the texts; a few with two labels are only mistakes


def with_a_row_for_each_text(split: Split) -> Split:
    """For rows of one label each. They are joined if the task allows several, and otherwise pointed out."""
    sides, labels = [split.texts, *([split.pairs] if split.pairs else [])], split.require_labels()
    rows = enumerate(zip(map(hash, zip(*sides, strict=True)), labels, strict=True))
    texts: dict[int, tuple[int, dict[Any, None]]] = {}  # each one's first row, and its labels
    for row, (text, label) in islice(rows, _ROWS_SAMPLED if split.task.is_exclusive else None):
        texts.setdefault(text, (row, {}))[1][label] = None
    several = sum(len(its) > 1 for _, its in texts.values())
    if split.task.is_exclusive and several > _MANY * len(texts):
        share = f"{several / len(texts):.0%} of the texts of {split.name}"
        notice(f"{share} come in several rows with different labels; if all of those apply, pass --task multi-label.")
    if split.task.is_exclusive or not several:
        return split
    notice(f"The {len(split):,} rows of {split.name} are joined into {len(texts):,}, each with all its text's labels.")
    joined = [tuple(label for one in its for label in one) for _, its in texts.values()]
    all_rows = split.all_rows or Split(split.name, split.texts, None, split.pairs)
    return replace(split.take([row for row, _ in texts.values()]), labels=joined, all_rows=all_rows)
