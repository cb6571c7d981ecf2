"""Pools over ragged batches: text `i` is `ids[offsets[i]:offsets[i + 1]]`, so padding never enters.

"aver", "max" and "concat" are section 3.1 of the SWEM paper. "hier" is from its ACL 2018 version.
"""

import torch
from torch import Tensor
from torch.nn import functional

_MAX_MODE = 2  # `torch.embedding_bag`'s number for that mode


def is_recording() -> bool:
    """Return whether a trace or an export is under way. Its graph must hold for inputs of any size and content."""
    return torch.jit.is_tracing() or torch.compiler.is_exporting()


def indices_of(values: Tensor) -> Tensor:
    """Number the rows of a tensor."""
    return torch.arange(values.shape[0], device=values.device)


def to_offsets(lengths: Tensor) -> Tensor:
    """Return the offsets (items + 1,) of items with these lengths."""
    return functional.pad(lengths.cumsum(0), (1, 0))


def with_zero_row(table: Tensor) -> Tensor:
    return functional.pad(table, (0, 0, 0, 1))


def expand_ranges(starts: Tensor, stops: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Return, for every number in these ranges, its range's index and the number. A known `total` saves a GPU sync."""
    lengths = stops - starts
    owners = torch.repeat_interleave(lengths, output_size=total)
    return owners, indices_of(owners) + (stops - lengths.cumsum(0))[owners]


def sliding_windows(offsets: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the windows' token positions (windows, width), which of those are inside their text, and its offsets.

    A text that is shorter than `width` is one window, unless it is empty.
    """
    lengths = offsets.diff()
    counts = torch.where(lengths > 0, (lengths - width + 1).clamp(min=1), 0)
    texts, starts = expand_ranges(offsets[:-1], offsets[:-1] + counts)
    positions = starts[:, None] + torch.arange(width, device=offsets.device)
    return positions, positions < offsets[texts + 1, None], to_offsets(counts)


def unpad(input_ids: Tensor, attention_mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Turn padded (texts, length) ids into flat ids (tokens,) and offsets (texts + 1,). Only the mask marks padding."""
    if input_ids.dim() != 2 or (attention_mask is not None and attention_mask.shape != input_ids.shape):
        raise ValueError("input_ids must be (texts, length), and attention_mask must have the same shape.")
    keep = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask != 0
    return input_ids[keep].long(), to_offsets(keep.sum(1))  # an empty text reaches us as a float tensor


def pool(table: Tensor, ids: Tensor, offsets: Tensor, pooling: str, window: int) -> Tensor:
    """Pool a `table` (rows, width) into (texts, width), or twice as wide under "concat".

    An empty text gives zeros. Under a maximum, the first of tied words or windows takes the gradient.
    """
    if pooling == "aver":
        return bag(table, ids, offsets, "mean")
    if pooling == "max":
        return bag(table, ids, offsets, "max")
    if pooling == "concat":
        return torch.cat([bag(table, ids, offsets, "mean"), bag(table, ids, offsets, "max")], dim=1)
    if pooling == "hier":
        positions, is_inside, window_offsets = sliding_windows(offsets, window)
        means = bag(table, ids[positions[is_inside]], to_offsets(is_inside.sum(1)), "mean")  # (windows, width)
        return bag(means, indices_of(means), window_offsets, "max")
    raise ValueError(f"pooling must be aver, max, concat or hier, not {pooling!r}.")


def bag(table: Tensor, ids: Tensor, offsets: Tensor, mode: str) -> Tensor:
    """Return the "sum", "mean" or "max" of each text's rows."""
    if mode == "max" and table.requires_grad and torch.is_grad_enabled() and _lacks_max_backward(table):
        # So it only finds the argmax (texts, width), and `gather` has the gradient. An empty text gets a row of zeros.
        argmax = torch.embedding_bag(table.detach(), ids, offsets, False, _MAX_MODE, False, None, True)[3]
        return with_zero_row(table).gather(0, argmax.where(offsets.diff()[:, None] > 0, table.shape[0]))
    return functional.embedding_bag(ids, table, offsets, mode=mode, include_last_offset=True)


def reduce_segments(values: Tensor, offsets: Tensor, mode: str) -> Tensor:
    """Apply `bag` to consecutive rows of `values` (items, width), which may be empty."""
    return bag(with_zero_row(values), indices_of(values), offsets, mode)


def _lacks_max_backward(table: Tensor) -> bool:
    """Return whether `embedding_bag` has no backward pass for this on CUDA. All devices avoid it alike."""
    return table.dtype == torch.bfloat16 or torch.are_deterministic_algorithms_enabled()
