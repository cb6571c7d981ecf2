"""From logits to probabilities and labels, as a model's task and thresholds have it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_swem.artifact.folder import task_of
from lightning_swem.base.errors import InputError
from lightning_swem.base.options import check_options


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def per_label(config: Mapping[str, Any], key: str, labels: int, default: float) -> np.ndarray:
    """(labels,) float32, from a list in the config. Raises ValueError if it does not fit."""
    values = np.full(labels, default, np.float32) if config.get(key) is None else np.array(config[key], np.float32)
    if values.shape != (labels,) or not np.isfinite(values).all():
        raise ValueError(f"its {key} must be {labels} finite numbers")
    return values


@dataclass(frozen=True)
class Decisions:
    task: str
    thresholds: np.ndarray  # (labels,): under multi-label, the probability from which each is given
    precision_thresholds: Mapping[float, float]

    @classmethod
    def of(cls, config: Mapping[str, Any], labels: int) -> "Decisions":
        curve = {float(key): float(value) for key, value in (config.get("precision_thresholds") or {}).items()}
        return cls(task_of(config), per_label(config, "thresholds", labels, 0.5), curve)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        if self.task == "regression":
            raise InputError("This model predicts a number, so it has no probabilities, top labels or threshold.")
        return sigmoid(logits) if self.task == "multi-label" else softmax(logits)

    def chosen(self, probabilities: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Class indices (rows,), with -1 to abstain; or under multi-label, booleans (rows, labels)."""
        check_options({"threshold": threshold})
        if self.task == "multi-label":
            return probabilities >= (self.thresholds if threshold is None else threshold)
        best = probabilities.argmax(1)
        return best if threshold is None else np.where(probabilities.max(1) >= threshold, best, -1)

    def threshold_for(self, precision: float) -> float:
        check_options({"precision": precision})
        if not self.precision_thresholds:
            raise InputError(
                "This model has no threshold for any precision, as it had too few validation rows or none."
            )
        if (enough := min((its for its in self.precision_thresholds if its >= precision), default=math.inf)) > 1:
            best = max(self.precision_thresholds)
            raise InputError(f"No threshold gave a precision of {precision:g} on validation; the most is {best:g}.")
        return self.precision_thresholds[enough]


def top_indices(probabilities: np.ndarray, count: int) -> np.ndarray:
    """(rows, count at most): the likeliest first, and on a tie the first class."""
    check_options({"top_k": count})
    return np.argsort(-probabilities, axis=1, kind="stable")[:, :count]


def likeliest_first(probabilities: np.ndarray, chosen: np.ndarray) -> list[list[int]]:
    """For each row of the booleans `chosen` (rows, labels), its class indices."""
    rows, columns = np.nonzero(chosen)
    indices: list[list[int]] = [[] for _ in chosen]
    order = np.lexsort((-probabilities[rows, columns], rows))
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        indices[row].append(column)
    return indices
