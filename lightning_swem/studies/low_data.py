"""Each encoder on a growing share of the training rows (the paper's figure 2)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from matplotlib.figure import Figure

from lightning_swem.artifact.markdown import table
from lightning_swem.runs.settings import Settings
from lightning_swem.studies.lab import Lab
from lightning_swem.studies.presentation import draw_curve, points, score_title

_FEWEST_STEPS = 30  # between two validations


def measure(
    lab: Lab,
    encoders: Sequence[str] = ("swem", "cnn", "lstm"),
    fractions: Sequence[float] = (0.001, 0.002, 0.006, 0.01, 0.1, 1.0),
) -> dict[str, Any]:
    curves: dict[str, list[dict[str, Any]]] = {}
    for name, settings in lab.model_settings(encoders).items():
        rows, curves[name] = len(lab.corpus(settings).splits["train"]), []
        for fraction in sorted(set(map(float, fractions))):
            scaled = _for_few_rows(settings, max(1, round(fraction * rows)))
            curves[name].append({"fraction": fraction, **lab.repeat(f"{name} on {100 * fraction:g}%", scaled)})
    return {"encoders": curves}


def _for_few_rows(settings: Settings, rows: int) -> Settings:
    """The paper's preset fixes batches and epochs, which on a few rows would leave too few steps to learn from."""
    settings, preset = replace(settings, train_rows=rows), settings.with_preset()
    if settings.batch_size or settings.epochs or not (preset.batch_size and preset.epochs):
        return settings
    size = min(preset.batch_size, max(8, rows // _FEWEST_STEPS))
    every = math.ceil(_FEWEST_STEPS / math.ceil(rows / size))
    paper = {**settings.paper, "batch_size": size, "epochs": preset.epochs * every}
    return replace(settings, paper=paper, trainer={"check_val_every_n_epoch": every, **settings.trainer})


def curve_table(result: dict[str, Any]) -> str:
    curves, metric = result["encoders"], result["metric"]
    rows = []
    for row in zip(*curves.values(), strict=True):
        scores = [points(point["test"][metric]) for point in row]
        rows.append([f"{100 * row[0]['fraction']:g}%", f"{row[0]['runs'][0]['training_rows']:,}", *scores])
    return table(["Share", "Rows", *curves], rows)


def describe(result: dict[str, Any]) -> str:
    note = "Each share holds every class. The validation rows, which choose the epoch, are not reduced."
    return f"{score_title(result['metric'])}:\n\n{curve_table(result)}\n\n{note}"


def draw(result: dict[str, Any], figure: Figure) -> None:
    axes, metric = figure.subplots(), result["metric"]
    for name, curve in result["encoders"].items():
        draw_curve(axes, [100 * point["fraction"] for point in curve], [point["test"][metric] for point in curve], name)
    axes.set(xlabel="Share of the training rows (%)", ylabel=score_title(metric))
    axes.legend()
