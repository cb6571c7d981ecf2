"""Handles pairs of texts. In a ragged batch of pairs, pair `i` is the texts `2 * i` and `2 * i + 1`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .model_config import PAIR_FEATURES
from .pooling import unpad


def unpad_pairs(
    input_ids: Tensor, attention_mask: Tensor | None, token_type_ids: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Turn padded (pairs, length) ids, typed 0 or 1 by their side, into flat ids and offsets (2 * pairs + 1,)."""
    shapes = [tensor.shape for tensor in (attention_mask, token_type_ids) if tensor is not None]
    if token_type_ids is None or input_ids.dim() != 2 or any(shape != input_ids.shape for shape in shapes):
        raise ValueError("A pair model needs input_ids (pairs, length), and token_type_ids of the same shape.")
    sides = torch.stack([token_type_ids == 0, token_type_ids != 0], dim=1)  # (pairs, 2, length)
    if attention_mask is not None:
        sides = sides & (attention_mask != 0)[:, None]
    return unpad(input_ids.repeat_interleave(2, dim=0), sides.flatten(0, 1))


def combine_pairs(vectors: Tensor, features: Sequence[str] | None) -> Tensor:
    """Turn the texts' vectors (2 * pairs, width) into (pairs, features * width). Single texts have no `features`."""
    if not features:
        return vectors
    u = vectors[0::2]
    v = vectors[1::2]
    return torch.cat([PAIR_FEATURES[name](u, v) for name in features], dim=1)
