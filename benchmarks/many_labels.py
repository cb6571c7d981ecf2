"""The peak memory of `train` on 90,000 short rows with 5,000 labels, which are made by script. Linux only."""

import json
import os
import random
import string
import tempfile
from pathlib import Path

from benchmarks.scale import watched
from benchmarks.stored import RESULTS
from lightning_swem.core.hardware import processor

ROWS, LABELS, WORDS = 90_000, 5000, 30_000


def write_rows(path: Path) -> None:
    """Each has three of its label's six words, and five others that lean to the common ones."""
    generator = random.Random(0)
    words = ["".join(generator.choices(string.ascii_lowercase, k=generator.randint(3, 9))) for _ in range(WORDS)]
    topics = [generator.sample(words, 6) for _ in range(LABELS)]
    with path.open("w", encoding="utf-8") as file:
        for row in range(ROWS):
            telling = generator.sample(topics[row % LABELS], 3)
            others = [words[int(WORDS * generator.random() ** 3)] for _ in range(5)]
            file.write(json.dumps({"text": " ".join(telling + others), "label": f"c{row % LABELS}"}) + "\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "rows.jsonl")
        write_rows(data)
        costs = watched("train", data, "--output", Path(folder, "model"), cache=Path(folder, "cache"))
    machine = {"processor": processor(), "threads": os.cpu_count()}
    result = json.dumps({"machine": machine, "rows": ROWS, "labels": LABELS, "train": costs})
    (RESULTS / "many-labels.json").write_text(result + "\n")
    print(result)


if __name__ == "__main__":
    main()
