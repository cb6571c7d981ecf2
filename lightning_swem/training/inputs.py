"""The batches that our modules accept, checked and made ragged."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from lightning_swem.errors import InputError
from lightning_swem.modeling.pooling import unpad


def unpack(batch: Any) -> tuple[dict[str, Any], Tensor | None]:
    """The arguments for `forward`, and the labels, of a dict or an (input_ids, attention_mask, labels) tuple."""
    if isinstance(batch, Sequence) and len(batch) in (2, 3) and isinstance(batch[1], Tensor):
        if batch[1].dim() == 2:
            batch = dict(zip(("input_ids", "attention_mask", "labels"), batch, strict=False))
        else:
            raise InputError("The batch has no attention_mask, which alone marks the padding; add it after the ids.")
    if not isinstance(batch, Mapping) or "input_ids" not in batch:
        raise InputError("A batch must be a dict of input_ids, attention_mask and labels, or a tuple in that order.")
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask", "offsets") if name in batch}
    return inputs, batch.get("labels", batch.get("label"))


def to_ragged(
    input_ids: Tensor, attention_mask: Tensor | None, offsets: Tensor | None, vocab_size: int
) -> tuple[Tensor, Tensor]:
    """Flat ids (tokens,) and offsets (texts + 1,) that are safe to hand to the kernels, which check no bounds."""
    if offsets is None:
        input_ids, offsets = unpad(input_ids, attention_mask)
    elif input_ids.dim() != 1 or offsets.dim() != 1 or not len(offsets):
        raise InputError("With offsets (texts + 1,), input_ids must be flat (tokens,).")
    elif offsets[0] != 0 or offsets[-1] != len(input_ids) or (offsets.diff() < 0).any():
        raise InputError("offsets must rise from 0 to the number of input_ids.")
    if len(input_ids):
        lowest, highest = map(int, input_ids.aminmax())
        if lowest < 0 or highest >= vocab_size:
            raise InputError(f"The id {lowest if lowest < 0 else highest} is outside the vocabulary of {vocab_size:,}.")
    return input_ids, offsets
