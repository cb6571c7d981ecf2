"""Measure multi-label, numeric targets, calibration, abstention and continued training. Prints JSON."""

import argparse
import io
import json
import os
import random
import shutil
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from lightning_swem.artifact.report import METRIC_TITLES
from lightning_swem.cli.main import main as lightning_swem
from lightning_swem.config.options import whole_numbers
from lightning_swem.data.sources import open_source
from lightning_swem.runs.recipes import DATA_VARIABLE

Rows = list[dict[str, Any]]
OUT_OF_SCOPE, NEW_CLASS, NEW_ROWS = "oos", "Sci/Tech", 2000
PRECISIONS = (0.9, 0.95, 0.98)


class Bench:
    def __init__(self, data: Path, vectors: str, folder: Path, seed: int) -> None:
        self.data, self.vectors, self._folder, self._seed = data, vectors, folder, seed

    def rows(self, dataset: str, split: str) -> Rows:
        table = open_source(self.data / dataset)[split]
        return [{"text": text, "label": label} for _, (text, label) in table.select(["text", "label"])]

    def written(self, name: str, **splits: Rows) -> Path:
        (folder := self._folder / name).mkdir()
        for split, rows in splits.items():
            (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder

    def train(self, data: Path, *flags: object) -> Path:
        model = Path(tempfile.mkdtemp(dir=self._folder))
        _printed("train", data, "--output", model, "--seed", self._seed, *flags)
        return model


def _printed(*arguments: object) -> bytes:
    with redirect_stdout(io.TextIOWrapper(buffer := io.BytesIO())) as output:
        lightning_swem(list(map(str, arguments)))
        output.flush()
        return buffer.getvalue()


def evaluate(model: Path, data: Path, *flags: object) -> dict[str, Any]:
    return json.loads(_printed("evaluate", model, data, "--json", *flags))


def _scores(result: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in result.items() if name in (*METRIC_TITLES, "calibration_error")}


def multi_label(bench: Bench) -> dict[str, Any]:
    data, choices = bench.data / "goemotions", {"vectors": bench.vectors, "no vectors": "none"}
    return {name: _scores(evaluate(bench.train(data, "--vectors", its), data)) for name, its in choices.items()}


def calibration(bench: Bench) -> dict[str, Any]:
    figures = {}
    for name in ("yelp_full", "ag_news"):
        model = bench.train(data := bench.data / name)
        raw = shutil.copytree(model, model.with_suffix(".raw"))
        config = json.loads((raw / "config.json").read_text()) | {"logit_scale": 1, "logit_damping": None}
        (raw / "config.json").write_text(json.dumps(config))
        figures[name] = {
            kind: evaluate(its, data)["calibration_error"] for kind, its in {"before": raw, "after": model}.items()
        }
    return figures


def abstention(bench: Bench) -> dict[str, Any]:
    """The model never trains on an out-of-scope row."""
    splits = {split: bench.rows("clinc150", split) for split in ("train", "validation", "test")}
    splits["train"] = [row for row in splits["train"] if row["label"] != OUT_OF_SCOPE]
    model = bench.train(data := bench.written("clinc150", **splits))
    in_scope = bench.written("in-scope", test=[row for row in splits["test"] if row["label"] != OUT_OF_SCOPE])
    figures = {}
    for name, flags in {"none": ("--threshold", 0), **{str(its): ("--precision", its) for its in PRECISIONS}}.items():
        figures[name] = evaluate(model, data, *flags)["at_threshold"]
        figures[name]["in_scope_right"] = evaluate(model, in_scope, *flags)["at_threshold"]["recall"]
    return figures


def regression(bench: Bench) -> dict[str, Any]:
    splits = {
        split: [row | {"label": int(row["label"][0])} for row in bench.rows("yelp_full", split)]
        for split in ("train", "test")
    }
    return {
        "stars": _scores(evaluate(bench.train(data := bench.written("stars", **splits), "--task", "regression"), data))
    }


def continuing(bench: Bench) -> dict[str, Any]:
    """A model of three of AG News's classes meets the fourth."""
    rows = bench.rows("ag_news", "train")
    random.Random(0).shuffle(rows)
    new, old = rows[:NEW_ROWS], [row for row in rows[NEW_ROWS:] if row["label"] != NEW_CLASS]
    base, mixed = bench.train(bench.written("old", train=old)), bench.written("mixed", train=new)
    alone = bench.written("alone", train=[row for row in new if row["label"] == NEW_CLASS])
    models = {
        "saved": base,
        "mixed": bench.train(mixed, "--from-model", base),
        "alone": bench.train(alone, "--from-model", base),
        "scratch": bench.train(mixed),
    }

    def recalls(model: Path) -> dict[str, float]:
        by_class = {its["label"]: its["recall"] for its in evaluate(model, bench.data / "ag_news")["classes"]}
        return {"new": by_class.pop(NEW_CLASS), "old": sum(by_class.values()) / len(by_class)}

    return {name: recalls(model) for name, model in models.items()}


PARTS: list[Callable[[Bench], dict[str, Any]]] = [multi_label, calibration, abstention, regression, continuing]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    parser.add_argument("--data", type=Path, default=root, required=not root, help="a folder for each dataset")
    parser.add_argument("--vectors", default="glove-840b", help="a file or an alias (default: %(default)s)")
    parser.add_argument("--seeds", type=whole_numbers, default=[0, 1, 2])
    arguments, runs = parser.parse_args(), []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(arguments.data, arguments.vectors, Path(folder), seed)
            runs.append({"seed": seed, **{part.__name__: part(bench) for part in PARTS}})
    print(json.dumps({"vectors": Path(arguments.vectors).name, "runs": runs}))


if __name__ == "__main__":
    main()
