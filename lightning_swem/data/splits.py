"""Defines `Split`, the texts of one part of a dataset with their labels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.data.tables import Cells, flag_for
from lightning_swem.data.texts import concatenate, digest_of, interleave, take
from lightning_swem.modeling.records import RESERVED, Template
from lightning_swem.tasks import CLASSIFICATION, Task
from lightning_swem.tasks.labels import ClassIndex, SoftLabel, SoftTargets, Targets, without_twins

# The split of a teacher's rows that were chosen for being hard. They are trained on, and never held out. It may be
# empty, and still says that any pseudo-labelled training rows are a random sample of a `Cascade`'s traffic.
CHOSEN = "chosen"
_ROW_FIELDS = (
    "texts",
    "labels",
    "pairs",
    "groups",
    "times",
    "slices",
    "weights",
    "soft_labels",
    "positions",
    "keys",
    "units",
)


@dataclass(frozen=True)
class Split:
    """Holds rows column by column. It is immutable: `take` and `+` make new splits."""

    name: str
    texts: Sequence[str]
    labels: Cells | None  # by the task: a label, a tuple of labels, or a float
    pairs: Sequence[str] | None = None  # each row's second text
    groups: list[str] | None = None  # rows that belong together, such as one customer's, or one question's answers
    declared_classes: Sequence[Label] | None = None  # the order that the source gives them, if any
    why_unlabelled: str = ""
    expects_labels: bool = False  # the user named their column
    weights: list[float] | None = None  # how much each row counts
    task: Task = CLASSIFICATION
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # by role, those that it was read from
    label_separator: str | None = None
    template: dict | None = None  # by which its texts were made of records
    hierarchy: str | None = None  # what stands between the levels of its labels, if they are paths
    all_rows: "Split | None" = None  # if some were left out; predictions must cover those too
    unlabelled: "Split | None" = None  # those of them that lack only a label
    soft_labels: list[SoftLabel | None] | None = None  # a teacher's probabilities; None for a user's label
    positions: Any = None  # if asked for, a list of each row's place in its table, counting rows that were left out
    times: list[float] | None = None  # numbers that rise with time
    slices: Cells | None = None  # the values that `evaluate --by` gives scores for
    keys: np.ndarray | None = None  # `related.with_units` adds these two
    units: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def is_pseudo_labelled(self) -> bool:
        """Whether a teacher gave all the labels."""
        return bool(self.soft_labels) and None not in (self.soft_labels or ())

    def is_user_labelled(self) -> np.ndarray:
        """Return whether each label is the user's own rather than a teacher's, as (rows,) bool."""
        if not self.soft_labels:
            return np.ones(len(self), bool)
        return np.array([soft_label is None for soft_label in self.soft_labels])

    def for_scoring(self) -> "Split":
        """Return the split without its pseudo-labelled rows, unless there are no others."""
        return (
            self.take(np.flatnonzero(self.is_user_labelled()))
            if self.soft_labels and not self.is_pseudo_labelled
            else self
        )

    def require_labels(self) -> Cells:
        if self.labels is None:
            raise InputError(self.why_unlabelled)
        return self.labels

    def require_texts(self) -> None:
        """Raise if all the texts, or all the pairs, are blank."""
        for role, texts in (("text", self.texts), ("text_pair", self.pairs)):
            if texts and not any(RESERVED.sub("", text).strip() for text in texts):
                column = f" in the column {listing(self.columns[role])}" if role in self.columns else ""
                advice = f"; name the right one with {flag_for(role)}" if column else ""
                raise InputError(f"Every text{column} of {self.name} is empty{advice}.")

    def sides(self) -> Sequence[str]:
        """Return every text, each followed by any pair, as a ragged batch has them."""
        return self.texts if self.pairs is None else interleave(self.texts, self.pairs)

    def sides_by_row(self) -> Iterator[tuple[str, ...]]:
        """Give each row's text, with its pair if it has one."""
        return zip(self.texts, self.pairs, strict=True) if self.pairs else zip(self.texts)

    def text_table(self) -> tuple[list[str], Iterable[Sequence[str]]]:
        """Return the names of the text columns, and each row's cells in them. A record has its own text fields."""
        if self.template is None:
            return ["text"] if self.pairs is None else ["text", "text_pair"], self.sides_by_row()
        template = Template(self.template)
        return template.texts, map(template.texts_of, self.texts)

    def readable_sides(self) -> Sequence[str]:
        """Return `sides` for another model to read, with each field of a record on a line after its name."""
        return list(map(Template(self.template).readable, self.texts)) if self.template else self.sides()

    def group_indices(self) -> np.ndarray | None:
        """Return the groups, numbered as they first appear, as (rows,) int64."""
        return None if self.groups is None else factorise(self.groups)

    def relative_weights(self) -> np.ndarray | None:
        """Return (rows,) float32 with a mean of 1, or None if all rows count the same."""
        if not self.weights or min(self.weights) == max(self.weights):
            return None
        weights = np.array(self.weights) / max(self.weights)
        return (weights / weights.mean()).astype(np.float32)

    def classes(self, *, at_least: int = 2) -> list[Label]:
        """Return the distinct labels, in their declared order or else sorted, or a numeric target's column name."""
        column = self.columns.get("label", ["target"])[0]
        distinct = self.task.outputs(self.require_labels(), self.name, column, at_least)
        return without_twins(self.declared_classes) if self.declared_classes and self.task.has_classes else distinct

    def classes_after(self, known: list[Label]) -> list[Label]:
        """Return a saved model's classes, and then those that only these rows have."""
        if not self.task.has_classes:
            return known
        index = ClassIndex(known)
        for label in self.classes(at_least=0):
            _ = index[label]  # which lists it in `unseen` if it matches no class
        new = index.unseen
        if isinstance(known[0], int) and all(re.fullmatch("0|-?[1-9][0-9]{0,17}", str(label)) for label in new):
            new = list(map(int, new))  # a CSV file cannot say that they are numbers
        classes = known + new
        return classes if len(set(map(type, classes))) == 1 else list(map(str, classes))

    def targets(self, classes: Sequence[Label]) -> Targets:
        return self.task.targets(self.require_labels(), classes)

    def soft_targets(self, classes: Sequence[Label]) -> SoftTargets | None:
        """Return the targets to train on instead, if any row has a soft label."""
        if not self.soft_labels or not any(self.soft_labels):
            return None
        return SoftTargets(self.require_labels(), self.soft_labels, classes)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Split":
        places = np.asarray(rows, np.int64)
        return replace(self, **{name: take(values, places) for name, values in self._columns().items()})

    def __add__(self, other: "Split") -> "Split":
        if self.weights and not other.weights:  # test rows have none
            other = replace(other, weights=[fmean(self.weights)] * len(other))
        if self.soft_labels or other.soft_labels:
            self = replace(self, soft_labels=self.soft_labels or [None] * len(self))
            other = replace(other, soft_labels=other.soft_labels or [None] * len(other))
        others = other._columns()  # a column that either lacks is dropped
        columns: dict[str, Any] = {
            name: concatenate(values, others[name]) if name in others else None
            for name, values in self._columns().items()
        }
        return replace(self, **columns)

    def without_labels(self) -> "Split":
        return Split(
            self.name,
            self.texts,
            None,
            self.pairs,
            self.groups,
            columns=self.columns,
            template=self.template,
            times=self.times,
        )

    def digest(self) -> bytes:
        columns = replace(self, keys=None, units=None)._columns()  # the other columns decide those
        return b"".join(name.encode() + digest_of(values) for name, values in columns.items())

    def _columns(self) -> dict[str, Any]:
        return {name: values for name in _ROW_FIELDS if (values := getattr(self, name)) is not None}


def factorise(values: Sequence[object]) -> np.ndarray:
    """Number the distinct values as they first appear, and return each row's number as (rows,) int64."""
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
