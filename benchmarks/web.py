"""Measure an export's download, and its time for one text in Node and in Chromium. Stores web.json.

It needs Chromium, and `npm install` in examples/web.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from playwright.sync_api import Browser, sync_playwright

import lightning_swem
from benchmarks.experiments import ROOT
from benchmarks.stored import RESULTS, JsonObject
from lightning_swem import Predictor
from lightning_swem.cli.console import reporting_errors
from lightning_swem.cli.main import main as command
from lightning_swem.core.environment import processor
from lightning_swem.runs.recipes import DATA_VARIABLE

_OPTIONS: dict[str, JsonObject] = {
    "langid_tatoeba": {"text": "text"},
    "github_issues": {"text": "title,body", "features": "repo"},
}
_ROWS = 200  # evenly spread over the test rows
_RUNTIME = "node_modules/onnxruntime-web/dist"
_RUNTIME_FILES = ("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Each call goes from one row to its probabilities, tokenizing included.
_TIME = """async ({ runtime, module, rows }) => {
    const ort = await import(runtime);
    ort.env.wasm.numThreads = 1;
    const model = await (await import(module)).load(ort);
    const result = { readyMs: performance.now(), times: [], scores: [] };
    for (const row of rows) {
        const start = performance.now();
        const [scores] = await model.scores([row]);
        result.times.push(performance.now() - start);
        result.scores.push([...scores]);
    }
    return JSON.stringify(result);
}"""


def _sizes(files: list[Path]) -> JsonObject:
    contents = [path.read_bytes() for path in files]
    return {"bytes": sum(map(len, contents)), "gzip_bytes": sum(len(gzip.compress(part, 6)) for part in contents)}


def _in_node(example: Path, export: Path, rows: list[JsonObject]) -> JsonObject:
    argument = {"runtime": "onnxruntime-web", "module": (export / "swem.mjs").as_uri(), "rows": rows}
    code = f"console.log(await ({_TIME})({json.dumps(argument)}));"
    printed = subprocess.check_output(["node", "--input-type=module"], input=code.encode(), cwd=example)
    return json.loads(printed)


def _in_chromium(example: Path, export: Path, rows: list[JsonObject], browser: Browser) -> JsonObject:
    """The page is ready once the example's own has loaded the model from this machine."""
    serve = ["node", "serve.mjs", str(export), "0"]
    with subprocess.Popen(serve, cwd=example, stdout=subprocess.PIPE) as server, browser.new_page() as page:
        try:
            assert server.stdout
            page.goto(server.stdout.readline().split()[-1].decode())
            is_ready = "() => document.querySelector('[data-state=ready]') && performance.now()"
            ready = page.wait_for_function(is_ready).json_value()
            argument = {"runtime": f"/{_RUNTIME}/{_RUNTIME_FILES[0]}", "module": "/model/swem.mjs", "rows": rows}
            return json.loads(page.evaluate(_TIME, argument)) | {"readyMs": ready}
        finally:
            server.kill()


def measure(model: Path, rows: list[JsonObject], example: Path, browser: Browser) -> JsonObject:
    export = model.with_name(f"{model.name}-export")
    command(["export", str(model), "--onnx", "--output", str(export)])
    predictor = Predictor.from_pretrained(model, threads=1)
    labels = predictor.predict(rows)
    sample = rows[:: len(rows) // _ROWS][:_ROWS]
    expected = predictor.predict_proba(sample)
    seconds = []
    for row in sample:
        start = time.perf_counter()
        predictor.predict_proba([row])
        seconds.append(time.perf_counter() - start)
    result: dict[str, Any] = {
        "accuracy": round(float(np.mean([label == row["label"] for label, row in zip(labels, rows, strict=True)])), 4),
        "folder_bytes": sum(path.stat().st_size for path in model.iterdir()),
        "export": _sizes(list(export.iterdir())),
        "python_ms": round(1000 * median(seconds), 3),
    }
    runs = {"node": _in_node(example, export, sample), "chromium": _in_chromium(example, export, sample, browser)}
    for name, run in runs.items():
        result[name] = {
            "ready_ms": round(run["readyMs"]),
            "median_ms": round(median(run["times"]), 2),
            "largest_difference": float(f"{np.abs(run['scores'] - expected).max():.2g}"),
        }
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.web", description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    parser.add_argument("--data", type=Path, default=root, required=not root, help=f"default: ${DATA_VARIABLE}")
    parser.add_argument("--models", type=Path, help="a folder that keeps the models for the next run")
    parser.add_argument("--example", type=Path, default=ROOT / "examples" / "web", help="default: examples/web")
    parsed = parser.parse_args()
    models = {}
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr), sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        for dataset, options in _OPTIONS.items():
            model = (parsed.models or Path(scratch)).resolve() / dataset
            if not model.exists():
                lightning_swem.train(parsed.data / dataset / "train.jsonl.gz", model, label="label", **options)
                command(["export", str(model), "--compress"])
            rows = list(
                map(json.loads, gzip.decompress((parsed.data / dataset / "test.jsonl.gz").read_bytes()).splitlines())
            )
            models[dataset] = measure(model, rows, parsed.example, browser)
            models[f"{dataset}, compressed"] = measure(Path(f"{model}-compressed"), rows, parsed.example, browser)
        versions = {"chromium": browser.version, "node": subprocess.check_output(["node", "-v"], text=True).strip()}
    result = {
        "machine": {"processor": processor(), **versions},
        "rows": _ROWS,
        "runtime": _sizes([parsed.example / _RUNTIME / name for name in _RUNTIME_FILES]),
        "models": models,
    }
    (RESULTS / "web.json").write_text(json.dumps(result, indent=2) + "\n")
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    with reporting_errors():
        main()
