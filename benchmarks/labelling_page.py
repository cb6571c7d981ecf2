"""The results page's section on the labelling loop."""

from statistics import fmean, median
from typing import Any

from benchmarks.labelling import SUGGESTED
from benchmarks.stored import load
from lightning_swem.artifact.markdown import table
from lightning_swem.studies.lab import spread
from lightning_swem.studies.presentation import points


def _audit(sets: dict[str, list[dict[str, Any]]]) -> str:
    rows = [
        [
            name,
            *(f"{runs[0][count]:,}" for count in ("rows", "flipped")),
            points(spread([run["found"] / run["flipped"] for run in runs])),
            points(spread([run["mended"] / run["found"] for run in runs])),
            f"{median(run['seconds'] for run in runs):.0f}",
        ]
        for name, runs in sets.items()
    ]
    return table(["", "Rows", "Flipped", "Among as many at the top", "Of those, rightly mended", "Seconds"], rows)


def _suggest(sets: dict[str, list[dict[str, Any]]]) -> str:
    rows = [
        [
            name,
            f"{SUGGESTED[name]} + {SUGGESTED[name]}",
            *(points(spread([run[kind] for run in runs])) for kind in ("start", "random", "suggested")),
            f"{sum(run['suggested'] > run['random'] for run in runs)} of {len(runs)}",
        ]
        for name, runs in sets.items()
    ]
    return table(["", "Rows", "At the start", "With random rows", "With `suggest`'s", "Seeds won"], rows)


def _calibrate(sets: dict[str, list[dict[str, Any]]]) -> str:
    def row(title: str, runs: list[dict[str, Any]]) -> list[str]:
        precisions = [run["precision"] for run in runs if run["precision"] is not None]
        coverage, error = [run["coverage"] for run in runs], fmean(run["calibration_error"] for run in runs)
        return [title, points(spread(coverage)), points(spread(precisions)) if precisions else "", f"{error:.3f}"]

    rows = [
        row(f"{name}, {time}", [run[time] for run in runs])
        for name, runs in sets.items()
        for time in ("before", "after")
    ]
    return table(["", "Rows answered", "Their precision", "Calibration error"], rows)


def parts() -> dict[str, str]:
    stored = load("labelling")
    return {
        "labelling_audit": _audit(stored["audit"]),
        "labelling_suggest": _suggest(stored["suggest"]),
        "labelling_calibrate": _calibrate(stored["calibrate"]),
        "labelling_processor": stored["processor"],
    }
