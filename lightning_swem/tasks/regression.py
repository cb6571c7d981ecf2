"""A number for each row."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.modeling.model_config import Calibration, ModelConfig
from lightning_swem.tasks.calibration import MIN_CALIBRATION_ROWS, SCALE_BOUNDS, Decisions
from lightning_swem.tasks.labels import Answer, Cell, SoftLabel, Targets, as_number
from lightning_swem.tasks.metrics import MetricState, ScoredRows, block_sums, ratio
from lightning_swem.tasks.task import Task, UnfitLabelError

if TYPE_CHECKING:
    from torch import Tensor

_MOST_NUMERIC_CLASSES = 20


class Regression(Task):
    name = "regression"
    problem_type = "regression"
    activation = None
    labels_are = "numbers to predict"
    has_classes = False
    metric = "r2"
    agreement = "pearson"
    unfit_options = ("positive_label", "metric")

    def recognises(self, distinct: Sequence[Cell]) -> bool:
        """It takes many distinct numbers, not all whole."""
        numbers = list(map(as_number, distinct)) if len(distinct) > _MOST_NUMERIC_CLASSES else []
        return None not in numbers and not all(number.is_integer() for number in numbers if number)

    def parse(self, value: Cell, separator: str | None) -> float | None:
        number = as_number(value[0] if isinstance(value, tuple) and len(value) == 1 else value)
        if number is None and value is not None:
            raise UnfitLabelError(value, "a number")
        return number

    def from_soft_label(self, soft_label: SoftLabel) -> tuple[Cell, SoftLabel]:
        raise UnfitLabelError(dict(soft_label), "a number")

    def from_teacher(self, logits: np.ndarray, classes: Sequence[Label]) -> list[tuple[Cell, SoftLabel]]:
        return [(number, ()) for number in logits[:, 0].tolist()]

    def strata(self, labels: Sequence[Cell]) -> Sequence[Cell]:
        return [None] * len(labels)

    def outputs(self, labels: Sequence[Cell], source: str, column: str, at_least: int) -> list[Label]:
        if at_least and len(set(labels)) == 1:
            raise InputError(f"Every row of {source} has the target {labels[0]:g}; there is nothing to learn.")
        return [column]

    def checked_outputs(self, labels: Sequence[object] | None, count: int | None) -> tuple[list[Label] | None, int]:
        if len(labels or ()) > 1 or (count or 1) != 1:
            raise InputError("A numeric target has one output, so leave out labels and num_labels.")
        return [str(labels[0])] if labels else None, 1

    def targets(self, labels: Sequence[Cell], classes: Sequence[Label]) -> Targets:
        return Targets(np.array(labels, np.float32))

    def checked_batch(self, labels: "Tensor | None", classes: int, unseen: int) -> "Tensor":
        if labels is None or labels.shape[1:] not in ((), (1,)) or not labels.isfinite().all():
            raise InputError("The batch needs labels: a tensor with one finite number for each text.")
        return labels.float()

    def starting_point(self, targets: Targets) -> tuple[list[float], float]:
        numbers = np.asarray(targets.values, float)
        return [float(numbers.mean())], float(numbers.std()) or 1.0

    def calibrate(self, config: ModelConfig, rows: ScoredRows) -> tuple[Calibration, np.ndarray]:
        offsets = np.array(config.target_offsets or [0.0])
        centred = rows.logits - offsets
        scale, bias = _line(centred[:, 0], rows.targets.reshape(-1), rows.weights, offsets[0])
        fitted = Calibration(logit_scale=scale * config.target_scale, logit_bias=bias.tolist())
        return fitted, (scale * centred + bias).astype(np.float32)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        raise InputError("This model predicts a number, so it has no probabilities, top labels or threshold.")

    def answers(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[Answer]:
        return (logits if threshold is None else self.probabilities(logits))[:, 0].tolist()

    def records(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[dict[str, object]]:
        return [{"label": float(f"{value:.7g}"), "score": None} for value in self.answers(logits, decisions, threshold)]

    def metric_state(self, decisions: Decisions, positive: int | None = None) -> MetricState:
        return _RegressionMetricState()


class _RegressionMetricState(MetricState):
    def update(self, rows: ScoredRows, groups: np.ndarray | None = None) -> Self:
        kept = np.column_stack([rows.logits, rows.targets, rows.weights, rows.blocks]).astype(float)
        self.kept_rows.append(kept)
        self._add_losses((kept[:, 0] - kept[:, 1]) ** 2, rows)
        return self

    def _kept_sums(self) -> np.ndarray:
        """Sum the weights, the two kinds of error, and the moments of the values and of their ranks."""
        predictions, targets, weights, blocks = np.concatenate(self.kept_rows).T
        errors = predictions - targets
        columns = [np.ones(len(errors)), errors**2, np.abs(errors)]
        for first, second in ((predictions, targets), (_ranks(predictions, weights), _ranks(targets, weights))):
            first = first - np.median(first)  # so that no digits are lost, and a constant becomes exactly 0
            second = second - np.median(second)
            columns += [first, second, first**2, second**2, first * second]
        return block_sums(blocks, *(weights * column for column in columns))

    def _scores(self, totals: np.ndarray, kept_sums: np.ndarray) -> dict[str, float]:
        """Where either side never varies, R² and the correlations are 0."""
        means = kept_sums[1:] / (kept_sums[0] or 1)
        squared_error, absolute_error = means[:2].clip(0).tolist()
        first, second, first_squares, second_squares, products = means[2:].reshape(2, 5).T
        target_variances = second_squares - second**2
        deviations = np.sqrt(((first_squares - first**2) * target_variances).clip(0))
        pearson, spearman = map(ratio, products - first * second, deviations)
        return {
            "rmse": squared_error**0.5,
            "mae": absolute_error,
            "r2": ratio(target_variances[0] - squared_error, target_variances[0]),
            "pearson": pearson,
            "spearman": spearman,
        }


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Ties share their mean rank, and a row takes as many places as it weighs."""
    places = np.unique(values, return_inverse=True)[1]
    sizes = np.bincount(places, weights)
    return (sizes.cumsum() - sizes / 2)[places]


def _line(values: np.ndarray, targets: np.ndarray, weights: np.ndarray, offset: float) -> tuple[float, np.ndarray]:
    """Fit a scale and a bias by least squares, shrunk towards the identity by a few rows' worth."""
    mean = np.average(values, weights=weights)
    target_mean = np.average(targets, weights=weights)
    variance = np.average((values - mean) ** 2, weights=weights)
    slope = np.average((values - mean) * (targets - target_mean), weights=weights) / variance if variance else 1
    shrinkage = len(values) / (len(values) + MIN_CALIBRATION_ROWS)
    scale = float(np.clip(1 + shrinkage * (slope - 1), *SCALE_BOUNDS))
    return scale, np.array([offset + shrinkage * (target_mean - scale * mean - offset)])
