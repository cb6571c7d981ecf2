"""Scoring a model on a pass over labelled rows, calibrating it on them, and keeping its best epoch."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from lightning_swem.core.labels import Label, positive_index
from lightning_swem.modeling.model_config import Calibration, ModelConfig
from lightning_swem.tasks import task_of
from lightning_swem.tasks.calibration import MIN_CALIBRATION_ROWS, Decisions, Sample
from lightning_swem.tasks.metrics import MetricState, PassScores, ScoredRows

MAX_SCORED_LOGITS = 1 << 24  # where a score needs all its rows at once, more are thinned


class Metric(Protocol):
    """A `MetricState`, or the torchmetrics metric around one."""

    def update(self, rows: ScoredRows, groups: np.ndarray | None = None) -> object: ...

    def compute(self) -> PassScores: ...


def new_metric_state(
    config: ModelConfig, labels: Sequence[Label] | None, calibration_rows: ScoredRows | None = None
) -> MetricState:
    """Return the task's, under the config's present thresholds. Without `labels`, the classes are their indices.

    Args:
        calibration_rows: The rows that are to be scored, if those thresholds were fitted on them.
    """
    task = task_of(config.problem_type)
    classes = list(labels or range(config.num_labels))
    decisions = Decisions.of(config, classes)
    if calibration_rows:
        decisions = task.cross_fitted(calibration_rows, decisions)
    return task.metric_state(decisions, positive_index(config.positive_label, classes))


def calibrate(config: ModelConfig, rows: ScoredRows) -> ScoredRows:
    """Fit the config's calibration to these uncalibrated rows, if they are enough. Return them calibrated."""
    if len(rows.logits) < MIN_CALIBRATION_ROWS or not np.isfinite(rows.logits).all():
        return rows
    weights = rows.weights / rows.weights.mean()
    calibration, logits = task_of(config.problem_type).calibrate(config, rows._replace(weights=weights))
    config.update(vars(calibration))
    return rows._replace(logits=logits)


class Evaluator:
    """Scores one pass over one dataloader.

    Args:
        calibrates: Whether to fit a new calibration. The config is then uncalibrated from now until `compute`.
        has_calibrated: Whether an earlier pass over the same rows did that.
    """

    def __init__(
        self, config: ModelConfig, labels: Sequence[Label] | None, calibrates: bool, has_calibrated: bool
    ) -> None:
        self._config = config
        self._labels = labels
        self._task = task_of(config.problem_type)
        self._calibrates = calibrates
        self._sample = None
        if calibrates:
            self._sample = Sample()
            config.update(vars(config.uncalibrated))
        elif has_calibrated and self._task.fits_thresholds:
            self._sample = Sample(MAX_SCORED_LOGITS)
        self.metric = self._new_metric()

    def update(self, rows: ScoredRows, groups: np.ndarray | None) -> None:
        self.metric.update(rows, groups)
        if self._sample:
            self._sample.add(rows)

    def compute(self) -> PassScores:
        result = self.metric.compute()
        if self._sample is None or not result.rows:
            return result
        rows = Sample.rows(self._samples_of_all_ranks(self._sample))
        if self._calibrates:
            rows = calibrate(self._config, rows)
        calibrated = self._score_calibrated(rows)
        # A temperature changes no single label, so those scores stay the ones of all rows.
        return result._replace(loss=calibrated.loss) if self._task.is_exclusive else calibrated

    def _new_metric(self) -> Metric:
        return new_metric_state(self._config, self._labels)

    def _samples_of_all_ranks(self, sample: Sample) -> list[Sample]:
        return [sample]

    def _score_calibrated(self, rows: ScoredRows) -> PassScores:
        return new_metric_state(self._config, self._labels, rows).update(rows).compute()


class BestEpoch:
    """The weights and calibration of the best epoch so far. An `owner` is the model, or a module that has it.

    They wait in memory, which is quicker than a checkpoint and needs no disk that all ranks share.
    """

    def __init__(self) -> None:
        self.epoch: int | None = None  # from 1
        self.score = -math.inf
        self.calibration: dict[str, object] = {}
        self.weights: dict[str, Tensor] = {}

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("epoch", "score", "weights", "calibration")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def update(
        self, owner: nn.Module, config: ModelConfig, epoch: int, score: float, slack: float, is_last: bool
    ) -> None:
        """Keep this epoch unless it trails the best by more than `slack`. The last one's weights need no copy."""
        if not score >= self.score - slack:
            return
        self.epoch = epoch
        self.score = max(score, self.score)
        self.calibration = vars(Calibration.of(config))
        self.weights = {
            name: weight.detach().to("cpu", copy=True)
            for name, weight in owner.named_parameters()
            if weight.requires_grad and not is_last
        }

    def restore(self, owner: nn.Module, config: ModelConfig) -> None:
        owner.load_state_dict(self.weights, strict=False)
        config.update(self.calibration)
        self.score = -math.inf
        self.calibration = {}
        self.weights = {}
