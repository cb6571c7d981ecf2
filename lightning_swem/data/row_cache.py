"""Large files' parsed rows, which are cached with what was said while they were read."""

import hashlib
import io
import json
import pickle
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from lightning_swem import __version__
from lightning_swem.core.cache import SPARE_BYTES, Extras, cached
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice, recorded_notices, without_notices
from lightning_swem.data.sources import files_of
from lightning_swem.data.splits import Split
from lightning_swem.data.texts import StoredTexts, TextFile
from lightning_swem.tasks import TASKS, Task

LEAST_BYTES = 1 << 22  # on disk; less is parsed in a moment
Splits = dict[str, Split]


class _ChangedError(Exception):
    """A file was written to while it was being read."""


def parsed_once(sources: Sequence[Any], options: Sequence[Any], parse: Callable[[], Splits]) -> Splits:
    """What `parse` makes of these sources, some of which may be None. Only they and the `options` may decide that."""
    if (identity := _identity(sources, options)) is None:
        return parse()
    parsed: list[tuple[Splits, list[str]]] = []

    def write(file: IO[bytes]) -> Extras:
        if not parsed:  # after a full disk, this runs again
            with recorded_notices() as said:
                parsed.append((parse(), said))
        if _identity(sources, options) != identity:
            raise _ChangedError
        _Pickler(pickled := io.BytesIO(), file).dump(parsed[0])
        start = file.tell()
        file.write(pickled.getbuffer())
        return {"start": start}

    with suppress(_ChangedError, OSError, pickle.PickleError):
        data, extras = cached("rows", identity, write, checksum=True, spare_bytes=SPARE_BYTES)
        if not parsed:
            splits, said = _Unpickler(data, int(extras["start"])).load()
            for message in said:
                notice(message)
            return splits
    return parsed[0][0] if parsed else parse()


def _identity(sources: Sequence[Any], options: Sequence[Any]) -> bytes | None:
    """None for what is not cached. It goes by content, since an edit may keep a file's size and time."""
    with suppress(InputError, OSError), without_notices(), recorded_notices() as said:  # parsing will tell of those
        found = [{} if source is None else files_of(source) for source in sources]
        files = [file for splits in found for paths in (splits or {}).values() for file in paths]
        if None not in found and sum(file.stat().st_size for file in files) >= LEAST_BYTES:
            facts = [__version__, _readers_code(), found, said, list(map(_digest, files)), options]
            return json.dumps(facts, default=_described).encode()
    return None


def _described(value: Any) -> Any:
    return value.name if isinstance(value, Task) else getattr(value, "__dict__", None) or str(value)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _readers_code() -> int:
    """An install from git may read differently under the same version."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


class _Pickler(pickle.Pickler):
    """Texts that are too many for memory go to the `entry` as they are, to be mapped from there."""

    def __init__(self, file: IO[bytes], entry: IO[bytes]) -> None:
        super().__init__(file)
        self._entry = entry

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, TextFile):
            return _text_file, (value.copy_to(self._entry), value.digest)
        if isinstance(value, np.ndarray):
            return _numbers, (value.astype(np.int64).tobytes(),)
        return (_task, (value.name,)) if isinstance(value, Task) else NotImplemented


def _text_file(bounds: np.ndarray, digest: bytes, content: Any) -> TextFile:
    return TextFile(content, bounds, digest)


def _numbers(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.int64).copy()


def _task(name: str) -> Task:
    return TASKS[name]


class _Unpickler(pickle.Unpickler):
    """It builds only rows, so an entry in a shared folder can run no code."""

    def __init__(self, entry: np.ndarray, start: int) -> None:
        super().__init__(io.BytesIO(entry[start:].data))
        self._makers: dict[str, Any] = {its.__name__: its for its in (Split, StoredTexts, _numbers, _task)}
        self._makers[_text_file.__name__] = partial(_text_file, content=entry.base)

    def find_class(self, module: str, name: str) -> Any:
        if name not in self._makers:
            raise pickle.UnpicklingError(f"{name} is no part of a row")
        return self._makers[name]
