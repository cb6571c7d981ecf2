"""Read the measurements that are stored in benchmarks/results."""

import json
from pathlib import Path
from typing import Any

from lightning_swem.studies.lab import spread

RESULTS = Path(__file__).with_name("results")
JsonObject = dict[str, Any]


def load(name: str) -> JsonObject:
    return json.loads((RESULTS / f"{name}.json").read_text())


def study(name: str) -> JsonObject:
    return load(name)["study"]


def recipe_score(name: str, metric: str = "accuracy") -> JsonObject:
    """Return the mean and deviation of a recipe's test score over its seeds."""
    return spread([run["test"][metric] for run in load(name)["runs"]])


def percent(result: JsonObject, metric: str = "accuracy") -> float:
    """Return the mean test score of one model in a study, in percent."""
    return 100 * result["test"][metric]["mean"]
