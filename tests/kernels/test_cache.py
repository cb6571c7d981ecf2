"""Compiled code on disk is only ever a saving of time."""

import errno
import runpy

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from lightning_swem.kernels.compiling import compile_function

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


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
