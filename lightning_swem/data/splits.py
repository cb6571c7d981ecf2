"""Texts with their labels, checked row by row, and the validation rows that are held out of training."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lightning_swem.data.tables import Column, Table
from lightning_swem.errors import InputError, listing
from lightning_swem.hub.folder import Label

_MOST_VALIDATION_ROWS = 10_000  # enough to tell epochs apart; more would only cost training data and time


@dataclass(frozen=True)
class Split:
    name: str
    texts: list[str]
    labels: list[Label] | None
    declared_classes: list[str] | None = None  # the order that the source gives them, if any
    why_unlabelled: str = ""

    def require_labels(self) -> list[Label]:
        if self.labels is None:
            raise InputError(self.why_unlabelled)
        return self.labels

    def take(self, rows: list[int]) -> "Split":
        labels = None if self.labels is None else [self.labels[row] for row in rows]
        return replace(self, texts=[self.texts[row] for row in rows], labels=labels)


def read_split(table: Table, text: Column | None, label: Column | None) -> Split:
    """Read the table whole. It may have no label column or an empty one, but not labels on only some rows."""
    text_column = table.require(text, "text")
    try:
        label_column = table.require(label, "label")
    except InputError as error:
        return Split(table.name, list(table.texts(text)), None, why_unlabelled=str(error))
    if label_column == text_column:
        raise InputError(f"The column {text_column!r} of {table.name} cannot be both the text and the label.")

    texts, labels, problem = [], [], ""
    for number, (text_value, label_value) in table.select([text_column, label_column]):
        texts.append(table.checked_text(number, text_value))
        if (checked := _checked_label(label_value, table, number)) is not None:
            labels.append(checked)
        elif not problem:
            problem = f"{table.place(number)} has no label."
    if not texts or (problem and labels):
        raise InputError(problem or f"{table.name} has no rows.")
    if set(map(type, labels)) == {int, float}:  # JSON writers differ on 1 and 1.0
        labels = list(map(float, labels))
    return Split(table.name, texts, labels or None, table.class_names.get(label_column), problem)


def _checked_label(value: Any, table: Table, number: int) -> Label | None:
    if getattr(value, "ndim", None) == 0:  # a NumPy or torch scalar
        value = value.item()
    if isinstance(value, str):
        return value if value.strip() else None
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if not isinstance(value, int | float):
        raise InputError(f"{table.place(number)} has {listing([value])} where one label should be.")
    return value


def classes_of(split: Split) -> list[Label]:
    """The distinct labels, in their declared order or else sorted. Labels of mixed types become strings."""
    labels = split.require_labels()
    distinct: set[Any] = set(labels) if len(set(map(type, labels))) == 1 else set(map(str, labels))
    if len(distinct) < 2:
        raise InputError(f"Every row of {split.name} has the label {listing(distinct)}; training needs two classes.")
    return [*split.declared_classes] if split.declared_classes else sorted(distinct)


def class_indices(split: Split, classes: list[Label]) -> np.ndarray | None:
    """(rows,) int64. Labels match as text, since the 1 of a JSON file is the "1" of a CSV file."""
    if split.labels is None:
        return None
    indices = {str(label): index for index, label in enumerate(classes)}
    try:
        return np.array([indices[str(label)] for label in split.labels], np.int64)
    except KeyError as error:
        message = f"{split.name} has the label {listing(error.args)}, which is not one of {listing(classes)}."
        raise InputError(message) from None


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """Training and validation rows, drawn at random within each class. Every class keeps a training row."""
    rows = len(split.texts)
    fraction = min(fraction, _MOST_VALIDATION_ROWS / rows)
    by_class: dict[str, list[int]] = {}
    for row in np.random.default_rng(seed).permutation(rows).tolist():
        by_class.setdefault(str(split.labels[row]) if split.labels else "", []).append(row)
    held = np.zeros(rows, bool)
    for members in by_class.values():
        held[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    return split.take(np.flatnonzero(~held).tolist()), split.take(np.flatnonzero(held).tolist())
