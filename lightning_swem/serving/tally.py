"""The scores of one pass over labelled rows, counted a batch at a time."""

from typing import Self

import numpy as np

from lightning_swem.base.errors import InputError
from lightning_swem.serving.decisions import Decisions
from lightning_swem.serving.scores import log_odds, ranking_scores, regression_scores


class Tally:
    """Training and `evaluate` share it. Macro-F1 is over the classes that occur on either side.

    Attributes:
        class_counts: (classes, 3): each class's correct, predicted and actual rows. Unseen labels come last.
    """

    def __init__(self, decisions: Decisions, positive: int | None = None) -> None:
        self._decisions, self._positive = decisions, positive
        self.rows, self.class_counts = 0, np.zeros((len(decisions.thresholds), 3))
        self._sums = np.zeros(
            4
        )  # the weight of all rows and of the right ones; the loss, and the weight that it is over
        self._kept: list[tuple[np.ndarray, ...]] = []  # what ranking and regression need of each row

    def add(
        self,
        logits: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> Self:
        """`logits` are (rows, labels), and `targets` as in a batch. Any `weights` and `groups` are (rows,)."""
        weights = np.ones(len(logits)) if weights is None else weights.astype(float)
        self.rows += len(logits)
        if self._decisions.task == "regression":
            self._kept.append((logits[:, 0], targets.reshape(-1), weights))
            return self
        add = self._add_sets if self._decisions.task == "multi-label" else self._add_classes
        is_right, losses = add(logits, targets, weights)
        known = ~np.isnan(losses)
        self._sums += [weights.sum(), weights[is_right].sum(), (weights * losses)[known].sum(), weights[known].sum()]
        if groups is not None:
            if self._positive is None or self._decisions.task != "classification":
                raise InputError("To rank the rows of a group, the module needs a positive_label, and one label a row.")
            self._kept.append((log_odds(logits, self._positive), targets == self._positive, groups))
        return self

    def _add_classes(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        guesses, labels = logits.argmax(1), logits.shape[1]
        width = max(labels, int(targets.max(initial=0)) + 1)
        parts = ((targets, weights * (guesses == targets)), (guesses, weights), (targets, weights))
        self._count(np.stack([np.bincount(classes, amounts, width) for classes, amounts in parts], axis=1))
        shifted = logits - logits.max(1, keepdims=True)
        losses = np.log(np.exp(shifted).sum(1)) - shifted[np.arange(len(logits)), targets.clip(max=labels - 1)]
        return guesses == targets, np.where(targets < labels, losses, np.nan)

    def _add_sets(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        marks, labels = targets > 0.5, logits.shape[1]
        given = self._decisions.chosen(self._decisions.probabilities(logits))
        given = np.pad(given, ((0, 0), (0, marks.shape[1] - labels)))
        self._count(np.stack([weights @ part for part in (given & marks, given, marks)], axis=1))
        return (given == marks).all(1), (np.logaddexp(0, logits) - logits * targets[:, :labels]).sum(1)

    def _count(self, counts: np.ndarray) -> None:
        self.class_counts = np.pad(self.class_counts, ((0, max(0, len(counts) - len(self.class_counts))), (0, 0)))
        self.class_counts[: len(counts)] += counts

    def merge(self, other: "Tally") -> Self:
        self.rows, self._sums, self._kept = self.rows + other.rows, self._sums + other._sums, self._kept + other._kept
        self._count(other.class_counts)
        return self

    def loss(self) -> float:
        """The cross-entropy of the rows whose label the model has, or the squared error."""
        return self.scores()["rmse"] ** 2 if self._decisions.task == "regression" else _share(*self._sums[2:])

    def scores(self) -> dict[str, float]:
        kept = [np.concatenate(column) for column in zip(*self._kept, strict=True)]
        if self._decisions.task == "regression":
            return regression_scores(*kept)
        correct, mentions = self.class_counts[:, 0], self.class_counts[:, 1:].sum(1)
        f1 = 2 * correct / np.where(mentions, mentions, 1)
        scores = {"accuracy": _share(self._sums[1], self._sums[0]), "macro_f1": _share(f1.sum(), (mentions > 0).sum())}
        if self._decisions.task == "multi-label":
            scores["micro_f1"] = _share(2 * correct.sum(), mentions.sum())
        if self._positive is not None:
            scores["f1"] = float(f1[self._positive])
        return scores | (ranking_scores(*kept) if kept else {})


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
