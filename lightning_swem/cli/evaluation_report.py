"""What `evaluate` prints and draws, from the object that it gives under `--json`."""

import unicodedata
import warnings
from collections.abc import Sequence
from operator import itemgetter
from typing import IO, TYPE_CHECKING, Any

from lightning_swem.artifact.report import METRIC_TITLES, describe_scores, format_share
from lightning_swem.cli.writing import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CONFUSIONS_LISTED, _CLASSES_DRAWN, _CLASSES_NUMBERED = 10, 40, 20
_LONGEST_LABEL = 40
_THRESHOLDS_LISTED = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_CURVE_INCHES = 5


def describe(result: dict[str, Any]) -> str:
    scores = describe_scores({name: value for name, value in result.items() if name in METRIC_TITLES})
    lines = [f"{scores[0].upper()}{scores[1:]} on {result['rows']:,} rows."]
    calibration = f"Calibration error {result['calibration_error']:.3f}. " if "calibration_error" in result else ""
    lines.append(f"{calibration}{result['unknown_rate']:.1%} of the tokens are outside the vocabulary.")
    if figures := result.get("at_threshold"):
        titles = {"coverage": "of rows answered", "precision": "precision", "recall": "recall"}
        titles["unseen_abstained"] = "of rows with an unseen label abstained on"
        shares = (f"{format_share(figures[name])} {title}" for name, title in titles.items() if name in figures)
        lines.append(f"At a threshold of {figures['threshold']:.6g}: {', '.join(shares)}.")
    if classes := result.get("classes"):
        figures = itemgetter("precision", "recall", "f1")
        rows = [[_shown(its["label"]), f"{its['rows']:,}", *map(format_share, figures(its))] for its in classes]
        lines += ["", *aligned([["Class", "Rows", "Precision", "Recall", "F1"], *rows], left=1)]
    if confusions := result.get("confusions", [])[:_CONFUSIONS_LISTED]:
        rows = [[_shown(its["label"]), _shown(its["predicted"]), f"{its['rows']:,}"] for its in confusions]
        lines += ["", "The worst confusions:", *aligned([["Class", "Taken for", "Rows"], *rows], left=2)]
    if points := _listed_points(result.get("precision_coverage", [])):
        figures = itemgetter("coverage", "precision", "recall")
        rows = [[f"{its['threshold']:g}", *map(format_share, figures(its))] for its in points]
        header = ["Threshold", "Coverage", "Precision", "Recall"]
        lines += ["", "Precision against coverage, the share of rows answered:", *aligned([header, *rows], left=1)]
    return "\n".join(lines) + "\n"


def _listed_points(curve: list[dict[str, float]]) -> list[dict[str, float]]:
    """Those at a few round thresholds. Of several that do the same, the highest."""
    listed = [its for its in curve if its["threshold"] in _THRESHOLDS_LISTED] or curve[-1:]
    return list({(its["coverage"], its["precision"]): its for its in listed}.values())


def _shown(label: object) -> str:
    text = printable(label).replace("\n", "\\n").replace("\t", "\\t").encode(errors="backslashreplace").decode()
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..."


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """The first `left` columns are set to the left, and the others to the right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        gap = " " * (widths[place] - _width(cell))
        return cell + gap if place < left else gap + cell

    return ["  ".join(padded(*its) for its in enumerate(row)) for row in rows]


def confusion_matrix(result: dict[str, Any]) -> tuple[list[dict[str, Any]], list[list[int]]]:
    """The classes and their rows by prediction. Of too many, those that the worst confusions are between."""
    mistakes = {(str(its["label"]), str(its["predicted"])): its["rows"] for its in result["confusions"]}
    names = [*(name for pair in mistakes for name in pair), *(str(its["label"]) for its in result["classes"])]
    kept = list(dict.fromkeys(names))[:_CLASSES_DRAWN]
    classes = [its for its in result["classes"] if str(its["label"]) in kept]
    mistakes |= {(str(its["label"]),) * 2: round((its["recall"] or 0) * its["rows"]) for its in classes}
    kept = [str(its["label"]) for its in classes]
    return classes, [[mistakes.get((one, other), 0) for other in kept] for one in kept]


def draw(result: dict[str, Any], file: IO[bytes], kind: str, *, has_matrix: bool) -> None:
    """Precision against coverage, to the right of any confusion matrix."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    side = 4 + 0.25 * min(len(result["classes"]), _CLASSES_DRAWN) * has_matrix
    widths = [*[side + 1] * has_matrix, _CURVE_INCHES]
    figure = Figure((sum(widths), side), layout="constrained")
    panels = figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0]
    if has_matrix:
        _draw_confusions(result, panels[0])
    _draw_curve(result["precision_coverage"], panels[-1])
    # Matplotlib's font lacks some scripts, but an SVG file leaves the fonts to its viewer.
    with warnings.catch_warnings(), rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=150, bbox_inches="tight")


def _draw_curve(curve: list[dict[str, float]], axes: "Axes") -> None:
    from matplotlib.ticker import PercentFormatter

    place = itemgetter("coverage", "precision")
    axes.plot(*zip(*map(place, curve), strict=True))
    for point in _listed_points(curve):
        axes.plot(*place(point), "o", color="C0", markersize=4)
        axes.annotate(f"{point['threshold']:g}", place(point), (4, 4), textcoords="offset points", fontsize=8)
    axes.set(xlabel="Coverage: rows answered", ylabel="Precision", title="At each threshold", box_aspect=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)


def _draw_confusions(result: dict[str, Any], axes: "Axes") -> None:
    import numpy as np

    classes, counts = confusion_matrix(result)
    shares = np.array(counts) / np.array([[max(its["rows"], 1)] for its in classes])
    names, image = [_shown(its["label"]) for its in classes], axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.figure.colorbar(image, label="Share of the class's rows", shrink=0.8)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    partial = f"The {len(classes)} most confused of {len(result['classes']):,} classes"
    axes.set(xlabel="Predicted", ylabel="True", title=partial if len(classes) < len(result["classes"]) else "")
    for row, column in np.argwhere(counts) if len(classes) <= _CLASSES_NUMBERED else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{counts[row][column]:,}", ha="center", va="center", color=colour, fontsize=8)
