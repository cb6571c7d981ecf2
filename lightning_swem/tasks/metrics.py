"""The scores of one pass over labelled rows, counted a batch at a time. Training and `evaluate` share them.

They are in NumPy: for `evaluate`, importing a library of metrics would take ten times as long as the job.
"""

from typing import NamedTuple, Self

import numpy as np


class ScoredRows(NamedTuple):
    """Rows that a model has scored."""

    logits: np.ndarray  # (rows, labels)
    targets: np.ndarray  # as a batch's labels
    weights: np.ndarray  # (rows,)


class MetricState:
    """This one knows only the mean loss, which is all that an embedder has.

    Attributes:
        class_counts: (classes, 3): each class's correct, predicted and actual rows. Unseen labels come last.
    """

    def __init__(self, classes: int = 0) -> None:
        self.class_counts = np.zeros((classes, 3))
        self._sums = np.zeros((2, 2))  # the loss and the right rows, each with the weight that it is over
        self._kept: list[tuple[np.ndarray, ...]] = []  # of scores that need every row at once

    def add(self, rows: ScoredRows, groups: np.ndarray | None = None) -> Self:
        raise NotImplementedError

    def add_losses(self, losses: np.ndarray, weights: np.ndarray) -> None:
        self._sums[0] += (weights * losses).sum(), weights.sum()

    def merge(self, other: "MetricState") -> Self:
        self._sums, self._kept = self._sums + other._sums, self._kept + other._kept
        self._count(other.class_counts)
        return self

    def loss(self) -> float:
        return share(*self._sums[0])

    def scores(self) -> dict[str, float]:
        return {}

    def _count(self, counts: np.ndarray) -> None:
        self.class_counts = np.pad(self.class_counts, ((0, max(0, len(counts) - len(self.class_counts))), (0, 0)))
        self.class_counts[: len(counts)] += counts

    def _columns(self) -> list[np.ndarray]:
        return [np.concatenate(column) for column in zip(*self._kept, strict=True)]


def share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
