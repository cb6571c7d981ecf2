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
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.tasks.promises import fewest_rows
from lightning_swem.tasks.taxonomy import Taxonomy

MIN_CALIBRATION_ROWS = 20
SCALE_BOUNDS = (0.02, 20.0)  # of the factor on the logits
_MIN_SAMPLED_ROWS = 500
_MAX_SELECTED_LABELS = 20  # more are sooner found by sorting all


class Sample:
    """A pass's rows, thinned evenly if there are too many to keep.

    Attributes:
        size: The number of rows that it has been given.
        has_groups: Whether they had groups, which are then their units.
    """

    def __init__(self, max_logits: int = 1 << 22) -> None:
        self.size = 0
        self.has_groups = False
        self._max_logits = max_logits
        self._parts: list[ScoredRows] = []
        self._stride = 1

    def add(self, rows: ScoredRows, groups: np.ndarray | None = None) -> None:
        if groups is not None:
            self.has_groups = True
            rows = rows._replace(units=groups.astype(np.int64))
        kept = slice(-self.size % self._stride, None, self._stride)
        self._parts.append(rows.take(kept))
        self.size += len(rows.logits)
        if self.size // self._stride > max(_MIN_SAMPLED_ROWS, self._max_logits // math.prod(rows.logits.shape[1:])):
            self._parts = [self.rows([self]).take(slice(None, None, 2))]
            self._stride *= 2

    @staticmethod
    def rows(samples: list["Sample"]) -> ScoredRows:
        """Join the rows of these samples."""
        parts = [part for sample in samples for part in sample._parts]
        return ScoredRows(*(np.concatenate(column) for column in zip(*parts, strict=True) if column[0] is not None))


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
    precision_rows: Mapping[float, int]
    taxonomy: Taxonomy | None = None  # if the labels are paths
    columns: np.ndarray | None = None  # for the logits of shortlists (rows, listed), each one's class index

    @classmethod
    def of(cls, config: ModelConfig, labels: list[Label]) -> Self:
        thresholds = per_label(config.thresholds, "thresholds", len(labels), 0.5)
        promised = {float(key): float(value) for key, value in (config.precision_thresholds or {}).items()}
        needed = {float(key): int(value) for key, value in (config.precision_rows or {}).items()}
        return cls(
            labels, thresholds, promised, needed, Taxonomy(labels, config.hierarchy) if config.hierarchy else None
        )

    def listing(self, columns: np.ndarray) -> "Decisions":
        """Return the decisions for some rows' shortlists, whose labels all share a threshold."""
        return Decisions(self.labels, self.thresholds[:1], {}, {}, None, columns)

    def labels_at(self, rows: np.ndarray, places: np.ndarray) -> list[Label]:
        """Return the labels of these cells of the logits, in one flat list."""
        indices = places if self.columns is None else self.columns[rows, places]
        return list(map(self.labels.__getitem__, indices.ravel().tolist()))

    def threshold_for(self, precision: float) -> float:
        """Return the threshold that promises this precision, or say what it would take."""
        check_options({"precision": precision})
        enough = [level for level in self.precision_thresholds if level >= precision]
        if enough:
            return self.precision_thresholds[min(enough)]
        needed = [rows for level, rows in self.precision_rows.items() if level >= precision]
        most = f"; the most is {max(self.precision_thresholds):g}" if self.precision_thresholds else ""
        if (self.precision_thresholds or self.precision_rows) and not needed:
            raise InputError(f"No threshold gave a precision of {precision:g} on validation{most}.")
        rows = f"about {min(needed):,}" if needed else f"at least {fewest_rows(precision):,}"
        raise InputError(
            f"This model had too few held-out rows with your own labels to promise a precision of {precision:g}{most}. "
            f"That needs {rows}: train with --folds 5, which holds out every row in turn, "
            "or label more rows, and run `calibrate` on them."
        )

    def top(self, probabilities: np.ndarray, count: int) -> list[list[tuple[Label, float]]]:
        """Return each row's top labels with their probabilities. On a tie, the first class comes first."""
        check_options({"top_k": count})
        if count <= _MAX_SELECTED_LABELS:
            best = top_k_columns(probabilities, count)
        else:
            best = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
        rows = np.arange(len(best))[:, None]
        pairs = list(zip(self.labels_at(rows, best), probabilities[rows, best].ravel().tolist(), strict=True))
        return [pairs[start : start + best.shape[1]] for start in range(0, len(pairs), best.shape[1])]
