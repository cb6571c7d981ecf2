"""The command `evaluate`, and the scoring of labelled rows that `audit` and `calibrate` share with it."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lightning_swem.artifact.report import class_scores
from lightning_swem.cli import evaluation_report, scoring, writing
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import positive_index
from lightning_swem.core.notices import notice, progress
from lightning_swem.data.corpus import unseen_notice
from lightning_swem.data.related import row_keys, scoring_units
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Record
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks.classes import ClassTask
from lightning_swem.tasks.diagnosis import Diagnosis
from lightning_swem.tasks.labels import Targets
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.tools.mistakes import Mistakes, tabulate

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_ROWS_FOR_UNKNOWN_RATE = 10_000


def evaluate_command(parsed: Namespace) -> None:
    plot = parsed.plot
    errors = parsed.errors
    predictor = scoring.load_predictor(parsed)
    positive = positive_index(parsed.positive_label or predictor.positive_label, predictor.labels)
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(f"--plot needs a name that ends in {', '.join(_PLOT_SUFFIXES)}.")
    if plot and errors and plot.resolve() == errors.resolve():
        raise InputError(f"--plot and --errors both name {plot}; give each a file of its own.")
    threshold = scoring.chosen_threshold(parsed, predictor)
    sources = scoring.protect_inputs(predictor, parsed.data, plot, errors)

    with (
        writing.open_output(plot, _PLOT_SUFFIXES, sources) as plot_file,
        writing.open_output(errors, writing.LIST_SUFFIXES, sources) as errors_file,
    ):
        split = scoring.read_labelled(parsed, predictor)
        split = note_repeats(predictor, split, "these scores are too good for new texts")
        mistakes = Mistakes(split.task) if errors else None
        result = measure(predictor, split, targets_for(predictor, split), positive, threshold, mistakes)
        if mistakes:
            writing.write_rows(errors_file, errors, *tabulate(mistakes.in_file_order(), split, "predicted"))
        if plot:
            evaluation_report.draw(result, plot_file, plot.suffix.lower()[1:], split.task.is_exclusive)
    # This comes last, so that the files exist even if the reader, such as `head`, stops early.
    if parsed.json:
        writing.write_json(sys.stdout.buffer, [result])
    else:
        writing.write(sys.stdout.buffer, evaluation_report.describe(result))


def note_repeats(predictor: Predictor, split: Split, effect: str) -> Split:
    """Say if the model has trained on some of these rows. Return the split with its `keys`."""
    keys = row_keys(split)
    seen = predictor.artifact.seen_rows
    if seen and (repeats := seen.count_repeats(int(seen.contains(keys).sum()), len(split))):
        rows = f"{repeats:,} of the {len(split):,} rows of {split.name}"
        notice(f"About {rows} repeat a training row, apart from any links and numbers, so {effect}.")
    return replace(split, keys=keys)


def targets_for(predictor: Predictor, split: Split) -> Targets:
    """Return the split's targets under the model's labels, with a notice about labels that the model lacks."""
    targets = split.targets(predictor.labels)
    if targets.unseen:
        notice(unseen_notice(split, targets))
    return targets


def score_batches(predictor: Predictor, split: Split, targets: Targets) -> Iterator[tuple[np.ndarray, ScoredRows]]:
    """Yield each batch's rows, as indices into the split, with their logits and targets."""
    numbered_rows = zip(split.sides_by_row(), range(len(split)), strict=True)
    units = scoring_units(split)
    with progress("Scoring", len(split)) as bar:
        for batch in scoring.group_rows(numbered_rows, predictor):
            texts, numbers = zip(*batch, strict=True)
            logits = predictor.logits(*zip(*texts, strict=True))
            rows = np.array(numbers)
            yield rows, ScoredRows(logits, targets[rows], np.ones(len(rows)), units[rows])
            bar.update(len(batch))


def measure(
    predictor: Predictor,
    split: Split,
    targets: Targets,
    positive: int | None,
    threshold: float | None,
    mistakes: Mistakes | None = None,
) -> Record:
    """Return the object that `evaluate --json` prints, and add the wrong rows to any `mistakes`."""
    task = split.task
    decisions = predictor.decisions
    groups = split.group_indices()
    metrics = task.metric_state(decisions, positive)
    diagnosis = Diagnosis(task, decisions, threshold) if isinstance(task, ClassTask) else None
    for rows, scored in score_batches(predictor, split, targets):
        metrics.update(scored, None if groups is None else groups[rows])
        if diagnosis:
            diagnosis.add(scored.logits, scored.targets)
        if mistakes:
            mistakes.add(rows, scored, decisions)

    sample = split.texts[:: math.ceil(len(split) / _ROWS_FOR_UNKNOWN_RATE)]
    totals = metrics.compute()
    result: Record = {"rows": len(split), **totals.scores, "intervals": totals.intervals}
    result["unknown_rate"] = predictor.unknown_rate(sample)
    if diagnosis is None:
        return result
    labels = [*predictor.labels, *targets.unseen]
    result["calibration_error"] = diagnosis.calibration_error()
    if threshold is not None:
        result["at_threshold"] = diagnosis.at_threshold()
    result["classes"] = [
        {"label": label, "rows": int(counts[2]), **class_scores(*counts)}
        for label, counts in zip(labels, metrics.class_counts.tolist(), strict=True)
    ]
    result["confusions"] = [
        {"label": labels[actual], "predicted": labels[predicted], "rows": count}
        for (actual, predicted), count in diagnosis.confusions.most_common()
        if actual != predicted
    ]
    result["precision_coverage"] = diagnosis.precision_coverage()
    return result
