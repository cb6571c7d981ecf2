"""Which files of a folder hold which split."""

import re
from collections.abc import Mapping
from pathlib import Path

from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.data.paths import in_order, is_aside
from lightning_swem.data.readers.class_folders import is_unlabelled, visible
from lightning_swem.data.readers.files import TABLE_SUFFIXES
from lightning_swem.data.readers.source import suffix_of

Parts = dict[str | None, list[Path]]  # by split; those under None are of no named split

# As in train-00002-of-00008.parquet, which the Hub once gave a hash too, train_2.csv or train.02.jsonl.gz.
_SHARD = re.compile(r"(?P<split>.+?)[-_.](?P<number>[0-9]+)(?:[-_]of[-_](?P<count>[0-9]+)(?:-[0-9a-f]+)?)?(?:\.|$)")


def folder_parts(folder: Path, names: Mapping[str, str], fewest_classes: int = 2) -> Parts:
    """Each path gives one table: a file, a saved dataset, or a folder that has a folder for each class."""
    parts = _named_parts(folder, names, fewest_classes)
    class_folders = [path for split in ("train", None) for path in parts.get(split, ()) if path.is_dir()]
    children = [child for parent in dict.fromkeys([folder, *class_folders]) for child in visible(parent)]
    if unlabeled := [path for child in filter(is_unlabelled, children) for path in _tables_in(child) or [child]]:
        parts["unlabeled"] = list(dict.fromkeys([*parts.get("unlabeled", ()), *unlabeled]))
    return parts


def _named_parts(folder: Path, names: Mapping[str, str], fewest_classes: int) -> Parts:
    if is_saved_dataset(folder):
        return {None: [folder]}
    if parts := _parts_in(folder, names):
        return parts
    # The Hub's layout. But "data" may also be a class, whose texts are no tables.
    if (inner := folder / "data").is_dir() and _table_files(inner) and (parts := _parts_in(inner, names)):
        return parts
    if sum(path.is_dir() for path in visible(folder)) < fewest_classes and not is_unlabelled(folder):
        example = "such as train.csv, no numbered shards, and no folder for each class"
        advice = f"name its files, or a pattern such as '{folder / '*.csv'}'"
        raise InputError(f"{folder} holds no train, validation or test file, {example}; {advice}.")
    return {None: [folder]}


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def split_of(file: Path, names: Mapping[str, str]) -> str | None:
    """That of train.csv, of one of its shards, or of fastText's cooking.train."""
    name = file.name.lower()
    if (suffix := suffix_of(name)) in (*TABLE_SUFFIXES, ".txt", ""):
        shard = _SHARD.match(name)
        return names.get(name.partition(".")[0]) or (names.get(shard["split"]) if shard else None)
    return names.get(suffix[1:])


def _parts_in(folder: Path, names: Mapping[str, str]) -> Parts:
    found: dict[str, list[Path]] = {}
    for path in sorted(visible(folder), key=in_order):
        split = names.get(path.name.lower()) if path.is_dir() else split_of(path, names)
        if split and (not path.is_dir() or _tables_in(path)):
            found.setdefault(split, []).append(path)
    if not found and (shards := _unnamed_shards(folder)):
        return {None: shards}
    return {split: _one_set(folder, split, paths) for split, paths in found.items()}


def _tables_in(folder: Path) -> list[Path]:
    """Those of a split's own folder, such as train/."""
    return [folder] if is_saved_dataset(folder) or _subfolders(folder) else _table_files(folder)


def _subfolders(folder: Path) -> int:
    return sum(path.is_dir() and not is_aside(path.name) for path in visible(folder))


def _table_files(folder: Path) -> list[Path]:
    files = (path for path in visible(folder) if path.is_file() and not is_aside(path.name))
    return sorted((path for path in files if suffix_of(path.name) in TABLE_SUFFIXES), key=in_order)


def _unnamed_shards(folder: Path) -> list[Path]:
    """Numbered files of one format, such as Spark's part-00000.parquet."""
    files = _table_files(folder)
    are_numbered = all(re.search("[0-9]", file.stem) for file in files)
    are_alike = len({suffix_of(file.name) for file in files}) == 1
    return files if are_numbered and are_alike and _subfolders(folder) < 2 else []


def _one_set(folder: Path, split: str, paths: list[Path]) -> list[Path]:
    """One file or folder, or the shards of one cutting. Anything else might hold each row twice."""
    shards = {path: shard for path in paths if (shard := _SHARD.match(path.name.lower()))}
    if wholes := [path for path in paths if path not in shards]:
        if len(wholes) > 1:
            raise _refuse_two(folder, split, *wholes[:2])
        if shards:
            notice(f"The {split} split is {wholes[0]}, so the numbered files beside it ({len(shards):,}) are not read.")
        return _tables_in(wholes[0]) if wholes[0].is_dir() else wholes
    first, by_number = shards[paths[0]], dict[int, Path]()
    for path, shard in shards.items():
        if (shard["split"], shard["count"]) != (first["split"], first["count"]):
            raise _refuse_two(folder, split, paths[0], path)
        if (other := by_number.setdefault(int(shard["number"]), path)) != path and shard["count"]:
            raise _refuse_two(folder, split, other, path)
    if len(paths) < (count := int(first["count"] or 0)):
        notice(f"{folder} has only {len(paths):,} of the {count:,} shards of its {split} split.")
    return paths


def _refuse_two(folder: Path, split: str, one: Path, other: Path) -> InputError:
    return InputError(f"{folder} has two {split} files, {one.name} and {other.name}; keep one.")
