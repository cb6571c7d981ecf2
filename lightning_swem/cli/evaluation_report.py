"""Prints and plots the result of `evaluate`, which is the object that `--json` gives."""

import unicodedata
import warnings
from collections.abc import Sequence
from operator import itemgetter
from typing import IO, TYPE_CHECKING, Any

from lightning_swem.artifact.report import METRIC_TITLES, describe_intervals, describe_scores, format_share
from lightning_swem.cli.writing import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Json = dict[str, Any]  # a JSON object: the result, or a part of it

_CONFUSIONS_LISTED = 10
_THRESHOLDS_LISTED = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_CLASSES_DRAWN = 40
_CLASSES_NUMBERED = 20  # a larger matrix has no room for the counts
_MAX_LABEL_LENGTH = 40
_CURVE_INCHES = 5
_THRESHOLD_TITLES = {
    "coverage": "of rows answered",
    "precision": "precision",
    "recall": "recall",
    "unseen_abstained": "of rows with an unseen label abstained on",
}


def describe(result: Json) -> str:
    scores = describe_scores({name: result[name] for name in result if name in METRIC_TITLES})
    calibration = f"Calibration error {result['calibration_error']:.3f}. " if "calibration_error" in result else ""
    lines = [
        f"{scores[0].upper()}{scores[1:]} on {result['rows']:,} rows.",
        describe_intervals(result["intervals"]),
        f"{calibration}{result['unknown_rate']:.1%} of the tokens are outside the vocabulary.",
    ]
    if point := result.get("at_threshold"):
        shares = [f"{format_share(point[name])} {title}" for name, title in _THRESHOLD_TITLES.items() if name in point]
        lines.append(f"At a threshold of {point['threshold']:.6g}: {', '.join(shares)}.")
    if classes := result.get("classes"):
        rows = [["Class", "Rows", "Precision", "Recall", "F1"]]
        for entry in classes:
            rows.append([_shorten(entry["label"]), f"{entry['rows']:,}", *_shares(entry, "precision", "recall", "f1")])
        lines += ["", *aligned(rows, left=1)]
    if confusions := result.get("confusions"):
        rows = [["Class", "Taken for", "Rows"]]
        for entry in confusions[:_CONFUSIONS_LISTED]:
            rows.append([_shorten(entry["label"]), _shorten(entry["predicted"]), f"{entry['rows']:,}"])
        lines += ["", "The worst confusions:", *aligned(rows, left=2)]
    if curve := result.get("precision_coverage"):
        rows = [["Threshold", "Coverage", "Precision", "Recall"]]
        for point in _listed_points(curve):
            rows.append([f"{point['threshold']:g}", *_shares(point, "coverage", "precision", "recall")])
        lines += ["", "Precision against coverage, the share of rows answered:", *aligned(rows, left=1)]
    return "\n".join(lines) + "\n"


def _shares(entry: Json, *keys: str) -> list[str]:
    return [format_share(entry[key]) for key in keys]


def _listed_points(curve: list[Json]) -> list[Json]:
    """Pick the points at a few round thresholds. Of several with the same effect, the highest is kept."""
    points = [point for point in curve if point["threshold"] in _THRESHOLDS_LISTED] or curve[-1:]
    return list({(point["coverage"], point["precision"]): point for point in points}.values())


def _shorten(label: object) -> str:
    """Make a label printable on one short line."""
    text = printable(label).replace("\n", "\\n").replace("\t", "\\t").encode(errors="backslashreplace").decode()
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 3]}..."


def _terminal_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Return a table's lines, with the first `left` columns aligned to the left and the others to the right."""
    widths = [max(map(_terminal_width, column)) for column in zip(*rows, strict=True)]

    def pad(column: int, cell: str) -> str:
        gap = " " * (widths[column] - _terminal_width(cell))
        return cell + gap if column < left else gap + cell

    return ["  ".join(map(pad, range(len(row)), row)) for row in rows]


def confusion_matrix(result: Json) -> tuple[list[Json], list[list[int]]]:
    """Return the classes, and the counts by true and predicted class. Of too many, the most confused are kept."""
    counts = {(str(entry["label"]), str(entry["predicted"])): entry["rows"] for entry in result["confusions"]}
    classes = {str(entry["label"]): entry for entry in result["classes"]}
    for name, entry in classes.items():
        counts[name, name] = round((entry["recall"] or 0) * entry["rows"])
    most_confused = list(dict.fromkeys(name for pair in counts for name in pair))[:_CLASSES_DRAWN]
    names = [name for name in classes if name in most_confused]
    matrix = [[counts.get((true, predicted), 0) for predicted in names] for true in names]
    return [classes[name] for name in names], matrix


def draw(result: Json, file: IO[bytes], file_format: str, has_matrix: bool) -> None:
    """Plot precision against coverage, to the right of any confusion matrix."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((_CURVE_INCHES, 4), layout="constrained")
    if has_matrix:
        height = 4 + min(len(result["classes"]), _CLASSES_DRAWN) / 4
        widths = height + 1, _CURVE_INCHES
        figure.set_size_inches(sum(widths), height)
        matrix_axes, curve_axes = figure.subplots(1, 2, width_ratios=widths)
        _draw_confusions(result, matrix_axes)
    else:
        curve_axes = figure.subplots()
    _draw_curve(result["precision_coverage"], curve_axes)
    # Matplotlib's font lacks some scripts, but an SVG file leaves the fonts to its viewer.
    with warnings.catch_warnings(), rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=file_format, dpi=150, bbox_inches="tight")


def _draw_curve(curve: list[Json], axes: "Axes") -> None:
    from matplotlib.ticker import PercentFormatter

    position = itemgetter("coverage", "precision")
    axes.plot(*zip(*map(position, curve), strict=True))
    for point in _listed_points(curve):
        axes.plot(*position(point), "C0o", markersize=4)
        axes.annotate(f"{point['threshold']:g}", position(point), (4, 4), textcoords="offset points", fontsize=8)
    axes.set(xlabel="Coverage: rows answered", ylabel="Precision", title="At each threshold", box_aspect=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)


def _draw_confusions(result: Json, axes: "Axes") -> None:
    import numpy as np

    classes, counts = confusion_matrix(result)
    shares = np.divide(counts, [[entry["rows"] or 1] for entry in classes])
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.figure.colorbar(image, label="Share of the class's rows", shrink=0.8)
    names = [_shorten(entry["label"]) for entry in classes]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="True")
    if len(names) < len(result["classes"]):
        axes.set_title(f"The {len(names)} most confused of {len(result['classes']):,} classes")
    if len(names) <= _CLASSES_NUMBERED:
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{counts[row][column]:,}", ha="center", va="center", color=colour, fontsize=8)
