"""Scores labelled rows a batch at a time, for `evaluate`, `audit` and `calibrate`."""

import math
from collections.abc import Iterator

import numpy as np

from lightning_swem.artifact.report import class_scores
from lightning_swem.cli import scoring
from lightning_swem.core.notices import notice, progress
from lightning_swem.data.corpus import unseen_notice
from lightning_swem.data.splits import Split
from lightning_swem.data.tables import Record
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks.classes import ClassTask
from lightning_swem.tasks.diagnosis import Diagnosis
from lightning_swem.tasks.labels import Targets
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.tools.mistakes import sides_by_row

_ROWS_FOR_UNKNOWN_RATE = 10_000


def targets_for(predictor: Predictor, split: Split) -> Targets:
    """Return the split's targets under the model's labels, with a notice about labels that the model lacks."""
    targets = split.targets(predictor.labels)
    if targets.unseen:
        notice(unseen_notice(split, targets))
    return targets


def scored_batches(predictor: Predictor, split: Split, targets: Targets) -> Iterator[tuple[np.ndarray, ScoredRows]]:
    """Yield each batch's rows, as indices into the split, with their logits and targets."""
    numbered_rows = zip(sides_by_row(split), range(len(split)), strict=True)
    with progress("Scoring", len(split)) as bar:
        for batch in scoring.make_batches(numbered_rows, scoring.batch_rows(predictor)):
            texts, numbers = zip(*batch, strict=True)
            logits = predictor.logits(*zip(*texts, strict=True))
            rows = np.array(numbers)
            yield rows, ScoredRows(logits, targets[rows], np.ones(len(rows)))
            bar.update(len(batch))


class Measurement:
    """Accumulates the split's `scored_batches` into the object that `evaluate --json` prints."""

    def __init__(
        self, predictor: Predictor, split: Split, targets: Targets, positive: int | None, threshold: float | None
    ) -> None:
        task = split.task
        self._predictor = predictor
        self._texts = split.texts
        self._threshold = threshold
        self._labels = [*predictor.labels, *targets.unseen]
        self._groups = split.group_indices()
        self._metrics = task.metric_state(predictor.decisions, positive)
        self._diagnosis = Diagnosis(task, predictor.decisions, threshold) if isinstance(task, ClassTask) else None

    def add(self, rows: np.ndarray, scored: ScoredRows) -> None:
        self._metrics.update(scored, None if self._groups is None else self._groups[rows])
        if self._diagnosis:
            self._diagnosis.add(scored.logits, scored.targets)

    def result(self) -> Record:
        step = math.ceil(len(self._texts) / _ROWS_FOR_UNKNOWN_RATE)
        unknown_rate = self._predictor.unknown_rate(self._texts[::step])
        result: Record = {"rows": len(self._texts), **self._metrics.scores(), "unknown_rate": unknown_rate}
        diagnosis = self._diagnosis
        if diagnosis is None:
            return result
        result["calibration_error"] = diagnosis.calibration_error()
        if self._threshold is not None:
            result["at_threshold"] = diagnosis.at_threshold()
        result["classes"] = [
            {"label": label, "rows": int(counts[2]), **class_scores(*counts)}
            for label, counts in zip(self._labels, self._metrics.class_counts.tolist(), strict=True)
        ]
        result["confusions"] = [
            {"label": self._labels[actual], "predicted": self._labels[predicted], "rows": rows}
            for (actual, predicted), rows in diagnosis.confusions.most_common()
            if actual != predicted
        ]
        result["precision_coverage"] = diagnosis.precision_coverage()
        return result
