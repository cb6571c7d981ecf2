"""Fits the weights of a model's parts, such as its head and its character n-grams, on held-out rows."""

import numpy as np

from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.tasks.task import Task

_PRIOR_PRECISION = 10.0  # of the logarithm of a weight's ratio to its default, so that few rows move it little
_CANDIDATES = 16  # labels of a row; the others hardly count in its loss


def fit_weights(task: Task, rows: ScoredRows, defaults: np.ndarray, max_labels: int = _CANDIDATES) -> np.ndarray:
    """Return the most probable weights (parts,), with the sum that the `defaults` have.

    Args:
        rows: Their logits are (rows, labels, parts), and their weights average 1.
        max_labels: Only so many of a row's most probable labels count.
    """
    from scipy import optimize

    parts, targets, row_weights, *_ = rows
    if task.has_classes:
        labels = parts.shape[1]
        # To add a true class that ranks lower, without its rivals, would favour whichever part lifts such classes.
        ranks = parts @ defaults.astype(np.float32)
        candidates = np.argpartition(-ranks, min(max_labels, labels) - 1, axis=1)[:, :max_labels]
        parts = np.take_along_axis(parts, candidates[..., None], 1)
        targets = candidates == targets[:, None]
    parts = parts.astype(float)
    likelihood = _cross_entropy if task.has_classes else _gaussian_loss

    def objective(log_ratios: np.ndarray) -> tuple[float, np.ndarray]:
        weights = defaults * np.exp(log_ratios)
        loss, gradient = likelihood(parts @ weights, targets, row_weights)
        spread = log_ratios - log_ratios.mean()  # their common scale is free, since calibration sets that
        slope = weights * np.tensordot(gradient, parts, 2) + _PRIOR_PRECISION * spread
        return loss + _PRIOR_PRECISION * spread @ spread / 2, slope

    bounds = [(-5, 5)] * len(defaults)
    best = optimize.minimize(objective, 0 * defaults, jac=True, bounds=bounds, options={"maxiter": 20})
    weights = defaults * np.exp(best.x)
    return weights * defaults.sum() / weights.sum()


def _cross_entropy(logits: np.ndarray, marks: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the loss of a softmax over each row's labels, and its gradient."""
    logits = logits - logits.max(1, keepdims=True)
    log_probabilities = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    shares = marks * weights[:, None]
    return -(shares * log_probabilities).sum(), shares.sum(1, keepdims=True) * np.exp(log_probabilities) - shares


def _gaussian_loss(predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the negative log-likelihood under the best offset and variance, and its gradient (rows, 1)."""
    errors = predictions[:, 0] - targets.ravel()
    errors -= np.average(errors, weights=weights)
    variance = np.average(errors**2, weights=weights) + 1e-12
    return len(errors) * np.log(variance) / 2, (weights * errors / variance)[:, None]
