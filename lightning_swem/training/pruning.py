"""Supports `torch.nn.utils.prune`, which keeps a pruned NAME as the product of NAME_orig and NAME_mask."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

Module = TypeVar("Module", bound=nn.Module)


def _pruned_weights(model: nn.Module) -> list[tuple[nn.Module, str]]:
    """Return each pruned weight's layer and name."""
    if not prune.is_pruned(model):
        return []
    buffers = ((layer, name) for layer in model.modules() for name, _ in layer.named_buffers(recurse=False))
    return [(layer, name.removesuffix("_mask")) for layer, name in buffers if name.endswith("_mask")]


def apply_masks(model: nn.Module) -> bool:
    """Apply any masks, and return whether there are some. torch does so when a layer is called, which no table is."""
    weights = _pruned_weights(model)
    for layer, name in weights:
        setattr(layer, name, getattr(layer, f"{name}_orig") * getattr(layer, f"{name}_mask"))
    return bool(weights)


def original_parameters(model: nn.Module) -> dict[Tensor, Tensor]:
    """Map each pruned weight to the parameter that trains."""
    return {getattr(layer, name): getattr(layer, f"{name}_orig") for layer, name in _pruned_weights(model)}


def without_masks(model: Module) -> Module:
    """Return the model or, if it is pruned, a copy whose plain weights hold the zeros."""
    with torch.no_grad():  # a product that autograd tracks cannot be copied
        if not apply_masks(model):
            return model
    model = copy.deepcopy(model)
    for layer, name in _pruned_weights(model):
        prune.remove(layer, name)
    return model
