"""Where a classifier goes wrong: its confusions, how far its probabilities are off, and what a threshold does."""

from collections import Counter
from typing import Any

import numpy as np

from lightning_swem.tasks.classes import ClassTask
from lightning_swem.tasks.decisions import Decisions

_BINS = 15
_THRESHOLDS = (*(percent / 100 for percent in range(100)), 0.995, 0.999, 0.9995, 0.9999)


class Diagnosis:
    """Counts a task's `Verdicts` batch by batch. `confusions` has the rows of each (true, predicted) pair."""

    def __init__(self, task: ClassTask, decisions: Decisions, threshold: float | None) -> None:
        self.confusions: Counter[tuple[int, int]] = Counter()
        self._task, self._decisions, self._threshold = task, decisions, threshold
        self._gaps, self._counts = np.zeros(_BINS), Counter[str]()
        self._reaching = np.zeros((3, len(_THRESHOLDS)), np.int64)  # rows, decisions and right ones, by threshold

    def add(self, logits: np.ndarray, targets: np.ndarray) -> None:
        confidence, is_right, is_unseen, wanted, confusions = self._task.verdicts(logits, targets, self._decisions)
        self.confusions.update(confusions)
        self._gaps += np.bincount((confidence * _BINS).astype(int).clip(0, _BINS - 1), confidence - is_right, _BINS)
        answered = confidence >= (self._threshold or 0)
        counted = {"answered": answered, "right": answered & is_right, "unseen": is_unseen}
        counted["caught"] = is_unseen & ~answered
        self._counts.update({name: int(rows.sum()) for name, rows in counted.items()}, all=len(answered), wanted=wanted)
        rows_best = confidence.reshape(len(logits), -1).max(1)
        self._reaching += [_reaching(its) for its in (rows_best, confidence, confidence[is_right])]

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
        if self._task.is_exclusive:
            figures["coverage"] = counts["answered"] / counts["all"]
        return figures | ({"unseen_abstained": counts["caught"] / counts["unseen"]} if counts["unseen"] else {})

    def precision_coverage(self) -> list[dict[str, float]]:
        """What each threshold does, from 0 up to the last that answers a row. Any one label answers a row."""
        total, wanted = int(self._reaching[0, 0]), max(self._counts["wanted"], 1)
        return [
            {"threshold": threshold, "coverage": rows / total, "precision": right / given, "recall": right / wanted}
            for threshold, (rows, given, right) in zip(_THRESHOLDS, self._reaching.T.tolist(), strict=True)
            if rows
        ]


def _reaching(confidence: np.ndarray) -> np.ndarray:
    """(thresholds,): how many reach each. They are compared in their own type, as `predict` does."""
    steps = np.searchsorted(np.array(_THRESHOLDS, confidence.dtype), confidence, "right") - 1
    return np.bincount(steps, minlength=len(_THRESHOLDS))[::-1].cumsum()[::-1]
