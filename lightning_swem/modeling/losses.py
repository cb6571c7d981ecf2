"""From each channel's logits to the loss."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .configuration_swem import SWEMConfig


def channel_loss(
    config: SWEMConfig,
    channels: Sequence[Tensor],
    labels: Tensor,
    weights: Tensor | None = None,
    class_weights: Tensor | None = None,
) -> Tensor:
    """The sum of each channel's own loss. Under one joint loss, the faster learner would starve the other.

    Args:
        labels: Class indices (rows,); under multi-label, zeros and ones (rows, labels); or numbers (rows,).
        weights: Each row's (rows,). They should average 1 over the data.
        class_weights: Each class's (labels,). Under multi-label, they weigh the rows that have that label.
    """
    offsets = 0.0 if config.target_offsets is None else channels[0].float().new_tensor(config.target_offsets)
    if config.problem_type == "regression":
        # Each channel is trained to give its share of the sum.
        targets = (labels.float().view(len(labels), channels[0].shape[1]) - offsets) / config.target_scale
        losses = [(len(channels) * logits.float() - targets).square().sum(1) / 2 for logits in channels]
    elif config.problem_type == "multi_label_classification":
        loss, marks = functional.binary_cross_entropy_with_logits, labels.float()
        losses = [
            loss(logits.float() + offsets, marks, reduction="none", pos_weight=class_weights).sum(1)
            for logits in channels
        ]
    else:
        reduction = "sum" if weights is None and class_weights is None else "none"
        if config.ngram_margin and len(channels) > 1:
            classes = torch.arange(channels[1].shape[1], device=labels.device)
            channels = [channels[0], channels[1] - config.ngram_margin * (classes == labels[:, None])]
        losses = [functional.cross_entropy(logits, labels, reduction=reduction) for logits in channels]
        if class_weights is not None:
            weights = class_weights[labels] * (1 if weights is None else weights)
    total = sum(losses[1:], start=losses[0])
    return (total if weights is None else total * weights).sum() / max(len(labels), 1)
