"""Reading a file of weights. A memory map of the file itself would end the process once `cp` wrote over it."""

import mmap
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from lightning_swem.core.cache import SPARE_BYTES, Extras, cached

_SHARED_BYTES = 1 << 26  # less is read in a moment, and is little beside a process's other memory


def snapshot(path: Path) -> Any:
    """The file's bytes as they are now, from the start of a page.

    A large file is mapped from a copy in the cache, which all of the user's processes share. The buffer is writable,
    though nothing writes: for read-only arrays, Numba would compile every kernel again.
    """
    status = path.stat()

    def copy(entry: IO[bytes]) -> Extras:
        with path.open("rb") as file:
            shutil.copyfileobj(file, entry)
        return {}

    if status.st_size > _SHARED_BYTES:
        identity = repr((path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        with suppress(OSError):  # with no room for a copy, it is read whole
            return cached("weights", identity.encode(), copy, checksum=False, spare_bytes=SPARE_BYTES, mode="c")[0].base
    if not status.st_size:
        raise ValueError("it is empty")
    memory = mmap.mmap(-1, status.st_size, access=mmap.ACCESS_COPY)
    with path.open("rb") as file:
        file.readinto(memory)
    return memory
