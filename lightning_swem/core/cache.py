"""A cache on disk of large arrays that are slow to make, which are memory-mapped from there.

An entry is raw bytes, which can be written as they come, followed by an `.npz` archive of small arrays, the extras.
The archive comes last, so what a killed process leaves is no entry. While one process writes an entry, others wait.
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
_NO_CHECKSUM = -1
Extras = dict[str, Any]  # arrays, numbers or bytes, which all come back as arrays
Writer = Callable[[IO[bytes]], Extras]


def cache_folder() -> Path:
    caches = os.getenv("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.getenv("LIGHTNING_SWEM_CACHE") or Path(caches, "lightning-swem").expanduser())


def cached(
    kind: str,
    identity: bytes,
    write: Writer,
    *,
    checksum: bool,
    spare_bytes: float = math.inf,
    mode: Literal["r", "c"] = "r",
) -> tuple[np.memmap, Extras]:
    """Return the bytes that `write` writes and the extras that it returns, calling it only if the cache lacks them.

    Args:
        kind: The cache's subfolder.
        identity: All that the entry depends on.
        checksum: Whether each use reads all the bytes to check them.
        spare_bytes: The most that the other entries of this kind may keep beside a new one.
        mode: That of `np.memmap`.
    """
    from filelock import FileLock

    path = cache_folder() / kind / f"{hashlib.sha256(identity).hexdigest()[:32]}.bin"

    def load() -> tuple[np.memmap, Extras] | None:
        # A damaged archive can raise almost anything.
        with suppress(Exception), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            extras = dict(archive)
            size = int(extras["size"])
            if extras["checksum"] == _NO_CHECKSUM or extras["checksum"] == _checksum(file, size):
                with suppress(OSError):
                    os.utime(path)  # marks it as recently used
                return np.memmap(file, np.uint8, mode, shape=size), extras
        return None

    def fill(file: IO[bytes]) -> tuple[np.memmap, Extras]:
        extras: Extras = {name: np.asarray(value) for name, value in write(file).items()}
        size = file.seek(0, os.SEEK_END)
        crc = _checksum(file, size) if checksum else _NO_CHECKSUM  # which ends where the archive is to start
        np.savez(file, size=size, checksum=crc, **extras)
        file.flush()
        return np.memmap(file, np.uint8, mode, shape=size), extras

    if entry := load():  # which takes no lock, so the folder may be read-only
        return entry
    with suppress(OSError, NotImplementedError):  # a cache that cannot be written costs only time
        make_private_folder(path.parent)
        with FileLock(path.with_suffix(".lock")):
            if entry := load():
                return entry
            path.unlink(missing_ok=True)
            _evict(path.parent, spare_bytes)
            try:
                path.touch(OWNER_ONLY)
                with path.open("w+b") as file:
                    return fill(file)
            except BaseException:
                path.unlink(missing_ok=True)
                raise
    with tempfile.TemporaryFile() as temporary:
        return fill(temporary)


def _evict(folder: Path, spare_bytes: float) -> None:
    """Delete the least recently used entries. A process that has one mapped keeps it."""
    with suppress(OSError):
        entries = sorted((path for path in folder.iterdir() if path.suffix != ".lock"), key=os.path.getmtime)
        while len(entries) >= _ENTRIES_KEPT or sum(map(os.path.getsize, entries)) > spare_bytes:
            entries.pop(0).unlink()


def _checksum(file: IO[bytes], size: int) -> int:
    """Return the CRC of the file's first bytes. Read through the mapping, they would all count as our memory."""
    file.seek(0)
    crc = 0
    for start in range(0, size, _BLOCK_BYTES):
        crc = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), crc)
    return crc
