"""Pooling over ragged batches: text `i` is `ids[offsets[i]:offsets[i + 1]]`, so padding never enters.

"aver", "max" and "concat" are section 3.1 of the SWEM paper. "hier" is from its ACL 2018 version.
"""

import torch
from torch import Tensor
from torch.nn import functional

_MAX = 2  # `torch.embedding_bag`'s number for that mode


def is_recording() -> bool:
    """Whether a trace or an export is under way. Its graph must hold for inputs of any size and content."""
    return torch.jit.is_tracing() or torch.compiler.is_exporting()


def unpad(input_ids: Tensor, attention_mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Padded (texts, length) ids as flat ids (tokens,) and offsets (texts + 1,). The mask alone marks padding."""
    if input_ids.dim() != 2 or (attention_mask is not None and attention_mask.shape != input_ids.shape):
        raise ValueError("input_ids must be (texts, length), and attention_mask must have the same shape.")
    keep = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask != 0
    # An empty text reaches us as a float tensor.
    return input_ids[keep].long(), functional.pad(keep.sum(1).cumsum(0), (1, 0))


def pool(table: Tensor, ids: Tensor, offsets: Tensor, pooling: str, window: int) -> Tensor:
    """(texts, width), or twice as wide under "concat", from a `table` (rows, width).

    An empty text gives zeros. Under a maximum, the first of tied words or runs takes the gradient.
    """
    if pooling == "aver":
        return bag(table, ids, offsets, "mean")
    if pooling == "max":
        return bag(table, ids, offsets, "max")
    if pooling == "concat":
        return torch.cat([bag(table, ids, offsets, "mean"), bag(table, ids, offsets, "max")], dim=1)
    if pooling == "hier":
        return _max_of_run_means(table, ids, offsets, window)
    raise ValueError(f"pooling must be aver, max, concat or hier, not {pooling!r}.")


def bag(table: Tensor, ids: Tensor, offsets: Tensor, mode: str) -> Tensor:
    """The "sum", "mean" or "max" of each text's rows."""
    if mode == "max" and table.requires_grad and torch.is_grad_enabled() and _lacks_max_backward(table):
        # So it only finds the winners (texts, width), and `gather` has the gradient. An empty text gets a row of zeros.
        winners = torch.embedding_bag(table.detach(), ids, offsets, False, _MAX, False, None, True)[3]
        return functional.pad(table, (0, 0, 0, 1)).gather(0, winners.where(offsets.diff()[:, None] > 0, table.shape[0]))
    return functional.embedding_bag(ids, table, offsets, mode=mode, include_last_offset=True)


def _lacks_max_backward(table: Tensor) -> bool:
    """Where `embedding_bag` has none on CUDA. All devices go round it alike."""
    return table.dtype == torch.bfloat16 or torch.are_deterministic_algorithms_enabled()


def _max_of_run_means(table: Tensor, ids: Tensor, offsets: Tensor, window: int) -> Tensor:
    lengths = offsets.diff()  # (texts,)
    sizes = lengths.clamp(max=window)  # a text shorter than the window is one run
    counts = torch.where(lengths > 0, lengths - sizes + 1, 0)
    run_offsets = functional.pad(counts.cumsum(0), (1, 0))  # (texts + 1,)

    texts = torch.repeat_interleave(counts)  # (runs,)
    runs = torch.arange(texts.shape[0], device=ids.device)
    steps = torch.arange(window, device=ids.device)
    positions = (runs - run_offsets[texts] + offsets[texts])[:, None] + steps  # (runs, window)
    members = ids[positions[steps < sizes[texts, None]]]
    means = bag(table, members, functional.pad(sizes[texts].cumsum(0), (1, 0)), "mean")  # (runs, width)
    return bag(means, runs, run_offsets, "max")
