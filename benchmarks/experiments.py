"""Run the recipes and studies as a user would, and store what they write in benchmarks/results.

All of them take about three hours on two cores, with the samples that docs/results.md describes.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from benchmarks.stored import RESULTS, JsonObject
from lightning_swem.core.environment import processor
from lightning_swem.runs.recipes import find_recipe, recipe_files

ROOT = Path(__file__).parents[1]

_PAPER = "--preset paper --vectors {vectors}"
# The CNN and the LSTM train on about 25,000 tokens a second on a core, so the larger sets are cut for every encoder.
_SUBSETS = {
    "yahoo": "--train-rows 20000 --seeds 2",
    "ag_news": "--train-rows 6000 --seeds 2",
    "yelp": "--train-rows 6000 --validation-fraction 0.03 --epochs 6 --seeds 2",
    "snli": "--train-rows 10000 --seeds 2",
    "msrp": "--seeds 2",
    "sst2": "",
    "trec": "",
}
_LOW_DATA = {  # each has a share with about as many rows as the paper's 0.1%
    "yahoo": "--fractions 0.001,0.01,0.03,0.1,1 --seeds 2",
    "snli": "--fractions 0.01,0.1,1 --train-rows 5490 --seeds 2",
}


@dataclass(frozen=True)
class Experiment:
    recipe: str
    flags: str = ""
    study: str | None = None
    alone: bool = False  # a timed or multi-process run gets the whole machine, and any other one thread
    seeds: tuple[int, ...] = (0, 1, 2)  # for a recipe; a study has --seeds

    def command(self, vectors: str) -> list[str]:
        start = f"lightning-swem study {self.study} {{recipe}}" if self.study else "lightning run recipes/{recipe}.py"
        return [word.format(recipe=self.recipe, vectors=vectors) for word in f"{start} {self.flags}".split()]


VLAE_RECIPES = {"imdb": "--cut 0.8,0.1,0.1", "twitter": "", "reddit": ""}  # with the flags for the paper's rows
PAIR_RECIPES = {**dict.fromkeys(("snli", "mnli", "quora", "msrp"), "accuracy"), "wikiqa": "map", "stsb": "pearson"}
EXPERIMENTS = {
    **{f"paper-{name}": Experiment(name, _PAPER) for name in recipe_files() if name not in VLAE_RECIPES},
    **{f"vectors-{name}": Experiment(name, "--vectors {vectors}") for name in PAIR_RECIPES},
    **{
        f"default-{name}": Experiment(name, alone=name == "yelp") for name in recipe_files() if name not in VLAE_RECIPES
    },
    **{f"default-{name}": Experiment(name, "--folds 10") for name in ("mr", "subj")},  # they have no test split
    "paper-imdb": Experiment("imdb", _PAPER),  # for the stand-ins, the convergence study trains the same models
    "two-devices-yelp": Experiment("yelp", "--trainer.devices 2", alone=True),
    **{
        f"compare-{name}": Experiment(name, f"{_PAPER} {flags}", "compare", alone=name == "yahoo")
        for name, flags in _SUBSETS.items()
    },
    **{
        f"word-order-{name}": Experiment(name, f"{_PAPER} {_SUBSETS[name]}", "word-order")
        for name in ("yahoo", "yelp", "snli")
    },
    "word-order-default-yelp": Experiment("yelp", "--encoder swem", "word-order"),
    **{f"low-data-{name}": Experiment(name, f"{_PAPER} {flags}", "low-data") for name, flags in _LOW_DATA.items()},
    "dimensions-yahoo": Experiment("yahoo", "--preset paper", "dimensions"),
    "interpret-yahoo": Experiment("yahoo", _PAPER, "interpret"),
    **{f"convergence-{name}": Experiment(name, _PAPER, "convergence", alone=name == "imdb") for name in VLAE_RECIPES},
    **{f"information-loss-{name}": Experiment(name, _PAPER, "information-loss") for name in VLAE_RECIPES},
    **{f"clusters-{name}": Experiment(name, _PAPER, "clusters") for name in VLAE_RECIPES},
    **{
        f"weighted-{name}": Experiment(name, f"--vectors {{vectors}} --encoders avg-small,vlae {rows}", "convergence")
        for name, rows in VLAE_RECIPES.items()
    },
    **{
        f"swem-{name}": Experiment(name, f"--vectors {{vectors}} --metric macro_f1 {rows}")
        for name, rows in VLAE_RECIPES.items()
    },
    "word2vec-imdb": Experiment("imdb", f"--encoder vlae --vectors word2vec --metric macro_f1 {VLAE_RECIPES['imdb']}"),
    "memory-imdb": Experiment("imdb", f"{_PAPER} --clusters 128 --code-size 4 --epochs 2", alone=True, seeds=(0,)),
}


def measure(experiment: Experiment, vectors: str) -> JsonObject:
    threads = (os.cpu_count() or 1) if experiment.alone else 1

    def run(file: str, *flags: str) -> JsonObject:
        """Run the command, and return the JSON file that it writes, with its costs if it ran alone."""
        program, *arguments = experiment.command(vectors)
        with tempfile.TemporaryDirectory() as output:
            command = [str(Path(sys.executable).with_name(program)), *arguments, *flags, "--output", output]
            environment = os.environ | ({} if experiment.alone else {"OMP_NUM_THREADS": "1"})
            start = time.perf_counter()
            with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
            costs = {"seconds": round(time.perf_counter() - start, 1), "peak_bytes": 1024 * usage.ru_maxrss}
            return json.loads(Path(output, file).read_text()) | (costs if experiment.alone else {})

    result: JsonObject = {
        "command": shlex.join(experiment.command(Path(vectors).name)),
        "machine": {"processor": processor(), "threads": threads, "idle": experiment.alone},
    }
    if experiment.study:
        study = run(f"{experiment.study}.json")
        study.pop("flipped", None)  # rows of the dataset, which may not be redistributed
        return result | {"study": study}
    recipe: Any = find_recipe(experiment.recipe)
    return result | {
        "rows": {split: sum(1 for _ in table.read(table.columns[:1])) for split, table in recipe.open()[0].items()},
        "runs": [{"seed": seed, **run("metrics.json", f"--seed={seed}")} for seed in experiment.seeds],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help="names of experiments, like 'paper-*' (default: all)"
    )
    parser.add_argument("--vectors", default="glove-840b", help="a file or an alias (default: %(default)s)")
    parser.add_argument("--output", type=Path, default=RESULTS, help="the folder for NAME.json")
    arguments = parser.parse_args()
    names = [name for name in EXPERIMENTS if any(fnmatch(name, pattern) for pattern in arguments.patterns)]
    if not names:
        parser.error(f"no experiment matches; they are {', '.join(EXPERIMENTS)}")
    vectors = str(Path(arguments.vectors).absolute()) if Path(arguments.vectors).exists() else arguments.vectors

    def store(name: str) -> None:
        (arguments.output / f"{name}.json").write_text(json.dumps(measure(EXPERIMENTS[name], vectors)) + "\n")
        print(f"Stored {name}", flush=True)

    for alone, workers in ((False, os.cpu_count()), (True, 1)):
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(store, [name for name in names if EXPERIMENTS[name].alone == alone]))


if __name__ == "__main__":
    main()
