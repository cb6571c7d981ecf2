"""Time the whole `train` command: beside fastText's, twice on a large file, and on a small one. Stores command.json.

Each command is a new process, whose bytecode is cached already, as are its kernels but for a "first" run of the part
`start`. Ours starts from the raw, gzipped JSON Lines and an empty cache of rows. fastText starts from a file that was
cleaned and shuffled for it, and saves its model.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.peers.clock import in_turn
from benchmarks.peers.sets import TIMED, add_data_argument, read_split, train_and_test
from benchmarks.stored import RESULTS, JsonObject, load
from lightning_swem import Predictor
from lightning_swem.cli.console import reporting_errors
from lightning_swem.core.environment import processor

_ROUNDS = 3
_COPIES = 6  # of the yelp sample, which makes a file of over 100 MB
_PARTS = ("sets", "large_file", "start")
_EXAMPLE = Path(__file__).parents[1] / "examples" / "reviews.csv"
_OURS = (sys.executable, "-m", "lightning_swem.cli.main", "train")
_FASTTEXT = """if True:
    import json, sys, fasttext
    fasttext.train_supervised(sys.argv[1], **json.loads(sys.argv[2])).save_model(sys.argv[3])"""
_READING = """if True:
    import sys, time
    from lightning_swem.runs.inputs import read_source as read_source
    from lightning_swem.runs.settings import Settings
    start = time.perf_counter()
    read_source(Settings(), sys.argv[1])
    print(time.perf_counter() - start)"""


def _run(*command: object, scratch: Path, **variables: str) -> str:
    """Run a command with its bytecode cached, as a user's would be, and return its output."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment.setdefault("PYTHONPYCACHEPREFIX", str(scratch / "bytecode"))
    environment["LIGHTNING_SWEM_CACHE"] = str(scratch / "cache")
    environment |= variables
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, env=environment).stdout


def _clear_cache(scratch: Path) -> None:
    shutil.rmtree(scratch / "cache", ignore_errors=True)


def beside_fasttext(folder: Path, tuned: JsonObject, scratch: Path) -> dict[str, float]:
    from benchmarks.peers.rivals import FastText

    train, test = train_and_test(folder)
    rival = FastText(train, scratch)
    ours = partial(_run, *_OURS, folder / "train.jsonl.gz", "--output", scratch / "ours", scratch=scratch)
    theirs = (sys.executable, "-c", _FASTTEXT, rival.file, json.dumps(rival.arguments(**tuned)), scratch / "theirs.bin")
    ours()  # compiles what is not cached yet
    fasttext = partial(_run, *theirs, scratch=scratch)
    seconds = in_turn({"clear": partial(_clear_cache, scratch), "ours": ours, "fasttext": fasttext}, _ROUNDS)
    accuracy = test.accuracy(list(map(str, Predictor.from_pretrained(scratch / "ours").predict(test.texts))))
    return {"ours": seconds["ours"], "fasttext": seconds["fasttext"], "accuracy": accuracy}


def run_twice(folder: Path, scratch: Path) -> JsonObject:
    """Time a first and a second run on numbered copies of a dataset's rows."""
    rows = read_split(folder, "train")
    file = scratch / "large.jsonl"
    with file.open("w") as lines:
        for copy in range(_COPIES):
            lines.writelines(json.dumps(row | {"text": f"{copy} {row['text']}"}) + "\n" for row in rows)
    _clear_cache(scratch)
    reading = [float(_run(sys.executable, "-c", _READING, file, scratch=scratch)) for _ in range(2)]
    _clear_cache(scratch)
    command = partial(_run, *_OURS, file, "--output", scratch / "large", scratch=scratch)
    whole = list(in_turn({"first": command, "second": command}, 1).values())
    return {"rows": len(rows) * _COPIES, "bytes": file.stat().st_size, "reading": reading, "whole": whole}


def start(scratch: Path) -> JsonObject:
    """Time the command on the small example, with no kernels cached and then with them, beside the import of torch."""
    kernels = scratch / "kernels"
    torch = partial(_run, sys.executable, "-c", "import torch", scratch=scratch)
    ours = partial(_run, *_OURS, _EXAMPLE, "--output", scratch / "small", scratch=scratch, NUMBA_CACHE_DIR=str(kernels))

    def clear() -> None:
        _clear_cache(scratch)
        shutil.rmtree(kernels)

    ours()  # caches the bytecode
    seconds = in_turn({"clear": clear, "first": ours, "torch": torch, "later": ours}, _ROUNDS)
    del seconds["clear"]
    ratios = {name: seconds[name] / seconds["torch"] for name in ("first", "later")}
    return {"processor": processor(), "seconds": seconds, "times_torch": ratios}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.command", description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="the others keep their figures")
    arguments = parser.parse_args()
    data = arguments.data
    tuned = load("peers-rivals")["sets"]
    result = dict(load("command"))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if "sets" in arguments.parts:
            sets = {name: beside_fasttext(data / name, tuned[name]["fasttext_settings"], scratch) for name in TIMED}
            result |= {"processor": processor(), "sets": sets}
        if "large_file" in arguments.parts:
            result["large_file"] = run_twice(data / TIMED[0], scratch)
        if "start" in arguments.parts:
            result["start"] = start(scratch)
    (RESULTS / "command.json").write_text(json.dumps(result, indent=2) + "\n")
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    with reporting_errors():
        main()
