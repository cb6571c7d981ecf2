"""Labels as values, which stay as they were given, and as the targets that a model trains on."""

import ast
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label, is_missing, to_nfc, without_zero_decimals
from lightning_swem.core.notices import notice
from lightning_swem.kernels.dense import top_k_columns
from lightning_swem.text.ragged import Ragged

Cell = Label | tuple[Label, ...] | None  # a label cell's value; None is a blank
Answer = Label | list[Label] | None  # a row's prediction
SoftLabel = tuple[tuple[Label, float], ...]  # one row's classes, each with its probability

_NUMBER = re.compile(r"\s*[-+]?(\d+[.]?\d*|[.]\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,(\d{1,2}|\d{4,})\s*", re.ASCII)  # 1,234 could be either, and is refused
_QUOTED = r"""\s*(np\.str_\()?['"].*['"]\)?,?\s*"""
_NUMBERS = r"([\d,.\s]|[Tt]rue|[Ff]alse)*"
_WRITTEN_LIST = re.compile(rf"\[({_QUOTED}|{_NUMBERS})\]|\(({_QUOTED})?\)|\{{{_QUOTED}\}}", re.DOTALL)
_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\w.]+)(\s+(?=['"\w]))?""")  # and any gap before the next
SEPARATORS = ",;|"
_LARGEST_TARGET = 1e30  # float32 holds it, with room for arithmetic
_MIN_DISTINCT_IDS = 50  # a column with so many values, nearly all different, is taken for ids
# A soft label keeps only its top classes, so that memory and a step's work do not grow with the classes.
_MAX_SOFT_CLASSES = 16
_MIN_SOFT_PROBABILITY = 0.005
_ID_ADVICE = "it may hold ids, so name the labels with --label, or for numbers pass --task regression"


def as_number(value: object) -> float | None:
    """Return the number that a value is or spells, if any."""
    if isinstance(value, str):
        text = value.replace(",", ".") if _DECIMAL_COMMA.fullmatch(value) else value
        value = float(text) if len(text) < 100 and _NUMBER.fullmatch(text) else None
    if isinstance(value, int | float) and abs(value) < _LARGEST_TARGET:  # NaN is not
        return float(value)
    return None


def plain_label(value: Any) -> Any:
    """Return a built-in value, a tuple of them, or None for a blank. Raises TypeError for anything else."""
    if isinstance(value, str):
        return value if value and not value.isspace() else None
    if hasattr(value, "tolist") or hasattr(value, "to_list"):  # NumPy's, torch's and polars'
        value = value.tolist() if hasattr(value, "tolist") else value.to_list()
    if isinstance(value, list | tuple | set | frozenset):
        parts = list(map(plain_label, sorted(value, key=str) if isinstance(value, set | frozenset) else value))
        if any(isinstance(part, tuple) for part in parts):
            raise TypeError
        return tuple(part for part in parts if part is not None)
    if is_missing(value):
        return None
    if isinstance(value, int | float):
        return value
    if type(value).__name__ not in ("Decimal", "date", "datetime", "Timestamp"):
        raise TypeError
    return str(value)


def literal(text: str) -> Any:
    """Parse a JSON or Python literal, or return None."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return None


def written_list(value: object) -> tuple[Label, ...] | None:
    """Return the labels of a string that holds a list, tuple or set, as pandas writes one to a CSV file."""
    if not isinstance(value, str) or not _WRITTEN_LIST.fullmatch(value):
        return None
    with_commas = _ITEM.sub(lambda item: f"{item[1]}," if item[2] else item[1], value)  # NumPy writes none
    parsed = literal(with_commas.replace("np.str_(", "("))
    with suppress(TypeError):
        return plain_label(parsed) if isinstance(parsed, list | tuple | set) else None
    return None


def remark_on_classes(distinct: Sequence[Cell], name: str) -> None:
    """Point out labels that differ only in case, spacing or Unicode form. They are not merged."""
    names = [value for value in distinct if isinstance(value, str)]
    forms = {value: " ".join(unicodedata.normalize("NFKC", value).split()).casefold() for value in names}
    spellings = Counter(forms.values())
    if alike := [value for value, form in forms.items() if spellings[form] > 1]:
        notice(f"The labels {listing(sorted(alike))} of {name} look alike, but count as different.")


def remark_on_joined_labels(distinct: Sequence[Cell], name: str) -> None:
    """Point out a label that seems to be several."""
    names = [value for value in distinct if isinstance(value, str)]
    for separator in f"{SEPARATORS}#/+ ":
        parts = {value: {part.strip() for part in value.split(separator)} for value in names}
        counts = Counter(part for pieces in parts.values() for part in pieces)
        # Names often share words and the steps of a path, so there only a part that is a label itself tells.
        known = {part for part in counts if part in parts or (counts[part] > 1 and separator in SEPARATORS)}
        if joined := [value for value, pieces in parts.items() if len(pieces) > 1 and pieces <= known]:
            advice = f"--label-separator '{separator}' makes several of it"
            notice(f"{name} has labels such as {listing(joined[:1])}, which counts as one; {advice}.")
            return


def refuse_many_classes(name: str) -> InputError:
    return InputError(f"The label column of {name} has over {limits.CLASSES:,} values, the limit; {_ID_ADVICE}.")


def every_label(labels: Iterable[Any]) -> Iterator[Label]:
    """Iterate over the labels of rows that each have one, or a tuple of them."""
    if isinstance(labels, list) and tuple not in set(map(type, labels)):
        return iter(labels)
    return (part for label in labels for part in (label if isinstance(label, tuple) else (label,)))


def merged_accents(labels: Iterable[object]) -> dict[str, str]:
    """Map each label that is written in several Unicode forms to its composed form."""
    forms = {label: to_nfc(label) for label in labels if isinstance(label, str) and not label.isascii()}
    counts = Counter(forms.values())
    return {label: form for label, form in forms.items() if counts[form] > 1}


def classes_in(labels: Sequence[Cell], name: str) -> list[Label]:
    """Return the distinct labels, sorted. Labels of mixed types become strings."""
    counts = Counter(every_label(labels))
    if len(set(map(type, every_label(labels)))) > 1:
        counts = Counter(map(str, every_label(labels)))
    if len(counts) > limits.CLASSES:
        raise refuse_many_classes(name)
    if len(counts) >= _MIN_DISTINCT_IDS and len(counts) > 0.9 * counts.total():
        sizes = f"{len(counts):,} values in {len(labels):,} rows"
        raise InputError(f"The label column of {name} has {sizes}; {_ID_ADVICE}.")
    return sorted(without_twins(counts))


def without_twins(classes: Collection[Label]) -> list[Label]:
    """Merge the classes that differ only in their Unicode form."""
    merged = merged_accents(classes)
    return list(dict.fromkeys(merged.get(str(label), label) for label in classes))


class ClassIndex(dict[Label, int]):
    """Maps each label to its class index. Labels that match no class get the next indices, and are listed in `unseen`.

    Labels match as text, since the 1 of a JSON file is the "1" of a CSV file; and a number matches an equal one.
    Accents match whether they are composed or not.
    """

    def __init__(self, classes: Sequence[Label]) -> None:
        self.unseen: list[Label] = []
        self._by_text = {str(label): place for place, label in enumerate(classes)}
        self._classes = list(classes)
        self._by_composed = {to_nfc(label): place for place, label in enumerate(classes)}
        self._by_integer = {without_zero_decimals(label): place for place, label in enumerate(classes)}

    def __missing__(self, label: Label) -> int:
        place = self._by_text.get(str(label), self._by_integer.get(without_zero_decimals(label)))
        if place is None:
            place = self._by_composed.get(to_nfc(label))
        if place is None:
            place = self._equal_to(label)
        if place is None:
            place = self._by_composed[to_nfc(label)] = len(self._classes) + len(self.unseen)
            self.unseen.append(label)
        self[label] = place
        return place

    def _equal_to(self, label: Label) -> int | None:
        """Find the class of equal numeric value, unless both are strings: "007" and "7" stay apart."""
        if isinstance(label, str) and isinstance(self._classes[0], str):
            return None
        values = (_value(other) for other in self._classes)
        return next((place for place, value in enumerate(values) if value == _value(label)), None)


def _value(label: Label) -> float:
    truth = {"true": 1.0, "false": 0.0}.get(str(label).lower())
    number = truth if truth is not None else as_number(label)
    return math.nan if number is None else number


@dataclass(frozen=True)
class Targets:
    """A split's targets. Indexed by rows, it gives a batch's `labels`."""

    values: np.ndarray | Ragged  # class indices (rows,) int64, numbers (rows,) float32, or each row's class indices
    width: int = 0  # the classes, and after them the unseen labels
    unseen: Sequence[Label] = ()

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """For sets of labels, (rows, width) float32 of zeros and ones."""
        if isinstance(self.values, np.ndarray):
            return self.values[rows]
        sets = self.values.take(rows)
        marks = np.zeros((len(rows), self.width), np.float32)
        marks[np.repeat(np.arange(len(rows)), np.diff(sets.offsets)), sets.ids] = 1
        return marks

    def take(self, rows: np.ndarray) -> "Targets":
        return Targets(self.values.take(rows), self.width, self.unseen)

    def as_indices(self) -> np.ndarray:
        """Return each row's class indices (rows, the most that one has), and -1 after its last."""
        sets = self.as_sets()
        sizes = np.diff(sets.offsets)
        indices = np.full((len(sets), sizes.max(initial=1)), -1, np.int32)
        indices[np.arange(indices.shape[1]) < sizes[:, None]] = sets.ids
        return indices

    def as_sets(self) -> Ragged:
        """Return each row's active outputs: its classes, or in regression the only output."""
        if isinstance(self.values, Ragged):
            return self.values
        outputs = self.values if self.width else np.zeros(len(self.values))
        return Ragged(outputs.astype(np.int32), np.arange(len(outputs) + 1))

    def counts(self) -> np.ndarray:
        """Count each class's rows (width,)."""
        classes = self.values if isinstance(self.values, np.ndarray) else self.values.ids
        return np.bincount(classes, minlength=self.width)


def soft_labels_of(probabilities: np.ndarray, classes: Sequence[Label]) -> Iterator[SoftLabel]:
    """Yield each row's top classes, from probabilities (rows, classes)."""
    top_indices = top_k_columns(probabilities, _MAX_SOFT_CLASSES)
    top_values = np.take_along_axis(probabilities, top_indices, 1).astype(float).round(4)
    for indices, values in zip(top_indices.tolist(), top_values.tolist(), strict=True):
        lowest = min(values[0], _MIN_SOFT_PROBABILITY)
        yield tuple((classes[index], value) for index, value in zip(indices, values, strict=True) if value >= lowest)


class SoftTargets:
    """Indexed by rows, it gives a batch's `labels`: (rows, classes) float32. A user's own label has probability 1."""

    def __init__(self, labels: Sequence[Cell], soft_labels: list[SoftLabel | None], classes: Sequence[Label]) -> None:
        from scipy import sparse

        index = ClassIndex(classes)
        entries = []
        for row, (hard, soft) in enumerate(zip(labels, soft_labels, strict=True)):
            pairs = ((label, 1.0) for label in every_label([hard])) if soft is None else soft
            entries += [(probability, row, index[label]) for label, probability in pairs]
        values, rows, columns = np.array(entries).reshape(-1, 3).T
        shape = len(labels), len(classes) + len(index.unseen)
        table = sparse.csr_array((values, (rows.astype(int), columns.astype(int))), shape, np.float32)
        self._table = table[:, : len(classes)]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._table[rows].toarray()
