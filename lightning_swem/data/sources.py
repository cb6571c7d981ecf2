"""From whatever the user names as data to one table for each split."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning_swem.artifact.names import DatasetName, source_name
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice
from lightning_swem.data.folders import folder_parts, is_saved_dataset, split_of
from lightning_swem.data.hub_datasets import hub_parts
from lightning_swem.data.paths import are_paths, expanded
from lightning_swem.data.readers.class_folders import read_class_folders
from lightning_swem.data.readers.columnar import arrow_table, dataset_table
from lightning_swem.data.readers.files import is_blank, read_file
from lightning_swem.data.shards import joined, name_of_several
from lightning_swem.data.tables import Reading, Table, table_from_columns

SPLIT_NAMES = {
    "train": "train",
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    "test": "test",
    **dict.fromkeys(("unlabeled", "unlabelled", "unsupervised"), "unlabeled"),
}
_AS_DETECTED = Reading()


def open_source(
    source: Any,
    labels: Iterable[Any] | None = None,
    *,
    reading: Reading = _AS_DETECTED,
    other_splits: Mapping[str, str] | None = None,
    only: str | None = None,
    pairs: bool = False,
) -> dict[str, Table]:
    """The tables by split. A source that has no splits gives "train" alone.

    Args:
        other_splits: Maps names that the source may use, beside the usual ones, to ours.
        only: The one split to open, if the source has several. Either way it is the result's only key. Files that are
            named, or that a glob matches, are all read as that split, whatever they are called.
        pairs: Whether plain lines hold two texts each.
    """
    names = {**SPLIT_NAMES, **(other_splits or {})}
    if labels is not None:
        if are_paths(source) or isinstance(labels, str):
            raise InputError("labels goes with a list of texts; to choose a file's label column, use label=.")
        return {"train": table_from_columns("the data", {"text": source, "label": labels}, has_own_names=False)}
    if on_hub := DatasetName.parse(source):
        parts = hub_parts(on_hub, names, only)
    elif are_paths(source):
        paths = {only: _paths_for(only, source, names)} if only else _paths_by_split(source, names)
        return {split: _open_paths(its, reading, pairs) for split, its in paths.items()}
    else:
        parts = {names[key]: its for key, its in source.items() if key in names} if isinstance(source, Mapping) else {}
    if not parts:
        return {only or "train": _open_table(source, "the data", reading, only or "train")}
    if only is not None and only not in parts:
        raise InputError(f"{source} has no {only} split, only {listing(parts)}; name one file instead.")
    wanted = {split: part for split, part in parts.items() if only in (None, split)}
    return {split: _open_table(part, f"the {split} split", reading, split) for split, part in wanted.items()}


def with_unlabeled(tables: dict[str, Table], source: Any, reading: Reading) -> dict[str, Table]:
    """The tables, with the texts of files or of a list as the unlabeled ones."""
    if source is None:
        return tables
    reading = Reading(encoding=reading.encoding, expected=reading.expected, needs_columns=False)
    return tables | {"unlabeled": _open_table(source, "the unlabeled texts", reading, "unlabeled")}


def files_of(source: Any) -> dict[str, list[Path]] | None:
    """By split, what `open_source` would read, if that is only ordinary files."""
    if DatasetName.parse(source) or not are_paths(source):
        return None
    found = _paths_by_split(source, SPLIT_NAMES)
    return found if all(path.is_file() for paths in found.values() for path in paths) else None


def name_of(source: Any) -> str:
    """What to call the data in cards and reports. They are shared, so it holds no local path."""
    if isinstance(source, str | os.PathLike):
        return source_name(source)
    return name_of_several(list(map(source_name, source))) if are_paths(source) else "data"


def _paths_by_split(source: Any, names: Mapping[str, str]) -> dict[str, list[Path]]:
    """Files that are called after different splits stay apart, or else `data/*` would train on the test rows."""
    given, found = expanded(source), dict[str, list[Path]]()
    for path in given:
        for split, paths in (folder_parts(path, names) if path.is_dir() else {split_of(path, names): [path]}).items():
            found.setdefault(split or "train", []).extend(paths)
    if all(map(Path.is_dir, given)):
        return found
    if len(found) == 1:
        return {"train": found.popitem()[1]}
    splits = ", ".join(f"{len(paths):,} for {split}" for split, paths in found.items())
    notice(f"The files are taken for the splits that they are called after: {splits}.")
    return found


def _paths_for(split: str, source: Any, names: Mapping[str, str], fewest_classes: int = 2) -> list[Path]:
    """Every file that is named, and of a folder that split or else its only one."""

    def of_folder(folder: Path) -> list[Path]:
        if split in (parts := folder_parts(folder, names, fewest_classes)):
            return parts[split]
        if len(parts) > 1:
            parts.pop("unlabeled", None)
        if len(parts) > 1:
            advice = "name one file instead, or a pattern for its shards"
            raise InputError(f"{folder} has no {split} split, only {listing(parts)}; {advice}.")
        other, paths = parts.popitem()
        if other is not None:
            notice(f"{folder} has no {split} split, so its {other} split is read.")
        return paths

    given = expanded(source)
    if len(called := {split_of(path, names) for path in given if not path.is_dir()} - {None}) > 1:
        notice(f"The files are called after several splits, {listing(sorted(map(str, called)))}, and all are read.")
    return [file for path in given for file in (of_folder(path) if path.is_dir() else [path])]


def _open_paths(paths: list[Path], reading: Reading, pairs: bool = False) -> Table:
    def opened(path: Path) -> Table:
        if is_saved_dataset(path):
            import datasets

            return dataset_table(datasets.load_from_disk(str(path)), str(path))
        return read_class_folders(path, reading) if path.is_dir() else read_file(path, reading, pairs=pairs)

    # A job that cuts or filters data may well leave a shard with nothing in it.
    filled = [path for path in paths if len(paths) == 1 or not is_blank(path)]
    return joined(list(map(opened, filled or paths[:1])))


def _open_table(source: Any, name: str, reading: Reading, split: str) -> Table:
    """`split` is the one to take, if the source is a folder of several."""
    if are_paths(source):
        return _open_paths(_paths_for(split, source, SPLIT_NAMES, fewest_classes=1), reading)
    if "datasets" in sys.modules and isinstance(source, sys.modules["datasets"].Dataset):
        return dataset_table(source, name)
    if isinstance(source, Mapping) or (hasattr(source, "iloc") and hasattr(source, "columns")):
        return table_from_columns(name, source)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        return arrow_table(source, name)
    rows = source.to_pylist() if hasattr(source, "to_pylist") else list(source) if isinstance(source, Iterable) else []
    if rows and isinstance(rows[0], str):
        return table_from_columns(name, {"text": rows}, has_own_names=False)
    if rows and all(isinstance(row, Mapping) for row in rows):
        return table_from_columns(name, {column: [row.get(column) for row in rows] for column in rows[0]})
    if rows and all(isinstance(row, tuple | list) and len(row) == 2 for row in rows):
        texts, labels = zip(*rows, strict=True)
        return table_from_columns(name, {"text": texts, "label": labels}, has_own_names=False)
    kinds = "a path, a Hub id, a Dataset, a DataFrame, or a list of texts, of dicts or of (text, label) pairs"
    raise InputError(f"Expected {kinds} as {name}, but got {listing([source])}.")
