"""Where a classifier goes wrong: its confusions, how far its probabilities are off, and what a threshold does."""

from collections import Counter

import numpy as np

from lightning_swem.tasks.calibration import Decisions
from lightning_swem.tasks.classes import ClassTask
from lightning_swem.tasks.metrics import ScoredRows

_BINS = 15
_THRESHOLDS = (*(percent / 100 for percent in range(100)), 0.995, 0.999, 0.9995, 0.9999)


class Diagnosis:
    """Counts a task's `Verdicts` batch by batch. `confusions` has the rows of each (true, predicted) pair."""

    def __init__(self, task: ClassTask, decisions: Decisions, threshold: float | None) -> None:
        self.confusions: Counter[tuple[int, int]] = Counter()
        self._task = task
        self._decisions = decisions
        self._threshold = threshold
        self._bins = np.zeros((3, _BINS))  # in each bin: the decisions, their summed confidence, and the correct ones
        self._levels = np.zeros((3, decisions.taxonomy.ancestors.shape[1] if decisions.taxonomy else 0), np.int64)
        self._counts: Counter[str] = Counter()
        self._reaching = np.zeros((3, len(_THRESHOLDS)), np.int64)  # rows, decisions and correct ones, by threshold

    def add(self, rows: ScoredRows) -> None:
        logits, targets, *_ = rows
        confidence, is_right, is_unseen, true_labels, confusions = self._task.verdicts(rows, self._decisions)
        self.confusions.update(confusions)
        bins = (confidence * _BINS).clip(0, _BINS - 1).astype(int)
        self._bins += [np.bincount(bins, weights, _BINS) for weights in (None, confidence, is_right)]
        # A threshold gives a row its first answer, and under a hierarchy then moves that down, to gain or lose a hit.
        steps = confidence[:, None]
        hits = is_right[:, None]
        if taxonomy := self._decisions.taxonomy:
            steps, hits = taxonomy.verdicts(self._task.probabilities(logits), targets)
            true = taxonomy.paths_of(targets)
            is_same = taxonomy.paths_of(logits.argmax(1)) == true
            self._levels += np.sum([true >= 0, is_same & (true >= 0), steps >= (self._threshold or 0)], axis=1)
        gains = np.diff(hits.astype(np.int8), prepend=0)
        is_reached = steps >= (self._threshold or 0)
        self._counts.update(
            all=len(steps),
            true=true_labels,
            answered=int(is_reached[:, 0].sum()),
            right=int(gains[is_reached].sum()),
            unseen=int(is_unseen.sum()),
            caught=int((is_unseen & ~is_reached[:, 0]).sum()),
        )
        row_confidence = steps.reshape(len(logits), -1).max(1)
        self._reaching[:2] += list(map(_count_reaching, (row_confidence, steps[:, 0])))
        self._reaching[2] += _count_reaching(steps[gains > 0]) - _count_reaching(steps[gains < 0])

    def levels(self) -> list[dict[str, float | None]]:
        """Return each level's accuracy over the rows that have it, and the share of answers that reach it."""
        return [
            {
                "level": level,
                "rows": rows,
                "accuracy": right / rows if rows else None,
                "coverage": given / self._counts["all"],
            }
            for level, (rows, right, given) in enumerate(self._levels.T.tolist(), 1)
        ]

    def calibration_error(self) -> float:
        """Return the expected calibration error, over 15 bins of equal width."""
        counts, confidence, right = self._bins
        return abs(confidence - right).sum() / counts.sum()

    def calibration_bins(self) -> list[dict[str, float]]:
        """Return the mean score and the share of correct decisions in each of those bins that has any."""
        return [
            {"decisions": int(count), "score": confidence / count, "correct": right / count}
            for count, confidence, right in self._bins.T
            if count
        ]

    def at_threshold(self) -> dict[str, float | None]:
        counts = self._counts
        scores = {
            "threshold": self._threshold,
            "precision": counts["right"] / counts["answered"] if counts["answered"] else None,
            "recall": counts["right"] / max(counts["true"], 1),
        }
        if self._task.is_exclusive:
            scores["coverage"] = counts["answered"] / counts["all"]
        if counts["unseen"]:
            scores["unseen_abstained"] = counts["caught"] / counts["unseen"]
        return scores

    def precision_coverage(self) -> list[dict[str, float]]:
        """Return each threshold's scores, from 0 up to the last that answers a row. Any one label answers a row."""
        total = self._reaching[0, 0]
        true_labels = max(self._counts["true"], 1)
        return [
            {
                "threshold": threshold,
                "coverage": rows / total,
                "precision": right / given,
                "recall": right / true_labels,
            }
            for threshold, (rows, given, right) in zip(_THRESHOLDS, self._reaching.T.tolist(), strict=True)
            if rows
        ]


def _count_reaching(confidence: np.ndarray) -> np.ndarray:
    """Count the values that reach each threshold, comparing them in their own type as `predict` does."""
    steps = np.searchsorted(np.array(_THRESHOLDS, confidence.dtype), confidence, "right")
    return np.bincount(steps, minlength=len(_THRESHOLDS) + 1)[:0:-1].cumsum()[::-1]
