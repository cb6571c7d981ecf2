"""Precision and recall over a labelled file, counted as fastText counts them."""

import math
from itertools import islice
from pathlib import Path

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.fasttext.models import Model, existing_file

_BATCH_ROWS = 256
_MISSED = -1.0  # the score of a true label that was not predicted


class Meter:
    """Counts a model's predictions for a file. Without a `label`, a method counts all labels together.

    Args:
        keeps_scores: Whether to keep every prediction, as the methods need. Otherwise memory stays flat.

    Attributes:
        counts: (3, labels): how often each label was predicted correctly, was predicted, and was true.
    """

    def __init__(self, model: Model, path: str | Path, k: int, threshold: float, keeps_scores: bool = False) -> None:
        self._label_ids = {label: index for index, label in enumerate(model.labels)}
        self.counts = np.zeros((3, len(model.labels)), np.int64)
        self.rows = skipped = 0
        lines = model.read_rows(existing_file(path))
        batches = [self._score(model, [], k, threshold)]  # so that an empty file has its arrays too
        while batch := list(islice(lines, _BATCH_ROWS)):
            rows = []
            for words, text in batch:
                if labels := [self._label_ids[word] for word in words if word in self._label_ids]:
                    rows.append((labels, text))
            skipped += len(batch) - len(rows)
            predictions = self._score(model, rows, k, threshold)
            if keeps_scores:
                batches.append(predictions)
        if skipped:
            notice(f"As in fastText, lines with no label that the model knows are left out: {skipped:,} of {path}.")
        self._predicted, self._scores, self._is_correct = map(np.concatenate, zip(*batches, strict=True))

    def _score(self, model: Model, rows: list[tuple], k: int, threshold: float) -> tuple:
        """Count these (labels, text) rows. Return the predicted labels, their scores, and whether each is correct."""
        predicted, scores, sizes = model.rank([text for _, text in rows], k, threshold)
        is_valid = np.arange(k + 1) < sizes[:, None]
        # A row and a label make one number, so that true and predicted labels are matched all at once.
        count = len(model.labels)
        gold = np.array([row * count + label for row, (labels, _) in enumerate(rows) for label in labels], np.int64)
        is_correct = np.isin((np.arange(len(rows))[:, None] * count + predicted)[is_valid], gold)
        predicted = predicted[is_valid]
        self.rows += len(rows)
        kinds: list[np.ndarray] = [predicted[is_correct], predicted, gold % count]
        for counts, labels in zip(self.counts, kinds, strict=True):
            counts += np.bincount(labels, minlength=count)
        return predicted, scores[is_valid].clip(max=1), is_correct

    def _predictions(self, label: str | None) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the label's scores in rising order, whether each is correct, and how often the label is true."""
        scores = self._scores
        is_correct = self._is_correct
        gold = self.counts[2]
        if label:
            if label not in self._label_ids:
                raise InputError(f"The model has no label {label!r}.")
            is_label = self._predicted == self._label_ids[label]
            scores = scores[is_label]
            is_correct = is_correct[is_label]
            gold = gold[self._label_ids[label]]
        order = np.lexsort((is_correct, scores))
        return scores[order].astype(float), is_correct[order], gold.sum()

    def score_vs_true(self, label: str) -> tuple[np.ndarray, np.ndarray]:
        scores, is_correct, gold = self._predictions(label)
        missed = gold - is_correct.sum()
        return np.r_[np.full(missed, _MISSED), scores], np.r_[np.ones(missed), is_correct]

    def precision_recall_curve(self, label: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return a point for each distinct score, from the highest until the recall is full, and then (1, 0)."""
        scores, is_correct, gold = self._predictions(label)
        if not len(scores):
            return np.empty(0), np.empty(0)
        ends = np.flatnonzero(np.diff(scores[::-1], append=_MISSED))
        correct = is_correct[::-1].cumsum()[ends]
        points = np.searchsorted(correct, gold) + 1
        return np.r_[(correct / (ends + 1))[:points], 1], np.r_[correct[:points] / (gold or math.nan), 0]

    def precision_at_recall(self, recall: float, label: str | None = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(precisions[recalls >= recall].max(initial=0))

    def recall_at_precision(self, precision: float, label: str | None = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(np.nanmax(recalls[precisions >= precision], initial=0))


def label_metrics(correct: int, predicted: int, gold: int) -> dict[str, float]:
    """Return the scores of one column of a `Meter`'s counts, or of their sum."""
    return {
        "precision": correct / (predicted or math.nan),
        "recall": correct / (gold or math.nan),
        "f1score": 2 * correct / (predicted + gold or math.nan),
    }
