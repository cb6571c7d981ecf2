"""Compare the default model with fastText, TF-IDF and model2vec, and store the results in benchmarks/results.

It takes about an hour and a half on two cores, which should be idle.
"""

import argparse
import json
import sys
import tempfile
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path

from benchmarks.peers import accuracy, rivals, scoring, spelling, timing
from benchmarks.peers.sets import TIMED, add_data_argument
from benchmarks.stored import RESULTS, JsonObject, load
from lightning_swem.cli.console import reporting_errors
from lightning_swem.core.environment import processor
from lightning_swem.pretrained.vectors import resolve_vectors, vectors_name

_SPELLING = {"spelling-rivals": spelling.of_rivals, "spelling-ours": spelling.of_ours, "spelling-speed": spelling.speed}
_PARTS = ("rivals", "ours", "speed", "scoring", *_SPELLING)


def measure(part: str, data: Path, vectors: str, static_name: str | None, scratch: Path) -> JsonObject:
    if part in _SPELLING:
        return {"processor": processor()} | _SPELLING[part](data, scratch)
    if part == "scoring":
        return {"processor": processor(), "sets": scoring.measure(data, scratch)}
    if part == "ours":
        return accuracy.of_ours(data, vectors)
    static = rivals.static_model(static_name, scratch)
    about = {"static_model": static_name and vectors_name(static_name)}
    if part == "rivals":
        return about | accuracy.of_rivals(data, static, scratch)
    tuned = load("peers-rivals")["sets"]
    table = resolve_vectors(vectors)
    sets = {}
    for name in TIMED:
        (scratch / name).mkdir()
        sets[name] = timing.measure(data / name, tuned[name]["fasttext_settings"], table, static, scratch / name)
    return about | {"processor": processor(), "vectors": vectors_name(vectors), "sets": sets}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="by default all")
    add_data_argument(parser)
    parser.add_argument("--vectors", default="glove-840b", help="300-d ones (default: %(default)s)")
    parser.add_argument("--static-model", help="model2vec's, such as minishlab/potion-base-8M (default: distil one)")
    arguments = parser.parse_args()
    for part in arguments.parts:
        others = ("numba", "numpy") if part == "scoring" else ("model2vec", "scikit-learn")
        versions = {name: version(name) for name in ("fasttext-community", *others, "tokenizers")}
        with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
            result = measure(part, arguments.data, arguments.vectors, arguments.static_model, Path(scratch))
        (RESULTS / f"peers-{part}.json").write_text(json.dumps({"versions": versions} | result) + "\n")
        print(f"Stored peers-{part}", flush=True)


if __name__ == "__main__":
    with reporting_errors():
        main()
