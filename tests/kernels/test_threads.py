"""How many threads and workers are started when the user names no number."""

import sys

import joblib
import pytest

from tests.filtering.corpora import ROWS, save
from tests.helpers import python

pytestmark = pytest.mark.skipif(joblib.cpu_count() < 2, reason="needs two CPUs")

# Has the kernel's files show a quota of one CPU, as under `docker run --cpus 1`.
QUOTA = """
import builtins, io, os.path
FILE, exists, opened = "/sys/fs/cgroup/cpu.max", os.path.exists, open
os.path.exists = lambda path: path == FILE or exists(path)
builtins.open = lambda path, *rest, **named: io.StringIO("1000 1000") if path == FILE else opened(path, *rest, **named)
"""
PREDICT = """
import sys, threading
from lightning_swem import Predictor
predictor = Predictor.from_pretrained(sys.argv[1], threads=int(sys.argv[2]) or None)
predictor.predict(["great"])
assert "joblib" not in sys.modules
predictor.predict(["great"] * 3000)
print(threading.active_count() > 1)
"""


@pytest.mark.parametrize(
    ("variable", "threads", "quota", "is_threaded"),
    [
        ("1", 0, "", False),
        ("1,2", 0, "", False),
        ("1", 2, "", True),
        ("", 0, "", True),
        pytest.param("", 0, QUOTA, False, id="quota"),
    ],
)
def test_a_predictor_follows_omp_num_threads_and_a_quota(variable, threads, quota, is_threaded, model_folder):
    printed = python(quota + PREDICT, model_folder, threads, env={"OMP_NUM_THREADS": variable})
    assert printed.stdout == f"{is_threaded}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="counts forks")
@pytest.mark.parametrize(("quota", "workers"), [("", 2), (QUOTA, 1)], ids=["free", "quota"])
def test_filter_starts_a_worker_for_each_cpu_of_its_quota(quota, workers, model_folder, tmp_path):
    shards = [save(tmp_path / f"{name}.jsonl", ROWS) for name in "ab"]
    code = "import os; os.register_at_fork(after_in_parent=lambda: print('forked', flush=True))\n"
    code += "from lightning_swem.cli.main import main; main()"
    printed = python(quota + code, "filter", model_folder, *shards, "--output", tmp_path / "out")
    assert printed.stdout.count("forked") == workers
