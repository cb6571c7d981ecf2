"""The rows on which a model and their labels disagree, and how much. `audit` and `evaluate --errors` list them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lightning_swem.data.splits import Split
from lightning_swem.tasks import Task
from lightning_swem.tasks.classes import ClassTask
from lightning_swem.tasks.decisions import Decisions
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.tools.rows import sides_by_row, text_fields

_USUAL_ERRORS = 2  # a number counts as wrong if it is off by more than so many times the RMSE


class Mistake(NamedTuple):
    row: int  # of the split
    answer: Any  # these two are the "label" and "score" of `predict`
    confidence: Any
    gap: float  # the probability that the label is wrong; for a number, how far it is off


class Mistakes:
    """Collects them batch by batch, from one model or several."""

    def __init__(self, task: Task) -> None:
        self._task, self._found = task, list[Mistake]()
        self._rows, self._squares = 0, 0.0

    def add(self, rows: np.ndarray, scored: ScoredRows, decisions: Decisions) -> None:
        is_wrong, gaps = _disagreement(self._task, scored, decisions)
        self._rows, self._squares = self._rows + len(gaps), self._squares + float(gaps @ gaps)
        records = self._task.records(scored.logits[is_wrong], decisions, None)
        for row, record, gap in zip(rows[is_wrong].tolist(), records, gaps[is_wrong].tolist(), strict=True):
            self._found.append(Mistake(row, record["label"], record["score"], gap))

    def in_file_order(self) -> list[Mistake]:
        least = 0 if self._task.has_classes else _USUAL_ERRORS * (self._squares / self._rows) ** 0.5
        return sorted((its for its in self._found if its.gap >= least), key=lambda its: its.row)

    def worst_first(self) -> list[Mistake]:
        return sorted(self.in_file_order(), key=lambda its: -its.gap)


def rows_of(mistakes: Sequence[Mistake], split: Split, places: Sequence[int]) -> Iterator[dict[str, Any]]:
    """For each, its "row", text and "label" in the file."""
    rows = split.take([its.row for its in mistakes])
    for mistake, sides, label in zip(mistakes, sides_by_row(rows), rows.require_labels(), strict=True):
        given = list(label) if isinstance(label, tuple) else label
        yield {"row": places[mistake.row], **text_fields(sides), "label": given}


def _disagreement(task: Task, rows: ScoredRows, decisions: Decisions) -> tuple[np.ndarray, np.ndarray]:
    """Whether the model's answer differs from the label, and the gap; each (rows,)."""
    logits, targets = rows.logits.astype(float), rows.targets  # in float32, the worst gaps would all round to 1
    if not isinstance(task, ClassTask):
        gaps = np.abs(logits[:, 0] - targets)
        return gaps > 0, gaps
    counts, is_right, _ = task.judge(rows, decisions)
    unseen = ((0, 0), (0, len(counts) - logits.shape[1]))  # a label that the model lacks has no probability
    probabilities = np.pad(known := task.probabilities(logits), unseen)
    if task.is_exclusive:
        return ~is_right, 1 - probabilities[np.arange(len(targets)), targets]
    is_disputed = np.pad(task.chosen(known, decisions), unseen) != (targets > 0.5)
    return ~is_right, (np.abs(probabilities - targets) * is_disputed).max(1)
