"""What a module's task asks of it: the form of its labels, and where its logits start."""

from typing import Any

import numpy as np
from torch import Tensor

from lightning_swem.base.errors import InputError
from lightning_swem.data.splits import Targets


def starting_point(task: str, targets: Targets, rows: int) -> dict[str, Any]:
    """The config's values that let a channel learn only what a text adds to the prior. The n-grams have no bias."""
    if task == "regression":
        numbers = np.asarray(targets.values, float)
        return {"target_offsets": [float(numbers.mean())], "target_scale": float(numbers.std()) or 1.0}
    counts = targets.counts()
    return {"target_offsets": np.log((counts + 1) / (rows - counts + 1)).round(4).tolist()}


def checked_labels(labels: Any, task: str, classes: int, unseen: int = 0) -> Tensor:
    """A batch's. So many `unseen` labels, which the model lacks, follow the classes."""
    is_tensor = isinstance(labels, Tensor)
    if task == "regression":
        if not is_tensor or labels.shape[1:] not in ((), (1,)) or not labels.isfinite().all():
            raise InputError("The batch needs labels: a tensor with one finite number for each text.")
        return labels.float()
    if task == "multi-label":
        if not is_tensor or labels.shape[1:] != (classes + unseen,) or ((labels < 0) | (labels > 1)).any():
            raise InputError(f"The batch needs labels: a tensor of zeros and ones, of the shape (texts, {classes}).")
        return labels.float()
    if not is_tensor or labels.dim() != 1 or labels.is_floating_point():
        raise InputError("The batch needs labels: an integer tensor with one class index for each text.")
    if len(labels) and not 0 <= labels.min() <= labels.max() < classes + unseen:
        raise InputError(f"The labels must be class indices from 0 to {classes - 1}, not {labels.unique().tolist()}.")
    return labels.long()
