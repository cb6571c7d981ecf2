"""The scores of a pass over labelled rows, accumulated a batch at a time.

They are in NumPy, so that `evaluate` and the plain loop import no library of metrics, which would take longer than
their job. `modules/metrics.py` wraps the same states as torchmetrics metrics.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from lightning_swem.core.errors import InputError


class ScoredRows(NamedTuple):
    logits: np.ndarray  # (rows, labels)
    targets: np.ndarray  # as a batch's labels
    weights: np.ndarray  # (rows,)


class PassScores(NamedTuple):
    rows: int
    loss: float
    scores: dict[str, float]
    class_counts: np.ndarray  # (classes, 3)


# The rows of `MetricState.totals`.
LOSS = 0  # the weighted sum of the losses, the sum of their weights, and the number of rows
ACCURACY = 1  # the weight of the correct rows, and of all rows
TOP_K = slice(2, 4)  # for each k: the correct labels among the top k, the predicted ones, and the actual ones
CLASSES = slice(4, None)  # for each class: its correct, predicted and actual rows. Unseen labels come last.


class MetricState:
    """Two arrays that can be summed or concatenated over batches and processes.

    This base class keeps only the mean loss. It serves an embedder, which passes each row's loss as its logit.

    Attributes:
        totals: (4 + classes, 3) sums.
        kept_rows: (rows, 3) arrays, for the scores that need every row at once.
    """

    def __init__(self, classes: int = 0) -> None:
        self.totals = np.zeros((CLASSES.start + classes, 3))
        self.kept_rows: list[np.ndarray] = []

    @property
    def class_counts(self) -> np.ndarray:
        return self.totals[CLASSES]

    def empty_copy(self) -> Self:
        state = copy.copy(self)
        state.totals = np.zeros_like(self.totals)
        state.kept_rows = []
        return state

    def update(self, rows: ScoredRows, groups: np.ndarray | None = None) -> Self:
        self._add_losses(rows.logits, rows.weights)
        return self

    def scores(self) -> dict[str, float]:
        return {}

    def compute(self) -> PassScores:
        loss, weight, rows = self.totals[LOSS]
        return PassScores(int(rows), ratio(loss, weight), self.scores() if rows else {}, self.class_counts)

    def _add_losses(self, losses: np.ndarray, weights: np.ndarray) -> None:
        """Add one loss for each row. It is NaN for a row whose label the model lacks."""
        is_known = ~np.isnan(losses)
        self.totals[LOSS] += weights[is_known] @ losses[is_known], weights[is_known].sum(), len(losses)


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def ranking_scores(scores: np.ndarray, relevant: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """Return MAP and MRR over the groups that have a relevant row. All three arrays are (rows,).

    Among tied rows the relevant ones come last. torchmetrics' retrieval metrics leave ties in the file's order, which
    in WikiQA gives the answer away, and take a row with a negative score for irrelevant.
    """
    order = np.lexsort((relevant, -scores, groups))
    groups = groups[order]
    hits = np.flatnonzero(relevant[order])
    if not len(hits):
        raise InputError("No group has a row with the positive label, so there is nothing to rank.")
    ranks = hits - np.searchsorted(groups, groups[hits]) + 1
    _, firsts, counts = np.unique(groups[hits], return_index=True, return_counts=True)
    precisions = (np.arange(len(hits)) - np.repeat(firsts, counts) + 1) / ranks
    return {
        "map": float(np.mean(np.add.reduceat(precisions, firsts) / counts)),
        "mrr": float(np.mean(1 / ranks[firsts])),
    }
