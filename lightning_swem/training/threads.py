"""Spreads a training step over the threads that torch is allowed.

After each operation, torch's OpenMP threads spin while they wait for the next. Threads of our own would have to share
cores with them, so where torch has large products to make, its threads get the kernels too. But a team waits for its
slowest member, which beside a busy process often has no core. So where the products are small, `lend_threads` holds
torch to one thread, and the kernels go to plain threads that are waited for only if they have started.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch

from lightning_swem.kernels.runtime import I64, Result, map_threads, start_in_background
from lightning_swem.training.internals import OpenMPTask, openmp_parallel

_MIN_WORK_PER_OPENMP_THREAD = 200_000  # additions: below this, handing over the work takes as long as doing it
_MIN_WORK_PER_PLAIN_THREAD = 2_000_000  # these sleep, and take longer to wake
_MIN_BACKGROUND_ROWS = 10_000
_MIN_WORK_PER_ROW = 16  # even a narrow row costs a trip to memory


class _Loan(threading.local):
    threads = 0  # those that torch has given up, as seen from the thread that trains


_loan = _Loan()


@contextmanager
def lend_threads() -> Iterator[None]:
    """Hold torch to one thread, and give its threads to the kernels."""
    before = _loan.threads
    threads = torch.get_num_threads()
    if not before and threads > 1:
        _loan.threads = threads
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        _loan.threads = before


def thread_count() -> int:
    """Return the threads that training has, whether or not they are lent."""
    return _loan.threads or torch.get_num_threads()


def in_background(work: Callable[[], Result], rows: int) -> Callable[[], Result]:
    """Start `work` on so many table rows, on another thread if that pays. The returned function gives its result."""
    return start_in_background(work) if _loan.threads and rows >= _MIN_BACKGROUND_ROWS else work


def run_in_parallel(loop: Callable, offsets: I64, width: int, *arguments: object) -> None:
    """Call `loop(first, last, *arguments)` on ranges of items, on as many threads as `torch.set_num_threads` allows.

    Item `i` reads `offsets[i + 1] - offsets[i]` rows of this `width`. None is split, so the threads change no result.
    """
    items = len(offsets) - 1
    rows = int(offsets[-1])
    min_work = _MIN_WORK_PER_PLAIN_THREAD if _loan.threads else _MIN_WORK_PER_OPENMP_THREAD
    parts = min(thread_count(), rows * max(width, _MIN_WORK_PER_ROW) // min_work)
    if parts <= 1:
        loop(0, items, *arguments)
        return
    cuts = np.searchsorted(offsets, np.arange(1, parts) * rows // parts).tolist()
    ranges = pairwise([0, *cuts, items])
    parallel = None if _loan.threads else openmp_parallel()
    if parallel is None:
        map_threads(lambda bounds: loop(*bounds, *arguments), list(ranges), parts)
        return
    errors = []

    def work(unused: object) -> None:
        try:
            for bounds in ranges:  # the threads share this iterator
                loop(*bounds, *arguments)
        except BaseException as error:  # it cannot travel through C
            errors.append(error)

    parallel(OpenMPTask(work), None, torch.get_num_threads(), 0)  # OpenMP would end those left out of a smaller team
    if errors:
        raise errors[0]
