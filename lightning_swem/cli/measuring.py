"""Scoring labelled rows a batch at a time, for `evaluate`, `audit` and `calibrate`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lightning_swem.artifact.report import class_figures
from lightning_swem.cli import scoring
from lightning_swem.core.notices import notice, progress
from lightning_swem.data.corpus import unseen_notice
from lightning_swem.data.splits import Split
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks.classes import ClassTask
from lightning_swem.tasks.diagnosis import Diagnosis
from lightning_swem.tasks.labels import Targets
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.tools.rows import sides_by_row

_ROWS_FOR_UNKNOWN_RATE = 10_000


def targets_for(predictor: Predictor, split: Split) -> Targets:
    if (targets := split.targets(predictor.labels)).unseen:
        notice(unseen_notice(split, targets))
    return targets


def scored_batches(predictor: Predictor, split: Split, targets: Targets) -> Iterator[tuple[np.ndarray, ScoredRows]]:
    """Each batch's rows, as indices into the split, and their logits and targets."""
    numbered = zip(sides_by_row(split), range(len(split)), strict=True)
    with progress("Scoring", len(split)) as bar:
        for run in scoring.runs(numbered, scoring.batch_rows(predictor)):
            texts, numbers = zip(*run, strict=True)
            logits, rows = predictor.logits(*zip(*texts, strict=True)), np.array(numbers)
            yield rows, ScoredRows(logits, targets[rows], np.ones(len(rows)))
            bar.update(len(run))


class Measurement:
    """The object of `evaluate --json`, counted from the split's `scored_batches`."""

    def __init__(
        self, predictor: Predictor, split: Split, targets: Targets, positive: int | None, threshold: float | None
    ) -> None:
        self._predictor, self._split, self._threshold = predictor, split, threshold
        self._labels, self._groups = [*predictor.labels, *targets.unseen], split.group_indices()
        task, decisions = split.task, predictor.decisions
        self._tally = task.metric_state(decisions, positive)
        self._diagnosis = Diagnosis(task, decisions, threshold) if isinstance(task, ClassTask) else None

    def add(self, rows: np.ndarray, scored: ScoredRows) -> None:
        self._tally.add(scored, None if self._groups is None else self._groups[rows])
        if self._diagnosis:
            self._diagnosis.add(scored.logits, scored.targets)

    def result(self) -> dict[str, Any]:
        split, diagnosis, labels = self._split, self._diagnosis, self._labels
        unknown_rate = self._predictor.unknown_rate(split.texts[:: -(-len(split) // _ROWS_FOR_UNKNOWN_RATE)])
        result: dict[str, Any] = {"rows": len(split), **self._tally.scores(), "unknown_rate": unknown_rate}
        if diagnosis is None:
            return result
        classes = zip(labels, self._tally.class_counts.tolist(), strict=True)
        wrong = [(*pair, rows) for pair, rows in diagnosis.confusions.most_common() if pair[0] != pair[1]]
        return result | {
            "calibration_error": diagnosis.calibration_error(),
            **({} if self._threshold is None else {"at_threshold": diagnosis.at_threshold()}),
            "classes": [{"label": label, "rows": int(its[2]), **class_figures(*its)} for label, its in classes],
            "confusions": [
                {"label": labels[one], "predicted": labels[other], "rows": rows} for one, other, rows in wrong
            ],
            "precision_coverage": diagnosis.precision_coverage(),
        }
