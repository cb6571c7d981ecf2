"""The modules' scores as torchmetrics metrics, which also sync them across processes."""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label, positive_index
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.modules.distributed import all_gather, distinct_rows
from lightning_swem.tasks import task_of
from lightning_swem.tasks.calibration import Sample
from lightning_swem.tasks.intervals import BLOCKS
from lightning_swem.tasks.metrics import MetricState, PassScores, ScoredRows
from lightning_swem.training.evaluation import Evaluator, new_metric_state


class TaskMetric(Metric):
    """The loss and the task's scores, by the same NumPy functions as `evaluate`.

    Args:
        state: The task's empty state.
        unseen: The number of labels that the data has and the model lacks. All ranks' totals must have one shape.
    """

    full_state_update = False
    totals: Tensor
    kept_rows: list[Tensor]

    def __init__(self, state: MetricState, unseen: int, world_size: int) -> None:
        super().__init__(dist_sync_fn=partial(_gather_tensors, world_size))
        self._state = state
        self.add_state("totals", torch.zeros(BLOCKS, state.totals.shape[1] + unseen, 3), dist_reduce_fx="sum")
        self.add_state("kept_rows", [], dist_reduce_fx="cat")

    def update(self, rows: ScoredRows, groups: np.ndarray | None = None) -> None:
        # The sums are float64 only during a pass, so that the module can still move to a device that lacks that type.
        state = self._state.with_arrays(self.totals.double().numpy(), []).update(rows, groups)
        self.totals = torch.from_numpy(state.totals)
        self.kept_rows += map(torch.from_numpy, state.kept_rows)

    def compute(self) -> PassScores:
        kept_rows = [dim_zero_cat(self.kept_rows).numpy()] if len(self.kept_rows) else []
        return self._state.with_arrays(self.totals.numpy(), kept_rows).compute()


class ModuleEvaluator(Evaluator):
    """Scores one dataloader on all ranks, with the task's metrics and copies of the user's own."""

    metric: TaskMetric

    def __init__(
        self,
        config: ModelConfig,
        labels: Sequence[Label] | None,
        user_metrics: nn.ModuleDict,
        loader: object,
        world_size: int,
        *,
        calibrates: bool,
        has_calibrated: bool,
        is_embedder: bool,
    ) -> None:
        if is_embedder and user_metrics:
            raise InputError("An embedder has no labels to compute metrics on; leave out metrics.")
        self._world_size = world_size
        self._is_embedder = is_embedder
        self._unseen = getattr(loader, "unseen_labels", 0)
        self._rows_left = distinct_rows(loader)
        super().__init__(config, labels, calibrates, has_calibrated)
        self._user_metrics: dict[str, Metric] = copy.deepcopy(dict(user_metrics.items()))  # type: ignore[arg-type]
        for metric in self._user_metrics.values():
            metric.reset()
            # With a sample, every rank has all rows, so there is nothing to sync.
            metric.dist_sync_fn = partial(_gather_tensors, 1 if self._sample else world_size)

    def update(self, rows: ScoredRows, groups: np.ndarray | None) -> None:
        count = min(len(rows.logits), self._rows_left)  # the rest repeat other ranks' rows
        self._rows_left -= count
        super().update(rows.take(slice(count)), None if groups is None else groups[:count])

    def user_scores(self) -> dict[str, Tensor]:
        """Compute the user's metrics. One that gives a dict has a score for each key."""
        scores: dict[str, Tensor] = {}
        for name, metric in self._user_metrics.items():
            value = metric.compute()
            scores |= (
                {f"{name}_{key}": part for key, part in value.items()} if isinstance(value, dict) else {name: value}
            )
        for name, score in scores.items():
            if not isinstance(score, Tensor) or score.numel() != 1:
                raise InputError(f"The metric {name} must give one number, or a dict of them, to be logged.")
        return scores

    def _new_metric(self, calibration_rows: ScoredRows | None) -> TaskMetric:
        state = MetricState() if self._is_embedder else new_metric_state(self._config, self._labels, calibration_rows)
        return TaskMetric(state, self._unseen, 1 if self._sample else self._world_size)

    def _add(self, rows: ScoredRows, groups: np.ndarray | None) -> None:
        super()._add(rows, groups)
        self._update_user_metrics(rows)

    def _samples_of_all_ranks(self, sample: Sample) -> list[Sample]:
        return all_gather(sample, self._world_size)

    def _update_user_metrics(self, rows: ScoredRows) -> None:
        """Give them what `predict_step` gives, and the labels, without any label that the model lacks."""
        if not self._user_metrics:
            return
        task = task_of(self._config.problem_type)
        logits, targets, *_ = rows
        classes = logits.shape[1]
        if not task.has_classes:
            predictions = logits[:, 0]
            targets = targets.reshape(-1)
        elif task.is_exclusive:
            predictions = task.probabilities(logits)[targets < classes]
            targets = targets[targets < classes]
        else:
            predictions = task.probabilities(logits)
            targets = (targets[:, :classes] > 0.5).astype(int)
        if not len(targets):
            return
        for name, metric in self._user_metrics.items():
            arrays = [predictions, targets]
            if task.is_exclusive and any(kind.__name__.startswith("Binary") for kind in type(metric).__mro__):
                positive = self._positive_class(name, classes)
                arrays = [predictions[:, positive], (targets == positive).astype(int)]
            metric.update(*(torch.as_tensor(array, device=metric.device) for array in arrays))

    def _positive_class(self, metric_name: str, classes: int) -> int:
        positive = positive_index(self._config.positive_label, self._labels or range(classes))
        if positive is None and classes > 2:
            raise InputError(
                f"The metric {metric_name} is binary, so among {classes} classes it needs a positive_label."
            )
        return 1 if positive is None else positive


def _gather_tensors(world_size: int, tensor: Tensor, group: object = None) -> list[Tensor]:
    """Sync a metric's state. torchmetrics' own function fails on CPU tensors under NCCL, and on a rank with no rows."""
    parts = all_gather(tensor.cpu(), world_size)
    return [part.to(tensor.device) for part in parts if part.numel()] or [tensor]
