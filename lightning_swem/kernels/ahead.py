"""Compiles the default model's largest kernels in a second process, during the first training on a machine.

The training meanwhile imports torch and compiles the others, and finds these in the cache when it gets to them.
"""

import gc
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from lightning_swem.core.environment import is_first_process
from lightning_swem.core.notices import notice
from lightning_swem.kernels.ragged import group_starts
from lightning_swem.kernels.runtime import is_cached, usable_cpus, without_dispatch
from lightning_swem.kernels.scoring import FastModel, SparseNgrams, score_texts
from lightning_swem.kernels.sparse_ngrams import Index, WordCache, sparse_ngram_gradient
from lightning_swem.kernels.words import Spellings

_OFFSETS = np.empty(0, np.int64)


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """If no training has run here yet, say so, and keep the second process at work until the block ends."""
    with ExitStack() as stack:
        if is_first_process() and not is_cached(group_starts, _OFFSETS, 0):  # a kernel that only training uses
            notice("Compiling the kernels for this machine. They are cached, so later runs start sooner.")
            if usable_cpus() > 1:
                with suppress(OSError):  # its failure costs only time
                    helper = subprocess.Popen([sys.executable, "-P", "-m", __name__], stderr=subprocess.DEVNULL)
                    stack.enter_context(helper)
                    stack.callback(helper.kill)
        yield


def compile_ahead() -> None:
    """Compile them in the order in which training needs them. Only the examples' types matter."""
    ids = np.empty(0, np.int32)
    letters = np.empty(0, np.uint8)
    vector = np.empty(0, np.float32)
    matrix = vector[None]
    index = Index(ids, ids, ids, ids, 0, Spellings(letters, ids, 0, 0, 0), 0, False, 0, 0, False, ids)
    scanner = np.empty((0, 0), np.uint16), _OFFSETS, letters, _OFFSETS, 0, 0, 0
    model = FastModel(scanner, matrix, matrix, matrix, 0.0, vector, False, 0.0, False)
    sparse = SparseNgrams(index, vector, WordCache(matrix, ids), vector, 0.0)
    without_dispatch(group_starts, _OFFSETS, 0)
    without_dispatch(sparse_ngram_gradient, matrix, ids, _OFFSETS, index, vector)
    without_dispatch(score_texts, np.frombuffer(b"", np.uint8), _OFFSETS, model, sparse, None, matrix)


if __name__ == "__main__":
    gc.disable()
    compile_ahead()
