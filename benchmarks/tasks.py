"""Measure multi-label, regression, calibration, abstention and warm starts. Prints JSON."""

import argparse
import io
import json
import random
import shutil
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.peers.sets import add_data_argument, read_split
from benchmarks.stored import JsonObject
from lightning_swem.artifact.report import METRIC_TITLES
from lightning_swem.cli.main import main as lightning_swem
from lightning_swem.config.options import whole_numbers

Rows = list[JsonObject]
OUT_OF_SCOPE = "oos"  # CLINC150's label
NEW_CLASS = "Sci/Tech"  # the class of AG News that a warm start adds
NEW_ROWS = 2000
PRECISIONS = (0.9, 0.95, 0.98)


class Bench:
    """Reads datasets, and writes data and models for one seed into a scratch folder."""

    def __init__(self, data: Path, vectors: str, folder: Path, seed: int) -> None:
        self.data = data
        self.vectors = vectors
        self._folder = folder
        self._seed = seed

    def rows(self, dataset: str, split: str) -> Rows:
        return [{"text": row["text"], "label": row["label"]} for row in read_split(self.data / dataset, split)]

    def write(self, name: str, **splits: Rows) -> Path:
        folder = self._folder / name
        folder.mkdir()
        for split, rows in splits.items():
            (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return folder

    def train(self, data: Path, *flags: object) -> Path:
        model = Path(tempfile.mkdtemp(dir=self._folder))
        _run("train", data, "--output", model, "--seed", self._seed, *flags)
        return model


def _run(*arguments: object) -> bytes:
    """Run a command in this process, and return its standard output."""
    buffer = io.BytesIO()
    with redirect_stdout(io.TextIOWrapper(buffer)) as output:
        lightning_swem(list(map(str, arguments)))
        output.flush()
        return buffer.getvalue()


def evaluate(model: Path, data: Path, *flags: object) -> JsonObject:
    return json.loads(_run("evaluate", model, data, "--json", *flags))


def _scores(result: JsonObject) -> dict[str, float]:
    return {name: value for name, value in result.items() if name in (*METRIC_TITLES, "calibration_error")}


def multi_label(bench: Bench) -> JsonObject:
    data = bench.data / "goemotions"
    choices = {"vectors": bench.vectors, "no vectors": "none"}
    return {name: _scores(evaluate(bench.train(data, "--vectors", source), data)) for name, source in choices.items()}


def calibration(bench: Bench) -> JsonObject:
    results = {}
    for name in ("yelp_full", "ag_news"):
        data = bench.data / name
        model = bench.train(data)
        raw = shutil.copytree(model, model.with_suffix(".raw"))
        config = json.loads((raw / "config.json").read_text()) | {"logit_scale": 1, "logit_damping": None}
        (raw / "config.json").write_text(json.dumps(config))
        results[name] = {
            "before": evaluate(raw, data)["calibration_error"],
            "after": evaluate(model, data)["calibration_error"],
        }
    return results


def abstention(bench: Bench) -> JsonObject:
    """Measure thresholds on CLINC150, with a model that never trains on an out-of-scope row."""
    splits = {split: bench.rows("clinc150", split) for split in ("train", "validation", "test")}
    splits["train"] = [row for row in splits["train"] if row["label"] != OUT_OF_SCOPE]
    data = bench.write("clinc150", **splits)
    model = bench.train(data)
    in_scope = bench.write("in-scope", test=[row for row in splits["test"] if row["label"] != OUT_OF_SCOPE])
    results = {}
    cases = {"none": ("--threshold", 0.0)} | {str(precision): ("--precision", precision) for precision in PRECISIONS}
    for name, flags in cases.items():
        results[name] = evaluate(model, data, *flags)["at_threshold"]
        results[name]["in_scope_right"] = evaluate(model, in_scope, *flags)["at_threshold"]["recall"]
    return results


def regression(bench: Bench) -> JsonObject:
    splits = {
        split: [row | {"label": int(row["label"][0])} for row in bench.rows("yelp_full", split)]
        for split in ("train", "test")
    }
    data = bench.write("stars", **splits)
    model = bench.train(data, "--task", "regression")
    return {"stars": _scores(evaluate(model, data))}


def warm_start(bench: Bench) -> JsonObject:
    """Measure recall after a model of three of AG News's classes learns the fourth."""
    rows = bench.rows("ag_news", "train")
    random.Random(0).shuffle(rows)
    new = rows[:NEW_ROWS]
    old = [row for row in rows[NEW_ROWS:] if row["label"] != NEW_CLASS]
    base = bench.train(bench.write("old", train=old))
    mixed = bench.write("mixed", train=new)
    alone = bench.write("alone", train=[row for row in new if row["label"] == NEW_CLASS])
    models = {
        "saved": base,
        "mixed": bench.train(mixed, "--from-model", base),
        "alone": bench.train(alone, "--from-model", base),
        "scratch": bench.train(mixed),
    }

    def recalls(model: Path) -> dict[str, float]:
        by_class = {row["label"]: row["recall"] for row in evaluate(model, bench.data / "ag_news")["classes"]}
        return {"new": by_class.pop(NEW_CLASS), "old": sum(by_class.values()) / len(by_class)}

    return {name: recalls(model) for name, model in models.items()}


PARTS = {
    "multi_label": multi_label,
    "calibration": calibration,
    "abstention": abstention,
    "regression": regression,
    "continuing": warm_start,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--vectors", default="glove-840b", help="a file or an alias (default: %(default)s)")
    parser.add_argument("--seeds", type=whole_numbers, default=[0, 1, 2])
    arguments = parser.parse_args()
    runs = []
    for seed in arguments.seeds:
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(arguments.data, arguments.vectors, Path(folder), seed)
            runs.append({"seed": seed, **{name: measure(bench) for name, measure in PARTS.items()}})
    print(json.dumps({"vectors": Path(arguments.vectors).name, "runs": runs}))


if __name__ == "__main__":
    main()
