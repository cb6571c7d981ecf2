"""Time scoring against fastText, and a new process's first prediction against importing NumPy, in seconds."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from fasttext.FastText import _FastText as FastTextModel

from benchmarks.peers import rivals
from benchmarks.peers.clock import in_turn
from benchmarks.peers.sets import TIMED, train_and_test
from benchmarks.stored import JsonObject, load
from lightning_swem import Predictor, train
from lightning_swem.fasttext import load_model

SHORT_TEXT = "the food was great , but the staff were slow ."
CALLS = 5000  # single-text calls in one timing
_SETS = (*TIMED, "trec")  # on so little text, the default model is wider and has character n-grams


def measure(data: Path, scratch: Path) -> JsonObject:
    tuned = load("peers-rivals")["sets"]
    sets = {}
    for name in _SETS:
        rows, test = train_and_test(data / name)
        theirs = rivals.FastText(rows, scratch).fit(**tuned[name]["fasttext_settings"]).model
        folder = scratch / name
        train(data / name / "train.jsonl.gz", folder)
        sets[name] = _warm(folder, theirs, test.texts) | {"start": _start(folder, scratch)}
    return sets


def _warm(folder: Path, theirs: FastTextModel, texts: list[str]) -> JsonObject:
    ours = Predictor.from_pretrained(folder, threads=1)
    module = load_model(folder)
    batch = {"ours": partial(ours.predict, texts), "fasttext": partial(theirs.predict, rivals.cleaned(texts))}
    single = {
        "predict_proba": lambda: [ours.predict_proba([SHORT_TEXT]) for _ in range(CALLS)],
        "module": lambda: [module.predict(SHORT_TEXT, k=-1) for _ in range(CALLS)],
        "fasttext": lambda: [theirs.predict(SHORT_TEXT, k=-1) for _ in range(CALLS)],
    }
    return {
        "batch": {name: seconds / len(texts) for name, seconds in in_turn(batch, 15).items()},
        "one_text": {name: seconds / CALLS for name, seconds in in_turn(single, 21).items()},
    }


def _start(folder: Path, scratch: Path) -> dict[str, float]:
    """Time new processes that have no cached kernels, but cached bytecode, as after `pip install`."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")

    def run(*arguments: str) -> None:
        fresh = environment | {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=scratch)}
        subprocess.run(
            [sys.executable, *arguments], input=SHORT_TEXT.encode(), check=True, capture_output=True, env=fresh
        )

    code = f"from lightning_swem import Predictor; Predictor.from_pretrained({str(folder)!r}).predict([{SHORT_TEXT!r}])"
    jobs = {
        "numpy": partial(run, "-c", "import numpy"),
        "predictor": partial(run, "-c", code),
        "command": partial(run, "-m", "lightning_swem.cli.main", "predict", str(folder)),
    }
    return in_turn(jobs, 11)
