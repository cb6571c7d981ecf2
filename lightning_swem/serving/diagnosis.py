"""Where a classifier goes wrong: its confusions, how far its probabilities are off, and what a threshold does."""

from collections import Counter
from typing import Any

import numpy as np

from lightning_swem.serving.decisions import Decisions

_BINS = 15


class Diagnosis:
    """Counts batch by batch. Under multi-label, each label of each row is a decision of its own.

    Attributes:
        confusions: The rows of each (true, predicted) pair of class indices. Under multi-label, those of each label
            that was missed together with one that was wrongly given.
    """

    def __init__(self, decisions: Decisions, threshold: float | None) -> None:
        self.confusions: Counter[tuple[int, int]] = Counter()
        self._decisions, self._threshold = decisions, threshold
        self._gaps, self._counts = np.zeros(_BINS), Counter[str]()

    def add(self, logits: np.ndarray, targets: np.ndarray) -> None:
        probabilities, labels = self._decisions.probabilities(logits), logits.shape[1]
        guesses = self._decisions.chosen(probabilities)
        if self._decisions.task == "multi-label":
            marks = targets[:, :labels] > 0.5
            confidence, is_right, is_unseen = probabilities.ravel(), marks.ravel(), np.zeros(marks.size, bool)
            for missed, given in zip(marks & ~guesses, guesses & ~marks, strict=True):
                wrong = np.flatnonzero(given).tolist()
                self.confusions.update((one, other) for one in np.flatnonzero(missed).tolist() for other in wrong)
            wanted = int((targets > 0.5).sum())
        else:
            confidence, is_right, is_unseen = probabilities.max(1), guesses == targets, targets >= labels
            self.confusions.update(zip(targets.tolist(), guesses.tolist(), strict=True))
            wanted = len(targets)
        self._gaps += np.bincount((confidence * _BINS).astype(int).clip(0, _BINS - 1), confidence - is_right, _BINS)
        answered = confidence >= (self._threshold or 0)
        counted = {
            "answered": answered,
            "right": answered & is_right,
            "unseen": is_unseen,
            "caught": is_unseen & ~answered,
        }
        self._counts.update(
            {name: int(rows.sum()) for name, rows in counted.items()}, all=len(confidence), wanted=wanted
        )

    def calibration_error(self) -> float:
        """The expected one: how far the probability is from the share that is right, over 15 bins of equal width."""
        return float(np.abs(self._gaps).sum() / self._counts["all"])

    def at_threshold(self) -> dict[str, Any]:
        counts = self._counts
        figures = {
            "threshold": self._threshold,
            "precision": counts["right"] / counts["answered"] if counts["answered"] else None,
            "recall": counts["right"] / max(counts["wanted"], 1),
        }
        if self._decisions.task == "classification":
            figures["coverage"] = counts["answered"] / counts["all"]
        return figures | ({"unseen_abstained": counts["caught"] / counts["unseen"]} if counts["unseen"] else {})
