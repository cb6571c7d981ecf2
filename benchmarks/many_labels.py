"""Measure the peak memory of `train` on 90,000 short synthetic rows with 5,000 labels. Linux only."""

import json
import os
import random
import string
import tempfile
from pathlib import Path

from benchmarks.scale import run_and_measure
from benchmarks.stored import RESULTS
from lightning_swem.core.environment import processor

ROWS = 90_000
LABELS = 5000
WORDS = 30_000


def write_rows(path: Path) -> None:
    """Write rows that have three of their label's six words, and five others skewed towards the frequent ones."""
    generator = random.Random(0)
    words = ["".join(generator.choices(string.ascii_lowercase, k=generator.randint(3, 9))) for _ in range(WORDS)]
    topics = [generator.sample(words, 6) for _ in range(LABELS)]
    with path.open("w", encoding="utf-8") as file:
        for row in range(ROWS):
            topical = generator.sample(topics[row % LABELS], 3)
            others = [words[int(WORDS * generator.random() ** 3)] for _ in range(5)]
            file.write(json.dumps({"text": " ".join(topical + others), "label": f"c{row % LABELS}"}) + "\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "rows.jsonl")
        write_rows(data)
        costs = run_and_measure("train", data, "--output", Path(folder, "model"), cache=Path(folder, "cache"))
    machine = {"processor": processor(), "threads": os.cpu_count()}
    result = json.dumps({"machine": machine, "rows": ROWS, "labels": LABELS, "train": costs})
    (RESULTS / "many-labels.json").write_text(result + "\n")
    print(result)


if __name__ == "__main__":
    main()
