"""How kernels are run, and spread over threads.

Loading Numba takes longer than a few short texts do in plain Python, and compiling takes seconds. So Numba is imported
when a kernel is first called outside a `small_job`. `compiling.py` and `interpreting.py` hold the two ways to run one.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property, update_wrapper
from types import FunctionType
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from lightning_swem.kernels import interpreting

# The arrays that kernels take. With any other type of number, Numba would compile a kernel anew.
F32 = NDArray[np.float32]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
U8 = NDArray[np.uint8]
U16 = NDArray[np.uint16]

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

_SMALL_JOB = 10_000  # characters, or other items
_in_small_job = ContextVar("in_small_job", default=False)
_small_jobs_left = 10  # a program that keeps asking is better off compiled, and should meet that pause early


class Kernel:
    """A function that Numba compiles and that Python can run as well. `kind` names its compiler in `compiling.py`."""

    def __init__(self, function: Any, kind: str) -> None:
        update_wrapper(self, function)
        self.function, self._kind, self.twin = function, kind, None

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if _in_small_job.get():
            return interpreting.call(self.interpreted, arguments, named)
        return self.compiled(*arguments, **named)

    @cached_property
    def compiled(self) -> Any:
        from lightning_swem.kernels import compiling

        compile_from_now_on()
        return getattr(compiling, self._kind)(self._bound("compiled", lambda value: value))

    @cached_property
    def interpreted(self) -> Callable[..., Any]:
        return interpreting.on_plain_arrays(self.twin) if self.twin else self._bound("interpreted", interpreting.seen)

    def _bound(self, route: str, convert: Callable[[Any], Any]) -> Any:
        """A copy of the function, in which the kernels that it calls are those of the same route."""
        code, names = self.function.__code__, dict(self.function.__globals__)
        for name in names.keys() & code.co_names:
            names[name] = getattr(names[name], route) if isinstance(names[name], Kernel) else convert(names[name])
        return FunctionType(code, names, argdefs=self.function.__defaults__)


def kernel(function: Function) -> Function:
    """Compile on first use, without the GIL, and keep the machine code on disk. Sums may be reordered."""
    return cast(Function, Kernel(function, "kernel"))


def exact_kernel(function: Function) -> Function:
    """One that rounds each step as it is written, so that a `small_job` gives the very same bits."""
    return cast(Function, Kernel(function, "exact_kernel"))


def twin_of(original: Any) -> Callable[[Function], Function]:
    """What a `small_job` runs in place of a kernel whose loops Python would take too long over."""

    def register(twin: Function) -> Function:
        original.twin = twin
        return twin

    return register


def small_job(job: Callable[[], Result], size: int) -> Result:
    """Do it without Numba, if it is one of a process's first and small enough. It must be safe to stop and repeat."""
    global _small_jobs_left
    if size <= _SMALL_JOB and can_interpret() and not _in_small_job.get():
        _small_jobs_left -= 1
        outside = _in_small_job.set(True)
        try:
            # Python's numbers raise where Numba's give infinity or wrap around.
            with suppress(interpreting.OutOfStepsError, ArithmeticError), np.errstate(all="ignore"):
                return job()
        finally:
            _in_small_job.reset(outside)
    return job()


def can_interpret() -> bool:
    return _small_jobs_left > 0


def compile_from_now_on() -> None:
    """For a process that is going to need its kernels anyway."""
    global _small_jobs_left
    _small_jobs_left = 0


def without_dispatch(function: Any, *example: object) -> Callable[..., Any]:
    """A kernel for arguments of exactly these types, which it no longer checks. That saves a microsecond a call."""
    from lightning_swem.kernels.compiling import specialised

    return specialised(function.compiled, example)


def available_threads() -> int:
    """The default for `map_threads`: `OMP_NUM_THREADS`, or else one for each CPU."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may list a count for each level
    if outermost.isdecimal() and int(outermost) > 0:
        return int(outermost)
    return os.cpu_count() or 1


def usable_cpus() -> int:
    """The CPUs that this process may use, by its affinity and its container's quota."""
    return _usable_cpus(os.getpid())


@cache
def _usable_cpus(process_id: int) -> int:
    from joblib import cpu_count  # its import would delay a first prediction, which needs no threads

    return cpu_count()


@cache
def _workers(process_id: int, count: int | None) -> ThreadPoolExecutor:
    # Plain threads, unlike Numba's OpenMP pool, survive a fork: the child has a new id and so a new pool.
    return ThreadPoolExecutor(count, thread_name_prefix="lightning-swem")


def start_beside(work: Callable[[], Result]) -> Callable[[], Result]:
    """Queue `work` for one other thread. Returns what waits for its result or, if it has not begun, does it."""
    helper = _workers(os.getpid(), 1).submit(work)
    return lambda: work() if helper.cancel() else helper.result()


def map_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Apply `function` to the items, in order, on at most `threads` of the usable CPUs. Calls must not be nested."""
    threads = min(threads, len(items))
    if threads <= 1:
        return [function(item) for item in items]
    threads = min(threads, usable_cpus())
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
