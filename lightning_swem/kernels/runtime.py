"""Declares kernels, decides whether they are compiled or interpreted, and spreads them over threads.

Importing Numba takes longer than scoring a few short texts in plain Python, and compiling takes seconds. So a process's
first `small_job`s are interpreted (`interpreting.py`), and any other call of a kernel compiles it (`compiling.py`).
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property, update_wrapper
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from lightning_swem.kernels import interpreting

# The arrays that kernels take. With any other dtype, Numba would compile a kernel anew.
F32 = NDArray[np.float32]
I32 = NDArray[np.int32]
I64 = NDArray[np.int64]
U8 = NDArray[np.uint8]
U16 = NDArray[np.uint16]

Function = TypeVar("Function", bound=Callable)
Item = TypeVar("Item")
Result = TypeVar("Result")

_SMALL_JOB_SIZE = 10_000  # characters, or other items
_in_small_job = ContextVar("in_small_job", default=False)
_small_jobs_left = 10  # a program that keeps asking is better off compiled, and should meet that pause early


class Kernel:
    """A function that Numba can compile and Python can interpret. `compile_function` explains the `kind`s."""

    numpy_version: Callable | None = None

    def __init__(self, function: Callable, kind: str) -> None:
        update_wrapper(self, function)
        self._function = function
        self._kind = kind

    def __call__(self, *arguments: object) -> object:
        if self._kind == "inner":  # its machine code has no entry point for Python
            return self._function(*arguments)
        if _in_small_job.get():
            return interpreting.unwrap(self.interpreted(*interpreting.wrap(arguments)))
        return self.compiled(*arguments)

    @cached_property
    def compiled(self) -> Any:
        from lightning_swem.kernels.compiling import compile_function

        compile_from_now_on()
        return compile_function(self._bind("compiled", lambda value: value), self._kind)

    @cached_property
    def interpreted(self) -> Callable:
        if self.numpy_version:
            return interpreting.wrap_function(self.numpy_version)
        return self._bind("interpreted", interpreting.wrap)

    def _bind(self, mode: str, convert: Callable) -> Callable:
        """Copy the function, so that the kernels that it calls run in the same `mode`. Convert its other globals."""
        code = self._function.__code__
        names = dict(self._function.__globals__)
        for name in names.keys() & code.co_names:
            value = names[name]
            names[name] = getattr(value, mode) if isinstance(value, Kernel) else convert(value)
        return FunctionType(code, names, argdefs=self._function.__defaults__)


def kernel(function: Function) -> Function:
    """Compile a function on first use, without the GIL, and cache it on disk. Its sums may be reordered."""
    return cast(Function, Kernel(function, "kernel"))


def exact_kernel(function: Function) -> Function:
    """Declare a kernel that rounds each step as written, so that it gives the same bits when it is interpreted."""
    return cast(Function, Kernel(function, "exact"))


def inner(function: Function) -> Function:
    """Declare a function that is compiled only as a part of kernels, and that neither allocates nor returns an array.

    It skips reference counting, which can cost more than hashing a word, and compiles sooner than a kernel.
    """
    return cast(Function, Kernel(function, "inner"))


def numpy_version_of(original: Callable) -> Callable[[Function], Function]:
    """Register the function that a `small_job` runs in place of a kernel whose loops are too slow to interpret."""

    def register(function: Function) -> Function:
        cast(Kernel, original).numpy_version = function
        return function

    return register


def small_job(job: Callable[[], Result], size: int) -> Result:
    """Run a job without Numba, if it is small and among the process's first. It must be safe to stop and repeat."""
    global _small_jobs_left
    if size <= _SMALL_JOB_SIZE and can_interpret() and not _in_small_job.get():
        _small_jobs_left -= 1
        token = _in_small_job.set(True)
        try:
            # Python's numbers raise where Numba's give infinity or wrap around.
            with suppress(interpreting.OutOfStepsError, ArithmeticError), np.errstate(all="ignore"):
                return job()
        finally:
            _in_small_job.reset(token)
    return job()


def can_interpret() -> bool:
    """Return whether the next `small_job` may still run without Numba."""
    return _small_jobs_left > 0


def compile_from_now_on() -> None:
    """Stop interpreting, in a process that is going to need its compiled kernels anyway."""
    global _small_jobs_left
    _small_jobs_left = 0


def without_dispatch(function: Callable, *example: object) -> Callable:
    """Compile a kernel for exactly the `example`'s types, which it no longer checks. That saves microseconds a call."""
    return cast(Kernel, function).compiled.specialise(example)


def available_threads() -> int:
    """Return the default number of threads: `OMP_NUM_THREADS`, or else one for each CPU."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may list a count for each level
    if outermost.isdecimal() and int(outermost) > 0:
        return int(outermost)
    return os.cpu_count() or 1


def usable_cpus() -> int:
    """Count the CPUs that this process may use, by its affinity and its container's quota."""
    return _usable_cpus(os.getpid())


@cache
def _usable_cpus(process_id: int) -> int:
    from joblib import cpu_count  # its import would delay a first prediction, which needs no threads

    return cpu_count()


@cache
def _pool(process_id: int, size: int | None) -> ThreadPoolExecutor:
    # Plain threads, unlike Numba's OpenMP pool, survive a fork: the child has a new id and so a new pool.
    return ThreadPoolExecutor(size, thread_name_prefix="lightning-swem")


def start_in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    """Queue `work` for one other thread. The returned function waits for it or, if it has not begun, does it."""
    future = _pool(os.getpid(), 1).submit(work)
    return lambda: work() if future.cancel() else future.result()


def map_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Apply `function` to the items, in order, on at most `threads` of the usable CPUs. Calls must not be nested."""
    threads = min(threads, len(items))
    if threads <= 1:
        return [function(item) for item in items]
    threads = min(threads, usable_cpus())
    results: dict[int, Result] = {}
    queue = iter(range(len(items)))

    def work() -> None:
        for index in queue:
            results[index] = function(items[index])

    futures = [_pool(os.getpid(), os.cpu_count()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        # A thread that never got a core has nothing left to do, so there is no need to wait for it.
        futures = [future for future in futures if not future.cancel()]
        wait(futures)
    for future in futures:
        future.result()
    return [results[index] for index in range(len(items))]


def run_serially(loop: Callable, offsets: I64, width: int, *arguments: object) -> None:
    """Call `loop(first, last, *arguments)` on all the items of a ragged batch, on this thread.

    Kernels that take a `run` argument default to this. Training passes `training.threads.run_in_parallel` instead.
    """
    loop(0, len(offsets) - 1, *arguments)
