"""The shards that the user has named: their formats, and what each is called in the output folder."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xxhash import xxh3_128

from lightning_swem.artifact.folder import holds_model
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice
from lightning_swem.data.paths import expanded, in_order, is_aside
from lightning_swem.data.readers.class_folders import visible
from lightning_swem.data.readers.source import suffix_of

STATE = ".filter"  # what an output folder keeps for the next run
_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".txt")  # of the files that are taken from a folder


@dataclass(frozen=True)
class Shard:
    path: Path
    name: str  # its path within the output folder
    size: int
    stamp: tuple[int, ...]  # no change to the file leaves this as it was, except on Windows

    @cached_property
    def checksum(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, xxh3_128).hexdigest()


def _shard(path: Path, name: Path) -> Shard:
    status = path.stat()
    # A program can set the time of modification back, but not ctime.
    stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return Shard(path, name.as_posix(), status.st_size, stamp)


def find_shards(inputs: Sequence[str | os.PathLike[str]], output: Path) -> list[Shard]:
    """A file keeps its name, and one in a folder its path there. Names that would clash keep more of the path."""
    names: dict[Path, Path] = {}
    for given in expanded(inputs):
        if given.is_dir():
            names |= {file: file.relative_to(given) for file in _shards_in(given, output)}
        elif given.is_file():
            names[given] = Path(given.name)
        elif given.exists():
            raise InputError(f"{given} is no file on disk; for a pipe, use `lightning-swem predict`.")
        else:
            raise InputError(f"There is no file or folder at {given}.")
    # A glob that is given again may match what the first run wrote.
    results = {path for path in names if path.resolve().is_relative_to(output.resolve())}
    if (output / STATE).is_dir() and 0 < len(results) < len(names):
        notice(f"The files within {output} are results, and are not filtered again.")
        names = {path: name for path, name in names.items() if path not in results}
    paths = {Path(os.path.abspath(path)): path for path in names}  # noqa: PTH100, since a link keeps its own name
    if len({names[path] for path in paths.values()}) < len(paths):
        root = os.path.commonpath(list(paths))
        names = {path: absolute.relative_to(root) for absolute, path in paths.items()}
    return [_shard(path, names[path]) for path in paths.values()]


def _shards_in(folder: Path, output: Path) -> list[Path]:
    def files(inner: Path) -> Iterator[Path]:
        for path in () if holds_model(inner) else visible(inner):
            if is_aside(path.name):
                continue
            if not path.is_dir():
                yield path
            elif path.resolve() not in (output.resolve(), inner.resolve(), *inner.resolve().parents):  # links may loop
                yield from files(path)

    found = sorted(files(folder), key=in_order)
    if not (shards := [file for file in found if suffix_of(file.name) in _SUFFIXES]):
        raise InputError(f"{folder} holds no shard that ends in {', '.join(_SUFFIXES)}; name its files instead.")
    if others := [file.name for file in found if suffix_of(file.name) not in _SUFFIXES]:
        notice(f"{len(others):,} of the files in {folder} are not taken for shards: {listing(others)}.")
    return shards
