"""Reading benchmarks/results."""

import json
from pathlib import Path
from typing import Any

from lightning_swem.studies.lab import summarise

RESULTS = Path(__file__).with_name("results")


def load(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())


def study(name: str) -> dict[str, Any]:
    return load(name)["study"]


def recipe_score(name: str, metric: str = "accuracy") -> dict[str, Any]:
    runs = [{"scores": {"test": run["test"]}} for run in load(name)["runs"]]
    return summarise(runs)["test"][metric]


def percent(result: dict[str, Any], metric: str = "accuracy") -> float:
    """The mean test score of one model in a study."""
    return 100 * result["test"][metric]["mean"]
