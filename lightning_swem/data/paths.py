"""Finds the data files that globs, lists and folders stand for, and the split that each file belongs to."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeGuard

from lightning_swem.artifact.folder import holds_model
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.data.readers.files import TABLE_SUFFIXES, is_data_file
from lightning_swem.data.readers.source import suffix_of

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
SplitNames = Mapping[str, str]  # our name of a split, by each name that a source may give it
SplitPaths = dict[str | None, list[Path]]  # by split; the paths under None are of no named split

_CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
_COMPANION = re.compile(r"(readme|licen[cs]e)(\.\w+)?|(dataset_infos?|metadata|state|stats)\.json", re.IGNORECASE)
# As in train-00002-of-00008.parquet, which the Hub once gave a hash too, train_2.csv or train.02.jsonl.gz.
_SHARD = re.compile(r"(?P<split>.+?)[-_.](?P<number>[0-9]+)(?:[-_]of[-_](?P<count>[0-9]+)(?:-[0-9a-f]+)?)?(?:\.|$)")


def are_paths(source: object) -> TypeGuard[Paths]:
    """Return whether it is a path or several. Several must be `os.PathLike`, since a list of strings holds texts."""
    if isinstance(source, list | tuple):
        return bool(source) and all(isinstance(item, os.PathLike) for item in source)
    return isinstance(source, str | os.PathLike)


def expand_globs(source: Paths) -> list[Path]:
    """Return the paths in the order given, with each glob's matches in its place. Not every shell does that for us."""
    given = [source] if isinstance(source, str | os.PathLike) else source
    return [match for path in given for match in _matches(os.fspath(path))]


def _matches(pattern: str) -> list[Path]:
    """Return the files that match or, if there are none, the folders. A file may really be called `rows[1].csv`."""
    if not re.search(r"[*?[]", pattern) or os.path.lexists(pattern) or is_data_file(Path(pattern)):
        return [Path(pattern)]
    matches = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207, as it may be absolute
    found = [path for path in matches if not any(is_companion(part) and part not in pattern for part in path.parts)]
    if not found:
        raise InputError(f"There is no file or folder at {pattern}, and none matches it.")
    return sorted([path for path in found if not path.is_dir()] or found, key=natural_order)


def is_companion(name: str) -> bool:
    """Return whether a file is hidden or lies beside shards without being one, like Spark's _SUCCESS."""
    return name.startswith((".", "_")) or bool(_COMPANION.fullmatch(name))


def natural_order(path: Path) -> list[int | str]:
    """Return a key that sorts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split("([0-9]+)", path.as_posix()))]


def list_visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name not in _CLUTTER)


def walk(folder: Path, enters: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield the visible files at any depth, within the subfolders that `enters` allows. A model holds no data."""
    if holds_model(folder):
        notice(f"{folder} holds a model, so its files are not read as texts.")
        return
    for path in list_visible(folder):
        if not path.is_dir():
            yield path
        elif enters(path):
            yield from walk(path, enters)


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def is_unlabelled_folder(folder: Path) -> bool:
    """Return whether its files are texts of no class, as in IMDb's train/unsup. A class would have test texts too."""
    name = folder.name.lower()
    test = folder.parent.parent / "test"
    if name in ("unsup", "unsupervised") and folder.parent.name in ("train", "test") and test.is_dir():
        return folder.is_dir() and not (test / folder.name).is_dir()
    return folder.is_dir() and name in ("unsup", "unlabeled", "unlabelled")


def class_files(folder: Path) -> dict[Path, str | None]:
    """Return each text's file with its label, for a folder that has a folder for each class."""
    classes = [child for child in list_visible(folder) if child.is_dir() and not is_unlabelled_folder(child)]
    labels: dict[Path, str | None] = {child: child.name for child in classes}
    if not classes and is_unlabelled_folder(folder):
        labels = {folder: None}
    return {
        file: label
        for child, label in labels.items()
        for file in walk(child, lambda inner: not inner.is_symlink())
        if file.is_file()
    }


def split_of(file: Path, names: SplitNames) -> str | None:
    """Return the split that a file is called after, as train.csv, train-2.csv and fastText's cooking.train are."""
    name = file.name.lower()
    suffix = suffix_of(name)
    if suffix not in (*TABLE_SUFFIXES, ".txt", ""):
        return names.get(suffix[1:])
    shard = _SHARD.match(name)
    return names.get(name.partition(".")[0]) or (names.get(shard["split"]) if shard else None)


def find_splits(folder: Path, names: SplitNames, min_classes: int = 2) -> SplitPaths:
    """List a folder's paths by split. Each gives one table: a file, a saved dataset, or a folder of class folders."""
    splits: SplitPaths = {None: [folder]} if is_saved_dataset(folder) else _splits_in(folder, names)
    hub_folder = folder / "data"  # the Hub's layout; but "data" may also be a class, whose texts are no tables
    if not splits and hub_folder.is_dir() and _table_files(hub_folder):
        splits = _splits_in(hub_folder, names)
    if not splits:
        if sum(map(Path.is_dir, list_visible(folder))) < min_classes and not is_unlabelled_folder(folder):
            example = "such as train.csv, no numbered shards, and no folder for each class"
            advice = f"name its files, or a pattern such as '{folder / '*.csv'}'"
            raise InputError(f"{folder} holds no train, validation or test file, {example}; {advice}.")
        splits = {None: [folder]}

    parents = filter(Path.is_dir, [folder, *splits.get("train", ()), *splits.get(None, ())])
    children = [child for parent in parents for child in list_visible(parent) if is_unlabelled_folder(child)]
    if unlabeled := [path for child in children for path in _tables_in(child) or [child]]:
        splits["unlabeled"] = list(dict.fromkeys(splits.get("unlabeled", []) + unlabeled))
    return splits


def _splits_in(folder: Path, names: SplitNames) -> SplitPaths:
    found: dict[str, list[Path]] = {}
    for path in sorted(list_visible(folder), key=natural_order):
        split = names.get(path.name.lower()) if path.is_dir() else split_of(path, names)
        if split and (not path.is_dir() or _tables_in(path)):
            found.setdefault(split, []).append(path)
    if found:
        return {split: _choose_paths(folder, split, paths) for split, paths in found.items()}
    # Numbered files of one format, such as Spark's part-00000.parquet, make one split.
    files = _table_files(folder)
    are_numbered = all(re.search("[0-9]", file.stem) for file in files)
    have_one_format = len({suffix_of(file.name) for file in files}) == 1
    return {None: files} if are_numbered and have_one_format and _count_subfolders(folder) < 2 else {}


def _tables_in(folder: Path) -> list[Path]:
    """Return the paths that give the tables of a split's own folder, such as train/."""
    return [folder] if is_saved_dataset(folder) or _count_subfolders(folder) else _table_files(folder)


def _count_subfolders(folder: Path) -> int:
    return sum(path.is_dir() and not is_companion(path.name) for path in list_visible(folder))


def _table_files(folder: Path) -> list[Path]:
    files = (path for path in list_visible(folder) if path.is_file() and not is_companion(path.name))
    return sorted((path for path in files if suffix_of(path.name) in TABLE_SUFFIXES), key=natural_order)


def _choose_paths(folder: Path, split: str, paths: list[Path]) -> list[Path]:
    """Take one file or folder, or one set of shards. Anything else might hold each row twice."""

    def conflict(one: Path, other: Path) -> InputError:
        return InputError(f"{folder} has two {split} files, {one.name} and {other.name}; keep one.")

    shards = {path: match for path in paths if (match := _SHARD.match(path.name.lower()))}
    unsharded = [path for path in paths if path not in shards]
    if len(unsharded) > 1:
        raise conflict(*unsharded[:2])
    if unsharded:
        (path,) = unsharded
        if shards:
            notice(f"The {split} split is {path}, so the numbered files beside it ({len(shards):,}) are not read.")
        return _tables_in(path) if path.is_dir() else unsharded

    first = shards[paths[0]]
    by_number: dict[int, Path] = {}
    for path, shard in shards.items():
        if shard.group("split", "count") != first.group("split", "count"):
            raise conflict(paths[0], path)
        other = by_number.setdefault(int(shard["number"]), path)
        if other != path and shard["count"]:
            raise conflict(other, path)
    count = int(first["count"] or 0)
    if len(paths) < count:
        notice(f"{folder} has only {len(paths):,} of the {count:,} shards of its {split} split.")
    return paths
