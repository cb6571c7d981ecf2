"""Measure a model on labelled texts: its scores, each class's, its worst confusions, and what thresholds do."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from lightning_swem.cli import evaluation_report, scoring, writing
from lightning_swem.cli.console import data_source
from lightning_swem.cli.writing import FORMATS_HELP, LIST_SUFFIXES, text_columns, write_rows
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import positive_index
from lightning_swem.data.tables import COLUMN_HELP

if TYPE_CHECKING:
    from lightning_swem.data.splits import Split
    from lightning_swem.tools.mistakes import Mistake

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def add_labelled_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that name a model, and labelled rows for it to score."""
    scoring.add_scoring_arguments(parser)
    parser.add_argument(
        "data", metavar="DATA", nargs="+", help="labelled files, or a folder or Hub dataset with a test split"
    )
    parser.add_argument("--label", metavar="NAME", help="the label column (default: as in training, or a guess)")
    parser.add_argument("--label-separator", metavar="NAME", help=COLUMN_HELP["label_separator"])


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add_labelled_arguments(parser)
    parser.add_argument("--positive-label", metavar="NAME", help="the class for F1 and ranking (default: the model's)")
    parser.add_argument("--group", metavar="NAME", help="a column that says which rows to rank together")
    scoring.add_threshold_arguments(parser)
    parser.add_argument(
        "--plot",
        metavar="FILE",
        type=Path,
        help="draw the confusion matrix, and precision against coverage, as .png, .svg or .pdf",
    )
    parser.add_argument(
        "--errors",
        metavar="FILE",
        type=Path,
        help=f"write the rows that the model got wrong, as JSON lines{FORMATS_HELP}",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parsed = parser.parse_intermixed_args(arguments)
    source = data_source(parsed.data)
    plot = parsed.plot

    from lightning_swem.cli.measuring import Measurement, scored_batches, targets_for
    from lightning_swem.data.parsing import read_split
    from lightning_swem.tools.mistakes import Mistakes, positions_in_file

    predictor = scoring.load_classifier(parsed)
    task = predictor.artifact.config.task
    positive = positive_index(parsed.positive_label or predictor.positive_label, predictor.labels)
    if parsed.group is not None and positive is None:
        raise InputError("--group ranks rows by their score for one class; name it with --positive-label.")
    if plot and (not task.has_classes or plot.suffix.lower() not in _PLOT_SUFFIXES):
        raise InputError(f"--plot needs a model with classes, and a name that ends in {', '.join(_PLOT_SUFFIXES)}.")
    if plot and parsed.errors and plot.resolve() == parsed.errors.resolve():
        raise InputError(f"--plot and --errors both name {plot}; give each a file of its own.")
    threshold = scoring.chosen_threshold(parsed, predictor)
    sources = scoring.protect_inputs(predictor, source, plot, parsed.errors)

    with (
        writing.open_output(plot, _PLOT_SUFFIXES, sources) as plot_file,
        writing.open_output(parsed.errors, LIST_SUFFIXES, sources) as errors_file,
    ):
        table, schema = scoring.open_input(parsed, source, predictor)
        split = read_split(table, schema)
        targets = targets_for(predictor, split)
        measurement = Measurement(predictor, split, targets, positive, threshold)
        mistakes = Mistakes(task)
        for rows, scored in scored_batches(predictor, split, targets):
            measurement.add(rows, scored)
            if parsed.errors:
                mistakes.add(rows, scored, predictor.decisions)
        result = measurement.result()
        if parsed.errors:
            positions = positions_in_file(split, table, schema)
            write_mistakes(errors_file, parsed.errors, mistakes.in_file_order(), split, positions, "predicted")
        if plot:
            evaluation_report.draw(result, plot_file, plot.suffix.lower()[1:], has_matrix=task.is_exclusive)
    # This comes last, so that the files exist even if the reader, such as `head`, stops early.
    text = writing.json_lines([result]) if parsed.json else evaluation_report.describe(result)
    writing.write(sys.stdout.buffer, text)


def write_mistakes(
    file: IO[bytes], path: Path, mistakes: list["Mistake"], split: "Split", positions: Sequence[int], column: str
) -> None:
    """List each mistake's position, text and label in the user's file, and the model's label under `column`."""
    from lightning_swem.tools.mistakes import sides_by_row

    columns = [*text_columns(split.pairs is not None), "label", column, "score"]
    rows = split.take([mistake.row for mistake in mistakes])
    records = []
    for mistake, sides, label in zip(mistakes, sides_by_row(rows), rows.require_labels(), strict=True):
        if isinstance(label, tuple):
            label = list(label)
        values = positions[mistake.row], *sides, label, mistake.label, mistake.score
        records.append(dict(zip(columns, values, strict=True)))
    write_rows(file, path, columns, records)
