"""Matching two texts. In a ragged batch of pairs, pair `i` is the texts `2 * i` and `2 * i + 1`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .model_config import PAIR_FEATURES
from .pooling import unpad


def unpad_pairs(
    input_ids: Tensor, attention_mask: Tensor | None, token_type_ids: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Padded (pairs, length) ids, typed 0 or 1 by their side, as flat ids (tokens,) and offsets (2 * pairs + 1,)."""
    differ = any(tensor.shape != input_ids.shape for tensor in (attention_mask, token_type_ids) if tensor is not None)
    if token_type_ids is None or input_ids.dim() != 2 or differ:
        raise ValueError("A pair model needs input_ids (pairs, length), and token_type_ids of the same shape.")
    sides = torch.stack([token_type_ids == 0, token_type_ids != 0], dim=1)  # (pairs, 2, length)
    if attention_mask is not None:
        sides = sides & (attention_mask != 0)[:, None]
    return unpad(input_ids.repeat_interleave(2, dim=0), sides.flatten(0, 1))


def match(vectors: Tensor, features: Sequence[str] | None) -> Tensor:
    """(pairs, features * width) from the texts' vectors (2 * pairs, width). Without `features`, they are no pairs."""
    if not features:
        return vectors
    u, v = vectors[0::2], vectors[1::2]
    return torch.cat([PAIR_FEATURES[name](u, v) for name in features], dim=1)
