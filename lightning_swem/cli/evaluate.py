"""Measure a model on labelled texts: its scores, each class's, and its worst confusions."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.report import class_figures
from lightning_swem.base.errors import InputError
from lightning_swem.base.labels import positive_index
from lightning_swem.base.notices import notice, progress
from lightning_swem.cli import evaluation_report, scoring, writing
from lightning_swem.data.tables import COLUMN_HELP

if TYPE_CHECKING:
    from lightning_swem.data.splits import Split
    from lightning_swem.serving.predictor import Predictor

_PICTURES = (".png", ".svg", ".pdf")
_ROWS_FOR_UNKNOWN_RATE = 10_000


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser)
    parser.add_argument("data", metavar="DATA", help="a labelled file, or a folder or Hub dataset with a test split")
    parser.add_argument("--label", metavar="NAME", help="the label column (default: as in training, or a guess)")
    parser.add_argument("--label-separator", metavar="NAME", help=COLUMN_HELP["label_separator"])
    parser.add_argument("--positive-label", metavar="NAME", help="the class for F1 and ranking (default: the model's)")
    parser.add_argument("--group", metavar="NAME", help="a column that says which rows to rank together")
    scoring.add_threshold_arguments(parser)
    parser.add_argument("--plot", metavar="FILE", type=Path, help="draw the confusion matrix, as .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parsed = parser.parse_intermixed_args(arguments)

    from lightning_swem.data.parsing import read_split

    predictor = scoring.load_classifier(parsed)
    task = predictor.artifact.config.task
    positive = positive_index(parsed.positive_label or predictor.positive_label, predictor.labels)
    if parsed.group is not None and positive is None:
        raise InputError("--group ranks rows by their score for one class; name it with --positive-label.")
    if parsed.plot and (not task.is_exclusive or parsed.plot.suffix.lower() not in _PICTURES):
        raise InputError(f"--plot needs a model with one label a row, and a name that ends in {', '.join(_PICTURES)}.")
    threshold = scoring.chosen_threshold(parsed, predictor)
    scoring.protect_inputs(predictor, parsed.data, parsed.plot)

    with writing.opened(parsed.plot) as picture:
        split = read_split(*scoring.open_input(parsed, parsed.data, predictor))
        result = _measure(predictor, split, positive, threshold)
        text = writing.json_lines([result]) if parsed.json else evaluation_report.describe(result)
        writing.write(sys.stdout.buffer, text)
        if parsed.plot:
            evaluation_report.draw_confusions(result, picture, parsed.plot.suffix.lower()[1:])


def _measure(predictor: "Predictor", split: "Split", positive: int | None, threshold: float | None) -> dict[str, Any]:
    import numpy as np

    from lightning_swem.data.corpus import unseen_notice
    from lightning_swem.tasks.classes import ClassTask
    from lightning_swem.tasks.diagnosis import Diagnosis
    from lightning_swem.tasks.tally import Scored

    if (targets := split.targets(predictor.labels)).unseen:
        notice(unseen_notice(split, targets))
    task, decisions, groups = split.task, predictor.decisions, split.group_indices()
    tally = task.tally(decisions, positive)
    diagnosis = Diagnosis(task, decisions, threshold) if isinstance(task, ClassTask) else None
    sides = zip(split.texts, *([split.pairs] if split.pairs else []), strict=True)
    with progress("Scoring", len(split)) as bar:
        for run in scoring.runs(zip(sides, range(len(split)), strict=True), scoring.batch_rows(predictor)):
            texts, numbers = zip(*run, strict=True)
            logits, rows = predictor.logits(*zip(*texts, strict=True)), np.array(numbers)
            tally.add(Scored(logits, targets[rows], np.ones(len(rows))), None if groups is None else groups[rows])
            if diagnosis:
                diagnosis.add(logits, targets[rows])
            bar.update(len(run))

    sample = split.texts[:: -(-len(split) // _ROWS_FOR_UNKNOWN_RATE)]
    result: dict[str, Any] = {"rows": len(split), **tally.scores(), "unknown_rate": predictor.unknown_rate(sample)}
    if diagnosis is None:
        return result
    labels = [*predictor.labels, *targets.unseen]
    classes = zip(labels, tally.class_counts.tolist(), strict=True)
    wrong = [(*pair, rows) for pair, rows in diagnosis.confusions.most_common() if pair[0] != pair[1]]
    return result | {
        "calibration_error": diagnosis.calibration_error(),
        **({} if threshold is None else {"at_threshold": diagnosis.at_threshold()}),
        "classes": [{"label": label, "rows": int(counts[2]), **class_figures(*counts)} for label, counts in classes],
        "confusions": [{"label": labels[one], "predicted": labels[other], "rows": rows} for one, other, rows in wrong],
    }
