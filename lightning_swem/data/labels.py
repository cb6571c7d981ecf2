"""Turns a table's label cells into each row's label, in all the forms that people and pandas write them."""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice, takewhile
from typing import Any

import numpy as np

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label, is_missing, without_zero_decimals
from lightning_swem.core.notices import notice
from lightning_swem.data.hierarchies import DEFAULT_SEPARATOR, as_paths, check_nesting, join_levels
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import LABEL_NAMES, Cells, LeftOut, Table, field_name, flag_for
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL, Task, guess_task
from lightning_swem.tasks import labels as labelling
from lightning_swem.tasks.labels import SoftLabel, as_number, every_label, plain_label, written_list
from lightning_swem.tasks.task import UnfitLabelError

_TRUE = ("1", "true", "yes", "y", "x", "✓")
_FALSE = ("0", "false", "no", "n", "")
_MISSING = {"<NA>", "#N/A"}
_MAYBE_MISSING = {"nan", "NaN", "null", "NULL"}  # the first is also a language's code
_MISSING_BESIDE_VALUES = {*_MISSING, *_MAYBE_MISSING, "NA", "None"}
_WRITTEN_MAPPING = re.compile(r"""\{\s*['"].*:.*\}""", re.DOTALL)
_WRAPPER_KEYS = ("cats", "choices")  # spaCy's and Label Studio's
_BRACKETED = re.compile(r"\[[^][\r\n]*\]|\{[^{}:\r\n]*\}")
_DECIMAL = re.compile(r"\s*([0-9]+)[.,]([0-9]+)\s*")
_CLASS_NAMES = (LABEL_NAMES | {"code", "section", "version"}) - {"target", "y", "sentiment"}  # which hold no quantity
_MAX_TOTAL_PROBABILITY = 1.05  # what the rounded probabilities of one row's classes may add up to
_LONG_FORM_SAMPLE_ROWS = 5000
_LONG_FORM_SHARE = 0.1  # of the texts; a few with two labels are only mistakes


def as_indicator(value: object) -> bool | None:
    """Return whether a cell says that a label applies. Return None if it says something else."""
    if isinstance(value, str):
        word = value.strip().casefold()
        if word in _TRUE or word in _FALSE or value in _MISSING_BESIDE_VALUES:
            return word in _TRUE
    if is_missing(value):
        return False
    number = _as_number(value)
    return number == 1 if number in (0, 1) else None


def _as_number(value: object) -> float | None:
    """Return what `as_number` does, also for NumPy's and torch's scalars."""
    return as_number(value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value)


def one_or_list(labels: Cells) -> object:
    """Unwrap a list of one label, so that the task is multi-label only if some row needs it."""
    return labels[0] if len(labels) == 1 else labels


class ValueColumn:
    """Collects a column's values, such as groups or weights. Equal cells share one object, and are checked once."""

    def __init__(self, table: Table, role: str, names: list[str]) -> None:
        self.values: Cells = []
        self._table = table
        self._role = role
        self._names = names
        self._seen: dict[object, object] = {}

    def add(self, number: int, cell: object) -> None:
        key = cell if type(cell) is str else (type(cell), repr(self._parse(number, cell)))  # as 1 == 1.0 == True
        if key not in self._seen:
            self._seen[key] = self._parse(number, cell)
        self.values.append(self._seen[key])

    def _parse(self, number: int, cell: object) -> object:
        try:
            value = cell if isinstance(cell, LeftOut) and self._role == "label" else plain_label(cell)
        except TypeError:
            raise self._error(number, cell, f"a {self._role}") from None
        if self._role == "group" and value is None:
            raise InputError(
                f"{self._table.notices.place(number)} has no group; give each such row a group of its own."
            )
        if self._role == "weight":
            value = as_number(value)
            if value is None or value < 0:
                raise self._error(number, cell, "a weight of 0 or more")
        return value

    def _error(self, number: int, value: object, wanted: str, advice: str = "") -> InputError:
        fields = [name for name, path in self._table.nested.items() if path[0] in self._names]
        if fields and not advice:
            advice = f"to read one field, choose one of {listing(fields)} with {flag_for(self._role)}"
        problem = f"{self._table.notices.place(number)} has {listing([value])} where {wanted} should be"
        return InputError(f"{problem}; {advice}." if advice else f"{problem}.")


class LabelColumn(ValueColumn):
    """Collects the labels of one column, or of several: a path's levels, or whether the label of each name applies."""

    def __init__(
        self, table: Table, names: list[str], task: Task | None, has_teacher: bool = False, hierarchy: str | None = None
    ) -> None:
        super().__init__(table, "label", names)
        self._task = task
        self._has_teacher = has_teacher
        self._row_numbers = array("q")
        # Several columns are levels, unless they hold only zeros and ones.
        self._has_levels = (
            len(names) > 1
            and (task is None or task.is_exclusive)
            and (hierarchy is not None or _are_names(table, names))
        )
        self._hierarchy = hierarchy or (DEFAULT_SEPARATOR if self._has_levels else hierarchy)
        self._declared_classes: Cells | None = names if len(names) > 1 else table.class_names.get(names[0])
        if self._hierarchy is not None:
            self._task = task or CLASSIFICATION
        if self._has_levels:
            self._declared_classes = None
        self._soft_labels: dict[int, SoftLabel] = {}  # by row, for the cells that are mappings
        self._may_have_many_values = False

    def add_row(self, number: int, cells: Cells) -> None:
        self._row_numbers.append(number)
        try:
            if self._has_levels:
                cell: object = join_levels(cells, self._names, self._hierarchy or "")
            else:
                cell = self._read_cell(cells[0]) if len(cells) == 1 else self._read_indicators(cells)
        except TypeError:
            raise self._error(number, cells[0], "a label") from None
        except UnfitLabelError as error:
            raise self._error(number, *error.args) from None
        self.add(number, cell)
        if len(self._seen) > limits.CLASSES + 1 and not self._may_have_many_values:  # now, not at the file's end
            if (self._task or guess_task(self._distinct())).is_exclusive:
                raise labelling.refuse_many_classes(self._table.name)
            self._may_have_many_values = True

    def _read_indicators(self, cells: Cells) -> Cells:
        indicators = list(map(as_indicator, cells))
        if None in indicators:
            index = indicators.index(None)
            raise UnfitLabelError(cells[index], f"0 or 1 for {listing([self._names[index]])}")
        return [name for name, applies in zip(self._names, indicators, strict=True) if applies]

    def _read_cell(self, cell: object) -> object:
        """Give a mapping's labels that have 1. Only the whole column shows whether its numbers are probabilities."""
        if isinstance(cell, str):
            parsed = labelling.literal(cell) if cell[:1] == "{" and _WRITTEN_MAPPING.fullmatch(cell) else None
            if not isinstance(parsed, dict):
                return cell
            cell = parsed
        if not isinstance(cell, Mapping):
            return cell
        content = next((cell[key] for key in _WRAPPER_KEYS if isinstance(cell.get(key), Mapping | list)), cell)
        if isinstance(content, list):
            return one_or_list(content)
        soft_label = tuple(map(_label_and_probability, content, content.values()))
        self._soft_labels[len(self.values)] = soft_label
        return one_or_list([label for label, probability in soft_label if probability == 1])

    def _distinct(self) -> Cells:
        return [value for value in dict.fromkeys(self.values) if value is not None and not isinstance(value, LeftOut)]

    @property
    def has_lists(self) -> bool:
        return any(_as_tuple(value) is not None for value in self._distinct())

    def label(self, split: Split, separator: str | None, *, is_first: bool) -> Split:
        """Return the split with its labels, where None leaves a row out. The first split's classes are looked over."""
        if any(0 < probability < 1 for soft_label in self._soft_labels.values() for _, probability in soft_label):
            split = replace(split, soft_labels=self._use_soft_labels())
        try:
            if len(self._names) == 1:
                self._normalise()
            distinct = self._distinct()
            if not distinct:
                reason = getattr(self.values[0], "reason", "has no label")
                return replace(split, why_unlabelled=f"{self._table.notices.place(self._row_numbers[0])} {reason}.")
            task = self._task or self._guess_task(distinct)
            if separator is None and (separator := task.separator_in(distinct)):
                notice(f"The labels of {split.name} are cut at each {separator!r}; --label-separator names another.")
            labels = _merge_accents(self._parse_labels(task, distinct, separator))
        except UnfitLabelError as error:
            raise self._error(self._row_numbers[self.values.index(error.args[0])], *error.args) from None
        split = replace(split, labels=labels, declared_classes=self._declared_classes, task=task)
        split = as_paths(replace(split, label_separator=separator), self._hierarchy)
        if self._has_levels and is_first:
            check_nesting(labels, self._names, self._hierarchy or "", split.name)
        if task.has_classes and is_first:
            self._check_classes(split.require_labels())
        return split

    def _use_soft_labels(self) -> list[SoftLabel | None]:
        """Return each row's soft label, if any, and give that row the hard label that it comes to."""
        mappings = self._soft_labels.values()
        if self._task is None:
            max_total = max(sum(probability for _, probability in soft_label) for soft_label in mappings)
            has_several = any(isinstance(value, tuple) and len(value) > 1 for value in self.values)
            self._task = MULTI_LABEL if has_several or max_total > _MAX_TOTAL_PROBABILITY else CLASSIFICATION
            kind = f"probabilities, for the task {self._task.name}"
            notice(f"The labels of {self._table.name} are taken for {kind}; --task names another.")
        soft_labels: list[SoftLabel | None] = [None] * len(self.values)
        for row, soft_label in self._soft_labels.items():
            try:
                self.values[row], soft_labels[row] = self._task.from_soft_label(soft_label)
            except UnfitLabelError as error:
                raise self._error(self._row_numbers[row], *error.args) from None
        # A class need never be the most probable. Each is listed twice, or they would be taken for ids.
        classes = [*{label: None for soft_label in mappings for label, _ in soft_label}, *every_label(self._distinct())]
        self._declared_classes = labelling.classes_in(2 * classes, self._table.name)
        return soft_labels

    def _replace(self, changes: Mapping[object, object]) -> None:
        if changes:
            self.values = [changes.get(value, value) for value in self.values]

    def _normalise(self) -> None:
        """Undo the spellings that only the column as a whole reveals."""
        name = self._table.name
        may_have_classes = self._task is None or self._task.has_classes
        if may_have_classes or not self._table.in_memory:
            self._replace(dict.fromkeys(_spellings_of_missing(self._distinct())))
        if not may_have_classes:
            return
        present = set(self._distinct())
        spellings = [value for value in self._seen.values() if value in present]  # with both 1 and 1.0
        if integers := _restore_integers(spellings, has_gaps=None in self.values):
            notice(f"The labels of {name} are whole numbers, so {listing(integers, 1)} is read without its decimal.")
            self._replace(integers)

        distinct = self._distinct()
        if width := _multi_hot_width(distinct):
            notice(f"The labels of {name} are lists of zeros and ones, so each place is a label: 0 to {width - 1}.")
            self._replace({value: tuple(np.flatnonzero(_as_tuple(value) or ()).tolist()) for value in distinct})
            self._declared_classes = list(range(width))
        if self._task is None or not self._task.is_exclusive:
            self._replace(_parse_unquoted_lists(self._distinct(), is_multi_label=self._task is not None))

        # If no written list holds two labels, they become real lists, which can be classes too.
        distinct = self._distinct()
        lists = list(takewhile(lambda labels: labels is not None and len(labels) <= 1, map(written_list, distinct)))
        if len(lists) == len(distinct):
            self._replace(dict(zip(distinct, lists, strict=True)))

    def _guess_task(self, distinct: Cells) -> Task:
        task = guess_task(distinct)
        subject = f"The labels of {self._table.name}"
        if not task.has_classes:
            if self._declared_classes is not None or _are_codes(distinct):
                classes = f"classes, such as {listing(distinct[:1])}"
                notice(f"{subject} are taken for {classes}; --task regression reads numbers.")
                return CLASSIFICATION
            if field_name(self._names[0]) in _CLASS_NAMES and _may_be_codes(self.values):
                advice = "pass --task classification or --task regression"
                raise InputError(f"{subject}, such as {listing(distinct[:3])}, may be codes or numbers; {advice}.")
        if task.labels_are:
            are_single = all(isinstance(value, tuple) and len(value) <= 1 for value in distinct)
            advice = "no row has two, so --task classification would do" if are_single else "--task names another task"
            notice(f"{subject} are taken for {task.labels_are}; {advice}.")
        return task

    def _parse_labels(self, task: Task, distinct: Cells, separator: str | None) -> Cells:
        """Return each row's label, or None, and report the rows that have none."""
        notices = self._table.notices
        values = self.values
        if LeftOut in map(type, self._seen.values()):
            values = [None if isinstance(value, LeftOut) else value for value in values]
        labels = task.parse_column(values, [*distinct, None], separator)
        if None not in values and None not in labels:
            return labels
        for row, (number, value, label) in enumerate(zip(self._row_numbers, self.values, labels, strict=True)):
            if isinstance(value, LeftOut):
                labels[row] = None
                notices.add(number, f"{value.reason}, so it is left out")
            elif label is None and not self._has_teacher:
                if self._table.in_memory:
                    raise InputError(f"{notices.place(number)} has no label.")
                notices.add(number, "has no label, so it is left out")
            elif label is not None and value is None:
                notices.add(number, "has no label, so it counts as having none")
        notices.sum_up()
        return labels

    def _check_classes(self, labels: Cells) -> None:
        """Point out the classes that are probably not meant."""
        name = self._table.name
        classes = [label for label in dict.fromkeys(every_label(labels)) if label is not None]
        labelling.remark_on_classes(classes, name)
        if not self.has_lists and self._hierarchy is None:
            labelling.remark_on_joined_labels(classes, name)
        if suspects := _MAYBE_MISSING.intersection(classes):
            notice(f"{name} has the label {listing(suspects)}, which counts as a class; a missing one is blank.")
        if len(classes) == 1 and "answer" in self._table.columns and self._table.questions:
            advice = "to learn accept against reject, pass --label answer"
            raise InputError(f"Every accepted row of {name} has the label {listing(classes)}; {advice}.")


def _are_names(table: Table, columns: list[str]) -> bool:
    """Tell whether each column mostly holds other values than zeros and ones."""
    samples = (
        [as_indicator(cell) for cell in table.sample_of(name) if not is_missing(cell) and cell != ""]
        for name in columns
    )
    return all(indicators.count(None) > len(indicators) / 2 for indicators in samples if indicators)


def merge_long_form(split: Split) -> Split:
    """Handle a row for each of a text's labels. Such rows are merged under multi-label, and otherwise pointed out."""
    rows = enumerate(zip(map(hash, split.sides_by_row()), split.require_labels(), strict=True))
    first_rows: dict[int, int] = {}  # by the hash of a text
    labels_by_row: dict[int, dict[Any, None]] = {}  # the distinct labels of each text, by its first row
    for row, (text_hash, label) in islice(rows, _LONG_FORM_SAMPLE_ROWS if split.task.is_exclusive else None):
        first_row = first_rows.setdefault(text_hash, row)
        labels_by_row.setdefault(first_row, {})[label] = None
    share = sum(len(labels) > 1 for labels in labels_by_row.values()) / max(len(first_rows), 1)
    if split.task.is_exclusive and share > _LONG_FORM_SHARE:
        texts = f"{share:.0%} of the texts of {split.name}"
        notice(f"{texts} come in several rows with different labels; if all of those apply, pass --task multi-label.")
    if split.task.is_exclusive or not share:
        return split
    counts = f"{len(split):,} rows of {split.name} are joined into {len(first_rows):,}"
    notice(f"The {counts}, each with all its text's labels.")
    merged = [tuple(every_label(labels)) for labels in labels_by_row.values()]
    all_rows = split.all_rows or Split(split.name, split.texts, None, split.pairs)
    return replace(split.take(list(labels_by_row)), labels=merged, all_rows=all_rows)


def _label_and_probability(key: object, value: object) -> tuple[Label, float]:
    indicator = as_indicator(value)
    probability = _as_number(value) if indicator is None else float(indicator)
    if probability is None or not 0 <= probability <= 1:
        raise UnfitLabelError(value, f"a probability from 0 to 1 for {listing([key])}")
    label = plain_label(key)
    if not isinstance(label, str | int | float):
        raise UnfitLabelError(key, "a label")
    return label, probability


def _as_tuple(value: object) -> tuple[Label, ...] | None:
    return value if isinstance(value, tuple) else written_list(value)


def _spellings_of_missing(distinct: Cells) -> set[str]:
    """Return the strings that a program has written for no value. Beside class names, only a few are certain."""

    def is_name(value: object) -> bool:
        if not isinstance(value, str) or value in ("True", "False"):
            return False
        return ("." not in value or as_number(value) is None) and written_list(value) is None

    others = [value for value in distinct if value not in _MISSING_BESIDE_VALUES]
    has_no_names = 0 < len(others) < len(distinct) and not any(map(is_name, others))
    return (_MISSING_BESIDE_VALUES if has_no_names else _MISSING).intersection(distinct)


def _restore_integers(distinct: Cells, has_gaps: bool) -> dict[object, object]:
    """Map 1.0 back to 1, if the column shows that a missing value made pandas write it so."""
    if not all(re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.0)?", str(value)) for value in distinct):
        return {}
    integers = {value: without_zero_decimals(value) for value in distinct if str(value).endswith(".0")}
    if not has_gaps and set(map(str, distinct)).isdisjoint(integers.values()):
        return {}
    return {value: text if isinstance(value, str) else int(text) for value, text in integers.items()}


def _multi_hot_width(distinct: Cells) -> int:
    """Return the length of the values if they are all lists of zeros and ones, such as [1, 0, 1], and otherwise 0."""
    rows = []
    for row in map(_as_tuple, distinct):
        if row is None or not set(row) <= {0, 1}:
            return 0
        rows.append(row)
    # Lists of class numbers, such as [0] and [0, 1], hold no number twice, and are sorted.
    is_one_of_two = set(rows) - {(0, 1)} == {(1, 0)}
    width = next((len(row) for row in rows if len(set(row)) < len(row)), 2 if is_one_of_two else 0)
    for value, row in zip(distinct, rows, strict=True):
        if width and len(row) not in (0, width):
            raise UnfitLabelError(value, f"a list of {width} zeros and ones")
    return width


def _parse_unquoted_lists(distinct: Cells, is_multi_label: bool) -> dict[object, tuple[str, ...]]:
    """Parse [a, b] and {a,b}, as Spark and PostgreSQL write lists. Without any comma, they may be names like [BUG]."""
    if not all(isinstance(value, str) and _BRACKETED.fullmatch(value) for value in distinct):
        return {}
    unparsed = [value for value in distinct if written_list(value) is None and re.search(r"[^\W\d]", value)]
    if not any(is_multi_label or "," in value for value in unparsed):
        return {}
    rows = csv.reader((value[1:-1] for value in distinct), skipinitialspace=True)
    return {value: tuple(filter(None, map(str.strip, row))) for value, row in zip(distinct, rows, strict=True)}


def _are_codes(numbers: Cells) -> bool:
    """Return whether they are spelled as no quantity is: padded, as 01.10, or like the versions 1.9 and 1.10."""
    matches = [match for number in numbers if isinstance(number, str) and (match := _DECIMAL.fullmatch(number))]
    if any(re.match("0.", match[1]) for match in matches):
        return True
    fractions = {match[2] for match in matches}
    are_counts = not any(re.match("0.", fraction) for fraction in fractions)  # unlike the cents of 1.05
    return are_counts and "10" in fractions and 1 in map(len, fractions)


def _may_be_codes(cells: Cells) -> bool:
    """Return whether they are like 10.10, 10.20 and 11.10: with needless zeros, all recurring, and unevenly spaced."""
    counts = Counter(cell for cell in cells if as_number(cell) is not None)
    if min(counts.values()) < 2 or not any(re.fullmatch(r"[0-9]+\.[0-9]+0", str(cell)) for cell in counts):
        return False
    steps = np.diff(sorted(as_number(cell) or 0 for cell in counts))
    return not np.allclose(steps, steps[0])


def _merge_accents(labels: Cells) -> Cells:
    """Give one spelling to labels that differ only in whether their accents are composed."""
    spellings: dict[Any, str] = labelling.merged_accents(set(every_label(labels)))

    def respell(label: object) -> object:
        return tuple(dict.fromkeys(map(respell, label))) if isinstance(label, tuple) else spellings.get(label, label)

    return list(map(respell, labels)) if spellings else labels
