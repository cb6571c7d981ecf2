"""Texts with their labels, checked row by row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from lightning_swem.data.tables import Columns, Table
from lightning_swem.errors import InputError, listing
from lightning_swem.hub.folder import Label
from lightning_swem.text.strings import interleave

_ROW_FIELDS = ("texts", "labels", "pairs", "groups", "weights")


@dataclass(frozen=True)
class Split:
    name: str
    texts: list[str]
    labels: list[Label] | None
    pairs: list[str] | None = None  # each row's second text
    groups: list[str] | None = None  # rows that are ranked together, such as the answers to one question
    declared_classes: Sequence[Label] | None = None  # the order that the source gives them, if any
    why_unlabelled: str = ""
    expects_labels: bool = False  # the user named their column
    weights: list[float] | None = None  # how much each row counts

    def __len__(self) -> int:
        return len(self.texts)

    def require_labels(self) -> list[Label]:
        if self.labels is None:
            raise InputError(self.why_unlabelled)
        return self.labels

    def sides(self) -> list[str]:
        """Every text, in the order of a ragged batch."""
        return self.texts if self.pairs is None else interleave(self.texts, self.pairs)

    def group_indices(self) -> np.ndarray | None:
        """(rows,) int64: the groups, numbered as they first appear."""
        if self.groups is None:
            return None
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(group, len(numbers)) for group in self.groups], np.int64)

    def relative_weights(self) -> np.ndarray | None:
        """(rows,) float32, with a mean of 1. None if all rows count the same."""
        if not self.weights or min(self.weights) == max(self.weights):
            return None
        weights = np.array(self.weights) / max(self.weights)
        return (weights / weights.mean()).astype(np.float32)

    def take(self, rows: list[int]) -> "Split":
        taken: dict[str, Any] = {name: [values[row] for row in rows] for name, values in self._columns().items()}
        return replace(self, **taken)

    def __add__(self, other: "Split") -> "Split":
        return replace(self, **{name: values + getattr(other, name) for name, values in self._columns().items()})

    def _columns(self) -> dict[str, Any]:
        return {name: values for name in _ROW_FIELDS if (values := getattr(self, name)) is not None}


def read_splits(tables: dict[str, Table], columns: Columns) -> dict[str, Split]:
    """If one table has pairs, all must, but for the unlabeled one. Alone, that one is the training split."""
    tables = dict(tables)
    unlabeled = tables.pop("unlabeled", None)
    if columns.text_pair is None and any(_has_pairs(table, columns) for table in tables.values()):
        columns = replace(columns, text_pair="text_pair")
    splits = {name: read_split(table, columns) for name, table in tables.items()}
    if unlabeled is not None:
        splits["unlabeled" if "train" in splits else "train"] = _read_unlabeled(unlabeled, columns)
    return splits


def _read_unlabeled(table: Table, columns: Columns) -> Split:
    """Its texts, one by one even if they come in pairs. Any labels are ignored."""
    roles: dict[str, Any] = {"text": None if table.columns == ["text"] else columns.text}  # a list, or plain lines
    if columns.text_pair is not None and table.find(columns.text_pair, "text_pair"):
        roles["text_pair"] = columns.text_pair
    texts = [text for row in table.texts(roles) for text in row]
    return Split(table.name, texts, None, why_unlabelled=f"{table.name} has no labels, and there is no train split.")


def _has_pairs(table: Table, columns: Columns) -> bool:
    return "text_pair" in table.columns and table.find(columns.text, "text") != "text_pair"


def read_split(table: Table, columns: Columns) -> Split:
    """Read the table whole. It may have no label column or an empty one, but not labels on only some rows."""
    given = {role: column for role, column in vars(columns).items() if column is not None and role != "label"}
    names = {role: table.require(column, role) for role, column in {"text": None, **given}.items()}
    problem = ""
    try:
        names["label"] = table.require(columns.label, "label")
    except InputError as error:
        problem = str(error)
    for one, other in combinations(names, 2):
        if names[one] == names[other] and "group" not in (one, other):  # a question's text may well be its group
            raise InputError(f"The column {names[one]!r} of {table.name} cannot be both the {one} and the {other}.")

    values: dict[str, list[Any]] = {role: [] for role in names}
    for number, row in table.select(list(names.values())):
        for role, value in zip(names, row, strict=True):
            if role.startswith("text"):
                values[role].append(table.checked_text(number, value))
            elif (checked := _checked_label(value, table, number, role)) is not None:
                values[role].append(checked)
            elif role == "group":
                raise InputError(f"{table.place(number)} has no group.")
            elif not problem:
                problem = f"{table.place(number)} has no label."
    labels = values.get("label")
    if problem and labels:
        raise InputError(problem)
    if not values["text"] and "label" in names:
        raise InputError(f"{table.name} has no rows.")
    if labels and set(map(type, labels)) == {int, float}:  # JSON writers differ on 1 and 1.0
        labels = list(map(float, labels))
    groups = list(map(str, values["group"])) if "group" in names else None
    declared = table.class_names.get(names.get("label", ""))
    texts, pairs, expected = values["text"], values.get("text_pair"), columns.label is not None
    return Split(table.name, texts, labels or None, pairs, groups, declared, problem, expected)


def _checked_label(value: Any, table: Table, number: int, role: str) -> Label | None:
    if getattr(value, "ndim", None) == 0:  # a NumPy or torch scalar
        value = value.item()
    if isinstance(value, str):
        return value if value.strip() else None
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if not isinstance(value, int | float):
        raise InputError(f"{table.place(number)} has {listing([value])} where one {role} should be.")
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
