"""Measure `serve` under many clients, `predict` on pipes, and the small install's size. Stores serving.json."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import InferenceClient

import lightning_swem
from benchmarks.experiments import ROOT
from benchmarks.peers.clock import in_turn
from benchmarks.peers.sets import train_and_test
from benchmarks.stored import RESULTS
from lightning_swem import Predictor
from lightning_swem.cli.console import reporting_errors
from lightning_swem.core.environment import processor
from lightning_swem.runs.recipes import DATA_VARIABLE

_REQUESTS = 10_000
_CLIENTS = 16
_COPIES = 20  # of the texts, in a full pipe
_COMMAND = [sys.executable, "-m", "lightning_swem.cli.main"]


def _milliseconds(seconds: list[float]) -> dict[str, float]:
    return dict(zip(("median_ms", "p99_ms"), (1000 * np.percentile(seconds, [50, 99])).round(3).tolist(), strict=True))


def measure_service(model: Path, texts: list[str]) -> dict[str, Any]:
    """Each request has a text of its own. Its answer is right only if every score is exactly `Predictor`'s."""
    predictor = Predictor.from_pretrained(model)
    expected = [tuple(row) for row in predictor.top_k(texts, len(predictor.labels))]

    def ask(own: list[str]) -> list[tuple[Any, float]]:
        client = InferenceClient(url, token="unused", timeout=60)
        found = []
        for text in own:
            start = time.perf_counter()
            try:
                answer = tuple((item.label, item.score) for item in client.text_classification(text))
            except Exception:  # whatever the cause, that request is lost
                answer = None
            found.append((answer, time.perf_counter() - start))
        return found

    with subprocess.Popen([*_COMMAND, "serve", str(model), "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().split()[-1]
            share = len(texts) // _CLIENTS
            start = time.perf_counter()
            with ThreadPoolExecutor(_CLIENTS) as pool:
                parts = pool.map(ask, (texts[at : at + share] for at in range(0, len(texts), share)))
                answers, seconds = zip(*(one for part in parts for one in part), strict=True)
            elapsed = time.perf_counter() - start
        finally:
            server.terminate()
    return {
        "requests": len(texts),
        "clients": _CLIENTS,
        "distinct_answers": len(set(expected)),
        "lost": answers.count(None),
        "wrong": sum(answer not in (None, right) for answer, right in zip(answers, expected, strict=True)),
        "requests_per_second": round(len(texts) / elapsed),
        **_milliseconds(list(seconds)),
    }


def measure_open_pipe(model: Path, texts: list[str]) -> dict[str, Any]:
    """From writing a line to reading its answer. The first, which waits for the command to start, is left out."""
    seconds = []
    with subprocess.Popen([*_COMMAND, "predict", str(model)], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        for text in texts:
            start = time.perf_counter()
            process.stdin.write(f"{text}\n".encode())
            process.stdin.flush()
            json.loads(process.stdout.readline())
            seconds.append(time.perf_counter() - start)
    return _milliseconds(seconds[1:])


def measure_full_pipe(model: Path, texts: list[str], scratch: Path) -> dict[str, Any]:
    """The whole command's seconds, for the same lines by name and through a pipe."""
    content = "".join(f"{text}\n" for text in texts).encode() * _COPIES
    path = scratch / "texts.txt"
    path.write_bytes(content)

    def predict(*file: str, piped: bytes = b"") -> None:
        command = [*_COMMAND, "predict", str(model), *file, "--format=lines"]
        subprocess.run(command, input=piped, stdout=subprocess.DEVNULL, check=True)

    seconds = in_turn({"file": lambda: predict(str(path)), "pipe": lambda: predict(piped=content)}, rounds=3)
    return {"rows": len(texts) * _COPIES, **{f"{name}_seconds": round(value, 2) for name, value in seconds.items()}}


def measure_small_install(home: Path) -> dict[str, Any]:
    """By pip, into a new environment, which holds pip itself from the start."""

    def size() -> int:
        return sum(file.lstat().st_size for file in next(home.glob("lib/*/site-packages")).rglob("*") if file.is_file())

    venv.create(home, with_pip=True, symlinks=True)
    empty = size()
    project = ROOT / "packaging" / "lite"
    subprocess.run([home / "bin" / "python", "-I", "-m", "pip", "install", "--quiet", project], check=True)
    return {"added_bytes": size() - empty, "all_bytes": size()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    parser.add_argument("--data", type=Path, default=root, required=not root, help=f"default: ${DATA_VARIABLE}")
    train, _ = train_and_test(parser.parse_args().data / "ag_news")
    texts = list(dict.fromkeys(" ".join(text.split()) for text in train.texts))[:_REQUESTS]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        scratch = Path(folder)
        model = scratch / "model"
        lightning_swem.train({"text": train.texts[_REQUESTS:], "label": train.labels[_REQUESTS:]}, model)
        result = {
            "machine": {"processor": processor(), "threads": os.cpu_count()},
            "service": measure_service(model, texts),
            "open_pipe": measure_open_pipe(model, texts),
            "full_pipe": measure_full_pipe(model, texts, scratch),
            "small_install": measure_small_install(scratch / "environment"),
        }
    (RESULTS / "serving.json").write_text(json.dumps(result, indent=2) + "\n")
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    with reporting_errors():
        main()
