"""Large arrays that are slow to make, kept on disk and memory-mapped.

An entry is its raw numbers, which can be written as they come, and then an `.npz` archive of what goes with them.
The archive comes last, so what a killed run leaves is no entry. While one run writes an entry, others wait for it.
Entries hold users' texts, so only their owner may read them.
"""

import hashlib
import math
import os
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from lightning_swem.core.files import OWNER_ONLY, make_private_folder

SPARE_BYTES = 1 << 32  # a bound for the kinds whose entries are copies of large files
_ENTRIES_KEPT = 12  # of each kind; a run has token ids for each split
_BLOCK_BYTES = 1 << 20
Extras = dict[str, Any]  # arrays, or bytes, which come back as arrays of one item
MapMode = Literal["r", "c"]
Writer = Callable[[IO[bytes]], Extras]


def cache_folder() -> Path:
    if folder := os.environ.get("LIGHTNING_SWEM_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lightning-swem"


def cached(
    kind: str,
    identity: bytes,
    write: Writer,
    *,
    checksum: bool,
    spare_bytes: float = math.inf,
    mode: MapMode = "r",
) -> tuple[np.memmap, Extras]:
    """The bytes that `write` writes, and the extras that it returns. A `checksum` has each use read them all.

    Beside a new entry, the others of its kind keep at most the `spare_bytes`. `mode` is that of `np.memmap`.
    """
    from filelock import FileLock

    path = cache_folder() / kind / f"{hashlib.sha256(identity).hexdigest()[:32]}.bin"
    if entry := _found(path, mode):  # which takes no lock, so the folder may be read-only
        return entry
    with suppress(OSError, NotImplementedError):  # a cache that cannot be written costs only time
        make_private_folder(path.parent)
        with FileLock(path.with_suffix(".lock")):
            return _found(path, mode) or _stored(path, write, checksum, spare_bytes, mode)
    with tempfile.TemporaryFile() as file:
        return _filled(file, write, False, mode)


def _found(path: Path, mode: MapMode) -> tuple[np.memmap, Extras] | None:
    # A damaged archive can raise almost anything.
    with suppress(Exception), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        extras = dict(archive)
        data = np.memmap(file, np.uint8, mode, shape=int(extras["size"]))
        if extras["checksum"] == -1 or extras["checksum"] == _checksum(file, len(data)):
            with suppress(OSError):
                os.utime(path)
            return data, extras
    return None


def _stored(path: Path, write: Writer, checksum: bool, spare_bytes: float, mode: MapMode) -> tuple[np.memmap, Extras]:
    """In place of the entries that were used longest ago. A run that has one mapped keeps it."""
    path.unlink(missing_ok=True)
    with suppress(OSError):
        entries = sorted((its for its in path.parent.iterdir() if its.suffix != ".lock"), key=os.path.getmtime)
        while entries and (len(entries) >= _ENTRIES_KEPT or sum(map(os.path.getsize, entries)) > spare_bytes):
            entries.pop(0).unlink()
    try:
        path.touch(OWNER_ONLY)
        with path.open("w+b") as file:
            return _filled(file, write, checksum, mode)
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _filled(file: IO[bytes], write: Writer, checksum: bool, mode: MapMode) -> tuple[np.memmap, Extras]:
    extras: Extras = {name: np.asarray(value) for name, value in write(file).items()}
    size = file.seek(0, os.SEEK_END)
    file.write(b"\0")  # an empty file cannot be mapped
    file.flush()
    data = np.memmap(file, np.uint8, mode, shape=size)
    total = _checksum(file, size) if checksum else -1
    file.seek(0, os.SEEK_END)
    np.savez(file, size=size, checksum=total, **extras)
    return data, extras


def _checksum(file: IO[bytes], size: int) -> int:
    """Of its first bytes. Read through the mapping, they would all count as our memory."""
    file.seek(0)
    total = 0
    for start in range(0, size, _BLOCK_BYTES):
        total = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), total)
    return total
