"""Scoring beside fastText, and a new process's first prediction beside importing NumPy. All figures are seconds."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.peers import rivals
from benchmarks.peers.clock import in_turn
from benchmarks.peers.sets import TIMED, train_and_test
from benchmarks.stored import load
from lightning_swem import Predictor, train
from lightning_swem.fasttext import load_model

SHORT_TEXT, CALLS = "the food was great , but the staff were slow .", 5000
_SETS = (*TIMED, "trec")  # on so little text, the default model is wider and reads letters too


def measure(data: Path, scratch: Path) -> dict[str, Any]:
    tuned, sets = load("peers-rivals")["sets"], {}
    for name in _SETS:
        rows, test = train_and_test(data / name)
        theirs = rivals.FastText(rows, scratch).fit(**tuned[name]["fasttext_settings"]).model
        train(data / name / "train.jsonl.gz", folder := scratch / name)
        sets[name] = _warm(folder, theirs, test.texts) | {"start": _start(folder, scratch)}
    return sets


def _warm(folder: Path, theirs: Any, texts: list[str]) -> dict[str, Any]:
    ours, module = Predictor.from_pretrained(folder, threads=1), load_model(folder)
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
    """Each process has an empty cache of kernels. Python's own bytecode is cached, as it is after `pip install`."""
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
