"""Precision and recall over a labelled file, counted as fastText counts them."""

import math
import os
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.fasttext.models import OurModel, TheirModel

_BATCH_ROWS = 256
_MISSED = -1.0  # the score of a true label that was not given


class _Batch(NamedTuple):
    rows: int
    given: np.ndarray  # (answers,): the labels that were given, row by row
    scores: np.ndarray
    is_right: np.ndarray
    wanted: np.ndarray  # the rows' true labels


def _batches(model: TheirModel | OurModel, path: str | os.PathLike[str], k: int, threshold: float) -> Iterator[_Batch]:
    rows, left_out, width = model.rows(path), 0, len(model.artifact.config.labels)
    while run := list(islice(rows, _BATCH_ROWS)):
        usable = [row for row in run if row[0]]
        left_out += len(run) - len(usable)
        labels, scores, counts = model.rank([text for _, text in usable], k, threshold)
        is_given = np.arange(labels.shape[1]) < counts[:, None]
        # A row's label as one number, so that true and given ones are matched all at once.
        wanted = np.array([row * width + label for row, (its, _) in enumerate(usable) for label in its], np.int64)
        is_right = np.isin((np.arange(len(usable))[:, None] * width + labels)[is_given], wanted)
        yield _Batch(len(usable), labels[is_given], scores[is_given].clip(max=1), is_right, wanted % width)
    if left_out:
        notice(f"As in fastText, lines with no label that the model knows are left out: {left_out:,} of {path}.")


def count_answers(
    model: TheirModel | OurModel, path: str | os.PathLike[str], k: int, threshold: float
) -> tuple[int, np.ndarray]:
    """The rows, and (labels, 3): how often each label was rightly given, given, and wanted."""
    rows, counts = 0, np.zeros((len(model.artifact.config.labels), 3), np.int64)
    for batch in _batches(model, path, k, threshold):
        rows += batch.rows
        for column, labels in enumerate((batch.given[batch.is_right], batch.given, batch.wanted)):
            counts[:, column] += np.bincount(labels, minlength=len(counts))
    return rows, counts


def figures(right: int, given: int, wanted: int) -> dict[str, float]:
    shares = {"precision": (right, given), "recall": (right, wanted), "f1score": (2 * right, given + wanted)}
    return {name: part / whole if whole else math.nan for name, (part, whole) in shares.items()}


class Meter:
    """What `get_meter` gives. Without a `label`, a method counts all labels together."""

    def __init__(self, model: TheirModel | OurModel, path: str | os.PathLike[str], k: int) -> None:
        if not (batches := list(_batches(model, path, k, 0.0))):
            raise InputError(f"{path} has no lines.")
        columns = zip(*(batch[1:] for batch in batches), strict=True)
        self._given, self._scores, self._is_right, self._wanted = map(np.concatenate, columns)
        self._model = model

    def _answers(self, label: str | None) -> tuple[np.ndarray, np.ndarray, int]:
        """Their scores in rising order, whether each is right, and how many were wanted."""
        place = self._model.label_id(label) if label else None
        if place == -1:
            raise InputError(f"The model has no label {label!r}.")
        is_its = slice(None) if place is None else self._given == place
        scores, is_right = self._scores[is_its].astype(float), self._is_right[is_its]
        order = np.lexsort((is_right, scores))
        return scores[order], is_right[order], len(self._wanted) if place is None else int(sum(self._wanted == place))

    def score_vs_true(self, label: str) -> tuple[np.ndarray, np.ndarray]:
        scores, is_right, wanted = self._answers(label)
        missed = wanted - is_right.sum()
        return np.r_[np.full(missed, _MISSED), scores], np.r_[np.ones(missed), is_right]

    def precision_recall_curve(self, label: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A point for each distinct score, from the highest until the recall is full, and then (1, 0)."""
        scores, is_right, wanted = self._answers(label)
        if not len(scores):
            return np.empty(0), np.empty(0)
        ends = np.flatnonzero(np.diff(scores[::-1], append=_MISSED))
        right = is_right[::-1].cumsum()[ends]
        points = np.searchsorted(right, wanted) + 1
        return np.r_[(right / (ends + 1))[:points], 1], np.r_[right[:points] / (wanted or math.nan), 0]

    def precision_at_recall(self, recall: float, label: str | None = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(precisions[recalls >= recall].max(initial=0))

    def recall_at_precision(self, precision: float, label: str | None = None) -> float:
        precisions, recalls = self.precision_recall_curve(label)
        return float(np.nanmax(recalls[precisions >= precision], initial=0))
