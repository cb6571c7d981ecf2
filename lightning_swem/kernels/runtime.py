"""How kernels are compiled and spread over threads."""

import glob
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

# The arrays that kernels take. With any other type of number, Numba would compile a kernel anew.
F32 = NDArray[np.float32]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
U8 = NDArray[np.uint8]
U16 = NDArray[np.uint16]

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")


# Numba notices changes to a kernel's own file only, but kernels call each other. So all files go into each one's name.
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _ForgivingCache(FunctionCache):
    """Numba's own raises on a cut file or a full disk, on every run. Here they cost only the time to compile."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()  # its imports may fail, which is no fault of the cache
        with self._cleared_on_error():
            return super().load_overload(sig, target_context)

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


def kernel(function: Function) -> Function:
    """Compile on first use, without the GIL, and keep the machine code on disk."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    # Sums may be reordered, which vectorises them; NaN and infinity keep their meaning.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
    compiled: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # no writable folder for the cache
        compiled._cache = _ForgivingCache(function)  # all that `cache=True` does; it takes no class
    return cast(Function, compiled)


def without_dispatch(compiled: Any, *example: object) -> Callable[..., Any]:
    """A kernel for arguments of exactly these types, which it no longer checks. That saves a microsecond a call."""
    return compiled if numba.config.DISABLE_JIT else compiled.compile(tuple(map(numba.typeof, example)))  # type: ignore[attr-defined]


def available_threads() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _workers(process_id: int, count: int | None) -> ThreadPoolExecutor:
    # Plain threads, unlike Numba's OpenMP pool, survive a fork: the child has a new id and so a new pool.
    return ThreadPoolExecutor(count, thread_name_prefix="lightning-swem")


def start_beside(work: Callable[[], Result]) -> Callable[[], Result]:
    """Queue `work` for one other thread. Returns what waits for its result or, if it has not begun, does it."""
    helper = _workers(os.getpid(), 1).submit(work)
    return lambda: work() if helper.cancel() else helper.result()


def map_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Apply `function` to the items, in order, on at most `threads` threads. Calls must not be nested."""
    threads = min(threads, len(items))
    if threads <= 1:
        return [function(item) for item in items]
    results: dict[int, Result] = {}
    waiting = iter(range(len(items)))

    def work() -> None:
        for index in waiting:
            results[index] = function(items[index])

    helpers = [_workers(os.getpid(), os.cpu_count()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        # A helper that never got a core has nothing left to do, so there is no need to wait for it.
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return [results[index] for index in range(len(items))]


class Runner(Protocol):
    """Calls `loop(first, last, *arguments)` on runs of items that together cover them all.

    Item `i` reads `offsets[i + 1] - offsets[i]` rows of `width` numbers.
    """

    def __call__(self, loop: Callable[..., None], offsets: np.ndarray, width: int, *arguments: object) -> None: ...


def run_whole(loop: Callable[..., None], offsets: np.ndarray, width: int, *arguments: object) -> None:
    """The `Runner` that stays on this thread."""
    loop(0, len(offsets) - 1, *arguments)
