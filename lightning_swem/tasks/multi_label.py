"""Any number of labels for each row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.kernels.dense import top_k_columns
from lightning_swem.modeling.model_config import Calibration, ModelConfig
from lightning_swem.tasks.calibration import SCALE_BOUNDS, Decisions
from lightning_swem.tasks.classes import ClassMetricState, ClassTask, Judgement, Verdicts
from lightning_swem.tasks.labels import SEPARATORS, Answer, Cell, SoftLabel, Targets, every_label, written_list
from lightning_swem.tasks.metrics import TOP_K, MetricState, ScoredRows, block_sums, ratio
from lightning_swem.tasks.promises import promised_precisions
from lightning_swem.text.ragged import Ragged, offsets_of

if TYPE_CHECKING:
    from torch import Tensor

_THRESHOLDS = np.arange(1, 100) / 100
_LARGEST_EXPONENT = 70  # that float32 takes, with room for a row's weight
_TOP_KS = (1, 5)
_LABELS_PER_BIAS_PENALTY = 8
_THRESHOLD_FOLDS = 4
_SMOOTHING = 0.3  # in log-odds
_SHARED_ROWS = 5  # the weight that all labels' mean curve has in each one's


class MultiLabel(ClassTask):
    name = "multi-label"
    problem_type = "multi_label_classification"
    activation = "Sigmoid"
    labels_are = "sets of labels"
    metric = "macro_f1"
    metric_for_many = "precision_at_1"  # most of their F1 scores rest on a row or two
    agreement = "micro_f1"
    fits_thresholds = True
    fits_weights = False  # each channel holds the labels' priors in its own way, and fitted weights did worse
    head_width = 1024  # the head has many more decisions to learn from the same rows
    embedding_learning_rate = 0.1
    ngram_learning_rate = 0.3

    def recognises(self, distinct: Sequence[Cell]) -> bool:
        return any(isinstance(value, tuple) for value in distinct) or all(map(_is_written_list, distinct))

    def separator_in(self, distinct: Sequence[Cell]) -> str | None:
        """Return the one usual separator that the labels hold, unless any row has a real list."""
        if any(not isinstance(value, str) or _is_written_list(value) for value in distinct):
            return None
        used = [separator for separator in SEPARATORS if any(separator in str(value) for value in distinct)]
        return used[0] if len(used) == 1 else None

    def parse(self, value: Cell, separator: str | None) -> tuple[Label, ...]:
        """A string may hold a list, as pandas writes one, or be cut at `separator`."""
        written = written_list(value)
        if written is not None:
            value = written
        elif isinstance(value, str) and separator:
            value = tuple(filter(None, map(str.strip, value.split(separator))))
        if isinstance(value, tuple):
            return tuple(dict.fromkeys(value))
        return () if value is None else (value,)

    def from_soft_label(self, soft_label: SoftLabel) -> tuple[Cell, SoftLabel]:
        return tuple(label for label, probability in soft_label if probability >= 0.5), soft_label

    def strata(self, labels: Sequence[Any]) -> Sequence[Cell]:
        """A row counts for its rarest label."""
        counts = Counter(every_label(labels))
        return [min(row, key=counts.__getitem__, default=None) for row in labels]

    def targets(self, labels: Sequence[Any], classes: Sequence[Label]) -> Targets:
        flat = super().targets(labels, classes)
        return replace(flat, values=Ragged(np.asarray(flat.values), offsets_of(list(map(len, labels)))))

    def checked_batch(self, labels: "Tensor | None", classes: int, unseen: int) -> "Tensor":
        if labels is None or labels.shape[1:] != (classes + unseen,) or ((labels < 0) | (labels > 1)).any():
            raise InputError(f"The batch needs labels: a tensor of zeros and ones, of the shape (texts, {classes}).")
        return labels.float()

    def starting_point(self, targets: Targets) -> tuple[list[float], float]:
        return np.log(_prior_odds(targets)).round(4).tolist(), 1.0

    def loss_weights(self, targets: Targets) -> np.ndarray:
        """Without them, the head is slow to learn the rare labels."""
        return np.cbrt(1 / _prior_odds(targets))

    def calibrate(self, config: ModelConfig, rows: ScoredRows) -> tuple[Calibration, np.ndarray]:
        logits, targets, weights, units, columns = rows
        marks = targets[:, : logits.shape[1]] > 0.5
        if columns is None:
            offsets = np.array(config.target_offsets or np.zeros(logits.shape[1]))
            logits = logits - offsets
            scale, bias = _platt(logits, offsets, marks, weights)
        else:  # most labels are in no row's shortlist, so all share a bias and a threshold
            is_listed = logits > logits.min()
            listed_weights = weights.repeat(is_listed.sum(1))
            scale, bias = _platt(logits[is_listed, None], np.zeros(1), marks[is_listed, None], listed_weights)
        logits = (scale * logits + bias).astype(np.float32)
        probabilities = _sigmoid(logits)
        counts = _threshold_counts(probabilities, marks, weights)
        thresholds = _label_thresholds(counts if columns is None else counts.sum(2, keepdims=True))
        if columns is not None:
            bias, thresholds = np.repeat([bias, thresholds], config.num_labels, 1)
        is_likely = probabilities >= _THRESHOLDS[0]  # the others are too many to sort, and are never given
        owners, _ = is_likely.nonzero()
        promises = promised_precisions(
            probabilities[is_likely], marks[is_likely], weights[owners], units[owners], len(units)
        )
        return replace(promises, logit_scale=scale, logit_bias=bias.tolist(), thresholds=thresholds.tolist()), logits

    def cross_fitted(self, rows: ScoredRows, decisions: Decisions) -> Decisions:
        if rows.columns is not None:  # one threshold for all labels cannot fit the rows' noise
            return decisions
        probabilities = _sigmoid(rows.logits)
        marks = rows.targets[:, : probabilities.shape[1]] > 0.5
        counts = _threshold_counts(probabilities, marks, rows.weights)
        thresholds = np.empty(probabilities.shape, np.float32)
        for fold in range(_THRESHOLD_FOLDS):
            held = rows.units % _THRESHOLD_FOLDS == fold
            own_counts = _threshold_counts(probabilities[held], marks[held], rows.weights[held])
            thresholds[held] = _label_thresholds(counts - own_counts)
        return replace(decisions, thresholds=thresholds)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return _sigmoid(logits)

    def chosen(self, probabilities: np.ndarray, decisions: Decisions, threshold: float | None = None) -> np.ndarray:
        """Return booleans (rows, labels)."""
        return probabilities >= (decisions.thresholds if threshold is None else threshold)

    def answers(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[Answer]:
        return [labels for labels, _ in self._given(logits, decisions, threshold)]

    def records(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[dict[str, object]]:
        return [{"label": labels, "score": scores} for labels, scores in self._given(logits, decisions, threshold)]

    def _given(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[tuple[list, list]]:
        """Return each row's predicted labels and their rounded probabilities, the most probable first."""
        probabilities = _sigmoid(logits)
        rows, places = self.chosen(probabilities, decisions, threshold).nonzero()
        scores = probabilities[rows, places]
        order = np.lexsort((-scores, rows))
        labels = decisions.labels_at(rows, places[order])
        rounded = scores[order].astype(float).round(6).tolist()
        bounds = pairwise(rows.searchsorted(np.arange(len(logits) + 1)).tolist())
        return [(labels[start:stop], rounded[start:stop]) for start, stop in bounds]

    def verdicts(self, rows: ScoredRows, decisions: Decisions) -> Verdicts:
        """A confusion is a label that was missed, together with one that was wrongly given."""
        marks = rows.targets > 0.5
        given = _guesses(rows, decisions)
        confusions: list[tuple[int, int]] = []
        for row, sides in enumerate(zip(marks & ~given, given & ~marks, strict=True)):
            missed, wrong = (rows.classes(row, np.flatnonzero(side)) for side in sides)
            confusions += product(missed[missed < len(decisions.labels)].tolist(), wrong.tolist())
        is_right = marks[:, : rows.logits.shape[1]].ravel()
        return Verdicts(_sigmoid(rows.logits).ravel(), is_right, np.zeros_like(is_right), int(marks.sum()), confusions)

    def judge(self, rows: ScoredRows, decisions: Decisions) -> Judgement:
        logits = rows.logits
        labels = logits.shape[1]
        marks = rows.targets > 0.5
        given = _guesses(rows, decisions)
        losses = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - logits * rows.targets[:, :labels]
        return Judgement(
            (given & marks).nonzero(), given.nonzero(), marks.nonzero(), (given == marks).all(1), losses.sum(1)
        )

    def metric_state(self, decisions: Decisions, positive: int | None = None) -> MetricState:
        return _TopKMetricState(self, decisions, positive)


class _TopKMetricState(ClassMetricState):
    """Adds precision and recall at k, counted over all rows as fastText's `test` does."""

    def update(self, rows: ScoredRows, groups: np.ndarray | None = None) -> Self:
        logits, targets, weights, *_ = rows
        is_right = np.take_along_axis(targets > 0.5, top_k_columns(logits, max(_TOP_KS)), axis=1)
        actual = weights * targets.sum(1)
        for place, k in enumerate(_TOP_KS, TOP_K.start):
            top = is_right[:, :k]
            self.totals[:, place] += block_sums(rows.blocks, weights * top.sum(1), weights * top.shape[1], actual)
        return super().update(rows, groups)

    def _scores(self, totals: np.ndarray, kept_sums: np.ndarray) -> dict[str, float]:
        scores = super()._scores(totals, kept_sums)
        for (correct, predicted, actual), k in zip(totals[TOP_K], _TOP_KS, strict=True):
            scores[f"precision_at_{k}"] = ratio(correct, predicted)
            scores[f"recall_at_{k}"] = ratio(correct, actual)
        return scores


def _guesses(rows: ScoredRows, decisions: Decisions) -> np.ndarray:
    """Return whether each label is given, in the shape of the targets. Under a shortlist, all share a threshold."""
    thresholds = decisions.thresholds if rows.columns is None else decisions.thresholds[0]
    return np.pad(_sigmoid(rows.logits) >= thresholds, ((0, 0), (0, rows.targets.shape[1] - rows.logits.shape[1])))


def _prior_odds(targets: Targets) -> np.ndarray:
    """Return each label's smoothed odds (labels,)."""
    counts = targets.counts()
    return (counts + 1) / (len(targets.values) - counts + 1)


def _is_written_list(value: Cell) -> bool:
    return written_list(value) is not None


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -_LARGEST_EXPONENT)))


def _platt(logits: np.ndarray, offsets: np.ndarray, marks: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Fit one scale and each label's bias. The biases are shrunk towards their mean, for the sake of rare labels."""
    from scipy import optimize

    # Among many labels most are rare, and the noise in their biases would spoil the ranking.
    positives = marks.sum(0)
    penalty = max(1, marks.shape[1] / _LABELS_PER_BIAS_PENALTY)
    soft = np.where(marks, (positives + 1) / (positives + 2), 1 / (len(marks) - positives + 2)).astype(np.float32)
    logits = logits.astype(np.float32)
    weights = weights.astype(np.float32)[:, None]
    wanted = (weights * soft).sum(0, dtype=float)
    wanted_product = (weights * soft * logits).sum(dtype=float)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale = values[0]
        biases = offsets + values[1:]
        spread = values[1:] - values[1:].mean()
        fitted = np.minimum(np.float32(scale) * logits + biases.astype(np.float32), _LARGEST_EXPONENT)
        odds = np.exp(fitted, out=fitted)
        given = weights * odds / (1 + odds)
        value = (
            (weights * np.log1p(odds)).sum(dtype=float)
            - scale * wanted_product
            - wanted @ biases
            + penalty * spread @ spread
        )
        slope = (given * logits).sum(dtype=float) - wanted_product
        return value, np.concatenate([[slope], given.sum(0, dtype=float) - wanted + 2 * penalty * spread])

    start = np.r_[0.5, np.zeros(len(offsets))]
    bounds = [SCALE_BOUNDS, *[(None, None)] * len(offsets)]
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 40}).x
    return round(float(best[0]), 4), (offsets + best[1:]).round(4)


def _threshold_counts(probabilities: np.ndarray, marks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (2, 1 + thresholds, labels): the weight of all rows, and of a label's, from 0 and each threshold up."""
    labels = marks.shape[1]
    steps = len(_THRESHOLDS) + 1
    cells = (np.searchsorted(_THRESHOLDS, probabilities, "right") * labels + np.arange(labels)).ravel()
    amounts = weights.repeat(labels)
    between = [np.bincount(cells, part, steps * labels) for part in (amounts, amounts * marks.ravel())]
    return np.reshape(between, (2, steps, labels))[:, ::-1].cumsum(1)[:, ::-1]


def _label_thresholds(counts: np.ndarray) -> np.ndarray:
    """Return a threshold (labels,) near each label's best F1, on a smoothed curve: its peak is mostly noise."""
    given, right = counts[:, 1:]
    actual = counts[1, 0]
    f1 = 2 * right / np.maximum(given + actual, 1e-9)
    odds = np.log(_THRESHOLDS / (1 - _THRESHOLDS))
    kernel = np.exp(-(((odds[:, None] - odds) / _SMOOTHING) ** 2) / 2)
    shared = f1.mean(1, keepdims=True) * _SHARED_ROWS
    smoothed = (kernel / kernel.sum(1, keepdims=True)) @ (f1 * actual + shared)
    return _THRESHOLDS[(smoothed - 1e-6 * np.abs(odds)[:, None]).argmax(0)]  # on a plateau, towards one half
