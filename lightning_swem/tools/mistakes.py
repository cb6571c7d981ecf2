"""Finds the rows on which a model disagrees with the labels, and their positions in the user's file.

`audit`, `evaluate --errors` and the page of `--report` list them.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from lightning_swem.data.splits import Split
from lightning_swem.tasks import Task
from lightning_swem.tasks.calibration import Decisions
from lightning_swem.tasks.classes import ClassTask
from lightning_swem.tasks.metrics import ScoredRows

_RMSE_MULTIPLE = 2  # a number counts as wrong if it is off by more than so many times the RMSE


class Mistake(NamedTuple):
    row: int  # its index in the split
    severity: float  # the probability that the row's label is wrong or, for a number, the absolute error
    label: object  # these two are what `predict` prints
    score: object


class Mistakes:
    """Collects the mistakes batch by batch, from one model or several."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.found: list[Mistake] = []  # for a number, however small the error
        self._rows = 0

    def add(self, rows: np.ndarray, scored: ScoredRows, decisions: Decisions) -> None:
        is_wrong, severities = _disagreement(self._task, scored, decisions)
        if scored.columns is not None:
            decisions = decisions.listing(scored.columns[is_wrong])
        predictions = self._task.records(scored.logits[is_wrong], decisions, None)
        for index, prediction in zip(np.flatnonzero(is_wrong), predictions, strict=True):
            self.found.append(
                Mistake(int(rows[index]), float(severities[index]), prediction["label"], prediction["score"])
            )
        self._rows += len(rows)

    def in_file_order(self) -> list[Mistake]:
        if self._task.has_classes:
            return sorted(self.found)
        rmse = np.sqrt(sum(mistake.severity**2 for mistake in self.found) / self._rows)
        return sorted(mistake for mistake in self.found if mistake.severity >= _RMSE_MULTIPLE * rmse)

    def errors(self) -> Counter[int]:
        """Map each wrong row to 1 or, for a number, to its absolute error."""
        return Counter({row: 1 if self._task.has_classes else severity for row, severity, *_ in self.found})


def _disagreement(task: Task, rows: ScoredRows, decisions: Decisions) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each prediction differs from its label, and the severity; both are (rows,)."""
    logits = rows.logits.astype(float)  # in float32, the highest severities would all round to 1
    targets = rows.targets
    if not isinstance(task, ClassTask):
        errors = abs(logits[:, 0] - targets)
        return errors > 0, errors
    judgement = task.judge(rows, decisions)
    width = targets.shape[1] if targets.ndim == 2 else max(targets.max() + 1, logits.shape[1])
    unseen = (0, 0), (0, width - logits.shape[1])  # a label that the model lacks has the probability 0
    probabilities = np.pad(task.probabilities(logits), unseen)
    if task.is_exclusive:
        return ~judgement.is_right, 1 - probabilities[np.arange(len(targets)), targets]
    is_disputed = targets > 0.5
    is_disputed[judgement.predicted] ^= True
    return ~judgement.is_right, (abs(probabilities - targets) * is_disputed).max(1)


def tabulate(mistakes: list[Mistake], split: Split, column: str) -> tuple[list[str], list[list]]:
    """Return the header and rows of a list of mistakes, with the model's label under `column`."""
    wrong = split.take([mistake.row for mistake in mistakes])
    texts, own_texts = wrong.text_table()
    rows = zip(mistakes, wrong.positions, own_texts, wrong.require_labels(), strict=True)
    cells = [[position, *sides, label, mistake.label, mistake.score] for mistake, position, sides, label in rows]
    return ["row", *texts, "label", column, "score"], cells
