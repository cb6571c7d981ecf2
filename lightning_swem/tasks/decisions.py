"""What a model decides by, beside its logits: its labels and thresholds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.core.options import check_options
from lightning_swem.kernels.dense import likeliest
from lightning_swem.modeling.model_config import Calibration

_FEW = 20  # labels, which are sooner picked out than all are sorted


def per_label(values: Sequence[float] | None, key: str, labels: int, default: float) -> np.ndarray:
    """(labels,) float32, from a list in the config. Raises ValueError if it does not fit."""
    array = np.full(labels, default, np.float32) if values is None else np.array(values, np.float32)
    if array.shape != (labels,) or not np.isfinite(array).all():
        raise ValueError(f"its {key} must be {labels} finite numbers")
    return array


@dataclass(frozen=True)
class Decisions:
    labels: list[Label]
    thresholds: np.ndarray  # (labels,): under multi-label, the probability from which each is given
    precision_thresholds: Mapping[float, float]

    @classmethod
    def of(cls, config: Calibration, labels: list[Label]) -> "Decisions":
        curve = {float(key): float(value) for key, value in (config.precision_thresholds or {}).items()}
        return cls(labels, per_label(config.thresholds, "thresholds", len(labels), 0.5), curve)

    def threshold_for(self, precision: float) -> float:
        check_options({"precision": precision})
        if not self.precision_thresholds:
            cause = "it had too few validation rows with your own labels; `calibrate` fits them on a labelled file"
            raise InputError(f"This model has no threshold for any precision, as {cause}.")
        if (enough := min((its for its in self.precision_thresholds if its >= precision), default=math.inf)) > 1:
            best = max(self.precision_thresholds)
            raise InputError(f"No threshold gave a precision of {precision:g} on validation; the most is {best:g}.")
        return self.precision_thresholds[enough]

    def top(self, probabilities: np.ndarray, count: int) -> list[list[tuple[Label, float]]]:
        """Each row's likeliest labels with their probabilities; on a tie, the first class comes first."""
        check_options({"top_k": count})
        is_few = count <= _FEW
        best = (
            likeliest(probabilities, count) if is_few else np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        )
        labels = np.array(self.labels, object)[best].ravel().tolist()
        pairs = list(zip(labels, np.take_along_axis(probabilities, best, 1).ravel().tolist(), strict=True))
        return [pairs[start : start + best.shape[1]] for start in range(0, len(pairs), best.shape[1])]
