"""Time `filter` beside Python loops over fastText on the same shards and cores, and watch its memory. Linux only.

Both models are trained on IMDB's training reviews. The corpus is all its 100,000 reviews, once and ten times over.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
import pyarrow
from pyarrow import parquet
from xopen import xopen

from benchmarks.peers import rivals
from benchmarks.peers.sets import train_and_test
from benchmarks.stored import RESULTS
from lightning_swem import Predictor, train
from lightning_swem.core.hardware import processor
from lightning_swem.kernels.runtime import available_threads
from lightning_swem.runs.recipes import DATA_VARIABLE

_SHARDS, _MIN_SCORE = 8, 0.5
# The format, the copies of the corpus, and who runs.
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


def _reviews(folder: Path) -> Iterator[dict[str, Any]]:
    for split in ("train", "test", "unlabeled"):
        with gzip.open(folder / f"{split}.jsonl.gz") as file:
            yield from ({"id": f"{split}/{at}", "text": orjson.loads(line)["text"]} for at, line in enumerate(file))


def _write_shards(folder: Path, rows: list[dict[str, Any]], suffix: str, copies: int) -> int:
    """More copies make the shards longer, not more. Gives their size as plain JSON Lines."""
    folder.mkdir()
    size = 0
    for index in range(_SHARDS):
        path, own = folder / f"part-{index}.{suffix}", rows[index::_SHARDS]
        lines = b"".join(orjson.dumps(row) + b"\n" for row in own)
        size += copies * len(lines)
        if suffix == "parquet":
            parquet.write_table(pyarrow.concat_tables([pyarrow.Table.from_pylist(own)] * copies), path)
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


def _watched(command: list[Any], output: Path) -> dict[str, float]:
    run = subprocess.run([sys.executable, "-c", _WATCHER, *map(str, command)], check=True, stdout=subprocess.PIPE)
    figures = {name: round(value, 2) for name, value in json.loads(run.stdout).items()} | {"kept": _rows_in(output)}
    shutil.rmtree(output)
    return figures


def measure(data: Path, scratch: Path, cores: int) -> list[dict[str, Any]]:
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
    rows, cases = list(_reviews(data)), []
    for suffix, copies, names in _CASES:
        case = {"format": suffix, "rows": copies * len(rows), "bytes": _write_shards(shards, rows, suffix, copies)}
        cases.append(case | {name: _watched(commands[name], output) for name in names})
        print(json.dumps(cases[-1]), flush=True)
        shutil.rmtree(shards)
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    parser.add_argument("--data", type=Path, default=root, required=not root, help="the folder that holds imdb/")
    data, cores = parser.parse_args().data / "imdb", available_threads()
    with tempfile.TemporaryDirectory() as scratch:
        cases = measure(data, Path(scratch), cores)
    results = {"processor": processor(), "cores": cores, "shards": _SHARDS, "cases": cases}
    (RESULTS / "filtering.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
