"""How the studies write and plot a score with its spread."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from lightning_swem.artifact.report import METRIC_TITLES

Spread = Mapping[str, Any]  # see `lab.spread`


def points(spread: Spread) -> str:
    """In hundredths, as in "81.2 ± 0.4"."""
    deviation = "" if spread["deviation"] is None else f" ± {100 * spread['deviation']:.1f}"
    return f"{100 * spread['mean']:.1f}{deviation}"


def score_title(metric: str, split: str = "test") -> str:
    return f"{split.replace('_', ' ').capitalize()} {METRIC_TITLES[metric]} (%)"


def means_and_errors(spreads: Sequence[Spread], unit: float = 100) -> tuple[list[float], list[float]]:
    return [unit * spread["mean"] for spread in spreads], [unit * (spread["deviation"] or 0) for spread in spreads]


def draw_curve(
    axes: Axes, places: Sequence[float], spreads: Sequence[Spread], label: str = "", unit: float = 100
) -> None:
    """Scores with error bars, over a logarithmic axis."""
    axes.errorbar(places, *means_and_errors(spreads, unit), marker="o", markersize=4, capsize=3, label=label)
    axes.set_xscale("log")
    axes.set_xticks(places, [f"{place:g}" for place in places])
    axes.minorticks_off()
    axes.grid(alpha=0.3)


def draw_rows(axes: Axes, spreads: Mapping[str, Spread]) -> None:
    """A labelled row for each score, with its error bar."""
    means, errors = means_and_errors(list(spreads.values()))
    axes.errorbar(means, list(spreads), xerr=errors, fmt="o", capsize=3)
    for name, mean in zip(spreads, means, strict=True):
        axes.annotate(f"{mean:.1f}", (mean, name), (0, 6), textcoords="offset points", ha="center")
    axes.set_ylim(len(means) - 0.5, -0.7)
    axes.margins(x=0.1)
    axes.grid(axis="x", alpha=0.3)
