"""Spreading a training step over the threads that torch is allowed.

After each operation, torch's OpenMP threads spin while they wait for the next. Threads of our own would have to share
cores with them, so where torch has large products to make, its threads get the kernels too. But a team waits for its
slowest member, which beside a busy process often has no core. So where the products are small, `lent_threads` holds
torch to one thread, and the kernels go to plain threads that are waited for only if they have started.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch

from lightning_swem.kernels.runtime import Result, map_threads, start_beside
from lightning_swem.training.internals import OpenMPTask, openmp_parallel

_MIN_WORK_PER_THREAD = 200_000  # additions: below this, handing over the work takes as long as doing it
_MIN_WORK_PER_OWN_THREAD = 2_000_000  # these sleep, and take longer to wake
_MIN_ROWS_BESIDE = 10_000
_MIN_WORK_PER_ROW = 16  # even a narrow row costs a trip to memory


class _Lent(threading.local):
    threads = 0  # those that torch has given up, as seen from the thread that trains


_lent = _Lent()


@contextmanager
def lent_threads() -> Iterator[None]:
    """Meanwhile the kernels have the threads, and torch has one."""
    before, threads = _lent.threads, torch.get_num_threads()
    _lent.threads = before or (threads if threads > 1 else 0)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        _lent.threads = before


def thread_count() -> int:
    return _lent.threads or torch.get_num_threads()


def beside(work: Callable[[], Result], rows: int) -> Callable[[], Result]:
    """Start `work` on so many table rows, on another thread if that pays. Returns what gives its result."""
    return start_beside(work) if _lent.threads and rows >= _MIN_ROWS_BESIDE else work


def run_split(loop: Callable[..., None], offsets: np.ndarray, width: int, *arguments: object) -> None:
    """A `kernels.runtime.Runner` that obeys `torch.set_num_threads`. No item is split, so no result depends on it."""
    items, rows = len(offsets) - 1, int(offsets[-1])
    least = _MIN_WORK_PER_OWN_THREAD if _lent.threads else _MIN_WORK_PER_THREAD
    parts = min(thread_count(), rows * max(width, _MIN_WORK_PER_ROW) // least)
    if parts <= 1:
        loop(0, items, *arguments)
        return
    cuts = np.searchsorted(offsets, np.arange(1, parts) * rows // parts).tolist()
    runs = list(pairwise([0, *cuts, items]))
    if _lent.threads or (parallel := openmp_parallel()) is None:
        map_threads(lambda run: loop(*run, *arguments), runs, parts)
        return
    waiting, errors = iter(runs), []

    def work(_: object) -> None:
        try:
            for run in waiting:
                loop(*run, *arguments)
        except BaseException as error:  # it cannot travel through C
            errors.append(error)

    parallel(OpenMPTask(work), None, torch.get_num_threads(), 0)  # OpenMP would end those left out of a smaller team
    if errors:
        raise errors[0]
