"""Time `train` and `predict` on 1, 10 and 40 copies of a dataset, and watch their memory. Prints JSON. Linux only.

In each copy but the first, the words that occur once get a suffix, so that new words keep coming.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.stored import JsonObject
from lightning_swem import TextDataModule
from lightning_swem.cli.console import reporting_errors
from lightning_swem.config.options import whole_numbers
from lightning_swem.core.environment import processor
from lightning_swem.runs.recipes import DATA_VARIABLE

_WORD = re.compile(r"\w+")
_POLL_SECONDS = 0.02


def write_copies(path: Path, rows: Sequence[tuple[str, object]], copies: int) -> None:
    counts = Counter(word for text, _ in rows for word in _WORD.findall(text.lower()))

    def mark_if_unique(word: re.Match[str]) -> str:
        return word[0] + "\0" if counts[word[0].lower()] == 1 else word[0]

    marked = [_WORD.sub(mark_if_unique, text) for text, _ in rows]
    with path.open("w", encoding="utf-8") as file:
        for copy in range(copies):
            suffix = f"x{copy}" if copy else ""
            for text, (_, label) in zip(marked, rows, strict=True):
                file.write(json.dumps({"text": text.replace("\0", suffix), "label": label}) + "\n")


def run_and_measure(*arguments: object, cache: Path) -> dict[str, float]:
    """Run a command, and return its seconds and its peaks of anonymous and of all resident memory."""
    command = [str(Path(sys.executable).with_name("lightning-swem")), *map(str, arguments)]
    peaks = Counter[str]()
    start = time.perf_counter()
    environment = os.environ | {"LIGHTNING_SWEM_CACHE": str(cache)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks |= Counter({name: int(size) for name, size in re.findall(r"(RssAnon|VmHWM):\s*(\d+)", status)})
            time.sleep(_POLL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    seconds = round(time.perf_counter() - start, 1)
    return {"seconds": seconds, "private_bytes": 1024 * peaks["RssAnon"], "resident_bytes": 1024 * peaks["VmHWM"]}


def measure(rows: Sequence[tuple[str, object]], copies: int, folder: Path) -> JsonObject:
    """Time one size. `predict` always uses the first size's model, so that only its input differs."""
    data = folder / "rows.jsonl"
    model = folder / f"model-{copies}"
    write_copies(data, rows, copies)
    training = run_and_measure("train", data, "--output", model, cache=folder / "cache")
    first = min(folder.glob("model-*"), key=lambda path: path.stat().st_mtime)
    return {
        "copies": copies,
        "rows": copies * len(rows),
        "file_bytes": data.stat().st_size,
        "vocabulary": json.loads((model / "config.json").read_text())["vocab_size"],
        "train": training,
        "predict": run_and_measure("predict", first, data, cache=folder / "cache"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    default = f"{root}/yelp_polarity" if root else "fancyzhx/yelp_polarity"
    parser.add_argument("--data", default=default, help="a file, folder or Hub id (default: %(default)s)")
    parser.add_argument("--copies", type=whole_numbers, default=[1, 10, 40])
    arguments = parser.parse_args()
    train = TextDataModule(arguments.data, validation_fraction=0).corpus.require_labelled("train")
    rows = list(zip(train.texts, train.require_labels(), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        sizes = [measure(rows, copies, Path(folder)) for copies in arguments.copies]
    machine = {"processor": processor(), "threads": os.cpu_count()}
    print(json.dumps({"machine": machine, "data": Path(arguments.data).name, "sizes": sizes}, indent=2))


if __name__ == "__main__":
    with reporting_errors():
        main()
