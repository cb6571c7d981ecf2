"""The results page's parts on tasks, the refit and scale."""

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


def _refit() -> dict[str, str]:
    sets = load("refit")["sets"]
    gains = {
        name: [100 * (ours - without) for ours, without in zip(its["refit"], its["no_refit"], strict=True)]
        for name, its in sets.items()
    }
    rows = [
        [
            name,
            *(f"{its[split]:,}" for split in ("training_rows", "test_rows")),
            *(points(spread(its[kind])) for kind in ("no_refit", "refit")),
            f"{fmean(gains[name]):+.1f} ({min(gains[name]):+.1f} to {max(gains[name]):+.1f})",
        ]
        for name, its in sets.items()
    ]
    header = ["", "Training rows", "Test rows", "`--no-refit`", "With the refit", "Gain (worst to best seed)"]
    every = [gain for its in gains.values() for gain in its]
    losses = sum(gain < 0 for gain in every)
    summary = f"The mean gain is {fmean(every):.1f} points, and the refit loses in {losses} of the {len(every)} runs."
    return {"refit": table(header, rows), "refit_summary": summary}


def parts() -> dict[str, str]:
    def mean_and_worst(*place: str) -> str:
        return f"{_mean(*place)} (at most {max(_values(*place)):.3f})"

    return {
        "multi_label": _table(
            "multi_label",
            {"vectors": "`--vectors english-300d.bin`", "no vectors": "No vectors"},
            {
                "macro_f1": "Macro-F1",
                "micro_f1": "Micro-F1",
                "precision_at_1": "Precision at 1",
                "recall_at_5": "Recall at 5",
            },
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
        **_refit(),
        "scale": _scale(),
        "many_labels_peak": f"{load('many-labels')['train']['resident_bytes'] / 1e9:.2f}",
        "scale_processor": load("scale")["machine"]["processor"],
    }
