"""Training a hashed table of logits, as the n-gram and overlap channels have.

Each text sums some `rows` of the table, and divides by the root of their number. `offsets` say which are whose.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_swem.kernels.ngrams import ngram_gradient, ngram_logits
from lightning_swem.kernels.ragged import distinct_rows
from lightning_swem.kernels.runtime import I32, I64
from lightning_swem.modeling.ngrams import by_root
from lightning_swem.modeling.pooling import bag
from lightning_swem.training import devices
from lightning_swem.training.fused import table_gradient
from lightning_swem.training.threads import beside


def begin_sums(table: Tensor, rows: I32, offsets: I64, row_gradients: bool) -> Callable[[], Tensor]:
    """Start the kernels beside the other channels' work. Returns what gives the sums (texts, width)."""
    weights, learns = table.detach().numpy(), torch.is_grad_enabled() and table.requires_grad
    sums = beside(partial(ngram_logits, weights, rows, offsets), len(rows))
    touched = beside(partial(distinct_rows, rows, len(weights)), len(rows)) if learns else None
    return lambda: _Sums.apply(table, sums(), offsets, touched, row_gradients)


def sums_on_device(table: Tensor, rows: I32, offsets: I64) -> Tensor:
    distinct, slots, bounds = devices.send_indices(table.device, *devices.touched(rows, len(table)), offsets)
    return by_root(bag(devices.gather(table, distinct), slots, bounds, "sum"), bounds.diff())


def carry_over(old: Any, new: Any) -> None:
    """From a channel to its twin with more labels. A pair's sides lie side by side, and runs keep their rows."""
    before, after = (channel.weight.detach().unflatten(1, (-1, channel.labels)) for channel in (old, new))
    after.zero_()[..., : old.labels] = before


class _Sums(torch.autograd.Function):
    """Gives sums that are already computed their gradient."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, sums: np.ndarray, offsets: I64, touched: Any, row_gradients: bool) -> Tensor:
        ctx.offsets, ctx.touched, ctx.shape, ctx.row_gradients = offsets, touched, table.shape, row_gradients
        return torch.from_numpy(sums)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, slots = ctx.touched()
        values = torch.from_numpy(ngram_gradient(gradient.contiguous().numpy(), slots, ctx.offsets, len(rows)))
        return table_gradient(torch.from_numpy(rows), values, ctx.shape, ctx.row_gradients), *[None] * 4
