"""Compiles kernels, and caches their machine code on disk. Only this and `intrinsics.py` import Numba."""

import glob
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable

from lightning_swem.kernels import intrinsics

_REORDERING = {"reassoc", "contract", "nsz"}  # which vectorises sums; NaN and infinity keep their meaning

# Numba notices changes to a kernel's own file only, but kernels call each other. So all files go into each one's name.
_SOURCES_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _ForgivingCache(FunctionCache):
    """A cache in which a truncated file or a full disk costs only the time to compile. Numba's own raises."""

    def load_overload(self, sig: object, target_context: object) -> object:
        # Numba's own first imports all that a compiler needs, and SciPy. Machine code needs only the allocator.
        rtsys.initialize(target_context)
        with self._clear_on_error():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: object, data: object) -> None:
        with self._clear_on_error():
            super().save_overload(sig, data)

    @contextmanager
    def _clear_on_error(self) -> Iterator[None]:
        """Delete all the kernel's files on an error: a new index could otherwise point to code for other types."""
        try:
            yield
        except Exception:  # a damaged pickle can raise almost anything
            with suppress(OSError):
                for path in Path(self.cache_path).glob(f"{glob.escape(self._impl.filename_base)}.*nb[ic]"):
                    path.unlink()


def compile_function(function: Callable, kind: str) -> Callable:
    """Return Numba's version of a "kernel", an "exact" kernel, an "inner" function, or an "intrinsic" of `lanes.py`."""
    if kind == "intrinsic":
        return getattr(intrinsics, function.__name__)
    if kind == "inner":
        return register_jitable(_nrt=False, error_model="numpy", fastmath=_REORDERING)(function)
    function.__qualname__ += f"_{_SOURCES_CHECKSUM:08x}"
    options: dict = {"nogil": True, "error_model": "numpy", "fastmath": False if kind == "exact" else _REORDERING}
    dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no writable folder for the cache
        dispatcher._cache = _ForgivingCache(function)  # all that `cache=True` does; it takes no class
    return dispatcher


def specialise(dispatcher: Any, example: tuple) -> Callable:
    """Return a compiled kernel's entry point for arguments of the `example`'s types."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return dispatcher
    return dispatcher.compile(tuple(map(numba.typeof, example)))
