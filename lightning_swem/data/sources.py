"""Opens whatever the user names as data, and gives one table for each split."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning_swem.artifact.hub import DatasetName, source_name
from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import RowNotices, notice
from lightning_swem.data.hub_datasets import hub_parts
from lightning_swem.data.paths import (
    Paths,
    SplitNames,
    are_paths,
    class_files,
    expand_globs,
    find_splits,
    is_saved_dataset,
    is_unlabelled_folder,
    list_visible,
    split_of,
)
from lightning_swem.data.readers.files import TABLE_SUFFIXES, is_blank, read_file
from lightning_swem.data.readers.source import Source, suffix_of
from lightning_swem.data.tables import (
    Column,
    Reading,
    Record,
    Rows,
    Table,
    long_text_error,
    table_from_columns,
    table_from_records,
)

SPLIT_NAMES = {
    "train": "train",
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    "test": "test",
    **dict.fromkeys(("unlabeled", "unlabelled", "unsupervised"), "unlabeled"),
}
_AS_DETECTED = Reading()
_SHARD_STRIDE = 1 << 40  # a row's number is its shard's index times this, plus its number within the shard


def open_source(
    source: object,
    labels: Iterable[object] | None = None,
    *,
    reading: Reading = _AS_DETECTED,
    other_splits: SplitNames | None = None,
    only: str | None = None,
) -> dict[str, Table]:
    """Return the tables by split. A source that has no splits gives "train" alone.

    Args:
        other_splits: Maps names that the source may use, beside the usual ones, to ours.
        only: The one split to open of paths or a Hub dataset, which is then the result's only key. Files that are
            named, or that a glob matches, are all read as that split, whatever they are called.
    """
    names = {**SPLIT_NAMES, **(other_splits or {})}
    if labels is not None:
        if are_paths(source) or isinstance(labels, str):
            raise InputError("labels goes with a list of texts; to choose a file's label column, use label=.")
        return {"train": table_from_columns("the data", {"text": source, "label": labels}, has_own_names=False)}
    parts = {}
    if hub_name := DatasetName.parse(source):
        parts = hub_parts(hub_name, names, only)
    elif are_paths(source):
        by_split = {only: _paths_for(only, source, names)} if only else paths_by_split(source, names)
        return {split: _open_paths(paths, reading) for split, paths in by_split.items()}
    elif isinstance(source, Mapping):
        parts = {names[key]: part for key, part in source.items() if key in names}
    if not parts:
        return {"train": _open_table(source, "the data", reading, "train")}
    return {split: _open_table(part, f"the {split} split", reading, split) for split, part in parts.items()}


def with_unlabeled(tables: dict[str, Table], source: object, reading: Reading) -> dict[str, Table]:
    """Return the tables, with the texts of `source` as the unlabeled split."""
    if source is None:
        return tables
    reading = Reading(encoding=reading.encoding, expected=reading.expected, needs_columns=False)
    return tables | {"unlabeled": _open_table(source, "the unlabeled texts", reading, "unlabeled")}


def name_of(source: object) -> str:
    """Return what to call the data in cards and report. They are shared, so it holds no local path."""
    if isinstance(source, str | os.PathLike):
        return source_name(source)
    return _name_of_several(list(map(source_name, source))) if are_paths(source) else "data"  # type: ignore[arg-type]


def _name_of_several(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1:,} more"


def paths_by_split(source: Paths, names: SplitNames = SPLIT_NAMES, min_classes: int = 2) -> dict[str, list[Path]]:
    """Keep files that are called after different splits apart, or else `data/*` would train on the test rows."""
    given = expand_globs(source)
    found: dict[str, list[Path]] = {}
    for path in given:
        splits = find_splits(path, names, min_classes) if path.is_dir() else {split_of(path, names): [path]}
        for split, paths in splits.items():
            found.setdefault(split or "train", []).extend(paths)
    if all(map(Path.is_dir, given)):
        return found
    if len(found) == 1:
        return {"train": found.popitem()[1]}
    counts = ", ".join(f"{len(paths):,} for {split}" for split, paths in found.items())
    notice(f"The files are taken for the splits that they are called after: {counts}.")
    return found


def _paths_for(split: str, source: Paths, names: SplitNames, min_classes: int = 2) -> list[Path]:
    """Return every file that is named, and from each folder that split or else its only one."""

    def paths_in(folder: Path) -> list[Path]:
        splits = find_splits(folder, names, min_classes)
        if split in splits:
            return splits[split]
        if len(splits) > 1:
            splits.pop("unlabeled", None)
        if len(splits) > 1:
            advice = "name one file instead, or a pattern for its shards"
            raise InputError(f"{folder} has no {split} split, only {listing(splits)}; {advice}.")
        other, paths = splits.popitem()
        if other is not None:
            notice(f"{folder} has no {split} split, so its {other} split is read.")
        return paths

    given = expand_globs(source)
    named_splits = {split_of(path, names) for path in given if not path.is_dir()} - {None}
    if len(named_splits) > 1:
        notice(
            f"The files are called after several splits, {listing(sorted(named_splits, key=str))}, and all are read."
        )
    return [file for path in given for file in (paths_in(path) if path.is_dir() else [path])]


def _open_paths(paths: list[Path], reading: Reading) -> Table:
    def open_path(path: Path) -> Table:
        if is_saved_dataset(path):
            import datasets

            return _open_table(datasets.load_from_disk(str(path)), str(path), reading, "train")
        return _read_class_folders(path, reading) if path.is_dir() else read_file(path, reading)

    if len(paths) > 1:  # a job that cuts or filters data may well leave a shard with nothing in it
        paths = [path for path in paths if not is_blank(path)] or paths[:1]
    shards = list(map(open_path, paths))
    return shards[0] if len(shards) == 1 else _concatenate(shards)


def _open_table(source: Any, name: str, reading: Reading, split: str) -> Table:
    """Open one table of any kind. `split` is the one to take if the source is a folder of several."""
    if are_paths(source):
        return _open_paths(_paths_for(split, source, SPLIT_NAMES, min_classes=1), reading)
    if isinstance(source, Mapping) or (hasattr(source, "iloc") and hasattr(source, "columns")):
        return table_from_columns(name, source)
    is_dataset = "datasets" in sys.modules and isinstance(source, sys.modules["datasets"].Dataset)
    if is_dataset or (hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema")):
        from lightning_swem.data.readers import columnar

        return columnar.dataset_table(source, name) if is_dataset else columnar.arrow_table(source, name)

    rows = source.to_pylist() if hasattr(source, "to_pylist") else source
    rows = list(rows) if isinstance(rows, Iterable) else []
    if rows and isinstance(rows[0], str):
        return table_from_columns(name, {"text": rows}, has_own_names=False)
    if rows and all(isinstance(row, Mapping) for row in rows):
        return table_from_columns(name, {column: [row.get(column) for row in rows] for column in rows[0]})
    if rows and all(isinstance(row, tuple | list) and len(row) == 2 for row in rows):
        texts, labels = zip(*rows, strict=True)
        return table_from_columns(name, {"text": texts, "label": labels}, has_own_names=False)
    kinds = "a path, a Hub id, a Dataset, a DataFrame, or a list of texts, of dicts or of (text, label) pairs"
    raise InputError(f"Expected {kinds} as {name}, but got {listing([source])}.")


def _read_class_folders(folder: Path, reading: Reading) -> Table:
    """Read a folder for each class. The columns are the `text`, the `label`, and the file's `path` within `folder`."""
    labels = class_files(folder)
    for file in labels:
        if suffix_of(file.name) in TABLE_SUFFIXES:
            raise InputError(
                f"In a folder for each class, each file is one text, but {file} is a table; name one file."
            )
    children = list_visible(folder)
    for child in filter(is_unlabelled_folder, children):
        notice(f"{child} is taken for unlabeled texts; if it is a class, rename it.")
    loose_files = sum(map(Path.is_file, children))
    if loose_files and not is_unlabelled_folder(folder):
        notice(f"{folder} has a folder for each class, so the files beside them ({loose_files:,}) are not read.")
    notices = RowNotices(str(folder), "File")

    def read_text(number: int, file: Path) -> str:
        lines = []
        size = 0
        try:
            for line in Source(file, reading).lines():
                lines.append(line)
                size += len(line)
                if size > limits.TEXT_CHARACTERS:
                    raise long_text_error(notices, number)
        except InputError as error:
            if not reading.is_lenient:
                raise
            notices.add(number, f"is read as an empty text: {str(error).rstrip('.')}")
            return ""
        return "".join(lines)

    def records() -> Iterator[tuple[int, Record]]:
        for number, (file, label) in enumerate(labels.items(), 1):
            yield number, {"text": read_text(number, file), "label": label, "path": file.relative_to(folder).as_posix()}

    return table_from_records(notices, ["text", "label", "path"], records, class_column="label")


def _concatenate(shards: list[Table]) -> Table:
    """Make one table of the shards' rows in turn. Their formats may differ, and so may the order of their columns."""

    def read(columns: list[str]) -> Rows:
        for index, shard in enumerate(shards):
            names = list(map(shard.find_name, columns))
            present = [name for name in names if name is not None]
            for number, values in shard.select(present or shard.columns[:1]):
                if len(present) < len(names):
                    cells = iter(values)
                    values = [None if name is None else next(cells) for name in names]
                yield index * _SHARD_STRIDE + number, values

    first = shards[0]
    later_columns = dict.fromkeys(name for shard in shards for name in shard.columns if first.find_name(name) is None)
    class_names: dict[str, list[str]] = {}
    for shard in shards:
        for column, names in shard.class_names.items():
            class_names[column] = list(dict.fromkeys(class_names.get(column, []) + names))
    return _ShardedTable(
        _ShardNotices(shards),
        [*first.columns, *later_columns],
        read,
        class_names,
        has_own_names=any(shard.has_own_names for shard in shards),
    )


class _ShardedTable(Table):
    notices: "_ShardNotices"

    def require(self, column: Column, role: str) -> str:
        """Require the column of every shard, unless it was made by unwrapping an annotation tool's export."""
        name = super().require(column, role)
        shards = self.notices.shards
        lacking = [shard for shard in shards if shard.find_name(name) is None]
        if 0 < len(lacking) < len(shards) and self.questions is None:
            problem = f"{lacking[0].name} has no column {name!r}, only {listing(lacking[0].columns)}"
            raise InputError(f"{problem}; every shard needs the column of the {role}.")
        return name


class _ShardNotices(RowNotices):
    """Names a row by its shard and its place there."""

    def __init__(self, shards: list[Table]) -> None:
        super().__init__(_name_of_several([shard.name for shard in shards]))
        self.shards = shards

    def place(self, number: int) -> str:
        index, number = divmod(number, _SHARD_STRIDE)
        return self.shards[index].notices.place(number)

    def sum_up(self) -> None:
        for shard in self.shards:
            shard.notices.sum_up()
        super().sum_up()
