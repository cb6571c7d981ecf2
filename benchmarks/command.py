"""Time the whole `train` command beside fastText's, and a second run on a large file. Stores command.json.

Each command is a new process, whose kernels and bytecode are cached already. Ours starts from the raw, packed JSON
Lines and an empty cache of rows. fastText starts from a file that was cleaned and shuffled for it, and saves its model.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.peers.clock import in_turn
from benchmarks.peers.sets import TIMED, train_and_test
from benchmarks.stored import RESULTS, load
from lightning_swem import Predictor
from lightning_swem.artifact.markdown import table
from lightning_swem.cli.console import reporting_errors
from lightning_swem.core.hardware import processor
from lightning_swem.runs.recipes import DATA_VARIABLE

_ROUNDS, _COPIES = 3, 6
_OURS = (sys.executable, "-m", "lightning_swem.cli.main", "train")
_FASTTEXT = """if True:
    import json, sys, fasttext
    fasttext.train_supervised(sys.argv[1], **json.loads(sys.argv[2])).save_model(sys.argv[3])"""
_READING = """if True:
    import sys, time
    from lightning_swem.runs.reading import read_source
    from lightning_swem.runs.settings import Settings
    start = time.perf_counter()
    read_source(Settings(), sys.argv[1])
    print(time.perf_counter() - start)"""


def _run(*command: object, scratch: Path) -> str:
    """As a user's would, it keeps its bytecode."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment.setdefault("PYTHONPYCACHEPREFIX", str(scratch / "bytecode"))
    environment["LIGHTNING_SWEM_CACHE"] = str(scratch / "cache")
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, env=environment).stdout


def _forget(scratch: Path) -> None:
    shutil.rmtree(scratch / "cache", ignore_errors=True)


def beside_fasttext(folder: Path, tuned: dict[str, Any], scratch: Path) -> dict[str, float]:
    from benchmarks.peers.rivals import FastText

    train, test = train_and_test(folder)
    rival = FastText(train, scratch)
    ours = partial(_run, *_OURS, folder / "train.jsonl.gz", "--output", scratch / "ours", scratch=scratch)
    theirs = (sys.executable, "-c", _FASTTEXT, rival.file, json.dumps(rival.arguments(**tuned)), scratch / "theirs.bin")
    ours()  # compiles what is not cached yet
    forget, fasttext = partial(_forget, scratch), partial(_run, *theirs, scratch=scratch)
    seconds = in_turn({"forget": forget, "ours": ours, "fasttext": fasttext}, _ROUNDS)
    accuracy = test.accuracy(list(map(str, Predictor.from_pretrained(scratch / "ours").predict(test.texts))))
    return {"ours": seconds["ours"], "fasttext": seconds["fasttext"], "accuracy": accuracy}


def run_twice(folder: Path, scratch: Path) -> dict[str, Any]:
    """On copies of a dataset's rows, each with its number in front."""
    rows = list(map(json.loads, gzip.decompress((folder / "train.jsonl.gz").read_bytes()).splitlines()))
    file = scratch / "large.jsonl"
    with file.open("w") as lines:
        for copy in range(_COPIES):
            lines.writelines(json.dumps(row | {"text": f"{copy} {row['text']}"}) + "\n" for row in rows)
    _forget(scratch)
    reading = [float(_run(sys.executable, "-c", _READING, file, scratch=scratch)) for _ in range(2)]
    _forget(scratch)
    command = partial(_run, *_OURS, file, "--output", scratch / "large", scratch=scratch)
    whole = list(in_turn({"first": command, "second": command}, 1).values())
    return {"rows": len(rows) * _COPIES, "bytes": file.stat().st_size, "reading": reading, "whole": whole}


def parts() -> dict[str, str]:
    stored = load("command")
    large = stored["large_file"]
    sets = [
        [name, f"{its['ours']:.1f} s", f"{its['fasttext']:.1f} s", f"{its['fasttext'] / its['ours']:.2f}"]
        for name, its in stored["sets"].items()
    ]
    runs = [
        [title, *(f"{seconds:.1f} s" for seconds in large[name])]
        for name, title in (("reading", "Reading the rows"), ("whole", "The whole command"))
    ]
    size = f"{large['rows']:,} rows, {large['bytes'] / 1e6:.0f} MB"
    return {
        "whole_command": table(["Data", "`lightning-swem train`", "fastText, tuned", "Times as fast"], sets),
        "second_run": table([size, "First run", "Second run"], runs),
        "command_processor": stored["processor"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.command", description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    parser.add_argument("--data", type=Path, default=root, required=not root, help=f"default: ${DATA_VARIABLE}")
    data, tuned = parser.parse_args().data, load("peers-rivals")["sets"]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        sets = {name: beside_fasttext(data / name, tuned[name]["fasttext_settings"], scratch) for name in TIMED}
        result = {"processor": processor(), "sets": sets, "large_file": run_twice(data / TIMED[0], scratch)}
    (RESULTS / "command.json").write_text(json.dumps(result, indent=2) + "\n")
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    with reporting_errors():
        main()
