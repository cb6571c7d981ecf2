"""A saved model's head, as plain layers."""

from typing import Any

import numpy as np

from lightning_swem.serving.decisions import per_label
from lightning_swem.serving.weights import Layer, Weights


def head_layers(config: dict[str, Any], weights: Weights, features: int, labels: int) -> list[Layer]:
    """A ReLU stands between any two. The head's standardising is folded into the first."""
    width, count = config["head_width"], int(config.get("head_layers", 1))
    deeper = [weights.layer(f"head.deeper.{index}", width, width) for index in range(count - 1 if width else 0)]
    hidden = [weights.layer("head.hidden", features, width), *deeper] if width else []
    (weight, bias), *later = [*hidden, weights.layer("head.output", width or features, labels)]
    if config.get("standardised"):
        weight = weight * weights.array("head.scale", features)
        bias = bias - (weight * weights.array("head.shift", features)).sum(1, dtype=float).astype(np.float32)
    return [(weight, bias), *later]


def channel_scales(config: dict[str, Any]) -> np.ndarray:
    """(2,) float32: what the head's logits and the n-grams' are multiplied by, calibration included."""
    scale = float(config.get("logit_scale", 1))
    if not 0 < scale < np.finfo(np.float32).max:
        raise ValueError("its logit_scale must be a positive number")
    return per_label(config, "channel_weights", 2, 1) * np.float32(scale)


def logit_damping(config: dict[str, Any]) -> float:
    damping = float(config.get("logit_damping") or 0)
    if not 0 <= damping < np.finfo(np.float32).max:
        raise ValueError("its logit_damping must be a positive number")
    return damping
