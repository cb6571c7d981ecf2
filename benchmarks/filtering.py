"""Time `filter` beside Python loops over fastText on the same shards and cores, and watch its memory. Linux only.

Both models are trained on IMDB's training reviews. The corpus is all its 100,000 reviews, once and ten times over.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import orjson
import pyarrow
from pyarrow import parquet
from xopen import xopen

from benchmarks.peers import rivals
from benchmarks.peers.sets import add_data_argument, read_split, train_and_test
from benchmarks.stored import RESULTS, JsonObject
from lightning_swem import Predictor, train
from lightning_swem.core.environment import processor
from lightning_swem.kernels.runtime import available_threads

_SHARDS = 8
_MIN_SCORE = 0.5
# The format, the copies of the corpus, and the jobs to time.
_CASES = (
    ("jsonl", 1, ("ours", "loop", "tuned")),
    ("jsonl.gz", 1, ("ours", "loop")),
    ("jsonl.zst", 1, ("ours", "loop")),
    ("parquet", 1, ("ours", "loop")),
    ("jsonl.gz", 10, ("ours", "loop")),
    ("parquet", 10, ("ours", "loop")),
)
# A process's peak memory starts from its parent's, so a small one stands between this one and the command.
_WATCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
cpu_seconds, peak_bytes = used.ru_utime + used.ru_stime, 1024 * used.ru_maxrss
print(json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_bytes": peak_bytes}))
"""


def _reviews(folder: Path) -> Iterator[JsonObject]:
    for split in ("train", "test", "unlabeled"):
        for index, row in enumerate(read_split(folder, split)):
            yield {"id": f"{split}/{index}", "text": row["text"]}


def _write_shards(folder: Path, rows: list[JsonObject], suffix: str, copies: int) -> int:
    """Write the shards, each `copies` times over, and return their size as plain JSON Lines."""
    folder.mkdir()
    size = 0
    for index in range(_SHARDS):
        path = folder / f"part-{index}.{suffix}"
        shard = rows[index::_SHARDS]
        lines = b"".join(orjson.dumps(row) + b"\n" for row in shard)
        size += copies * len(lines)
        if suffix == "parquet":
            parquet.write_table(pyarrow.concat_tables([pyarrow.Table.from_pylist(shard)] * copies), path)
        else:
            with xopen(path, "wb", threads=0) as file:
                file.writelines([lines] * copies)
    return size


def _rows_in(folder: Path) -> int:
    def count(path: Path) -> int:
        if path.suffix == ".parquet":
            return parquet.read_metadata(path).num_rows
        with xopen(path, "rb", threads=0) as file:
            return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))

    return sum(map(count, folder.glob("part-*")))


def _run_and_measure(command: Sequence[object], output: Path) -> dict[str, float]:
    run = subprocess.run([sys.executable, "-c", _WATCHER, *map(str, command)], check=True, stdout=subprocess.PIPE)
    costs = {name: round(value, 2) for name, value in json.loads(run.stdout).items()} | {"kept": _rows_in(output)}
    shutil.rmtree(output)
    return costs


def measure(data: Path, scratch: Path, cores: int) -> list[JsonObject]:
    ours, theirs, shards, output = (scratch / name for name in ("model", "model.bin", "shards", "output"))
    labels = train(data / "train.jsonl.gz", ours).labels
    Predictor.from_pretrained(ours).logits(["This compiles the kernels, which is done once on a machine."] * 1000)
    rivals.FastText(train_and_test(data)[0], scratch).fit().model.save_model(str(theirs))
    flags = ["--output", output, "--keep", labels[1], "--min-score", _MIN_SCORE, "--workers", cores]
    loop = [sys.executable, Path(__file__).with_name("fasttext_loop.py"), theirs, shards, output, "__label__1"]
    commands = {
        "ours": [sys.executable, "-m", "lightning_swem.cli.main", "filter", ours, shards, *flags],
        "loop": [*loop, _MIN_SCORE, cores],
        "tuned": [*loop, _MIN_SCORE, cores, "tuned"],
    }
    rows = list(_reviews(data))
    cases = []
    for suffix, copies, names in _CASES:
        case = {"format": suffix, "rows": copies * len(rows), "bytes": _write_shards(shards, rows, suffix, copies)}
        cases.append(case | {name: _run_and_measure(commands[name], output) for name in names})
        print(json.dumps(cases[-1]), flush=True)
        shutil.rmtree(shards)
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    data = parser.parse_args().data / "imdb"
    cores = available_threads()
    with tempfile.TemporaryDirectory() as scratch:
        cases = measure(data, Path(scratch), cores)
    results = {"processor": processor(), "cores": cores, "shards": _SHARDS, "cases": cases}
    (RESULTS / "filtering.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
