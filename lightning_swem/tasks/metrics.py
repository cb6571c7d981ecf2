"""The scores of a pass over labelled rows, accumulated a batch at a time.

They are in NumPy, so that `evaluate` and the plain loop import no library of metrics, which would take longer than
their job. `modules/metrics.py` wraps the same states as torchmetrics metrics.
"""

import copy
from typing import NamedTuple, Self

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.tasks.intervals import BLOCKS, Interval, score_interval


class ScoredRows(NamedTuple):
    logits: np.ndarray  # (rows, labels)
    targets: np.ndarray  # as a batch's labels
    weights: np.ndarray  # (rows,)
    units: np.ndarray  # (rows,) int64: related rows have the same number
    columns: np.ndarray | None = None  # under a shortlist, each logit's class index; the targets then go by place

    def take(self, rows: slice) -> "ScoredRows":
        """Copy some rows."""
        return ScoredRows._make(None if column is None else column[rows].copy() for column in self)

    @property
    def blocks(self) -> np.ndarray:
        return self.units % BLOCKS

    def classes(self, rows: np.ndarray | int, places: np.ndarray) -> np.ndarray:
        """Return the class indices of these cells of the logits or the targets."""
        return places if self.columns is None else self.columns[rows, places]


class PassScores(NamedTuple):
    rows: int
    loss: float
    scores: dict[str, float]
    intervals: dict[str, Interval]
    class_counts: np.ndarray  # (classes, 3)


# The rows of a block of `MetricState.totals`.
LOSS = 0  # the weighted sum of the losses, the sum of their weights, and the number of rows
ACCURACY = 1  # the weight of the correct rows, and of all rows
TOP_K = slice(2, 4)  # for each k: the correct labels among the top k, the predicted ones, and the actual ones
NODES = 2  # in their place under a hierarchy: the correct nodes of the paths, the predicted ones, and the actual ones
CLASSES = slice(4, None)  # for each class: its correct, predicted and actual rows. Unseen labels come last.


class MetricState:
    """Two arrays that can be summed or concatenated over batches and processes.

    This base class keeps only the mean loss. It serves an embedder, which passes each row's loss as its logit.

    Attributes:
        totals: (blocks, 4 + classes, 3) sums. `intervals.py` explains the blocks.
        kept_rows: (rows, 4) arrays, for the scores that need every row at once. The last column has the blocks.
    """

    def __init__(self, classes: int = 0) -> None:
        self.totals = np.zeros((BLOCKS, CLASSES.start + classes, 3))
        self.kept_rows: list[np.ndarray] = []

    @property
    def class_counts(self) -> np.ndarray:
        return self.totals[:, CLASSES].sum(0)

    def with_arrays(self, totals: np.ndarray, kept_rows: list[np.ndarray]) -> Self:
        state = copy.copy(self)
        state.totals = totals
        state.kept_rows = kept_rows
        return state

    def update(self, rows: ScoredRows, groups: np.ndarray | None = None) -> Self:
        self._add_losses(rows.logits, rows)
        return self

    def scores(self) -> dict[str, float]:
        return self._scores(self.totals.sum(0), self._kept_sums().sum(0))

    def replicates(self) -> dict[str, np.ndarray]:
        """Return each score (blocks,) without each block that has rows. Two models' on the same rows are paired."""
        kept = self._kept_sums()
        all_totals = self.totals.sum(0)
        all_kept = kept.sum(0)
        blocks = np.flatnonzero(self.totals[:, LOSS, 2])
        scores = [self._scores(all_totals - self.totals[block], all_kept - kept[block]) for block in blocks]
        return {name: np.array([without[name] for without in scores]) for name in scores[0]}

    def compute(self) -> PassScores:
        loss, weight, rows = self.totals[:, LOSS].sum(0)
        scores = self.scores() if rows else {}
        replicates = self.replicates() if scores else {}
        intervals = {name: score_interval(name, score, replicates[name], rows) for name, score in scores.items()}
        known = {name: interval for name, interval in intervals.items() if interval}
        return PassScores(int(rows), ratio(loss, weight), scores, known, self.class_counts)

    def _kept_sums(self) -> np.ndarray:
        """Reduce `kept_rows` to sums (blocks, any)."""
        return np.zeros((BLOCKS, 0))

    def _scores(self, totals: np.ndarray, kept_sums: np.ndarray) -> dict[str, float]:
        """Compute the scores from these two, each summed over some blocks."""
        return {}

    def _add_losses(self, losses: np.ndarray, rows: ScoredRows) -> None:
        """Add one loss for each row. It is NaN for a row whose label the model lacks."""
        weights = rows.weights * ~np.isnan(losses)
        self.totals[:, LOSS] += block_sums(rows.blocks, weights * np.nan_to_num(losses), weights, np.ones(len(losses)))


def block_sums(blocks: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """Sum each column (rows,) within the rows' blocks, into (blocks, columns)."""
    return np.column_stack([np.bincount(blocks.astype(int), column, BLOCKS) for column in columns])


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else 0.0


def ranking_sums(scores: np.ndarray, relevant: np.ndarray, groups: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Sum the average precisions, reciprocal ranks and number of the groups that have a relevant row: (blocks, 3).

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
    average_precisions = np.add.reduceat(precisions, firsts) / counts
    return block_sums(blocks[order[hits[firsts]]], average_precisions, 1 / ranks[firsts], np.ones(len(firsts)))
