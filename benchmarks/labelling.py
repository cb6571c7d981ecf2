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
from lightning_swem.core.errors import InputError
from lightning_swem.core.hardware import processor
from lightning_swem.core.notices import without_notices
from lightning_swem.runs.recipes import DATA_VARIABLE

FLIPPED, PRECISION, CLEAN_ROWS = 0.05, 0.95, 1000
AUDITED, CALIBRATED = ("clinc150", "trec"), ("clinc150", "ag_news")
SUGGESTED = {"clinc150": 600, "ag_news": 300, "dbpedia": 200}  # rows at the start, and as many are added
SEEDS, FLIP_SEEDS = range(5), range(3)


def command(*arguments: object) -> list[dict[str, Any]]:
    """Run it as a user would, and give the JSON lines that it prints."""
    with redirect_stdout(io.TextIOWrapper(printed := io.BytesIO(), write_through=True)), without_notices():
        lightning_swem(list(map(str, arguments)))
        return [json.loads(line) for line in printed.getvalue().splitlines() if line.startswith(b"{")]


def saved(name: str, rows: Rows) -> str:
    lines = (json.dumps({"text": text, "label": label}) for text, label in zip(rows.texts, rows.labels, strict=True))
    Path(path := f"{name}.jsonl").write_text("\n".join(lines))
    return path


def taken(rows: Rows, places: list[int]) -> Rows:
    return Rows([rows.texts[place] for place in places], [rows.labels[place] for place in places])


def shuffled(rows: Rows, seed: int) -> list[int]:
    return random.Random(seed).sample(range(len(rows.texts)), len(rows.texts))


def with_flips(rows: Rows, seed: int) -> tuple[Rows, set[int]]:
    """Some rows get another class, at random. Also gives those rows."""
    generator, classes, labels = random.Random(seed), sorted(set(rows.labels)), list(rows.labels)
    flipped = generator.sample(range(len(labels)), round(FLIPPED * len(labels)))
    for row in flipped:
        labels[row] = generator.choice([label for label in classes if label != labels[row]])
    return Rows(rows.texts, labels), set(flipped)


def audit(rows: Rows, seed: int) -> dict[str, float]:
    noisy, flipped = with_flips(rows, seed)
    path, start = saved("noisy", noisy), perf_counter()
    listed = command("audit", path, "--seed", seed)
    found = [its for its in listed[: len(flipped)] if its["row"] in flipped]
    return {
        "rows": len(rows.texts),
        "flipped": len(flipped),
        "found": len(found),
        "mended": sum(its["suggested"] == rows.labels[its["row"]] for its in found),
        "seconds": perf_counter() - start,
    }


def suggest(rows: Rows, test: Rows, count: int, seed: int) -> dict[str, float]:
    """Test accuracy from `count` random rows, and with as many more of the others."""

    def accuracy(places: list[int]) -> float:
        path = saved("labelled", taken(rows, places))
        command("train", path, "--output", "model", "--seed", seed, "--validation-fraction", 0)  # one fit, for speed
        return test.accuracy(Predictor.from_pretrained("model").predict(test.texts))

    order = shuffled(rows, seed)
    first, pile = order[:count], order[count:]
    start, unlabelled = accuracy(first), Rows(taken(rows, pile).texts, [""] * len(pile))
    chosen = [pile[its["row"]] for its in command("suggest", "model", saved("pile", unlabelled), "--rows", count)]
    return {"start": start, "random": accuracy(first + pile[:count]), "suggested": accuracy(first + chosen)}


def calibrate(rows: Rows, test: Rows, seed: int) -> dict[str, Any]:
    """What `--precision` does on the test rows, before and after."""

    def effect() -> dict[str, float | None]:
        try:
            threshold = ["--threshold", Predictor.from_pretrained("model").threshold_for(PRECISION)]
        except InputError:  # none reached it, so no row is answered
            threshold = []
        (result,) = command("evaluate", "model", saved("test", test), "--json", *threshold)
        figures = result.get("at_threshold", {"coverage": 0.0, "precision": None})
        return {"calibration_error": result["calibration_error"]} | {
            its: figures[its] for its in ("coverage", "precision")
        }

    order = shuffled(rows, seed)
    noisy, _ = with_flips(taken(rows, order[CLEAN_ROWS:]), seed)
    command("train", saved("noisy", noisy), "--output", "model", "--seed", seed)
    before = effect()
    command("calibrate", "model", saved("clean", taken(rows, order[:CLEAN_ROWS])))
    return {"before": before, "after": effect()}


def in_scope(rows: Rows) -> Rows:
    """Without CLINC150's `oos`, which is under 1% of its training rows but 18% of its test rows."""
    return taken(rows, [row for row, label in enumerate(rows.labels) if label != "oos"])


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
