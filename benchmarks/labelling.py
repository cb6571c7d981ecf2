"""Measure `audit`, `suggest` and `calibrate` on real datasets, into benchmarks/results/labelling.json."""

import argparse
import io
import json
import os
import random
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from time import perf_counter
from typing import Any

from benchmarks.peers.sets import Rows, train_and_test
from benchmarks.stored import RESULTS
from lightning_swem import Predictor
from lightning_swem.cli.main import main as lightning_swem
from lightning_swem.core.environment import processor
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import without_notices
from lightning_swem.runs.recipes import DATA_VARIABLE

FLIPPED = 0.05  # the share of rows that get a wrong label
PRECISION = 0.95
CLEAN_ROWS = 1000  # to calibrate on
AUDITED = ("clinc150", "trec")
CALIBRATED = ("clinc150", "ag_news")
SUGGESTED = {"clinc150": 600, "ag_news": 300, "dbpedia": 200}  # rows at the start, and as many are added
SEEDS = range(5)
FLIP_SEEDS = range(3)


def command(*arguments: object) -> list[dict[str, Any]]:
    """Run a command as a user would, and return the JSON lines that it prints."""
    printed = io.BytesIO()
    with redirect_stdout(io.TextIOWrapper(printed, write_through=True)), without_notices():
        lightning_swem(list(map(str, arguments)))
        return [json.loads(line) for line in printed.getvalue().splitlines() if line.startswith(b"{")]


def save_rows(name: str, rows: Rows) -> str:
    lines = (json.dumps({"text": text, "label": label}) for text, label in zip(rows.texts, rows.labels, strict=True))
    path = f"{name}.jsonl"
    Path(path).write_text("\n".join(lines))
    return path


def take(rows: Rows, indices: list[int]) -> Rows:
    return Rows([rows.texts[index] for index in indices], [rows.labels[index] for index in indices])


def permutation(rows: Rows, seed: int) -> list[int]:
    return random.Random(seed).sample(range(len(rows.texts)), len(rows.texts))


def with_flips(rows: Rows, seed: int) -> tuple[Rows, set[int]]:
    """Give some rows another class at random, and return the rows and which of them changed."""
    generator = random.Random(seed)
    classes = sorted(set(rows.labels))
    labels = list(rows.labels)
    flipped = generator.sample(range(len(labels)), round(FLIPPED * len(labels)))
    for row in flipped:
        labels[row] = generator.choice([label for label in classes if label != labels[row]])
    return Rows(rows.texts, labels), set(flipped)


def audit(rows: Rows, seed: int) -> dict[str, float]:
    noisy, flipped = with_flips(rows, seed)
    path = save_rows("noisy", noisy)
    start = perf_counter()
    listed = command("audit", path, "--seed", seed)
    found = [entry for entry in listed[: len(flipped)] if entry["row"] in flipped]
    return {
        "rows": len(rows.texts),
        "flipped": len(flipped),
        "found": len(found),
        "mended": sum(entry["suggested"] == rows.labels[entry["row"]] for entry in found),
        "seconds": perf_counter() - start,
    }


def suggest(rows: Rows, test: Rows, count: int, seed: int) -> dict[str, float]:
    """Test accuracy from `count` random rows, and with as many more of the others."""

    def accuracy(indices: list[int]) -> float:
        path = save_rows("labelled", take(rows, indices))
        command("train", path, "--output", "model", "--seed", seed, "--validation-fraction", 0)  # one fit, for speed
        return test.accuracy(Predictor.from_pretrained("model").predict(test.texts))

    order = permutation(rows, seed)
    first = order[:count]
    pile = order[count:]
    start = accuracy(first)
    unlabelled = Rows(take(rows, pile).texts, [""] * len(pile))
    chosen = [
        pile[entry["row"]] for entry in command("suggest", "model", save_rows("pile", unlabelled), "--rows", count)
    ]
    return {"start": start, "random": accuracy(first + pile[:count]), "suggested": accuracy(first + chosen)}


def calibrate(rows: Rows, test: Rows, seed: int) -> dict[str, Any]:
    """What `--precision` does on the test rows, before and after."""

    def effect() -> dict[str, float | None]:
        try:
            threshold = ["--threshold", Predictor.from_pretrained("model").threshold_for(PRECISION)]
        except InputError:  # none reached it, so no row is answered
            threshold = []
        (result,) = command("evaluate", "model", save_rows("test", test), "--json", *threshold)
        point = result.get("at_threshold", {"coverage": 0.0, "precision": None})
        return {
            "calibration_error": result["calibration_error"],
            "coverage": point["coverage"],
            "precision": point["precision"],
        }

    order = permutation(rows, seed)
    noisy, _ = with_flips(take(rows, order[CLEAN_ROWS:]), seed)
    command("train", save_rows("noisy", noisy), "--output", "model", "--seed", seed)
    before = effect()
    command("calibrate", "model", save_rows("clean", take(rows, order[:CLEAN_ROWS])))
    return {"before": before, "after": effect()}


def in_scope(rows: Rows) -> Rows:
    """Without CLINC150's `oos`, which is under 1% of its training rows but 18% of its test rows."""
    return take(rows, [row for row, label in enumerate(rows.labels) if label != "oos"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    parser.add_argument("--data", type=Path, default=root, required=not root, help="a folder for each dataset")
    data = parser.parse_args().data
    sets = {name: train_and_test(data / name) for name in {*AUDITED, *SUGGESTED, *CALIBRATED}}
    scoped = {name: (in_scope(train), in_scope(test)) for name, (train, test) in sets.items()}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        results = {
            "processor": processor(),
            "suggest": {
                name: [suggest(*scoped[name], rows, seed) for seed in SEEDS] for name, rows in SUGGESTED.items()
            },
            "audit": {name: [audit(sets[name][0], seed) for seed in FLIP_SEEDS] for name in AUDITED},
            "calibrate": {name: [calibrate(*scoped[name], seed) for seed in FLIP_SEEDS] for name in CALIBRATED},
        }
    (RESULTS / "labelling.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
