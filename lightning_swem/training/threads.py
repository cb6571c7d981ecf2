"""Spreading a kernel over torch's own threads.

After each operation, torch's OpenMP threads spin while they wait for the next. Threads of our own would have to share
cores with them, which measured slower than using no threads at all; so the spinning threads are given the work.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from lightning_swem.kernels.runtime import map_threads

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_MIN_WORK_PER_THREAD = 200_000  # additions: below this, handing over the work takes as long as doing it
_MIN_WORK_PER_ROW = 16  # even a narrow row costs a trip to memory


def run_split(loop: Callable[..., None], offsets: np.ndarray, width: int, *arguments: object) -> None:
    """A `kernels.runtime.Runner` that obeys `torch.set_num_threads`. No item is split, so no result depends on it."""
    items, rows = len(offsets) - 1, int(offsets[-1])
    parts = min(torch.get_num_threads(), rows * max(width, _MIN_WORK_PER_ROW) // _MIN_WORK_PER_THREAD)
    if parts <= 1:
        loop(0, items, *arguments)
        return
    cuts = np.searchsorted(offsets, np.arange(1, parts) * rows // parts).tolist()
    runs = list(pairwise([0, *cuts, items]))
    if (parallel := _openmp_parallel()) is None:
        map_threads(lambda run: loop(*run, *arguments), runs, parts)
        return
    waiting, errors = iter(runs), []

    def work(_: object) -> None:
        try:
            for run in waiting:
                loop(*run, *arguments)
        except BaseException as error:  # it cannot travel through C
            errors.append(error)

    parallel(_Task(work), None, torch.get_num_threads(), 0)  # a smaller team would make OpenMP end the other threads
    if errors:
        raise errors[0]


@cache
def _openmp_parallel() -> Any:
    """What `#pragma omp parallel` compiles to, in the runtime that torch is linked with; None if it has none."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes, parallel.restype = [_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel
