"""The results page's parts on tasks and on scale."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

from benchmarks.stored import load
from benchmarks.tasks import PRECISIONS
from lightning_swem.artifact.markdown import table
from lightning_swem.studies.lab import spread
from lightning_swem.studies.presentation import points


def _values(part: str, case: str, figure: str) -> list[float]:
    return [run[part][case][figure] for run in load("tasks")["runs"]]


def _points(part: str, case: str, figure: str) -> str:
    return points(spread(_values(part, case, figure)))


def _mean(part: str, case: str, figure: str) -> str:
    return f"{fmean(_values(part, case, figure)):.3f}"


def _table(
    part: str, cases: dict[str, str], figures: dict[str, str], cell: Callable[[str, str, str], str] = _points
) -> str:
    rows = [[title, *(cell(part, case, figure) for figure in figures)] for case, title in cases.items()]
    return table(["", *figures.values()], rows)


def _scale() -> str:
    def costs(run: dict[str, Any]) -> list[str]:
        return [f"{run['seconds']:.0f}", f"{run['private_bytes'] / 1e9:.2f} ({run['resident_bytes'] / 1e9:.2f})"]

    rows = [
        [size["copies"], f"{size['rows']:,}", f"{size['vocabulary']:,}", *costs(size["train"]), *costs(size["predict"])]
        for size in load("scale")["sizes"]
    ]
    return table(["Copies", "Rows", "Vocabulary", "`train`, s", "GB", "`predict`, s", "GB"], rows)


def parts() -> dict[str, str]:
    def mean_and_worst(*place: str) -> str:
        return f"{_mean(*place)} (at most {max(_values(*place)):.3f})"

    return {
        "multi_label": _table(
            "multi_label",
            {"vectors": "`--vectors english-300d.bin`", "no vectors": "No vectors"},
            {"macro_f1": "Macro-F1", "micro_f1": "Micro-F1"},
        ),
        "calibration": _table(
            "calibration",
            {name: name for name in ("yelp_full", "ag_news")},
            {"before": "Uncalibrated", "after": "Calibrated"},
            mean_and_worst,
        ),
        "abstention": _table(
            "abstention",
            {"none": "No threshold"} | {str(its): f"`--precision {its}`" for its in PRECISIONS},
            {
                "precision": "Precision",
                "coverage": "Rows answered",
                "in_scope_right": "In-scope rows right",
                "unseen_abstained": "Out-of-scope rows abstained on",
            },
        ),
        **{f"stars_{name}": _mean("regression", "stars", name) for name in ("rmse", "r2")},
        "continuing": _table(
            "continuing",
            {
                "saved": "The saved model",
                "mixed": "Gone on with 2,000 rows of all classes",
                "alone": "Gone on with only the new class's rows of those",
                "scratch": "A new model on the 2,000 rows",
            },
            {"old": "Recall of the old classes", "new": "Of the new one"},
        ),
        "scale": _scale(),
        "scale_processor": load("scale")["machine"]["processor"],
    }
