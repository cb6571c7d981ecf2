"""Models under `torch.nn.utils.prune`, which keeps a pruned NAME as the product of NAME_orig and NAME_mask."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import prune


def _pruned(model: nn.Module) -> list[tuple[nn.Module, str]]:
    if not prune.is_pruned(model):
        return []
    buffers = ((part, name) for part in model.modules() for name, _ in part.named_buffers(recurse=False))
    return [(part, name.removesuffix("_mask")) for part, name in buffers if name.endswith("_mask")]


def apply_masks(model: nn.Module) -> bool:
    """Returns whether it has any. torch applies one when its layer is called, but we read tables without a call."""
    for part, name in (pruned := _pruned(model)):
        setattr(part, name, getattr(part, f"{name}_orig") * getattr(part, f"{name}_mask"))
    return bool(pruned)


def parameters_behind(model: nn.Module) -> dict[Tensor, Tensor]:
    """For each pruned weight, the parameter that trains."""
    return {getattr(part, name): getattr(part, f"{name}_orig") for part, name in _pruned(model)}


def without_masks(model: Any) -> Any:
    """The model or, if it is pruned, a copy whose plain weights hold the zeros."""
    with torch.no_grad():  # a product that autograd tracks cannot be copied
        if not apply_masks(model):
            return model
    for part, name in _pruned(model := copy.deepcopy(model)):
        prune.remove(part, name)
    return model
