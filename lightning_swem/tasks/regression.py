"""A number for each row."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.modeling.model_config import Calibration, ModelConfig
from lightning_swem.tasks.calibration import FEWEST_ROWS, SCALES
from lightning_swem.tasks.decisions import Decisions
from lightning_swem.tasks.labels import Targets, as_number
from lightning_swem.tasks.metrics import MetricState, ScoredRows
from lightning_swem.tasks.soft_labels import SoftLabel
from lightning_swem.tasks.task import Task, Tensor, UnfitLabelError

_MOST_NUMERIC_CLASSES = 20


class Regression(Task):
    name, problem_type, activation, metric = "regression", "regression", None, "r2"
    labels_are, has_classes, unfit_options = "numbers to predict", False, ("group", "positive_label", "metric")
    agreement = "pearson"

    def recognises(self, distinct: Sequence[Any]) -> bool:
        """By many fractions."""
        numbers = list(map(as_number, distinct)) if len(distinct) > _MOST_NUMERIC_CLASSES else []
        return None not in numbers and not all(number.is_integer() for number in numbers if number)

    def parse(self, value: Any, separator: str | None) -> float | None:
        number = as_number(value[0] if isinstance(value, tuple) and len(value) == 1 else value)
        if number is None and value is not None:
            raise UnfitLabelError(value, "a number")
        return number

    def from_soft_label(self, soft_labels: SoftLabel) -> tuple[Any, SoftLabel]:
        raise UnfitLabelError(dict(soft_labels), "a number")

    def from_teacher(self, logits: np.ndarray, classes: Sequence[Label]) -> list[tuple[Any, SoftLabel]]:
        return [(number, ()) for number in logits[:, 0].tolist()]

    def strata(self, labels: list[Any]) -> list[Any]:
        return [None] * len(labels)

    def outputs(self, labels: list[Any], source: str, column: str, at_least: int) -> list[Label]:
        if at_least and min(labels) == max(labels):
            raise InputError(f"Every row of {source} has the target {labels[0]:g}; there is nothing to learn.")
        return [column]

    def checked_outputs(self, labels: Any, count: int | None) -> tuple[list[Label] | None, int]:
        if len(names := list(labels or ["target"])) != 1 or (count or 1) != 1:
            raise InputError("A numeric target has one output, so leave out labels and num_labels.")
        return [str(names[0])] if labels else None, 1

    def targets(self, labels: list[Any], classes: Sequence[Label]) -> Targets:
        return Targets(np.array(labels, np.float32))

    def checked_batch(self, labels: Tensor, classes: int, unseen: int) -> Tensor:
        if labels is None or labels.shape[1:] not in ((), (1,)) or not labels.isfinite().all():
            raise InputError("The batch needs labels: a tensor with one finite number for each text.")
        return labels.float()

    def starting_point(self, targets: Targets) -> tuple[list[float], float]:
        numbers = np.asarray(targets.values, float)
        return [float(numbers.mean())], float(numbers.std()) or 1.0

    def calibrate(self, config: ModelConfig, rows: ScoredRows) -> tuple[Calibration, np.ndarray]:
        centred = rows.logits - (offsets := np.array(config.target_offsets or [0.0]))
        scale, bias = _line(centred[:, 0], rows.targets.reshape(-1), rows.weights, offsets[0])
        fitted = Calibration(logit_scale=scale * config.target_scale, logit_bias=bias.tolist())
        return fitted, (scale * centred + bias).astype(np.float32)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        raise InputError("This model predicts a number, so it has no probabilities, top labels or threshold.")

    def answers(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[Any]:
        return (logits if threshold is None else self.probabilities(logits))[:, 0].tolist()

    def records(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[dict[str, Any]]:
        return [{"label": float(f"{value:.7g}"), "score": None} for value in self.answers(logits, decisions, threshold)]

    def metric_state(self, decisions: Decisions, positive: int | None = None) -> MetricState:
        return _RegressionMetricState()


class _RegressionMetricState(MetricState):
    def add(self, rows: ScoredRows, groups: np.ndarray | None = None) -> Self:
        self._kept.append(tuple(column.reshape(-1).astype(float) for column in rows))
        return self

    def loss(self) -> float:
        return self.scores()["rmse"] ** 2

    def scores(self) -> dict[str, float]:
        """Where either side never varies, R² and the correlations are 0."""
        predictions, targets, weights = self._columns()

        def mean(values: np.ndarray) -> float:
            return float(values @ weights / weights.sum())

        def correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
            ours, theirs = ours - mean(ours), theirs - mean(theirs)
            spread = (mean(ours**2) * mean(theirs**2)) ** 0.5
            return mean(ours * theirs) / spread if np.ptp(ours) and np.ptp(theirs) and spread else 0.0

        errors, theirs = predictions - targets, targets - mean(targets)
        return {
            "rmse": mean(errors**2) ** 0.5,
            "mae": mean(np.abs(errors)),
            "r2": 1 - mean(errors**2) / mean(theirs**2) if np.ptp(targets) else 0.0,
            "pearson": correlation(predictions, targets),
            "spearman": correlation(_ranks(predictions, weights), _ranks(targets, weights)),
        }


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Ties share their mean rank, and a row takes as many places as it weighs."""
    places = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(places, weights)
    return (sizes.cumsum() - sizes / 2)[places]


def _line(values: np.ndarray, targets: np.ndarray, weights: np.ndarray, offset: float) -> tuple[float, np.ndarray]:
    """By least squares, with a few rows' worth of belief that nothing needs changing."""
    mean, target_mean = np.average(values, weights=weights), np.average(targets, weights=weights)
    variance, trust = np.average((values - mean) ** 2, weights=weights), len(values) / (len(values) + FEWEST_ROWS)
    slope = np.average((values - mean) * (targets - target_mean), weights=weights) / variance if variance else 1
    scale = float(np.clip(1 + trust * (slope - 1), *SCALES))
    return scale, np.array([offset + trust * (target_mean - scale * mean - offset)])
