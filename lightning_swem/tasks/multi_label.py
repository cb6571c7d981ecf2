"""Any number of labels for each row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.kernels.dense import likeliest
from lightning_swem.modeling.model_config import Calibration, ModelConfig
from lightning_swem.tasks.calibration import SCALES, precision_curve
from lightning_swem.tasks.classes import ClassMetricState, ClassTask, Verdicts
from lightning_swem.tasks.decisions import Decisions
from lightning_swem.tasks.labels import SEPARATORS, Targets, every_label, written_list
from lightning_swem.tasks.metrics import MetricState, ScoredRows, share
from lightning_swem.tasks.soft_labels import SoftLabel
from lightning_swem.tasks.task import Tensor
from lightning_swem.text.ragged import Ragged, offsets_of

_THRESHOLDS = np.arange(1, 100) / 100
_LARGEST_EXPONENT = 70  # that float32 takes, with room for a row's weight
_RANKS = (1, 5)
_LABELS_TO_A_PULL = 8
_SMOOTHING = 0.3  # in log-odds
_SHARED_ROWS = 5  # the weight that all labels' mean curve has in each one's


class MultiLabel(ClassTask):
    name, problem_type, activation, metric = "multi-label", "multi_label_classification", "Sigmoid", "macro_f1"
    metric_for_many = "precision_at_1"  # most of their F1 scores rest on a row or two
    labels_are, agreement, unfit_options = "sets of labels", "micro_f1", ("group",)
    # The head has many more decisions to learn from the same rows.
    head_width, embedding_learning_rate, ngram_learning_rate = 1024, 0.1, 0.3

    def recognises(self, distinct: Sequence[Any]) -> bool:
        return any(isinstance(value, tuple) for value in distinct) or all(map(_is_written_list, distinct))

    def separator_in(self, distinct: Sequence[Any]) -> str | None:
        """The one usual separator that the labels hold, unless any row has a real list."""
        if any(not isinstance(value, str) or _is_written_list(value) for value in distinct):
            return None
        used = [separator for separator in SEPARATORS if any(separator in value for value in distinct)]
        return used[0] if len(used) == 1 else None

    def parse(self, value: Any, separator: str | None) -> tuple[Label, ...]:
        """A string may hold a list, as pandas writes one, or be cut at `separator`."""
        value = written if (written := written_list(value)) is not None else value
        if isinstance(value, str) and separator:
            value = tuple(filter(None, map(str.strip, value.split(separator))))
        return tuple(dict.fromkeys(value)) if isinstance(value, tuple) else () if value is None else (value,)

    def from_soft_label(self, soft_labels: SoftLabel) -> tuple[Any, SoftLabel]:
        return tuple(label for label, chance in soft_labels if chance >= 0.5), soft_labels

    def strata(self, labels: list[Any]) -> list[Any]:
        """A row counts for its rarest label."""
        counts = Counter(every_label(labels))
        return [min(its, key=counts.__getitem__, default=None) for its in labels]

    def targets(self, labels: list[Any], classes: Sequence[Label]) -> Targets:
        flat = super().targets(labels, classes)
        return replace(flat, values=Ragged(np.asarray(flat.values), offsets_of(list(map(len, labels)))))

    def checked_batch(self, labels: Tensor, classes: int, unseen: int) -> Tensor:
        if labels is None or labels.shape[1:] != (classes + unseen,) or ((labels < 0) | (labels > 1)).any():
            raise InputError(f"The batch needs labels: a tensor of zeros and ones, of the shape (texts, {classes}).")
        return labels.float()

    def starting_point(self, targets: Targets) -> tuple[list[float], float]:
        counts, rows = targets.counts(), len(targets.values)
        return np.log((counts + 1) / (rows - counts + 1)).round(4).tolist(), 1.0

    def loss_weights(self, targets: Targets) -> np.ndarray:
        """Without them, the head is slow to learn the rare labels."""
        counts, rows = targets.counts(), len(targets.values)
        return np.cbrt((rows - counts + 1) / (counts + 1))

    def calibrate(self, config: ModelConfig, rows: ScoredRows) -> tuple[Calibration, np.ndarray]:
        (logits, targets, weights), labels = rows, rows.logits.shape[1]
        offsets, marks = np.array(config.target_offsets or np.zeros(labels)), targets[:, :labels] > 0.5
        scale, bias = _platt(centred := logits - offsets, offsets, marks, weights)
        fitted = Calibration(logit_scale=scale, logit_bias=bias.tolist())
        probabilities = _sigmoid(logits := (scale * centred + bias).astype(np.float32))
        fitted.thresholds = _label_thresholds(probabilities, marks, weights).tolist()
        fitted.precision_thresholds = precision_curve(probabilities.ravel(), marks.ravel(), np.repeat(weights, labels))
        return fitted, logits

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return _sigmoid(logits)

    def chosen(self, probabilities: np.ndarray, decisions: Decisions, threshold: float | None = None) -> np.ndarray:
        """Booleans (rows, labels)."""
        return probabilities >= (decisions.thresholds if threshold is None else threshold)

    def answers(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[Any]:
        given = self._given(_sigmoid(logits), decisions, threshold)
        return [[decisions.labels[index] for index in row] for row in given]

    def records(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[dict[str, Any]]:
        probabilities = _sigmoid(logits)
        rows = zip(self._given(probabilities, decisions, threshold), probabilities.astype(float).round(6), strict=True)
        return [{"label": [decisions.labels[index] for index in row], "score": its[row].tolist()} for row, its in rows]

    def _given(self, probabilities: np.ndarray, decisions: Decisions, threshold: float | None) -> list[list[int]]:
        """Each row's class indices, the likeliest first."""
        rows, columns = np.nonzero(self.chosen(probabilities, decisions, threshold))
        indices: list[list[int]] = [[] for _ in probabilities]
        order = np.lexsort((-probabilities[rows, columns], rows))
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            indices[row].append(column)
        return indices

    def verdicts(self, logits: np.ndarray, targets: np.ndarray, decisions: Decisions) -> Verdicts:
        """A confusion is a label that was missed, together with one that was wrongly given."""
        probabilities, marks = _sigmoid(logits), targets[:, : logits.shape[1]] > 0.5
        guesses = self.chosen(probabilities, decisions)
        rows = zip(map(np.flatnonzero, marks & ~guesses), map(np.flatnonzero, guesses & ~marks), strict=True)
        confusions = ((one, other) for missed, wrong in rows for one in missed.tolist() for other in wrong.tolist())
        wanted = int((targets > 0.5).sum())
        return Verdicts(probabilities.ravel(), marks.ravel(), np.zeros(marks.size, bool), wanted, confusions)

    def judge(self, rows: ScoredRows, decisions: Decisions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (logits, targets, weights), marks, labels = rows, rows.targets > 0.5, rows.logits.shape[1]
        given = np.pad(self.chosen(_sigmoid(logits), decisions), ((0, 0), (0, marks.shape[1] - labels)))
        counts = np.stack([weights @ part for part in (given & marks, given, marks)], axis=1)
        return (
            counts,
            (given == marks).all(1),
            (np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - logits * targets[:, :labels]).sum(1),
        )

    def metric_state(self, decisions: Decisions, positive: int | None = None) -> MetricState:
        return _RankingMetricState(self, decisions, positive)


class _RankingMetricState(ClassMetricState):
    """With precision and recall among each row's likeliest labels, counted over all rows, as fastText's `test` does."""

    def __init__(self, task: ClassTask, decisions: Decisions, positive: int | None) -> None:
        super().__init__(task, decisions, positive)
        self._found = np.zeros((len(_RANKS), 3))  # the right labels, the given ones, and all that were wanted

    def add(self, rows: ScoredRows, groups: np.ndarray | None = None) -> Self:
        is_right = np.take_along_axis(rows.targets > 0.5, likeliest(rows.logits, max(_RANKS)), axis=1)
        for found, top in zip(self._found, (is_right[:, :count] for count in _RANKS), strict=True):
            found += rows.weights @ top.sum(1), rows.weights.sum() * top.shape[1], rows.weights @ rows.targets.sum(1)
        return super().add(rows, groups)

    def merge(self, other: Any) -> Self:
        self._found = self._found + other._found
        return super().merge(other)

    def scores(self) -> dict[str, float]:
        scores = super().scores()
        for count, (right, given, wanted) in zip(_RANKS, self._found.tolist(), strict=True):
            scores |= {f"precision_at_{count}": share(right, given), f"recall_at_{count}": share(right, wanted)}
        return scores


def _is_written_list(value: Any) -> bool:
    return written_list(value) is not None


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -_LARGEST_EXPONENT)))


def _platt(logits: np.ndarray, offsets: np.ndarray, marks: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """One scale and each label's bias. A bias is drawn towards the others, as a rare label says little of its own."""
    from scipy import optimize

    # Among many labels most are rare, and the noise in their biases would spoil the ranking.
    positives, pull = marks.sum(0), max(1, marks.shape[1] / _LABELS_TO_A_PULL)
    soft = np.where(marks, (positives + 1) / (positives + 2), 1 / (len(marks) - positives + 2)).astype(np.float32)
    logits, weights = logits.astype(np.float32), weights.astype(np.float32)[:, None]
    wanted, wanted_product = (weights * soft).sum(0, dtype=float), (weights * soft * logits).sum(dtype=float)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale, biases, spread = values[0], offsets + values[1:], values[1:] - values[1:].mean()
        fitted = np.minimum(np.float32(scale) * logits + biases.astype(np.float32), _LARGEST_EXPONENT)
        odds = np.exp(fitted, out=fitted)
        given = weights * odds / (1 + odds)
        value = (
            (weights * np.log1p(odds)).sum(dtype=float)
            - scale * wanted_product
            - wanted @ biases
            + pull * spread @ spread
        )
        slope = (given * logits).sum(dtype=float) - wanted_product
        return value, np.concatenate([[slope], given.sum(0, dtype=float) - wanted + 2 * pull * spread])

    start, bounds = np.r_[0.5, np.zeros(len(offsets))], [SCALES, *[(None, None)] * len(offsets)]
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 40}).x
    return round(float(best[0]), 4), (offsets + best[1:]).round(4)


def _label_thresholds(probabilities: np.ndarray, marks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(labels,): near each label's best for F1. The curve is smoothed, as its very peak is mostly noise."""
    steps, labels = len(_THRESHOLDS), marks.shape[1]
    cells = (np.searchsorted(_THRESHOLDS, probabilities, "right") * labels + np.arange(labels)).ravel()

    def from_each_threshold(amounts: np.ndarray) -> np.ndarray:  # (steps, labels)
        between = np.bincount(cells, (weights[:, None] * amounts).ravel(), (steps + 1) * labels).reshape(-1, labels)
        return between[:0:-1].cumsum(0)[::-1]

    given, right = from_each_threshold(np.ones_like(marks)), from_each_threshold(marks)
    actual = weights @ marks
    f1 = 2 * right / np.maximum(given + actual, 1e-9)
    odds = np.log(_THRESHOLDS / (1 - _THRESHOLDS))
    kernel = np.exp(-(((odds[:, None] - odds) / _SMOOTHING) ** 2) / 2)
    shared = f1.mean(1, keepdims=True) * _SHARED_ROWS
    smoothed = (kernel / kernel.sum(1, keepdims=True)) @ (f1 * actual + shared)
    return _THRESHOLDS[(smoothed - 1e-6 * np.abs(odds)[:, None]).argmax(0)]  # on a plateau, towards one half
