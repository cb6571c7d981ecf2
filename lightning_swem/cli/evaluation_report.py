"""Shows the result of `evaluate`, which is the object that `--json` gives: as text, as a plot and as a page."""

import unicodedata
import warnings
from collections.abc import Sequence
from operator import itemgetter
from typing import IO, TYPE_CHECKING, Any

from lightning_swem.artifact.report import (
    METRIC_TITLES,
    describe_intervals,
    describe_scores,
    format_metric,
    format_share,
)
from lightning_swem.cli.writing import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Json = dict[str, Any]  # a JSON object: the result, or a part of it

_WORST_LISTED = 10  # of the confusions, and of the classes that moved
_SLICES_LISTED = 50
_CLASSES_LISTED = 200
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
    if levels := result.get("levels"):
        rows = [
            [str(entry["level"]), f"{entry['rows']:,}", *_shares(entry, "accuracy", "coverage")] for entry in levels
        ]
        lines += ["", *aligned([["Level", "Rows", "Accuracy", "Answers that reach it"], *rows], left=1)]
    if classes := result.get("classes"):
        lines.append("")
        if len(classes) > _CLASSES_LISTED:
            lines.append(f"The {_CLASSES_LISTED} commonest of {len(classes):,} classes; --json has all:")
            classes = sorted(classes, key=itemgetter("rows"), reverse=True)[:_CLASSES_LISTED]
        lines += _class_table(classes, precision="Precision", recall="Recall", f1="F1")
    if confusions := result.get("confusions"):
        rows = [["Class", "Taken for", "Rows"]]
        for entry in confusions[:_WORST_LISTED]:
            rows.append([_shorten(entry["label"]), _shorten(entry["predicted"]), f"{entry['rows']:,}"])
        lines += ["", "The worst confusions:", *aligned(rows, left=2)]
    if curve := result.get("precision_coverage"):
        rows = [["Threshold", "Coverage", "Precision", "Recall"]]
        for point in _listed_points(curve):
            rows.append([f"{point['threshold']:g}", *_shares(point, "coverage", "precision", "recall")])
        lines += ["", "Precision against coverage, the share of rows answered:", *aligned(rows, left=1)]
    # These come last, where a long table of classes cannot push them off the screen.
    if "slices" in result:
        lines += _describe_slices(result)
    if "baseline" in result:
        lines += _describe_comparison(result)
    return "\n".join(lines) + "\n"


def _describe_slices(result: Json) -> list[str]:
    name = _headline(result)
    rows = [["Value", "Rows", METRIC_TITLES[name], "95% interval"]]
    if "baseline" in result:
        rows[0] += ["Difference", "95% interval"]
    for entry in result["slices"][:_SLICES_LISTED]:
        value = "(blank)" if entry["value"] is None else _shorten(entry["value"])
        rows.append([value, f"{entry['rows']:,}", *_with_interval(name, entry)])
        if "baseline" in result:
            rows[-1] += _with_interval(name, entry["difference"], "+")
    title = f"By {_shorten(result['by'])}, the commonest first ({len(rows) - 1} of {len(result['slices']):,} values):"
    return ["", title, *aligned(rows, left=1)]


def _describe_comparison(result: Json) -> list[str]:
    difference = result["difference"]
    rows = [["Score", "Baseline", "Model", "Difference", "95% interval"]]
    for name in filter(METRIC_TITLES.__contains__, difference):
        scores = [format_metric(name, side[name]) for side in (result["baseline"], result)]
        rows.append([METRIC_TITLES[name], *scores, *_with_interval(name, difference, "+")])
    counts = "{fixed:,} fixed, {broken:,} broken" if "classes" in result else "{fixed:,} closer, {broken:,} further off"
    lines = ["", f"Rows against the baseline: {counts.format_map(difference)}.", *aligned(rows, left=1)]
    if classes := difference.get("classes"):
        table = _class_table(classes[:_WORST_LISTED], baseline_f1="Baseline F1", f1="F1")
        lines += ["", "The classes that moved most:", *table]
    return lines


def _headline(result: Json) -> str:
    """Name the score to lead with. Unlike macro-F1 and R², each of these means the same on any slice of the rows."""
    return next(name for name in ("map", "micro_f1", "rmse", "accuracy") if name in result)


def _with_interval(name: str, entry: Json, plus: str = "") -> list[str]:
    """Spell a score and its interval, each as "-" if the entry has none."""

    def spell(value: float) -> str:
        return ("-" if value < 0 else plus) + format_metric(name, abs(value))

    interval = " to ".join(map(spell, entry["intervals"].get(name, ())))
    return [spell(entry[name]) if name in entry else "-", interval or "-"]


def _class_table(classes: list[Json], **titles: str) -> list[str]:
    rows = [[_shorten(entry["label"]), f"{entry['rows']:,}", *_shares(entry, *titles)] for entry in classes]
    return aligned([["Class", "Rows", *titles.values()], *rows], left=1)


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


def confusion_matrix(result: Json, limit: int = _CLASSES_DRAWN) -> tuple[list[Json], list[list[int]]]:
    """Return the classes, and the counts by true and predicted class. Of too many, the most confused are kept."""
    counts = {(str(entry["label"]), str(entry["predicted"])): entry["rows"] for entry in result["confusions"]}
    classes = {str(entry["label"]): entry for entry in result["classes"]}
    for name, entry in classes.items():
        counts[name, name] = round((entry["recall"] or 0) * entry["rows"])
    most_confused = list(dict.fromkeys(name for pair in counts for name in pair))[:limit]
    names = [name for name in classes if name in most_confused]
    matrix = [[counts.get((true, predicted), 0) for predicted in names] for true in names]
    return [classes[name] for name in names], matrix


def render_page(**context: object) -> str:
    """Return the page of `--report`. The template shares this module's names; its first comment tells of `context`."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("lightning_swem", "tools"), autoescape=True, trim_blocks=True
    )
    return printable(environment.get_template("report.html").render(globals() | context))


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
