"""Compiled code on disk is only ever a saving of time."""

import errno
import runpy

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from lightning_swem.kernels.compiling import compile_function
from tests.helpers import REVIEWS, python


@pytest.fixture
def new_run(tmp_path, monkeypatch):
    """Gives a kernel as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    source = tmp_path / "doubling.py"
    source.write_text("def twice(number):\n    return 2 * number\n")
    return lambda: compile_function(runpy.run_path(str(source), run_name=__name__)["twice"], "kernel")


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, -9])
def test_a_cut_file_is_compiled_and_kept_again(suffix, kept, new_run, tmp_path):
    new_run()(1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:kept])
    for hits in (0, 1):
        twice = new_run()
        assert twice(21) == 42
        assert twice.stats.cache_hits.total() == hits


def test_a_full_disk_leaves_no_index_to_another_types_code(new_run, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    new_run()(1)
    next(tmp_path.rglob("*.nbi")).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", full)  # the small index still fits
        assert new_run()(0.25) == 0.5
    assert new_run()(0.25) == 0.5


CALLERS = """
import numpy as np
from lightning_swem.kernels.runtime import inner, kernel

@inner
def larger(left, right):
    return max(left, right)

@kernel
def at_least_seven(numbers):
    result = np.zeros(2, np.int16)
    result[0] = larger(numbers[0], 7)
    result[1] = larger(larger(0, 7), numbers[1] + 0)
    return result
"""


@pytest.fixture
def callers(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "callers.py").write_text(CALLERS)
    return runpy.run_path(str(tmp_path / "callers.py"), run_name=__name__)


def test_a_callee_is_compiled_once_for_constants_and_any_integers(callers):
    assert callers["at_least_seven"](np.array([3, 9], np.int32)).tolist() == [7, 9]
    assert len(callers["larger"].compiled.signatures) == 1
    assert callers["larger"](1, 2) == 2


def test_a_programs_own_numba_functions_may_use_what_our_kernels_used(callers):
    callers["at_least_seven"](np.array([3, 9], np.int32))
    # Numba shares its helpers only between functions with equal options.
    options = callers["at_least_seven"].compiled.targetoptions
    own = numba.jit(**options)(lambda size: np.zeros(max(size, 3), np.int16))
    assert own(2).tolist() == [0, 0, 0]


def test_only_the_first_training_says_that_it_compiles(tmp_path):
    code = "from lightning_swem.kernels.ahead import prepare_kernels; prepare_kernels(); prepare_kernels()"
    first, second = (python(code, env={"NUMBA_CACHE_DIR": str(tmp_path)}).stderr for _ in range(2))
    assert first.count("Compiling the kernels") == 1
    assert not second


def test_the_second_process_compiles_only_what_the_default_training_uses(tmp_path):
    code = """if True:
        import sys
        from lightning_swem import train
        from lightning_swem.kernels import ahead

        train(*sys.argv[1:], epochs=1)
        ahead.compile_largest()
        kernels = ahead.sparse_ngram_sums, ahead.sparse_ngram_gradient, ahead.score_texts
        print([len(kernel.compiled.signatures) for kernel in kernels])"""
    assert python(code, REVIEWS, tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}).stdout.endswith("[1, 1, 1]\n")
