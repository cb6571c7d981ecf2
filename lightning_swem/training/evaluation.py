"""Scoring a model on a pass over labelled rows, calibrating it on them, and keeping its best epoch."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from lightning_swem.core.labels import Label, positive_index
from lightning_swem.modeling.model_config import ANCESTOR_WEIGHT, Calibration, ModelConfig
from lightning_swem.tasks import task_of
from lightning_swem.tasks.calibration import MIN_CALIBRATION_ROWS, Decisions, Sample
from lightning_swem.tasks.metrics import MetricState, PassScores, ScoredRows
from lightning_swem.tasks.weighting import fit_weights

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
    """Fit the config's weights and calibration to rows of `TrainingState.part_logits`. Return the model's logits.

    Too few rows change nothing but to leave the config uncalibrated.
    """
    task = task_of(config.problem_type)
    config.update(vars(config.uncalibrated))
    if len(rows.logits) < MIN_CALIBRATION_ROWS or not np.isfinite(rows.logits).all():
        return _weighted(config, rows)
    sample = rows._replace(weights=rows.weights / rows.weights.mean())
    # The papers' models have one part, or add theirs as they stand. Earlier formats have no key for the weights.
    if config.doubts and task.fits_weights and config.format_version > 2 and rows.logits.shape[2] > 1:
        _fit_part_weights(config, sample)
    calibration, logits = task.calibrate(config, _weighted(config, sample))
    config.update(vars(config.with_weights(calibration)))
    return rows._replace(logits=logits)


def _fit_part_weights(config: ModelConfig, rows: ScoredRows) -> None:
    """Fit the weights of the labels' own parts, and then that of their ancestors."""
    task = task_of(config.problem_type)
    channels = len(config.channel_names)
    defaults, _ = _part_weights(config, config.default_factors, 1.0)
    weights = fit_weights(task, rows._replace(logits=rows.logits[..., : len(defaults)]), defaults)
    config.fitted_weights = weights[:channels].round(4).tolist()
    if len(weights) > channels:
        config.char_ngram_weight = round(float(weights[-1] / weights[config.channel_names.index("lexicon")]), 4)
    if config.ancestors:  # on all labels, since a node's probability is the sum of many small ones
        sums = rows._replace(logits=_own_and_ancestor_logits(config, rows))
        own, ancestors = fit_weights(task, sums, np.array([1, ANCESTOR_WEIGHT]), config.num_labels)
        config.ancestor_weight = round(float(ancestors / own), 4)


def _part_weights(config: ModelConfig, factors: list[float], char_ngram_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of the labels' own parts, and those of the parts that any ancestors have too."""
    sparse = [factors[config.channel_names.index("lexicon")]] if config.has_sparse_ngrams else []
    if config.sparse_ngrams and config.char_ngrams:
        sparse.append(char_ngram_weight * sparse[0])
    return np.array([*factors, *sparse[1:]]), np.array(sparse if config.ancestors else [])


def _own_and_ancestor_logits(config: ModelConfig, rows: ScoredRows) -> np.ndarray:
    """Return (rows, labels, 2): the weighted sum of the labels' own parts, and that of their ancestors'."""
    own, ancestors = _part_weights(config, config.channel_factors, config.char_ngram_weight)
    parts = np.split(rows.logits, [len(own)], axis=2)
    return np.stack([parts[0] @ own.astype(np.float32), parts[1] @ ancestors.astype(np.float32)], axis=2)


def _weighted(config: ModelConfig, rows: ScoredRows) -> ScoredRows:
    """Add up the parts of each row's logits, as an uncalibrated model does."""
    if config.shortlist:  # which has no parts
        return rows
    own, ancestors = _part_weights(config, config.channel_factors, config.char_ngram_weight)
    logits = rows.logits @ np.append(own, config.ancestor_weight * ancestors).astype(np.float32)
    if config.doubts and config.tie_breaks:
        logits += np.array(config.tie_breaks, np.float32)
    return rows._replace(logits=logits * config.target_scale + np.array(config.target_offsets or 0, np.float32))


class Evaluator:
    """Scores one pass over one dataloader.

    Args:
        calibrates: Whether to fit a new calibration. The rows must then have `TrainingState.part_logits`.
        has_calibrated: Whether an earlier pass over the same rows did that.
    """

    def __init__(
        self, config: ModelConfig, labels: Sequence[Label] | None, calibrates: bool, has_calibrated: bool
    ) -> None:
        self.calibrates = calibrates
        self._config = config
        self._labels = labels
        needs_all_rows = calibrates or (has_calibrated and task_of(config.problem_type).fits_thresholds)
        self._sample = Sample(MAX_SCORED_LOGITS) if needs_all_rows else None
        self.metric = self._new_metric(None)

    def update(self, rows: ScoredRows, groups: np.ndarray | None) -> None:
        if self._sample:
            self._sample.add(rows, groups)
        else:
            self._add(rows, groups)

    def compute(self) -> PassScores:
        samples = self._samples_of_all_ranks(self._sample) if self._sample else []
        if any(sample.size for sample in samples):
            rows = Sample.rows(samples)
            if self.calibrates:
                rows = calibrate(self._config, rows)
            self.metric = self._new_metric(rows)
            self._add(rows, rows.units if any(sample.has_groups for sample in samples) else None)
        return self.metric.compute()

    def _new_metric(self, calibration_rows: ScoredRows | None) -> Metric:
        return new_metric_state(self._config, self._labels, calibration_rows)

    def _add(self, rows: ScoredRows, groups: np.ndarray | None) -> None:
        self.metric.update(rows, groups)

    def _samples_of_all_ranks(self, sample: Sample) -> list[Sample]:
        return [sample]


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
