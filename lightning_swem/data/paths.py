"""Globs and lists of paths."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from lightning_swem.core.errors import InputError
from lightning_swem.data.readers.files import is_data_file


def are_paths(source: Any) -> bool:
    """Whether it is a path or several. A list of strings is a list of texts, so several must be `os.PathLike`."""
    if isinstance(source, list | tuple):
        return bool(source) and all(isinstance(item, os.PathLike) for item in source)
    return isinstance(source, str | os.PathLike)


def is_glob(path: str | os.PathLike[str]) -> bool:
    """A file that really has such a name, as `rows[1].csv` may, is taken as it is."""
    return bool(re.search(r"[*?[]", os.fspath(path))) and not os.path.lexists(path) and not is_data_file(Path(path))


def expanded(source: Any) -> list[Path]:
    """The paths in the order given, with each glob's matches in its place. Not every shell does that for us."""
    given = [source] if isinstance(source, str | os.PathLike) else source
    return [match for path in given for match in (_matches(os.fspath(path)) if is_glob(path) else [Path(path)])]


def _matches(pattern: str) -> list[Path]:
    """Its files or, if there are none, its folders."""
    found = [Path(name) for name in glob.glob(pattern, recursive=True)]  # noqa: PTH207, as it may be absolute
    found = [path for path in found if not any(is_aside(part) and part not in pattern for part in path.parts)]
    if not found:
        raise InputError(f"There is no file or folder at {pattern}, and none matches it.")
    return sorted([path for path in found if not path.is_dir()] or found, key=in_order)


def is_aside(name: str) -> bool:
    """Whether it is hidden, or is kept beside shards without being one, as Spark's _SUCCESS and a card are."""
    companions = r"(readme|licen[cs]e)(\.\w+)?|(dataset_infos?|metadata|state|stats)\.json"
    return name.startswith((".", "_")) or bool(re.fullmatch(companions, name, re.IGNORECASE))


def in_order(path: Path) -> list[Any]:
    """A key that sorts part-2 before part-10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split("([0-9]+)", path.as_posix()))]
