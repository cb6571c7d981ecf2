"""The loss of each task. These are in torch and travel with the model; the rest of a task is in `tasks/`.

Each gives a channel's loss for every row (rows,), or their sum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .model_config import ModelConfig


@dataclass(frozen=True)
class LossTargets:
    """What a batch's logits should be."""

    labels: Tensor  # class indices (rows,); each label's probability (rows, labels); or numbers (rows,)
    weights: Tensor | None = None  # each row's (rows,), which should average 1 over the data
    class_weights: Tensor | None = None  # (labels,); under multi-label, they weigh the rows that have that label
    rarity_weights: Tensor | None = None  # the task's own, likewise; a hinge learns a rare label without them


class ChannelLoss(NamedTuple):
    """What a channel's loss asks. `Channel` explains these."""

    margin: float = 0.0
    is_hinged: bool = False


def _of_classes(config: ModelConfig, logits: Tensor, goal: LossTargets, demand: ChannelLoss, channels: int) -> Tensor:
    labels, margin = goal.labels, demand.margin
    if labels.dim() == 2 and labels.is_floating_point():
        return _of_chances(logits.float(), goal, demand)
    if demand.is_hinged:
        losses = _hinges(logits, torch.arange(logits.shape[1], device=labels.device) == labels[:, None], margin).sum(1)
        return losses if goal.class_weights is None else losses * goal.class_weights[labels]
    if margin:
        logits = logits - margin * (torch.arange(logits.shape[1], device=labels.device) == labels[:, None])
    if goal.class_weights is not None:
        return functional.cross_entropy(logits, labels, reduction="none") * goal.class_weights[labels]
    return functional.cross_entropy(logits, labels, reduction="sum" if goal.weights is None else "none")


def _of_chances(logits: Tensor, goal: LossTargets, demand: ChannelLoss) -> Tensor:
    """The loss that is to be expected if the class is drawn by these probabilities."""
    soft_labels = goal.labels if goal.class_weights is None else goal.labels * goal.class_weights
    if demand.is_hinged:
        return _soft_hinges(logits, soft_labels, soft_labels.sum(1, keepdim=True) - soft_labels, demand.margin)
    return -(soft_labels * (logits - demand.margin * goal.labels).log_softmax(1)).sum(1)


def _of_label_sets(
    config: ModelConfig, logits: Tensor, goal: LossTargets, demand: ChannelLoss, channels: int
) -> Tensor:
    logits, weights = logits.float() + _offsets(config, logits), goal.class_weights
    if demand.is_hinged:
        soft_labels = goal.labels.float()
        return _soft_hinges(
            logits, soft_labels if weights is None else soft_labels * weights, 1 - soft_labels, demand.margin
        )
    if goal.rarity_weights is not None:
        weights = goal.rarity_weights if weights is None else goal.rarity_weights * weights
    loss = functional.binary_cross_entropy_with_logits
    return loss(logits, goal.labels.float(), reduction="none", pos_weight=weights).sum(1)


def _hinges(logits: Tensor, is_given: Tensor, margin: float) -> Tensor:
    """A support vector machine's loss, for each label against the rest. It is zero for most, and so is its gradient."""
    return (margin - logits.where(is_given, -logits)).relu().square() / (2 * margin**2)


def _soft_hinges(logits: Tensor, yes: Tensor, no: Tensor, margin: float) -> Tensor:
    """(rows,): the same, where each label counts so much (rows, labels) as given, and so much as not."""
    return (yes * (margin - logits).relu().square() + no * (margin + logits).relu().square()).sum(1) / (2 * margin**2)


def _of_numbers(config: ModelConfig, logits: Tensor, goal: LossTargets, demand: ChannelLoss, channels: int) -> Tensor:
    targets = (goal.labels.float().view(logits.shape) - _offsets(config, logits)) / config.target_scale
    return (channels * logits.float() - targets).square().sum(1) / 2  # each channel gives its share of the sum


def _offsets(config: ModelConfig, logits: Tensor) -> Tensor | float:
    if config.target_offsets is None:
        return 0.0
    # A blocking copy would wait for the device. Under MPS, no other is safe.
    return torch.tensor(config.target_offsets, dtype=torch.float32).to(logits.device, non_blocking=not logits.is_mps)


_LOSSES: dict[str | None, Callable[[ModelConfig, Tensor, LossTargets, ChannelLoss, int], Tensor]] = {
    None: _of_classes,
    "single_label_classification": _of_classes,
    "multi_label_classification": _of_label_sets,
    "regression": _of_numbers,
}


def channel_loss(
    config: ModelConfig, channels: Sequence[Tensor], demands: Sequence[ChannelLoss], goal: LossTargets
) -> Tensor:
    """The sum of each channel's own loss. Under one joint loss, the faster learner would starve the other."""
    loss, pairs = _LOSSES[config.problem_type], zip(channels, demands, strict=True)
    losses = [loss(config, logits, goal, demand, len(channels)) for logits, demand in pairs]
    totals = [(each if goal.weights is None else each * goal.weights).sum() for each in losses]
    return sum(totals[1:], start=totals[0]) / max(len(goal.labels), 1)
