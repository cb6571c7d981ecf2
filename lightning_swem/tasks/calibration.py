"""What the tasks' calibrations share: the rows that they are fitted on, and the thresholds that they give."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.core.options import check_options
from lightning_swem.kernels.dense import top_k_columns
from lightning_swem.modeling.model_config import Calibration
from lightning_swem.tasks.metrics import ScoredRows

MIN_CALIBRATION_ROWS = 20
SCALE_BOUNDS = (0.02, 20.0)  # of the factor on the logits
_MAX_SAMPLED_LOGITS = 1 << 22
_MIN_SAMPLED_ROWS = 500
_PRECISIONS = (*(percent / 100 for percent in range(50, 100)), 0.995, 0.999)
_MAX_SELECTED_LABELS = 20  # more are sooner found by sorting all


class Sample:
    """A pass's rows, thinned evenly if there are too many to keep."""

    def __init__(self) -> None:
        self._parts: list[ScoredRows] = []
        self._seen = 0
        self._stride = 1

    def add(self, rows: ScoredRows) -> None:
        kept = slice(-self._seen % self._stride, None, self._stride)
        self._parts.append(ScoredRows(*(column[kept].copy() for column in rows)))
        self._seen += len(rows.logits)
        if self._seen // self._stride > max(_MIN_SAMPLED_ROWS, _MAX_SAMPLED_LOGITS // rows.logits.shape[1]):
            self._parts = [ScoredRows(*(column[::2] for column in self.rows([self])))]
            self._stride *= 2

    @staticmethod
    def rows(samples: list["Sample"]) -> ScoredRows:
        """Join the rows of these samples."""
        parts = [part for sample in samples for part in sample._parts]
        return ScoredRows(*map(np.concatenate, zip(*parts, strict=True)))


def precision_curve(confidence: np.ndarray, is_right: np.ndarray, weights: np.ndarray) -> dict[str, float] | None:
    """Return the lowest threshold for each precision that is reached. One pseudo-error keeps few rows modest."""
    order = np.argsort(-confidence)
    confidence = confidence[order]
    weights = weights[order]
    precision = np.cumsum(weights * is_right[order]) / (np.cumsum(weights) + 1)
    precision[:-1][confidence[:-1] == confidence[1:]] = 0  # no threshold parts tied rows
    reached = {level: np.flatnonzero(precision >= level) for level in _PRECISIONS}
    return {str(level): float(confidence[rows[-1]]) for level, rows in reached.items() if len(rows)} or None


def per_label(values: Sequence[float] | None, key: str, labels: int, default: float) -> np.ndarray:
    """Return a config's list as (labels,) float32. Raises ValueError if it does not fit."""
    array = np.full(labels, default, np.float32) if values is None else np.array(values, np.float32)
    if array.shape != (labels,) or not np.isfinite(array).all():
        raise ValueError(f"its {key} must be {labels} finite numbers")
    return array


@dataclass(frozen=True)
class Decisions:
    """What turns a model's probabilities into answers: its labels and thresholds."""

    labels: list[Label]
    thresholds: np.ndarray  # (labels,): under multi-label, the probability from which each is predicted
    precision_thresholds: Mapping[float, float]

    @classmethod
    def of(cls, config: Calibration, labels: list[Label]) -> Self:
        curve = {float(key): float(value) for key, value in (config.precision_thresholds or {}).items()}
        return cls(labels, per_label(config.thresholds, "thresholds", len(labels), 0.5), curve)

    def threshold_for(self, precision: float) -> float:
        check_options({"precision": precision})
        if not self.precision_thresholds:
            raise InputError(
                "This model has no threshold for any precision, as it had too few validation rows with your own "
                "labels; `calibrate` fits them on a labelled file."
            )
        enough = min((level for level in self.precision_thresholds if level >= precision), default=math.inf)
        if enough > 1:
            best = max(self.precision_thresholds)
            raise InputError(f"No threshold gave a precision of {precision:g} on validation; the most is {best:g}.")
        return self.precision_thresholds[enough]

    def top(self, probabilities: np.ndarray, count: int) -> list[list[tuple[Label, float]]]:
        """Return each row's top labels with their probabilities. On a tie, the first class comes first."""
        check_options({"top_k": count})
        if count <= _MAX_SELECTED_LABELS:
            best = top_k_columns(probabilities, count)
        else:
            best = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        labels = np.array(self.labels, object)[best].ravel().tolist()
        pairs = list(zip(labels, np.take_along_axis(probabilities, best, 1).ravel().tolist(), strict=True))
        return [pairs[start : start + best.shape[1]] for start in range(0, len(pairs), best.shape[1])]
