"""Defines the loss of each task. These are in torch and travel with the model; the rest of a task is in `tasks/`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .model_config import ModelConfig


@dataclass(frozen=True)
class LossTargets:
    """A batch's labels, and their weights."""

    labels: Tensor  # class indices (rows,); each label's probability (rows, labels); or numbers (rows,)
    weights: Tensor | None = None  # each row's (rows,), which should average 1 over the data
    class_weights: Tensor | None = None  # (labels,); under multi-label, they weigh the rows that have that label
    rarity_weights: Tensor | None = None  # the task's own, likewise; a hinge loss learns a rare label without them


class ChannelLoss(NamedTuple):
    """The form of a channel's loss. `Channel` explains the fields."""

    margin: float = 0.0
    is_hinged: bool = False


def channel_loss(
    config: ModelConfig, channels: Sequence[Tensor], forms: Sequence[ChannelLoss], targets: LossTargets
) -> Tensor:
    """Return the sum of each channel's own loss. Under one joint loss, the faster learner would starve the other."""
    labels = targets.labels
    totals = []
    for logits, form in zip(channels, forms, strict=True):
        if config.ancestors and form.is_hinged:
            logits, ancestor_logits = logits.tensor_split([config.num_labels], 1)
        if config.problem_type == "regression":
            numbers = (labels.float().view(logits.shape) - _target_offsets(config, logits)) / config.target_scale
            losses = (len(channels) * logits.float() - numbers).square().sum(1) / 2  # each gives its share of the sum
        elif config.problem_type == "multi_label_classification":
            losses = _multi_label_losses(logits.float() + _target_offsets(config, logits), targets, *form)
        elif labels.dim() == 2 and labels.is_floating_point():
            losses = _soft_label_losses(logits.float(), targets, *form)
        else:
            losses = _class_losses(logits, targets, *form)
        if config.ancestors and form.is_hinged:
            losses = losses + _ancestor_losses(ancestor_logits.float(), config.ancestors, targets, form.margin)
        totals.append((losses if targets.weights is None else losses * targets.weights).sum())
    return sum(totals[1:], start=totals[0]) / max(len(labels), 1)


def _class_losses(logits: Tensor, targets: LossTargets, margin: float, is_hinged: bool) -> Tensor:
    """Return each row's loss (rows,) for class indices."""
    labels = targets.labels
    if margin:  # which a hinge loss always has
        is_true = torch.arange(logits.shape[1], device=labels.device) == labels[:, None]
        logits = logits.where(is_true, -logits) if is_hinged else logits - margin * is_true
    losses = _hinge(logits, margin).sum(1) if is_hinged else functional.cross_entropy(logits, labels, reduction="none")
    return losses if targets.class_weights is None else losses * targets.class_weights[labels]


def _soft_label_losses(logits: Tensor, targets: LossTargets, margin: float, is_hinged: bool) -> Tensor:
    """Return each row's expected loss (rows,), if its class is drawn by the soft labels."""
    positives = targets.labels if targets.class_weights is None else targets.labels * targets.class_weights
    if is_hinged:
        return _soft_hinge(logits, positives, positives.sum(1, keepdim=True) - positives, margin)
    return -(positives * (logits - margin * targets.labels).log_softmax(1)).sum(1)


def _multi_label_losses(logits: Tensor, targets: LossTargets, margin: float, is_hinged: bool) -> Tensor:
    labels = targets.labels.float()
    weights = targets.class_weights
    if is_hinged:
        return _soft_hinge(logits, labels if weights is None else labels * weights, 1 - labels, margin)
    if targets.rarity_weights is not None:
        weights = targets.rarity_weights if weights is None else targets.rarity_weights * weights
    return functional.binary_cross_entropy_with_logits(logits, labels, reduction="none", pos_weight=weights).sum(1)


def _ancestor_losses(logits: Tensor, ancestors: list[list[int]], targets: LossTargets, margin: float) -> Tensor:
    """Return each row's hinge loss (rows,) for the ancestors, whose bias is the negative margin."""
    nodes = _on_device(torch.tensor(ancestors), logits)  # (labels, levels)
    shares = targets.labels
    if shares.dim() == 1:
        shares = torch.arange(len(nodes), device=shares.device) == shares[:, None]
    shares = shares.float() if targets.class_weights is None else shares * targets.class_weights
    positives = torch.zeros_like(logits).index_add(1, nodes.flatten(), shares.repeat_interleave(nodes.shape[1], 1))
    return _soft_hinge(logits - margin, positives, shares.sum(1, keepdim=True) - positives, margin)


def _hinge(scores: Tensor, margin: float) -> Tensor:
    """Return the squared hinge loss of a one-vs-rest SVM. It is zero for most labels, and so is its gradient."""
    return (margin - scores).relu().square() / (2 * margin**2)


def _soft_hinge(logits: Tensor, positives: Tensor, negatives: Tensor, margin: float) -> Tensor:
    """Return each row's hinge loss (rows,), where each label has a weight (rows, labels) as true and one as false."""
    losses = positives * (margin - logits).relu().square() + negatives * (margin + logits).relu().square()
    return losses.sum(1) / (2 * margin**2)


def _target_offsets(config: ModelConfig, logits: Tensor) -> Tensor | float:
    if config.target_offsets is None:
        return 0.0
    return _on_device(torch.tensor(config.target_offsets, dtype=torch.float32), logits)


def _on_device(tensor: Tensor, like: Tensor) -> Tensor:
    """A blocking copy would wait for the device. Under MPS, no other is safe."""
    return tensor.to(like.device, non_blocking=not like.is_mps)
