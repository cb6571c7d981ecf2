"""From whatever the user names as data to one table for each split."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning_swem.artifact.names import DatasetName, source_name
from lightning_swem.base.errors import InputError, listing
from lightning_swem.data.hub_datasets import hub_parts
from lightning_swem.data.readers.class_folders import read_class_folders, visible
from lightning_swem.data.readers.columnar import arrow_table, dataset_table
from lightning_swem.data.readers.files import TABLE_SUFFIXES, read_file
from lightning_swem.data.readers.source import suffix_of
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
) -> dict[str, Table]:
    """The tables by split. A source that has no splits gives "train" alone.

    Args:
        other_splits: Maps names that the source may use, beside the usual ones, to ours.
        only: The one split to open, if the source has splits. Either way it is the result's only key.
    """
    names = {**SPLIT_NAMES, **(other_splits or {})}
    if labels is not None:
        if isinstance(source, str | os.PathLike) or isinstance(labels, str):
            raise InputError("labels goes with a list of texts; to choose a file's label column, use label=.")
        return {"train": table_from_columns("the data", {"text": source, "label": labels})}
    on_hub = DatasetName.parse(source)
    parts = hub_parts(on_hub, names, only) if on_hub else _parts(source, names)
    if not parts:
        return {only or "train": _open_table(source, "the data", reading)}
    if only is not None and only not in parts:
        raise InputError(f"{source} has no {only} split, only {listing(parts)}; name one file instead.")
    wanted = {split: part for split, part in parts.items() if only in (None, split)}
    return {split: _open_table(part, f"the {split} split", reading) for split, part in wanted.items()}


def with_unlabeled(tables: dict[str, Table], source: Any, reading: Reading) -> dict[str, Table]:
    """The tables, with a file's or a list's texts as the unlabeled ones."""
    if source is None:
        return tables
    reading = Reading(encoding=reading.encoding, expected=reading.expected, needs_columns=False)
    return tables | {"unlabeled": _open_table(source, "the unlabeled texts", reading)}


def name_of(source: Any) -> str:
    """What to call the data in cards and reports. They are shared, so it holds no local path."""
    return source_name(source) if isinstance(source, str | os.PathLike) else "data"


def _parts(source: Any, names: Mapping[str, str]) -> dict[str, Any]:
    """What the source has for each split, if it has splits."""
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        return folder_parts(Path(source), names)
    return {names[name]: part for name, part in source.items() if name in names} if isinstance(source, Mapping) else {}


def folder_parts(folder: Path, names: Mapping[str, str]) -> dict[str, Any]:
    paths: dict[str, Path] = {}
    for path in visible(folder):
        if (split := _split_of(path, names)) and paths.setdefault(split, path) != path:
            raise InputError(f"{folder} has two {split} files, {paths[split].name} and {path.name}; keep one.")
    if not paths and not is_saved_dataset(folder) and sum(path.is_dir() for path in visible(folder)) < 2:
        example = "such as train.csv, and no folder for each class"
        raise InputError(f"{folder} holds no train, validation or test file, {example}.")
    return paths


def _split_of(path: Path, names: Mapping[str, str]) -> str | None:
    """That of train.csv, of fastText's cooking.train, or of a folder train/ with a folder for each class."""
    name = path.name.lower()
    if path.is_dir():
        return names.get(name) if is_saved_dataset(path) or any(map(Path.is_dir, visible(path))) else None
    if (suffix := suffix_of(name)) in (*TABLE_SUFFIXES, ".txt", ""):
        return names.get(re.sub("-0+-of-0*1$", "", name.partition(".")[0]))  # the Hub's name for a lone shard
    return names.get(suffix[1:])


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def _open_table(source: Any, name: str, reading: Reading) -> Table:
    if isinstance(source, str | os.PathLike):
        if not is_saved_dataset(path := Path(source)):
            return read_class_folders(path, reading) if path.is_dir() else read_file(path, reading)
        import datasets

        source = datasets.load_from_disk(str(path))
    if "datasets" in sys.modules and isinstance(source, sys.modules["datasets"].Dataset):
        return dataset_table(source, name)
    if isinstance(source, Mapping) or (hasattr(source, "iloc") and hasattr(source, "columns")):
        return table_from_columns(name, source)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "schema"):
        return arrow_table(source, name)
    rows = source.to_pylist() if hasattr(source, "to_pylist") else list(source) if isinstance(source, Iterable) else []
    if rows and isinstance(rows[0], str):
        return table_from_columns(name, {"text": rows})
    if rows and all(isinstance(row, Mapping) for row in rows):
        return table_from_columns(name, {column: [row.get(column) for row in rows] for column in rows[0]})
    if rows and all(isinstance(row, tuple | list) and len(row) == 2 for row in rows):
        return table_from_columns(name, {"text": [row[0] for row in rows], "label": [row[1] for row in rows]})
    kinds = "a path, a Hub id, a Dataset, a DataFrame, or a list of texts, of dicts or of (text, label) pairs"
    raise InputError(f"Expected {kinds} as {name}, but got {listing([source])}.")
