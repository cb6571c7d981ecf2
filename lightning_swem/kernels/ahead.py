"""Compiles the default model's largest kernels in a second process, during the first training on a machine.

The training meanwhile imports torch and compiles the others, and finds these in the cache when it gets to them.
"""

import atexit
import gc
import subprocess
import sys
from contextlib import suppress
from functools import cache

import numpy as np

from lightning_swem.core.notices import notice
from lightning_swem.kernels.ragged import group_starts
from lightning_swem.kernels.runtime import usable_cpus, without_dispatch
from lightning_swem.kernels.scoring import FastModel, SparseNgrams, score_texts
from lightning_swem.kernels.sparse_ngrams import Index, WordCache, sparse_ngram_gradient, sparse_ngram_sums
from lightning_swem.kernels.words import Spellings

_OFFSETS = np.empty(0, np.int64)


@cache
def prepare_kernels() -> None:
    """If no training has run here yet, say so and start that process. One small kernel stands for all of training's."""
    group_starts(_OFFSETS, 0)
    if group_starts.compiled.stats.cache_misses:  # type: ignore[attr-defined]
        notice("Compiling the kernels for this machine. They are cached, so later runs start sooner.")
        if usable_cpus() > 1:
            with suppress(OSError):  # any failure of that process costs only time
                atexit.register(subprocess.Popen([sys.executable, "-Pm", __name__], stderr=subprocess.DEVNULL).kill)


def compile_largest() -> None:
    """Compile them in the order in which training needs them. Only the examples' types matter."""
    ids = np.empty(0, np.int32)
    letters = np.empty(0, np.uint8)
    vector = np.empty(0, np.float32)
    matrix = vector[None]
    index = Index(ids, ids, ids, ids, 0, Spellings(letters, ids, 0, 0, 0), 0, False, 0, 0, False, ids)
    sums = WordCache(matrix, ids)
    without_dispatch(sparse_ngram_sums, 0, 0, ids, _OFFSETS, index, vector, sums, matrix, vector)
    without_dispatch(sparse_ngram_gradient, matrix, ids[None], ids, _OFFSETS, index, vector, vector)

    scanner = np.empty((0, 0), np.uint16), _OFFSETS, letters, _OFFSETS, 0, 0, 0
    model = FastModel(scanner, matrix, matrix, matrix, 0.0, vector, False, 0.0, False)
    sparse = SparseNgrams(index, vector, sums, vector, 0.0)
    without_dispatch(score_texts, np.frombuffer(b"", np.uint8), _OFFSETS, model, sparse, None, matrix)


if __name__ == "__main__":
    gc.disable()
    compile_largest()
