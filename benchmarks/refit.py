"""Measure what the refit is worth: test accuracy with it and with `--no-refit`. Prints JSON."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.peers.sets import add_data_argument, train_and_test
from benchmarks.stored import JsonObject
from lightning_swem import train
from lightning_swem.config.options import whole_numbers

SETS = ("trec", "mr", "subj", "waimai", "ag_news")  # none has a validation split
REFITS = {"refit": True, "no_refit": False}


def measure(folder: Path, seeds: list[int]) -> JsonObject:
    rows, test = train_and_test(folder)

    def accuracy(seed: int, refit: bool) -> float:
        with redirect_stdout(sys.stderr):
            predictor = train({"text": rows.texts, "label": rows.labels}, seed=seed, refit=refit)
        return test.accuracy(list(map(str, predictor.predict(test.texts))))

    scores = {name: [accuracy(seed, refit) for seed in seeds] for name, refit in REFITS.items()}
    return {"training_rows": len(rows.texts), "test_rows": len(test.texts), **scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--seeds", type=whole_numbers, default=[0, 1, 2])
    arguments = parser.parse_args()
    sets = {name: measure(arguments.data / name, arguments.seeds) for name in SETS}
    print(json.dumps({"seeds": arguments.seeds, "sets": sets}))


if __name__ == "__main__":
    main()
