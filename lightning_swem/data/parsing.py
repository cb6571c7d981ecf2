"""From tables to splits, row by row. A row is never left out or changed without a notice."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import combinations, cycle, islice
from typing import Any

from lightning_swem.artifact.config import Config
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice, progress
from lightning_swem.data.annotations import unwrapped
from lightning_swem.data.guessing import Remembered, label_columns, text_columns
from lightning_swem.data.label_column import Cells, LabelColumn
from lightning_swem.data.long_form import with_a_row_for_each_text
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Columns, Table, flag_for, is_list
from lightning_swem.data.texts import TextCollector
from lightning_swem.tasks import Task

_ROWS_A_TICK, _FIRST_ROWS = 1024, 20
_OTHER_ROLES = ("group", "weight")


@dataclass(frozen=True)
class Schema:
    """What to make of a table. The task and the remembered columns come from the training rows, or from a model."""

    columns: Columns = field(default_factory=Columns)
    task: Task | None = None
    label_separator: str | None = None
    remembered: Remembered = field(default_factory=dict)
    has_pairs: bool | None = None
    needs_labels: bool = False  # then their absence is raised before the rows are read
    has_teacher: bool = False  # which labels pairs as pairs, and any training row that has no label

    def or_that_of(self, config: Config | None) -> "Schema":
        """For data that a model with this config is to read. An embedder's changes nothing."""
        if config is None or config.is_embedder:
            return self
        if self.task is not None and self.task != config.task:
            raise InputError(f"The model's task is {config.task.name}, not {self.task.name}.")
        separator = self.label_separator or config.label_separator
        return replace(self, task=config.task, label_separator=separator, remembered=config.columns or {})

    def text_roles(self, table: Table, taken: Sequence[str] = ()) -> dict[str, list[str]]:
        """The columns of the text and of any pair. A guess passes over those that are `taken`."""
        may_be_pairs = self.has_pairs is None and self.columns.text_pair is None and not table.named("text_pair")
        roles = {"text": text_columns(table, self.columns, self.remembered, taken=taken, may_be_pairs=may_be_pairs)}
        paired = self.has_pairs
        if paired is None:
            paired = self.columns.text_pair is not None or table.named("text_pair") not in (None, *roles["text"])
        if paired:
            roles["text_pair"] = text_columns(table, self.columns, self.remembered, "text_pair")
        if table.has_own_names:
            _refuse_collections(table, roles)
        return roles


def _refuse_collections(table: Table, roles: dict[str, list[str]]) -> None:
    """A list may hold a class's examples, a pair or tokens. One odd row is only a dirty one."""
    for role, name in ((role, name) for role, names in roles.items() for name in names):
        with closing(table.select([name])) as rows:
            cells = [values[0] for _, values in islice(rows, _FIRST_ROWS)]
        if sum(isinstance(cell, Mapping) for cell in cells) > len(cells) / 2:
            raise InputError(f"The column {name!r} of {table.name} holds objects, not texts; {table.choices(role)}.")
        if sum(map(is_list, cells)) > len(cells) / 2:
            advice = f"give each text a row of its own, or name another column with {flag_for(role)}"
            raise InputError(f"The column {name!r} of {table.name} holds lists, not texts; {advice}.")


def read_splits(tables: dict[str, Table], schema: Schema) -> dict[str, Split]:
    """The other splits follow the training split. Alone, the unlabeled one is the training split."""
    splits, tables = {}, {name: unwrapped(table) for name, table in tables.items()}
    if schema.has_pairs is None and schema.columns.text is None:
        deciding = [table for name, table in tables.items() if name != "unlabeled" or schema.has_teacher]
        is_paired = any(table.named("text_pair") for table in deciding)
        schema = replace(schema, has_pairs=is_paired or None)
    for name in sorted(tables.keys() - {"unlabeled"}, key=lambda name: (name != "train", list(tables).index(name))):
        is_weighted = name == "train" or (name == "validation" and tables[name].find(schema.columns.weight or ""))
        its = schema if is_weighted else replace(schema, columns=replace(schema.columns, weight=None))
        splits[name] = split = read_split(tables[name], its if name == "train" else replace(its, has_teacher=False))
        if len(splits) == 1:
            schema = replace(schema, remembered=split.columns, has_pairs=split.pairs is not None, needs_labels=False)
            if split.labels:
                schema = replace(schema, task=split.task, label_separator=split.label_separator)
    if "unlabeled" in tables:
        splits["unlabeled" if "train" in splits else "train"] = _read_unlabeled(tables["unlabeled"], schema)
    return splits


def _read_unlabeled(table: Table, schema: Schema) -> Split:
    """Its texts, one by one unless a teacher is to label them as pairs. Any labels are ignored."""
    columns = Columns() if table.columns == ["text"] else schema.columns  # a list, or plain lines
    pair = columns.text_pair if columns.text_pair is not None else "text_pair"
    has_pairs = schema.has_pairs if schema.has_teacher else bool(schema.has_pairs and table.find(pair))
    if has_pairs and len(table.columns) < 2:
        raise InputError(
            f"The data has pairs of texts, so the teacher needs pairs too, but {table.name} has one column."
        )
    roles = replace(schema, columns=columns, has_pairs=has_pairs).text_roles(table)
    texts = [TextCollector() for _ in range(len(roles) if schema.has_teacher else 1)]
    for _, sides, _ in text_rows(table, roles):
        for collector, text in zip(cycle(texts), sides):
            collector.append(text)
    first, *second = (collector.finish() for collector in texts)
    problem = f"{table.name} has no labels, and there is no train split."
    kept = roles if schema.has_teacher and table.columns != ["text"] else {}
    return Split(table.name, first, None, second[0] if second else None, why_unlabelled=problem, columns=kept)


def text_rows(
    table: Table, roles: dict[str, list[str]], others: list[str] | None = None, title: str | None = "Reading"
) -> Iterator[tuple[int, list[str], list[Any]]]:
    """Each row's number, its text or two, and its values in the `others` columns. `title` is for a progress bar."""
    names = [name for role in roles.values() for name in role]
    first, count, text = len(roles["text"]), len(names), table.text
    with progress(title) as bar:
        for done, (number, values) in enumerate(table.select(names + (others or [])), 1):
            sides = [text(number, values[:first])]
            if count > first:
                sides.append(text(number, values[first:count]))
            yield number, sides, values[count:]
            if not done % _ROWS_A_TICK:
                bar.update(_ROWS_A_TICK)
    table.notices.sum_up()


def read_split(table: Table, schema: Schema) -> Split:
    """Read the table whole. It may have no label column, or an empty one."""
    columns, roles, problem = schema.columns, schema.text_roles(table), ""
    others = {role: [table.require(column, role)] for role, column in columns.given().items() if role in _OTHER_ROLES}
    try:
        taken = [name for names in (others | roles).values() for name in names]
        others["label"] = label_columns(table, columns, schema.remembered, taken, schema.task)
    except InputError as error:
        if schema.needs_labels:
            raise
        problem = str(error)
    named = roles | others
    for one, other in combinations(named, 2):
        if named[one] == named[other] and "group" not in (one, other):  # a question's text may well be its group
            raise InputError(f"The column {named[one][0]!r} of {table.name} cannot be both the {one} and the {other}.")

    texts = [TextCollector() for _ in roles]
    cells = {role: Cells(table, role, names) for role, names in others.items() if role != "label"}
    labels = LabelColumn(table, others["label"], schema.task, schema.has_teacher) if "label" in others else None
    for number, sides, values in text_rows(table, roles, [name for names in others.values() for name in names]):
        for collector, text in zip(texts, sides, strict=True):
            collector.append(text)
        for column, value in zip(cells.values(), values, strict=False):
            column.add(number, value)
        if labels:
            labels.add_row(number, values[len(cells) :])
    first, *second = (collector.finish() for collector in texts)
    if not first and labels:
        raise InputError(f"{table.name} has no rows.")
    kept = {role: names for role, names in named.items() if role not in _OTHER_ROLES}
    split = Split(table.name, first, None, second[0] if second else None, why_unlabelled=problem, columns=kept)
    split = replace(split, expects_labels=columns.label is not None)
    if "group" in cells:
        split = replace(split, groups=list(map(str, cells["group"].values)))
    if "weight" in cells:
        split = replace(split, weights=cells["weight"].values)
    if (
        not labels
        or (split := labels.label(split, schema.label_separator, is_first=not schema.remembered)).labels is None
    ):
        return split
    split = _without_unusable_rows(split)
    is_long = split.task.has_classes and not (split.label_separator or labels.has_lists or split.soft_labels)
    return with_a_row_for_each_text(split) if is_long else split


def _without_unusable_rows(split: Split) -> Split:
    if split.weights and (unweighted := split.weights.count(0)):
        if unweighted == len(split):
            raise InputError(f"Every row of {split.name} has the weight 0.")
        notice(f"Rows with the weight 0 are left out: {unweighted:,} of {split.name}.")
    elif None not in split.require_labels():
        return split
    labels, whole = split.require_labels(), Split(split.name, split.texts, None, split.pairs)
    weighted = [row for row in range(len(split)) if not split.weights or split.weights[row]]
    kept = split.take([row for row in weighted if labels[row] is not None])
    return replace(kept, all_rows=whole, unlabelled=whole.take([row for row in weighted if labels[row] is None]))
