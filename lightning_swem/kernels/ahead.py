"""Prepares for the first training on a machine, which has to compile the kernels."""

from functools import cache

import numpy as np

from lightning_swem.core.notices import notice
from lightning_swem.kernels.ragged import group_starts


@cache
def prepare_kernels() -> None:
    """Say so if no training has run here yet. One small kernel, which only training uses, stands for all."""
    group_starts(np.empty(0, np.int64), 0)
    if group_starts.compiled.stats.cache_misses:  # type: ignore[attr-defined]
        notice("Compiling the kernels for this machine. They are cached, so later runs start sooner.")
