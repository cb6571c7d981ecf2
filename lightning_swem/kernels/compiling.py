"""Turning functions into machine code, and keeping that on disk. Only this and `intrinsics.py` import Numba."""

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
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _ForgivingCache(FunctionCache):
    """Numba's own raises on a cut file or a full disk, on every run. Here they cost only the time to compile."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own first imports all that a compiler needs, and SciPy. Machine code needs only the allocator.
        rtsys.initialize(target_context)
        with self._cleared_on_error():
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with self._cleared_on_error():
            super().save_overload(sig, data)

    @contextmanager
    def _cleared_on_error(self) -> Iterator[None]:
        """All of the kernel's files go: a new index could otherwise point to old code for other types."""
        try:
            yield
        except Exception:  # a damaged pickle can raise almost anything
            with suppress(OSError):
                for path in Path(self.cache_path).glob(f"{glob.escape(self._impl.filename_base)}.*nb[ic]"):
                    path.unlink()


def kernel(function: Any, fastmath: Any = _REORDERING) -> Any:
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled: Any = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    with suppress(RuntimeError):  # no writable folder for the cache
        compiled._cache = _ForgivingCache(function)  # all that `cache=True` does; it takes no class
    return compiled


def exact_kernel(function: Any) -> Any:
    return kernel(function, fastmath=False)


def inner(function: Any) -> Any:
    return register_jitable(_nrt=False, error_model="numpy", fastmath=_REORDERING)(function)


def operation(function: Any) -> Any:
    return getattr(intrinsics, function.__name__)


def specialised(compiled: Any, example: tuple) -> Callable[..., Any]:
    return compiled if numba.config.DISABLE_JIT else compiled.compile(tuple(map(numba.typeof, example)))  # type: ignore[attr-defined]
