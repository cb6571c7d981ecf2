"""Texts with their labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.data.tables import flag_for
from lightning_swem.data.texts import digest_of, interleaved, joined, taken
from lightning_swem.tasks import CLASSIFICATION, Task
from lightning_swem.tasks.labels import ClassIndex, Targets, without_twins
from lightning_swem.tasks.soft_labels import SoftLabel, SoftTargets

_ROW_FIELDS = ("texts", "labels", "pairs", "groups", "weights", "soft_labels")


@dataclass(frozen=True)
class Split:
    name: str
    texts: Sequence[str]
    labels: list[Any] | None  # by the task: a label, a tuple of labels, or a float
    pairs: Sequence[str] | None = None  # each row's second text
    groups: list[str] | None = None  # rows that are ranked together, such as the answers to one question
    declared_classes: Sequence[Label] | None = None  # the order that the source gives them, if any
    why_unlabelled: str = ""
    expects_labels: bool = False  # the user named their column
    weights: list[float] | None = None  # how much each row counts
    task: Task = CLASSIFICATION
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # by role, those that it was read from
    label_separator: str | None = None
    all_rows: "Split | None" = None  # if some were left out; predictions must cover those too
    unlabelled: "Split | None" = None  # those of them that lack only a label
    soft_labels: list[SoftLabel | None] | None = None  # behind each label that is a teacher's; None for the user's own

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def is_pseudo_labelled(self) -> bool:
        """Whether all its labels are a teacher's."""
        return bool(self.soft_labels) and None not in (self.soft_labels or ())

    def is_own(self) -> np.ndarray:
        """(rows,) bool: whether the label is the user's own."""
        return (
            np.array([its is None for its in self.soft_labels], bool) if self.soft_labels else np.ones(len(self), bool)
        )

    def for_scoring(self) -> "Split":
        """Without the rows that a teacher labelled, unless there are no others."""
        return self.take(np.flatnonzero(self.is_own())) if self.soft_labels and not self.is_pseudo_labelled else self

    def require_labels(self) -> list[Any]:
        if self.labels is None:
            raise InputError(self.why_unlabelled)
        return self.labels

    def require_texts(self) -> None:
        for role, texts in (("text", self.texts), ("text_pair", self.pairs)):
            if texts and not any(map(str.strip, texts)):
                column = f" in the column {listing(self.columns[role])}" if role in self.columns else ""
                advice = f"; name the right one with {flag_for(role)}" if column else ""
                raise InputError(f"Every text{column} of {self.name} is empty{advice}.")

    def sides(self) -> Sequence[str]:
        """Every text, in the order of a ragged batch."""
        return self.texts if self.pairs is None else interleaved(self.texts, self.pairs)

    def group_indices(self) -> np.ndarray | None:
        """(rows,) int64: the groups, numbered as they first appear."""
        return None if self.groups is None else numbered(self.groups)

    def relative_weights(self) -> np.ndarray | None:
        """(rows,) float32, with a mean of 1. None if all rows count the same."""
        if not self.weights or min(self.weights) == max(self.weights):
            return None
        weights = np.array(self.weights) / max(self.weights)
        return (weights / weights.mean()).astype(np.float32)

    def classes(self, *, at_least: int = 2) -> list[Label]:
        """The distinct labels, in their declared order or else sorted. A number takes its column's name."""
        column = self.columns.get("label", ["target"])[0]
        distinct = self.task.outputs(self.require_labels(), self.name, column, at_least)
        return without_twins(self.declared_classes) if self.declared_classes and self.task.has_classes else distinct

    def classes_after(self, known: list[Label]) -> list[Label]:
        """A saved model's classes, and then those that only these rows have."""
        if not self.task.has_classes:
            return known
        index = ClassIndex(known)
        for label in self.classes(at_least=0):
            _ = index[label]
        new = index.unseen
        if isinstance(known[0], int) and all(re.fullmatch("0|-?[1-9][0-9]{0,17}", str(label)) for label in new):
            new = list(map(int, new))  # a CSV file cannot say that they are numbers
        return [*known, *new] if len(set(map(type, [*known, *new]))) == 1 else list(map(str, [*known, *new]))

    def targets(self, classes: Sequence[Label]) -> Targets:
        return self.task.targets(self.require_labels(), classes)

    def soft_targets(self, classes: Sequence[Label]) -> SoftTargets | None:
        """What to train on instead, if any row has probabilities."""
        return (
            SoftTargets(self.require_labels(), self.soft_labels, classes)
            if self.soft_labels and any(self.soft_labels)
            else None
        )

    def take(self, rows: Sequence[int] | np.ndarray) -> "Split":
        places = np.asarray(rows, np.int64)
        return replace(self, **{name: taken(values, places) for name, values in self._columns().items()})

    def __add__(self, other: "Split") -> "Split":
        if self.weights and not other.weights:  # test rows have none
            other = replace(other, weights=[fmean(self.weights)] * len(other))
        if self.soft_labels or other.soft_labels:
            self, other = (replace(its, soft_labels=its.soft_labels or [None] * len(its)) for its in (self, other))
        return replace(self, **{name: joined(values, getattr(other, name)) for name, values in self._columns().items()})

    def digest(self) -> bytes:
        return b"".join(name.encode() + digest_of(values) for name, values in self._columns().items())

    def _columns(self) -> dict[str, Any]:
        return {name: values for name in _ROW_FIELDS if (values := getattr(self, name)) is not None}


def numbered(values: Sequence[Any]) -> np.ndarray:
    """(rows,) int64: the values, numbered as they first appear."""
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
