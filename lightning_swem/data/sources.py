"""From whatever the user names as data to one table for each split."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning_swem.data.files import SUFFIXES, format_of, read_file
from lightning_swem.data.tables import Row, Table, table_from_columns
from lightning_swem.errors import InputError, listing
from lightning_swem.hub.downloads import fetch, is_repo_id

_SPLIT_NAMES = {
    "train": "train",
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    "test": "test",
    **dict.fromkeys(("unlabeled", "unlabelled", "unsupervised"), "unlabeled"),
}


def open_source(
    source: Any, labels: Iterable[Any] | None = None, *, other_splits: Mapping[str, str] | None = None
) -> dict[str, Table]:
    """The tables by split. A source that has no splits gives "train" alone.

    `other_splits` maps names that the source may use, beside the usual ones, to ours.
    """
    names = {**_SPLIT_NAMES, **(other_splits or {})}
    if labels is not None:
        if isinstance(source, str | os.PathLike) or isinstance(labels, str):
            raise InputError("labels goes with a list of texts; to choose a file's label column, use label=.")
        return {"train": table_from_columns("the data", {"text": source, "label": labels})}
    if isinstance(source, str | os.PathLike):
        if Path(source).is_dir():
            return _open_folder(Path(source), names)
        if is_repo_id(source):
            return open_source(
                load_hub_dataset(str(source), "give the path of a local file or folder"), other_splits=other_splits
            )
    elif isinstance(source, Mapping) and any(name in names for name in source):
        parts = {names[name]: part for name, part in source.items() if name in names}
        return {split: _open_table(part, f"the {split} split") for split, part in parts.items()}
    return {"train": _open_table(source, "the data")}


def with_unlabeled(tables: dict[str, Table], source: Any) -> dict[str, Table]:
    """The tables, with a file's or a list's texts as the unlabeled ones."""
    return tables if source is None else tables | {"unlabeled": _open_table(source, "the unlabeled texts")}


def name_of(source: Any) -> str:
    """What to call the data in cards and reports. They are shared, so it holds no local path."""
    if not isinstance(source, str | os.PathLike):
        return "data"
    return Path(source).absolute().name if Path(source).exists() else str(source)


def load_hub_dataset(repo_id: str, advice: str, config: str | None = None, revision: str | None = None) -> Any:
    """A DatasetDict, from the Hub or else from the cache of `datasets`."""

    def load(offline: bool) -> Any:
        import datasets

        # `load_dataset` has no argument for this, and without it retries for minutes before it looks in its cache.
        before = datasets.config.HF_HUB_OFFLINE
        datasets.config.HF_HUB_OFFLINE = before or offline
        try:
            return datasets.load_dataset(repo_id, config, revision=revision)
        finally:
            datasets.config.HF_HUB_OFFLINE = before

    splits = fetch(repo_id, "dataset", load, advice)
    if not any(name in _SPLIT_NAMES for name in splits):
        raise InputError(f"{repo_id} has no train, validation or test split, only {listing(splits)}.")
    return splits


def _open_folder(folder: Path, names: Mapping[str, str]) -> dict[str, Table]:
    paths: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        split = names.get(path.name.lower().partition(".")[0])
        if split and format_of(path) in SUFFIXES and paths.setdefault(split, path) != path:
            raise InputError(f"{folder} has two {split} files, {paths[split].name} and {path.name}; keep one.")
    if not paths:
        raise InputError(f"{folder} holds no train, validation or test file, such as train.csv or train.jsonl.")
    return {split: read_file(path) for split, path in paths.items()}


def _open_table(source: Any, name: str) -> Table:
    if isinstance(source, str | os.PathLike):
        if not Path(source).is_file():
            raise InputError(f"There is no file or folder at {source}.")
        return read_file(Path(source))
    if "datasets" in sys.modules and isinstance(source, sys.modules["datasets"].Dataset):
        return _open_dataset(source, name)
    if isinstance(source, Mapping) or (hasattr(source, "iloc") and hasattr(source, "columns")):
        return table_from_columns(name, source)
    rows = list(source) if isinstance(source, Iterable) else []
    if rows and all(isinstance(row, str) for row in rows):
        return table_from_columns(name, {"text": rows})
    if rows and all(isinstance(row, Mapping) for row in rows):
        return table_from_columns(name, {column: [row.get(column) for row in rows] for column in rows[0]})
    if rows and all(isinstance(row, tuple | list) and len(row) == 2 for row in rows):
        return table_from_columns(name, {"text": [row[0] for row in rows], "label": [row[1] for row in rows]})
    kinds = "a path, a Hub id, a Dataset, a DataFrame, or a list of texts, of dicts or of (text, label) pairs"
    raise InputError(f"Expected {kinds} as {name}, but got {listing([source])}.")


def _open_dataset(dataset: Any, name: str) -> Table:
    class_names = {column: kind.names for column, kind in dataset.features.items() if hasattr(kind, "names")}

    def select(columns: list[str]) -> Iterator[Row]:
        batch = dataset.with_format(None).select_columns(list(dict.fromkeys(columns)))[:]
        for column in batch.keys() & class_names.keys():
            names = dict(enumerate(class_names[column]))  # -1 marks a row without a label
            batch[column] = [names.get(index) for index in batch[column]]
        return table_from_columns(name, batch).select(columns)

    return Table(name, dataset.column_names, select, unit="Index", class_names=class_names)
