"""Lists the shards that the user has named, with the name that each gets in the output folder."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xxhash import xxh3_128

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice
from lightning_swem.data.paths import expand_globs, is_companion, natural_order, walk
from lightning_swem.data.readers.source import suffix_of

STATE = ".filter"  # the folder in which an output keeps what the next run needs
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".txt")  # of the files that are taken from a folder


@dataclass(frozen=True)
class Shard:
    path: Path
    name: str  # its path within the output folder
    size: int
    stamp: tuple[int, ...]  # every change to the file changes this, except on Windows

    @cached_property
    def checksum(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, xxh3_128).hexdigest()


def find_shards(inputs: Sequence[str], output: Path) -> list[Shard]:
    """List the shards, each named by its file or by its path in a folder. Names that clash keep more of the path."""
    names: dict[Path, Path] = {}
    for given in expand_globs(inputs):
        if given.is_dir():
            names |= {file: file.relative_to(given) for file in _shards_in(given, output)}
        elif given.is_file():
            names[given] = Path(given.name)
        elif given.exists():
            raise InputError(f"{given} is no file on disk; for a pipe, use `lightning-swem predict`.")
        else:
            raise InputError(f"There is no file or folder at {given}.")
    # A glob that is given again may match what the first run wrote.
    outside = [path for path in names if not path.resolve().is_relative_to(output.resolve())]
    if (output / STATE).is_dir() and 0 < len(outside) < len(names):
        notice(f"The files within {output} are results, and are not filtered again.")
        names = {path: names[path] for path in outside}
    paths = {Path(os.path.abspath(path)): path for path in names}  # noqa: PTH100, since a link keeps its own name
    if len({names[path] for path in paths.values()}) < len(paths):
        root = os.path.commonpath(list(paths))
        names = {path: absolute.relative_to(root) for absolute, path in paths.items()}

    shards = []
    for path in paths.values():
        status = path.stat()
        # A program can set the time of modification back, but not ctime.
        stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
        shards.append(Shard(path, names[path].as_posix(), status.st_size, stamp))
    return shards


def _shards_in(folder: Path, output: Path) -> list[Path]:
    def enters(inner: Path) -> bool:
        is_loop = inner.parent.resolve().is_relative_to(inner.resolve())  # a link to a folder above
        return not (is_loop or is_companion(inner.name) or inner.resolve() == output.resolve())

    files = sorted((file for file in walk(folder, enters) if not is_companion(file.name)), key=natural_order)
    shards = [file for file in files if suffix_of(file.name) in _SUFFIXES]
    if not shards:
        raise InputError(f"{folder} holds no shard that ends in {', '.join(_SUFFIXES)}; name its files instead.")
    if others := [file.name for file in files if suffix_of(file.name) not in _SUFFIXES]:
        notice(f"{len(others):,} of the files in {folder} are not taken for shards: {listing(others)}.")
    return shards
