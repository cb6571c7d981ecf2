"""From a table's label cells to each row's label. Equal cells share one object, and are looked at once."""

from array import array
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice
from lightning_swem.data import label_cells
from lightning_swem.data.names import CLASS_NAMES
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import LeftOut, Table, flag_for, simplified
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL, Task, guess_task
from lightning_swem.tasks import labels as labelling
from lightning_swem.tasks.soft_labels import SoftLabel
from lightning_swem.tasks.task import UnfitLabelError

_MOST_IN_ALL = 1.05  # what the rounded probabilities of one row's classes may add up to


class Cells:
    """The values of a label, group or weight column."""

    def __init__(self, table: Table, role: str, names: list[str]) -> None:
        self.values: list[Any] = []
        self._table, self._role, self._names = table, role, names
        self._seen: dict[Any, Any] = {}

    def add(self, number: int, cell: Any) -> None:
        key = cell if type(cell) is str else (type(cell), repr(self._checked(number, cell)))  # 1 equals 1.0 and True
        if key not in self._seen:
            self._seen[key] = self._checked(number, cell)
        self.values.append(self._seen[key])

    def _checked(self, number: int, cell: Any) -> Any:
        try:
            value = self._value_of(cell)
        except TypeError:
            raise self._refusal(number, cell, f"a {self._role}") from None
        except UnfitLabelError as error:
            raise self._refusal(number, *error.args) from None
        if self._role == "group" and value is None:
            raise InputError(f"{self._table.notices.place(number)} has no group.")
        if self._role == "weight" and ((value := labelling.as_number(value)) is None or value < 0):
            raise self._refusal(number, cell, "a weight of 0 or more")
        return value

    def _value_of(self, cell: Any) -> Any:
        return labelling.plain_label(cell)

    def _refusal(self, number: int, value: Any, wanted: str, advice: str = "") -> InputError:
        place = self._table.notices.place(number)
        if fields := [name for name, path in self._table.nested.items() if path[0] in self._names and not advice]:
            advice = f"to read one field, choose one of {listing(fields)} with {flag_for(self._role)}"
        return InputError(f"{place} has {listing([value])} where {wanted} should be{advice and '; '}{advice}.")


class LabelColumn(Cells):
    """That of these `names`. If there are several, each says whether the label of its name applies."""

    def __init__(self, table: Table, names: list[str], task: Task | None, has_teacher: bool = False) -> None:
        super().__init__(table, "label", names)
        self._task, self._numbers = task, array("q")
        self._declared: Any = names if len(names) > 1 else table.class_names.get(names[0])
        self._may_be_many, self._has_teacher = False, has_teacher
        self._mappings: dict[int, SoftLabel] = {}  # by row

    def add_row(self, number: int, cells: list[Any]) -> None:
        self._numbers.append(number)
        cell = label_cells.unpacked(cells[0]) if len(cells) == 1 else cells
        self.add(number, self._marked_in(number, cell) if isinstance(cell, Mapping) else cell)
        if len(self._seen) > limits.CLASSES + 1 and not self._may_be_many:  # now, rather than at the file's end
            if (self._task or guess_task(self._distinct())).is_exclusive:
                raise labelling.refuse_many_classes(self._table.name)
            self._may_be_many = True

    def _marked_in(self, number: int, mapping: Mapping[Any, Any]) -> Any:
        """Its labels that have 1. Only the whole column shows whether the numbers are probabilities instead."""
        try:
            soft_labels = self._mappings[len(self.values)] = label_cells.chances_in(mapping)
        except TypeError:
            raise self._refusal(number, mapping, "a label") from None
        except UnfitLabelError as error:
            raise self._refusal(number, *error.args) from None
        return label_cells.one_or_list([label for label, chance in soft_labels if chance == 1])

    def _value_of(self, cell: Any) -> Any:
        if len(self._names) > 1:
            return tuple(label_cells.marked(self._names, cell))
        return cell if isinstance(cell, LeftOut) else labelling.plain_label(cell)

    def _distinct(self) -> list[Any]:
        return [value for value in dict.fromkeys(self.values) if value is not None and not isinstance(value, LeftOut)]

    def label(self, split: Split, separator: str | None, *, is_first: bool) -> Split:
        """The split with its labels, where None leaves a row out. The first split's classes are looked over."""
        if any(0 < chance < 1 for soft_labels in self._mappings.values() for _, chance in soft_labels):
            split = replace(split, soft_labels=self._take_chances())
        try:
            self._tidy()
            if not (distinct := self._distinct()):
                reason = first.reason if isinstance(first := self.values[0], LeftOut) else "has no label"
                return replace(split, why_unlabelled=f"{self._table.notices.place(self._numbers[0])} {reason}.")
            task = self._task or self._guessed_task(distinct)
            if separator is None and (separator := task.separator_in(distinct)):
                notice(f"The labels of {split.name} are cut at each {separator!r}; --label-separator names another.")
            labels = _with_merged_accents(self._parsed(task, distinct, separator))
        except UnfitLabelError as error:
            raise self._refusal(self._numbers[self.values.index(error.args[0])], *error.args) from None
        split = replace(split, labels=labels, declared_classes=self._declared, task=task, label_separator=separator)
        if task.has_classes and is_first:
            self._remark_on_classes(split)
        return split

    @property
    def has_lists(self) -> bool:
        return any(isinstance(value, tuple) or labelling.written_list(value) is not None for value in self._distinct())

    def _replace(self, changes: dict[Any, Any]) -> None:
        if changes:
            self.values = [changes.get(value, value) for value in self.values]

    def _take_chances(self) -> list[SoftLabel | None]:
        """Give each row that has probabilities the label that they come to."""
        if self._task is None:
            totals = (sum(chance for _, chance in soft_labels) for soft_labels in self._mappings.values())
            has_several = any(isinstance(value, tuple) and len(value) > 1 for value in self.values)
            self._task = MULTI_LABEL if has_several or max(totals) > _MOST_IN_ALL else CLASSIFICATION
            kind = f"probabilities, for the task {self._task.name}"
            notice(f"The labels of {self._table.name} are taken for {kind}; --task names another.")
        taken: list[SoftLabel | None] = [None] * len(self.values)
        for row, soft_labels in self._mappings.items():
            try:
                self.values[row], taken[row] = self._task.from_soft_label(soft_labels)
            except UnfitLabelError as error:
                raise self._refusal(self._numbers[row], *error.args) from None
        named = {label: None for soft_labels in self._mappings.values() for label, _ in soft_labels}
        present = [*named, *labelling.every_label(self._distinct())]  # a class need never be the likeliest
        self._declared = labelling.classes_in(2 * present, self._table.name)
        return taken

    def _tidy(self) -> None:
        """Undo what can be told only from the column as a whole."""
        name = self._table.name
        if len(self._names) > 1:
            return
        if self._task is None or self._task.has_classes or not self._table.in_memory:
            self._replace(dict.fromkeys(label_cells.spelled_as_missing(self._distinct())))
        if self._task and not self._task.has_classes:
            return
        present = set(self._distinct())
        spellings = [value for value in self._seen.values() if value in present]  # with both 1 and 1.0
        if integers := label_cells.restored_integers(spellings, None in self.values):
            notice(f"The labels of {name} are whole numbers, so {listing(integers, 1)} is read without its decimal.")
            self._replace(integers)
        ones, width = label_cells.places_of_ones(self._distinct())
        if ones:
            notice(f"The labels of {name} are lists of zeros and ones, so each place is a label: 0 to {width - 1}.")
            self._replace(ones)
            self._declared = list(range(width))
        if self._task is None or (self._task.has_classes and not self._task.is_exclusive):
            self._replace(label_cells.unquoted_lists(self._distinct(), is_multi_label=self._task is not None))
        self._replace(label_cells.lone_labels(self._distinct()))

    def _guessed_task(self, distinct: list[Any]) -> Task:
        task = guess_task(distinct)
        if not task.has_classes and self._holds_codes(distinct):
            classes = f"classes, such as {listing(distinct[:1])}"
            notice(f"The labels of {self._table.name} are taken for {classes}; --task regression reads numbers.")
            return CLASSIFICATION
        if task.labels_are:
            are_single = all(isinstance(value, tuple) and len(value) <= 1 for value in distinct)
            advice = "no row has two, so --task classification would do" if are_single else "--task names another task"
            notice(f"The labels of {self._table.name} are taken for {task.labels_are}; {advice}.")
        return task

    def _holds_codes(self, numbers: list[Any]) -> bool:
        """Whether labels that look like numbers name classes."""
        if self._declared is not None or label_cells.are_codes(numbers):
            return True
        if simplified(self._names[0].rpartition(".")[2]) in CLASS_NAMES and label_cells.may_be_codes(self.values):
            problem = f"The labels of {self._table.name}, such as {listing(numbers[:3])}, may be codes or numbers"
            raise InputError(f"{problem}; pass --task classification or --task regression.")
        return False

    def _parsed(self, task: Task, distinct: list[Any], separator: str | None) -> list[Any]:
        table, cells = self._table, self.values
        has_left_out = any(isinstance(value, LeftOut) for value in self._seen.values())
        values = [None if isinstance(cell, LeftOut) else cell for cell in cells] if has_left_out else cells
        labels = task.parse_column(values, [*distinct, None], separator)
        if None not in values and None not in labels:
            return labels
        for row, (number, cell, label) in enumerate(zip(self._numbers, cells, labels, strict=True)):
            if isinstance(cell, LeftOut):
                labels[row] = None
                table.notices.add(number, f"{cell.reason}, so it is left out")
            elif label is None and self._has_teacher:
                pass
            elif label is None and table.in_memory:
                raise InputError(f"{table.notices.place(number)} has no label.")
            elif label is None or cell is None:
                effect = "is left out" if label is None else "counts as having none"
                table.notices.add(number, f"has no label, so it {effect}")
        table.notices.sum_up()
        return labels

    def _remark_on_classes(self, split: Split) -> None:
        classes = [label for label in dict.fromkeys(labelling.every_label(split.require_labels())) if label is not None]
        labelling.remark_on_classes(classes, split.name)
        if not self.has_lists:
            labelling.remark_on_joined_labels(classes, split.name)
        if doubtful := label_cells.MAYBE_MISSING.intersection(classes):
            notice(f"{split.name} has the label {listing(doubtful)}, which counts as a class; a missing one is blank.")
        if len(classes) == 1 and "answer" in self._table.columns and self._table.questions:
            advice = "to learn accept against reject, pass --label answer"
            raise InputError(f"Every accepted row of {split.name} has the label {listing(classes)}; {advice}.")


def _with_merged_accents(labels: list[Any]) -> list[Any]:
    if not (merged := labelling.merged_accents(set(labelling.every_label(labels)))):
        return labels

    def respelled(label: Any) -> Any:
        return tuple(dict.fromkeys(map(respelled, label))) if isinstance(label, tuple) else merged.get(label, label)

    return list(map(respelled, labels))
