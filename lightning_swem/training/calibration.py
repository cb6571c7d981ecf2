"""What is fitted on the validation rows: the logits' scale, bias and damping, and thresholds."""

import math
from typing import Any

import numpy as np
from scipy import optimize

from lightning_swem.artifact.folder import task_of
from lightning_swem.kernels.dense import damp
from lightning_swem.serving.decisions import sigmoid, softmax

CALIBRATION_KEYS = ("logit_scale", "logit_bias", "logit_damping", "thresholds", "precision_thresholds")
_FEWEST_ROWS, _FEWEST_ROWS_DAMPED = 20, 500
_NUMBERS_KEPT, _FEWEST_ROWS_KEPT = 1 << 22, 500
_SCALES = (0.02, 20.0)
_PRECISIONS = (*(percent / 100 for percent in range(50, 100)), 0.995, 0.999)
_THRESHOLDS = np.arange(1, 100) / 100
_SMOOTHING = 0.3  # in log-odds
_SHARED_ROWS = 5  # the weight that all labels' mean curve has in each one's
_Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # logits (rows, labels), targets, and weights (rows,)


class Sample:
    """A pass's rows, thinned evenly if there are too many to keep."""

    def __init__(self) -> None:
        self._parts: list[_Rows] = []
        self._seen, self._stride = 0, 1

    def add(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> None:
        kept = slice(-self._seen % self._stride, None, self._stride)
        weights = np.ones(len(logits)) if weights is None else weights
        self._parts.append((logits[kept].copy(), targets[kept].copy(), weights[kept].copy()))
        self._seen += len(logits)
        if self._seen // self._stride > max(_FEWEST_ROWS_KEPT, _NUMBERS_KEPT // logits.shape[1]):
            logits, targets, weights = self.rows([self])
            self._parts, self._stride = [(logits[::2], targets[::2], weights[::2])], 2 * self._stride

    @staticmethod
    def rows(samples: list["Sample"]) -> _Rows:
        logits, targets, weights = map(
            np.concatenate, zip(*(part for its in samples for part in its._parts), strict=True)
        )
        return logits, targets, weights


def uncalibrated(config: Any) -> dict[str, Any]:
    """The config's values before any validation."""
    return dict.fromkeys(CALIBRATION_KEYS) | {"logit_scale": config.target_scale, "logit_bias": config.target_offsets}


def calibrate(config: Any, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Update the config from its `uncalibrated` logits, and give those that the model will now have."""
    if len(logits) < _FEWEST_ROWS or not np.isfinite(logits).all():
        return logits
    task, offsets = task_of(vars(config)), np.array(config.target_offsets or np.zeros(logits.shape[1]))
    centred, weights, fitted = logits - offsets, weights / weights.mean(), dict[str, Any]()
    if task == "classification":
        known = targets < logits.shape[1]
        (scale, damping), bias = _scale_and_damping(centred[known], targets[known], weights[known]), None
        logits, fitted["logit_damping"] = (scale * centred).astype(np.float32), damping
        probabilities = softmax(damp(logits, damping) if damping else logits)
        fitted["precision_thresholds"] = _precision_curve(probabilities.max(1), logits.argmax(1) == targets, weights)
    elif task == "multi-label":
        marks = targets[:, : logits.shape[1]] > 0.5
        scale, bias = _platt(centred, offsets, marks, weights)
        probabilities = sigmoid(logits := (scale * centred + bias).astype(np.float32))
        fitted["thresholds"] = _label_thresholds(probabilities, marks, weights).tolist()
        each = np.repeat(weights, marks.shape[1])
        fitted["precision_thresholds"] = _precision_curve(probabilities.ravel(), marks.ravel(), each)
    else:
        scale, bias = _line(centred[:, 0], targets.reshape(-1), weights, offsets[0])
        logits = (scale * centred + bias).astype(np.float32)
    config.update(
        fitted | {"logit_scale": scale * config.target_scale, "logit_bias": None if bias is None else bias.tolist()}
    )
    return logits


def _scale_and_damping(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, float | None]:
    """A temperature (Guo et al. 2017) that may rise with a row's lead. No prediction changes.

    It has the least squared error of the top probability, which is the score that people act on; the likelihood of all
    classes left that too high where neighbouring classes are alike. As in Platt's method, the outcomes are softened by
    about one row, or else rows without an error would ask for an infinite scale. The damping is for texts whose many
    n-grams all say the same, and so lead by more than they should.
    """
    if len(logits) < _FEWEST_ROWS:
        return 1.0, None
    gaps = np.ascontiguousarray((logits - logits.max(1, keepdims=True)).T, np.float32)  # (labels, rows)
    leads, doubt = -gaps.mean(0), 1 / (len(logits) + 2)
    outcomes = np.where(logits.argmax(1) == targets, 1 - doubt, doubt)

    def error(log_scale: float, damping: float = 0.0) -> float:
        scale = math.exp(log_scale)
        top = 1 / np.exp(gaps * (scale / (1 + float(damping) * scale * leads))).sum(0, dtype=float)
        return float(weights @ (top - outcomes) ** 2)

    # The error is flat at both ends, where a search would be lost.
    grid = [math.log(scale) for scale in np.geomspace(_SCALES[0], _SCALES[1], 11)]
    best = min(range(len(grid)), key=lambda at: (error(grid[at]), abs(grid[at])))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    plain = optimize.minimize_scalar(error, bounds=bounds, options={"xatol": 1e-4})
    if len(logits) >= _FEWEST_ROWS_DAMPED:
        search = {"initial_simplex": np.array([[0, 0], [0.3, 0], [0.3, 0.1]]) + np.array([plain.x, 0]), "maxfev": 60}
        damped = optimize.minimize(
            lambda at: error(at[0], abs(at[1])), [plain.x, 0], method="Nelder-Mead", options=search
        )
        if plain.fun - damped.fun > 2 * plain.fun / len(logits):  # Akaike's price for one more number
            return round(math.exp(damped.x[0]), 4), round(abs(float(damped.x[1])), 4)
    return round(math.exp(plain.x), 4), None


def _platt(logits: np.ndarray, offsets: np.ndarray, marks: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """One scale and each label's bias. A bias is drawn towards the others, as a rare label says little of its own."""
    positives = marks.sum(0)
    soft = np.where(marks, (positives + 1) / (positives + 2), 1 / (len(marks) - positives + 2))

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale, shifts = values[0], values[1:]
        fitted, spread = scale * logits + offsets + shifts, shifts - shifts.mean()
        errors = (sigmoid(fitted) - soft) * weights[:, None]
        value = weights @ (np.logaddexp(0, fitted) - soft * fitted).sum(1) + spread @ spread
        return value, np.concatenate([[(errors * logits).sum()], errors.sum(0) + 2 * spread])

    start, bounds = np.r_[0.5, np.zeros(len(offsets))], [_SCALES, *[(None, None)] * len(offsets)]
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 40}).x
    return round(float(best[0]), 4), (offsets + best[1:]).round(4)


def _line(values: np.ndarray, targets: np.ndarray, weights: np.ndarray, offset: float) -> tuple[float, np.ndarray]:
    """By least squares, with a few rows' worth of belief that nothing needs changing."""
    mean, target_mean = np.average(values, weights=weights), np.average(targets, weights=weights)
    variance, trust = np.average((values - mean) ** 2, weights=weights), len(values) / (len(values) + _FEWEST_ROWS)
    slope = np.average((values - mean) * (targets - target_mean), weights=weights) / variance if variance else 1
    scale = float(np.clip(1 + trust * (slope - 1), *_SCALES))
    return scale, np.array([offset + trust * (target_mean - scale * mean - offset)])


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


def _precision_curve(confidence: np.ndarray, is_right: np.ndarray, weights: np.ndarray) -> dict[str, float] | None:
    """For each precision that is reached, the lowest threshold. One imagined error makes few rows modest."""
    order = np.argsort(-confidence, kind="stable")
    confidence, weights = confidence[order], weights[order]
    precision = np.cumsum(weights * is_right[order]) / (np.cumsum(weights) + 1)
    precision[:-1][confidence[:-1] == confidence[1:]] = 0  # no threshold parts tied rows
    reached = {level: np.flatnonzero(precision >= level) for level in _PRECISIONS}
    return {str(level): float(confidence[rows[-1]]) for level, rows in reached.items() if len(rows)} or None
