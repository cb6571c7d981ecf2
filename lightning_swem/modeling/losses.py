"""The loss of each task. These are in torch and travel with the model; the rest of a task is in `tasks/`.

Each gives a channel's loss for every row (rows,), or their sum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .configuration_swem import SWEMConfig


@dataclass(frozen=True)
class Goal:
    """What a batch's logits should be."""

    labels: Tensor  # class indices (rows,); under multi-label, zeros and ones (rows, labels); or numbers (rows,)
    weights: Tensor | None = None  # each row's (rows,), which should average 1 over the data
    class_weights: Tensor | None = None  # (labels,); under multi-label, they weigh the rows that have that label


def _of_classes(config: SWEMConfig, logits: Tensor, goal: Goal, margin: float, channels: int) -> Tensor:
    labels = goal.labels
    if margin:
        logits = logits - margin * (torch.arange(logits.shape[1], device=labels.device) == labels[:, None])
    if goal.class_weights is not None:
        return functional.cross_entropy(logits, labels, reduction="none") * goal.class_weights[labels]
    return functional.cross_entropy(logits, labels, reduction="sum" if goal.weights is None else "none")


def _of_label_sets(config: SWEMConfig, logits: Tensor, goal: Goal, margin: float, channels: int) -> Tensor:
    logits, loss = logits.float() + _offsets(config, logits), functional.binary_cross_entropy_with_logits
    return loss(logits, goal.labels.float(), reduction="none", pos_weight=goal.class_weights).sum(1)


def _of_numbers(config: SWEMConfig, logits: Tensor, goal: Goal, margin: float, channels: int) -> Tensor:
    targets = (goal.labels.float().view(logits.shape) - _offsets(config, logits)) / config.target_scale
    return (channels * logits.float() - targets).square().sum(1) / 2  # each channel gives its share of the sum


def _offsets(config: SWEMConfig, logits: Tensor) -> Tensor | float:
    return 0.0 if config.target_offsets is None else logits.float().new_tensor(config.target_offsets)


_LOSSES: dict[str | None, Callable[[SWEMConfig, Tensor, Goal, float, int], Tensor]] = {
    None: _of_classes,
    "single_label_classification": _of_classes,
    "multi_label_classification": _of_label_sets,
    "regression": _of_numbers,
}


def channel_loss(config: SWEMConfig, channels: Sequence[Tensor], margins: Sequence[float], goal: Goal) -> Tensor:
    """The sum of each channel's own loss. Under one joint loss, the faster learner would starve the other."""
    loss, pairs = _LOSSES[config.problem_type], zip(channels, margins, strict=True)
    losses = [loss(config, logits, goal, margin, len(channels)) for logits, margin in pairs]
    total = sum(losses[1:], start=losses[0])
    return (total if goal.weights is None else total * goal.weights).sum() / max(len(goal.labels), 1)
