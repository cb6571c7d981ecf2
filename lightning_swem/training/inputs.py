"""The batches that our modules accept, checked and made ragged."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.modeling.pairs import unpad_pairs
from lightning_swem.modeling.pooling import is_recording, unpad
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import devices
from lightning_swem.training.batches import origin_of
from lightning_swem.training.internals import times_changed, uncompiled

Texts = Mapping[str, Any]  # the arguments of `forward`: tensors, or None
_SENT_FROM = WeakTensorKeyDictionary()  # for a tensor on a device, the host's, and its own `times_changed` on arrival


def to_device(batch: object, device: torch.device) -> object:
    """Send a training batch to an accelerator, in such a way that `on_host` can still find it."""

    def send(tensor: Tensor) -> Tensor:
        moved = devices.send(tensor, device)
        changes = times_changed(moved)
        if moved is not tensor and changes is not None:
            _SENT_FROM[moved] = tensor, changes
        return moved

    return _with_each_tensor(batch, send) if device.type in devices.ACCELERATORS else batch


@uncompiled
def on_host(batch: object) -> object:
    """Return the batch as it was before `to_device`, which can be read without a wait, unless a hook has changed it."""
    if not isinstance(batch, dict | list | tuple):
        return batch
    for tensor in batch.values() if isinstance(batch, dict) else batch:
        if isinstance(tensor, Tensor) and (tensor not in _SENT_FROM or _SENT_FROM[tensor][1] != times_changed(tensor)):
            return batch
    return _with_each_tensor(batch, lambda tensor: _SENT_FROM[tensor][0])


def _with_each_tensor(batch: Any, change: Callable[[Tensor], Tensor]) -> object:
    """Map the tensors of a plain dict, list or tuple. Any other batch is left as it is."""
    if type(batch) is dict:
        return {name: change(part) if isinstance(part, Tensor) else part for name, part in batch.items()}
    if type(batch) in (list, tuple):
        return type(batch)(change(part) if isinstance(part, Tensor) else part for part in batch)
    return batch


def column(batch: object, name: str) -> Any:
    return batch.get(name) if isinstance(batch, Mapping) else None


def unpack(
    batch: object, tokenizer: Tokenizer | None, classes: list[Label] | None, paired: bool
) -> tuple[Texts, Tensor | None]:
    """Return the arguments for `forward`, and the labels, of a dict or an (input_ids, attention_mask, labels) tuple."""
    if isinstance(column(batch, "tokenizer"), str):
        for name, ours in origin_of(tokenizer, classes, paired).items():
            if column(batch, name) not in (None, ours):
                advice = "give the Trainer the TextDataModule itself, rather than its dataloader"
                raise InputError(f"The batch was not made with this module's {name}; {advice}.")
    if paired and not isinstance(batch, Mapping):
        raise InputError("A batch of pairs must be a dict of input_ids, attention_mask, token_type_ids and labels.")
    if isinstance(batch, Sequence) and len(batch) in (2, 3) and isinstance(batch[1], Tensor):
        if batch[1].dim() != 2:
            raise InputError("The batch has no attention_mask, which alone marks the padding; add it after the ids.")
        batch = dict(zip(("input_ids", "attention_mask", "labels"), batch, strict=False))
    if not isinstance(batch, Mapping) or "input_ids" not in batch:
        raise InputError("A batch must be a dict of input_ids, attention_mask and labels, or a tuple in that order.")
    names = ["input_ids", "attention_mask", "offsets"]
    if paired:
        names.append("token_type_ids")
    inputs = {name: batch[name] for name in names if name in batch}
    labels = batch.get("labels", batch.get("label"))
    return inputs, labels if isinstance(labels, Tensor) else None


def ragged(texts: Texts, paired: bool, vocab_size: int) -> tuple[Tensor, Tensor]:
    """Return flat ids (tokens,) and offsets (texts + 1,) that are safe for the kernels, which check no bounds.

    A pair becomes two texts.
    """
    input_ids = texts["input_ids"]
    attention_mask = texts.get("attention_mask")
    offsets = texts.get("offsets")
    if paired and offsets is None:
        if texts.get("token_type_ids") is None:
            raise InputError("Padded pairs need token_type_ids: 0 on the first text's tokens, 1 on the second's.")
        input_ids, offsets = unpad_pairs(input_ids, attention_mask, texts["token_type_ids"])
    elif paired and offsets is not None and offsets.numel() % 2 == 0:
        raise InputError("For pairs, offsets must be (2 * pairs + 1,): each text is followed by its pair.")
    if is_recording():  # which uses no kernel
        return unpad(input_ids, attention_mask) if offsets is None else (input_ids, offsets)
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
