"""Turns tables into splits, row by row. A row is never left out or changed without a notice."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations, islice

from lightning_swem.artifact.config import Config
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import is_missing
from lightning_swem.core.notices import notice, progress
from lightning_swem.data.annotations import unwrap_annotations
from lightning_swem.data.features import fit_template
from lightning_swem.data.guessing import Remembered, label_columns, text_columns
from lightning_swem.data.labels import LabelColumn, ValueColumn, merge_long_form
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Cells, Columns, Table, flag_for, is_list
from lightning_swem.data.texts import TextCollector
from lightning_swem.data.times import parse_times
from lightning_swem.modeling.records import Template
from lightning_swem.tasks import Task

Roles = dict[str, list[str]]  # the names of the columns, by role
_ROWS_PER_UPDATE = 1024  # of the progress bar
_CHECKED_ROWS = 20


@dataclass(frozen=True)
class Schema:
    """Says what to make of a table. The task and the remembered columns come from the training rows or a model."""

    columns: Columns = field(default_factory=Columns)
    task: Task | None = None
    label_separator: str | None = None
    remembered: Remembered = field(default_factory=dict)
    has_pairs: bool | None = None
    needs_labels: bool = False  # then their absence is raised before the rows are read
    has_teacher: bool = False  # which labels pairs as pairs, and any training row that has no label
    hierarchy: str | None = None  # what stands between the levels of a label that is a path
    day_first: bool | None = None  # in the dates of the time column
    template: dict | None = None  # by which records become strings
    fits_template: bool = True  # False once the training rows or a model have settled that
    keeps_positions: bool = False  # whether a split is to know its rows' places in the table

    def for_model(self, config: Config | None) -> "Schema":
        """Return the schema for data that a model with this config is to read. An embedder's changes nothing."""
        if config is None or config.is_embedder:
            return self
        if self.task is not None and self.task != config.task:
            raise InputError(f"The model's task is {config.task.name}, not {self.task.name}.")
        separator = self.label_separator or config.label_separator
        schema = replace(self, task=config.task, label_separator=separator, remembered=config.columns or {})
        if config.id2label is None:  # the config of a module that has no model yet
            return schema
        if self.columns.features is not None and not (config.template and config.template["features"]):
            raise InputError("The saved model reads no features, so it takes no --features (features=).")
        if self.hierarchy not in (None, config.hierarchy):
            raise InputError("The saved model has its hierarchy already, so that can no longer be chosen.")
        return replace(schema, template=config.template, fits_template=False, hierarchy=config.hierarchy)

    def feature_columns(self, table: Table) -> list[str]:
        """Return the columns of the features. Plain texts need none."""
        known = [feature["name"] for feature in self.template["features"]] if self.template else []
        if self.columns.features is not None:
            names = table.require_all(self.columns.features, "features")
            if known and len(names) != len(known):
                raise InputError(f"The model reads the features {listing(known)}, not {listing(names)}.")
            return names
        if known and len(table.columns) == 1:
            notice(f"{table.name} has only texts, so the model goes without {listing(known)}.")
            return []
        if missing := [name for name in known if table.find(name) is None]:
            raise InputError(f"{table.name} has no column {listing(missing)}, which the model reads; it may be blank.")
        return table.require_all(known, "features")

    def text_roles(self, table: Table, taken: Sequence[str] = ()) -> Roles:
        """Return the columns of the text and of any pair. A guess passes over those that are `taken`."""
        is_pair_given = self.columns.text_pair is not None
        pair_column = table.find_name("text_pair")
        may_be_pairs = self.has_pairs is None and not is_pair_given and not pair_column
        roles = {"text": text_columns(table, self.columns, self.remembered, taken=taken, may_be_pairs=may_be_pairs)}
        has_pairs = self.has_pairs
        if has_pairs is None:
            has_pairs = is_pair_given or pair_column not in (None, *roles["text"])
        if has_pairs:
            roles["text_pair"] = text_columns(table, self.columns, self.remembered, "text_pair")
        if table.has_own_names:
            for role, names in roles.items():
                for name in names:
                    _check_holds_texts(table, role, name)
        return roles


def _check_holds_texts(table: Table, role: str, name: str) -> None:
    """Refuse a column of objects or lists, which may hold a class's examples, a pair or tokens."""
    cells = [values[0] for _, values in islice(table.select([name]), _CHECKED_ROWS)]
    if sum(isinstance(cell, Mapping) for cell in cells) > len(cells) / 2:
        raise InputError(f"The column {name!r} of {table.name} holds objects, not texts; {table.choices(role)}.")
    if sum(map(is_list, cells)) > len(cells) / 2:
        advice = f"give each text a row of its own, or name another column with {flag_for(role)}"
        raise InputError(f"The column {name!r} of {table.name} holds lists, not texts; {advice}.")


def text_rows(
    table: Table,
    roles: Roles,
    others: Sequence[str] = (),
    title: str | None = "Reading",
    needs_texts: bool = False,
    *,
    template: Template | None = None,
    features: Sequence[str] = (),
) -> Iterator[tuple[list[str], int, Cells]]:
    """Yield each row's text or two, its number, and its values in the `others` columns.

    Args:
        title: That of the progress bar, if one is wanted.
        needs_texts: Whether a row that lacks a text gives none, rather than an empty one.
        features: The columns that the `template` is to add to the text.
    """
    names = list(chain(*roles.values()))
    boundary = len(roles["text"])
    end = len(names)
    first_other = end + len(features)
    spans = [slice(boundary), slice(boundary, end)][: len(roles)]
    with progress(title) as bar:
        for count, (number, values) in enumerate(table.select([*names, *features, *others]), 1):
            texts: list[str] = []
            for span in spans:
                cells = values[span]
                if needs_texts and type(cells[0]) is not str and all(map(is_missing, cells)):
                    table.notices.add(number, f"has no text in {listing(names[span])}, so it gets no answer")
                    texts = []
                    break
                texts.append(table.text(number, cells, template))
            if template and texts:
                texts[0] += template.render_features(values[end:first_other])
            yield texts, number, values[first_other:]
            if not count % _ROWS_PER_UPDATE:
                bar.update(_ROWS_PER_UPDATE)
    table.notices.sum_up()


def read_splits(tables: dict[str, Table], schema: Schema) -> dict[str, Split]:
    """Read the other splits as the training split was read. Alone, the unlabeled one is the training split."""
    tables = {name: unwrap_annotations(table) for name, table in tables.items()}
    if schema.has_pairs is None and schema.columns.text is None:
        deciding = [table for name, table in tables.items() if name != "unlabeled" or schema.has_teacher]
        schema = replace(schema, has_pairs=any(table.find_name("text_pair") for table in deciding) or None)
    unlabeled = tables.pop("unlabeled", None)
    splits: dict[str, Split] = {}
    for name in sorted(tables, key=lambda name: name != "train"):
        table = tables[name]
        columns = _columns_of(name, table, schema.columns)
        split = read_split(table, replace(schema, columns=columns, has_teacher=schema.has_teacher and name == "train"))
        if not splits:
            schema = replace(schema, remembered=split.columns, has_pairs=split.pairs is not None, needs_labels=False)
            schema = replace(schema, template=split.template, fits_template=False)
            if split.labels:
                schema = replace(
                    schema, task=split.task, label_separator=split.label_separator, hierarchy=split.hierarchy
                )
        splits[name] = split
    if unlabeled:
        splits["unlabeled" if "train" in splits else "train"] = _read_unlabeled(unlabeled, schema)
    return splits


def _columns_of(split: str, table: Table, columns: Columns) -> Columns:
    """Leave out the columns that this split has no use for, or may lack."""
    if split == "train":
        return columns
    is_test = split != "validation"
    return replace(
        columns,
        weight=None if is_test else table.find(columns.weight or ""),
        group=table.find(str(columns.group)) if is_test and columns.group is not None else columns.group,
        time=None if columns.time is None else table.find(columns.time),
    )


def _read_unlabeled(table: Table, schema: Schema) -> Split:
    """Read the texts one by one, unless a teacher is to label them as pairs. Any labels are ignored."""
    is_text_only = table.columns == ["text"]  # a list, or plain lines
    columns = Columns() if is_text_only else schema.columns
    has_pairs = schema.has_pairs
    if not schema.has_teacher:
        has_pairs = bool(has_pairs and table.find(columns.given().get("text_pair", "text_pair")))
    if has_pairs and len(table.columns) < 2:
        problem = "The data has pairs of texts, so the teacher needs pairs too"
        raise InputError(f"{problem}, but {table.name} has one column.")
    roles = replace(schema, columns=columns, has_pairs=has_pairs).text_roles(table)
    split = _read_texts(table, replace(schema, columns=columns), roles, [], lambda number, values: None)
    if split.pairs is not None and not schema.has_teacher:
        split = replace(split, texts=split.sides(), pairs=None)
    problem = f"{table.name} has no labels, and there is no train split."
    keeps_columns = not is_text_only and (schema.has_teacher or not has_pairs)
    return replace(split, why_unlabelled=problem, columns=roles if keeps_columns else {})


def _read_texts(
    table: Table, schema: Schema, roles: Roles, others: list[str], take_others: Callable[[int, Cells], None]
) -> Split:
    """Return the rows without labels, and pass on each one's number and its values in the `others` columns.

    A new model gets a template if it has several text columns or any features, unless it reads pairs.
    """
    features = {name: ValueColumn(table, "feature", [name]) for name in schema.feature_columns(table)}
    if features and len(roles) > 1:
        raise InputError("A pair model reads no --features (features=); join those columns to --text.")
    is_new = schema.fits_template and len(roles) == 1 and bool(features or roles["text"][1:])
    definition = {"texts": roles["text"], "features": []} if is_new else schema.template
    template = Template(definition) if definition else None
    collectors = [TextCollector() for _ in roles]
    for sides, number, values in text_rows(table, roles, [*others, *features], template=template):
        for collector, text in zip(collectors, sides, strict=True):
            collector.append(text)
        take_others(number, values[: len(others)])
        for column, value in zip(features.values(), values[len(others) :], strict=True):
            column.add(number, value)
    texts, *pairs = map(TextCollector.finish, collectors)

    cells = {name: column.values for name, column in features.items()}
    if is_new:
        definition = fit_template(roles["text"], cells, texts)
    if definition and features:
        render = Template(definition).render_features
        collector = TextCollector()
        for text, *values in zip(texts, *cells.values(), strict=True):
            collector.append(text + render(values))
        texts = collector.finish()
    return Split(table.name, texts, None, pairs[0] if pairs else None, template=definition)


def read_split(table: Table, schema: Schema) -> Split:
    """Read the whole table. It may have no label column, or an empty one."""
    features = schema.feature_columns(table) if len(table.columns) > 1 else []
    text_roles = schema.text_roles(table, features)
    given = schema.columns.given()
    extra_roles = {
        role: [table.require(given[role], role)] for role in ("group", "weight", "time", "by") if role in given
    }
    label_role = {}
    problem = ""
    try:
        taken = [name for role, names in (text_roles | extra_roles).items() if role != "by" for name in names]
        label_role["label"] = label_columns(table, schema.columns, schema.remembered, taken + features, schema.task)
    except InputError as error:
        if schema.needs_labels:
            raise
        problem = str(error)
    roles = text_roles | extra_roles | label_role
    for one, other in combinations(roles, 2):
        if roles[one] == roles[other] and {"group", "by"}.isdisjoint(
            (one, other)
        ):  # a question's text may well be its group
            raise InputError(f"The column {roles[one][0]!r} of {table.name} cannot be both the {one} and the {other}.")

    if leaks := set(features).intersection(roles.get("label", ())):
        raise InputError(f"The column {listing(leaks)} of {table.name} cannot be both the label and a feature.")
    extras = {role: ValueColumn(table, role, names) for role, names in extra_roles.items()}
    labels = (
        LabelColumn(table, roles["label"], schema.task, schema.has_teacher, schema.hierarchy) if label_role else None
    )

    def take_others(number: int, values: Cells) -> None:
        for column, value in zip(extras.values(), values, strict=False):
            column.add(number, value)
        if labels:
            labels.add_row(number, values[len(extras) :])

    split = _read_texts(
        table, schema, text_roles, list(chain(*extra_roles.values(), *label_role.values())), take_others
    )
    split = replace(
        split,
        why_unlabelled=problem,
        columns=text_roles | label_role,
        expects_labels="label" in given,
        groups=list(map(str, extras["group"].values)) if "group" in extras else None,
        weights=extras["weight"].values if "weight" in extras else None,
        times=parse_times(extras["time"].values, table.name, schema.day_first) if "time" in extras else None,
        slices=extras["by"].values if "by" in extras else None,
        positions=list(range(len(split))) if schema.keeps_positions else None,
    )
    if not labels:
        return split
    if not split:
        raise InputError(f"{table.name} has no rows.")
    split = labels.label(split, schema.label_separator, is_first=not schema.remembered)
    if split.labels is None:
        return split
    split = _drop_unusable_rows(split)
    may_be_long_form = split.task.has_classes and not (split.label_separator or labels.has_lists or split.soft_labels)
    return merge_long_form(split) if may_be_long_form else split


def _drop_unusable_rows(split: Split) -> Split:
    """Leave out the rows without a label or with the weight 0, and keep them in `all_rows`."""
    labels = split.require_labels()
    zero_weights = split.weights.count(0) if split.weights else 0
    if zero_weights == len(split):
        raise InputError(f"Every row of {split.name} has the weight 0.")
    if zero_weights:
        notice(f"Rows with the weight 0 are left out: {zero_weights:,} of {split.name}.")
    elif None not in labels:
        return split
    all_rows = split.without_labels()
    weighted = [row for row in range(len(split)) if not split.weights or split.weights[row]]
    kept = split.take([row for row in weighted if labels[row] is not None])
    return replace(kept, all_rows=all_rows, unlabelled=all_rows.take([row for row in weighted if labels[row] is None]))
