"""Accuracy against the width of word vectors that start at random (the paper's table 9)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from matplotlib.figure import Figure

from lightning_swem.artifact.markdown import table
from lightning_swem.studies.lab import Lab
from lightning_swem.studies.presentation import draw_curve, points, score_title


def measure(lab: Lab, dimensions: Sequence[int] = (3, 10, 30, 100, 300, 1000)) -> dict[str, Any]:
    lab.refuse("embedding_dim", because="it tries several; list them with --dimensions")
    if str(lab.options.get("vectors", "none")).lower() != "none":
        lab.refuse("vectors", because="it starts from random ones")
    lab.options["vectors"] = "none"
    settings = lab.settings(ngram_order=0)  # that channel would hide what narrow vectors lose
    widths = sorted(set(map(int, dimensions)))
    results = [lab.repeat(f"{width} dimensions", replace(settings, embedding_dim=width)) for width in widths]
    return {"dimensions": [{"width": width, **result} for width, result in zip(widths, results, strict=True)]}


def describe(result: dict[str, Any]) -> str:
    rows = [[f"{point['width']:,}", points(point["test"][result["metric"]])] for point in result["dimensions"]]
    return table(["Dimensions", score_title(result["metric"])], rows)


def draw(result: dict[str, Any], figure: Figure) -> None:
    axes, curve, metric = figure.subplots(), result["dimensions"], result["metric"]
    draw_curve(axes, [point["width"] for point in curve], [point["test"][metric] for point in curve])
    axes.set(xlabel="Numbers in a word vector", ylabel=score_title(metric))
