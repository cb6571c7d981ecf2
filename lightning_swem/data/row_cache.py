"""Caches the parsed rows of large files, with the notices that were given while they were read."""

import hashlib
import io
import json
import pickle
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from lightning_swem import __version__
from lightning_swem.core.cache import SPARE_BYTES, Extras, cached
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice, recorded_notices, without_notices
from lightning_swem.data.paths import are_paths
from lightning_swem.data.sources import paths_by_split
from lightning_swem.data.splits import Split
from lightning_swem.data.texts import StoredTexts, TextFile
from lightning_swem.tasks import TASKS, Task

MIN_BYTES = 1 << 22  # on disk; less is parsed in a moment
Splits = dict[str, Split]


def parse_cached(sources: Sequence[object], options: Sequence[object], parse: Callable[[], Splits]) -> Splits:
    """Return the result of `parse`, which may depend only on the `sources` and the `options`. A source may be None."""
    key = _cache_key(sources, options)
    if key is None:
        return parse()
    splits = None
    notices: list[str] = []

    def write(entry: IO[bytes]) -> Extras:
        nonlocal splits, notices
        if splits is None:  # after a full disk, this is called again
            with recorded_notices() as notices:
                splits = parse()
        if _cache_key(sources, options) != key:
            raise pickle.PicklingError("a file was written to while it was being read")
        buffer = io.BytesIO()
        _Pickler(buffer, entry).dump((splits, notices))
        start = entry.tell()
        entry.write(buffer.getbuffer())
        return {"start": start}

    with suppress(OSError, pickle.PickleError):
        entry, extras = cached("rows", key, write, checksum=True, spare_bytes=SPARE_BYTES)
        if splits is None:
            splits, notices = _Unpickler(entry, int(extras["start"])).load()
            for message in notices:
                notice(message)
    return parse() if splits is None else splits


def _cache_key(sources: Sequence[object], options: Sequence[object]) -> bytes | None:
    """Return None unless all are large local files. The key is their content, which an edit cannot keep."""
    if not all(source is None or are_paths(source) for source in sources):
        return None
    with suppress(InputError, OSError), without_notices(), recorded_notices() as notices:  # parsing will report those
        found = [paths_by_split(source) if are_paths(source) else {} for source in sources]
        files = [file for splits in found for paths in splits.values() for file in paths]
        if all(map(Path.is_file, files)) and sum(file.stat().st_size for file in files) >= MIN_BYTES:
            # An install from git may read differently under the same version.
            code = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))
            facts = [__version__, code, found, notices, list(map(_digest, files)), options]
            return json.dumps(facts, default=_describe).encode()
    return None


def _describe(value: object) -> object:
    return value.name if isinstance(value, Task) else getattr(value, "__dict__", None) or str(value)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _load_task(name: str) -> Task:
    return TASKS[name]


class _Pickler(pickle.Pickler):
    """Copies the texts that are too many for memory to the cache's `entry`, from which they will be mapped."""

    def __init__(self, file: IO[bytes], entry: IO[bytes]) -> None:
        super().__init__(file, protocol=5)  # which has an opcode for bytearrays
        self._entry = entry

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, TextFile):
            return TextFile, (value.copy_to(self._entry), value.digest)
        if isinstance(value, np.ndarray):
            return np.frombuffer, (bytearray(value.astype(np.int64).data),)
        return (_load_task, (value.name,)) if isinstance(value, Task) else NotImplemented


class _Unpickler(pickle.Unpickler):
    """Builds only rows, so that an entry in a shared folder can run no code."""

    def __init__(self, entry: np.ndarray, start: int) -> None:
        super().__init__(io.BytesIO(entry[start:].data))
        self._constructors = {
            "Split": Split,
            "StoredTexts": StoredTexts,
            "TextFile": partial(TextFile, entry.base),  # type: ignore[arg-type]
            "frombuffer": partial(np.frombuffer, dtype=np.int64),
            "_load_task": _load_task,
        }

    def find_class(self, module: str, name: str) -> object:
        if name not in self._constructors:
            raise pickle.UnpicklingError(f"{name} is no part of a row")
        return self._constructors[name]
