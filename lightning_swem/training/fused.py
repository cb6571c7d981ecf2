"""The tuned CPU route through an encoder: the kernels, as autograd functions over its own parameters.

With `row_gradients`, a table's gradient is a sparse tensor of the rows that the batch touched. Without, it is dense.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_swem.kernels import words
from lightning_swem.kernels.aggregation import aggregate
from lightning_swem.kernels.pooling import NO_NOISE, Noise, pool, pool_gradient
from lightning_swem.kernels.ragged import group_by_row
from lightning_swem.kernels.runtime import I32, I64
from lightning_swem.modeling.aggregation import Autoencoder
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.modeling.networks import Encoder
from lightning_swem.modeling.pooling import is_recording
from lightning_swem.training.eager import uncompiled
from lightning_swem.training.threads import run_split

_NOISE_STARTS = 1 << 14


def suits_kernels(table: Tensor) -> bool:
    # A trace would record the kernels' results as constants.
    return table.is_cpu and table.dtype == torch.float32 and table.is_contiguous() and not is_recording()


def encode(encoder: Encoder, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Tensor:
    """What `Encoder.encode` gives, by the kernels if they suit. The ids and offsets must have been checked."""
    if not suits_kernels(encoder.embed_tokens.weight):
        return encoder.encode(ids.long(), offsets.long())
    return _encode(encoder, ids, offsets, row_gradients)


@uncompiled  # it would try to compile the kernels' callers, NumPy and all
def _encode(encoder: Encoder, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Tensor:
    config, table = encoder.config, encoder.embed_tokens.weight
    if isinstance(encoder.composition, Autoencoder):
        return encoder.composition(*aggregates(encoder, ids, offsets))
    ids, offsets = whole_words(config, ids, offsets)
    tokens, bounds = arrays_of(ids, offsets)
    if encoder.projection is not None or encoder.composition is not None:
        groups = group_by_row(tokens, bounds, len(table))
        rows = torch.from_numpy(groups.rows)
        if encoder.projection is None:
            table = torch.nn.functional.embedding(rows, table, sparse=row_gradients)
        else:
            table = encoder.word_vectors(rows).float()
        tokens, row_gradients = groups.slots, False
    if encoder.composition is not None:  # its time goes into matrix products, which are torch's to make
        return encoder.compose(table, torch.from_numpy(tokens).long(), offsets.long())
    dropout = config.embedding_dropout if encoder.training else 0
    noise = dropout_noise(len(tokens), config.embedding_dim, dropout) if dropout else NO_NOISE
    if torch.is_grad_enabled() and table.requires_grad:
        return _Pool.apply(table, tokens, bounds, config.pooling, config.window, noise, row_gradients)
    arguments = (table.detach().numpy(), tokens, bounds, config.pooling, config.window)
    return torch.from_numpy(pool(*arguments, noise=noise, run=run_split)[0])


@uncompiled
def aggregates(encoder: Encoder, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """What `Encoder.aggregates` gives, by the kernel if that suits. The ids and offsets must have been checked."""
    table = encoder.embed_tokens.weight
    if not suits_kernels(table):
        return encoder.aggregates(ids.long(), offsets.long())
    ids, offsets = whole_words(encoder.config, ids, offsets)
    arrays = table.detach().numpy(), *arrays_of(ids, offsets), encoder.word_clusters.numpy(), encoder.codebook.numpy()
    means, counts = aggregate(*arrays, pooling=encoder.config.pooling, run=run_split)
    return torch.from_numpy(means), torch.from_numpy(counts)


def whole_words(config: ModelConfig, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """That of `modeling/words.py`, on a CPU."""
    if config.first_byte_id is None:
        return ids, offsets
    merged, bounds = words.whole_words(*arrays_of(ids, offsets), config.first_byte_id, config.unknown_id or 0)
    return torch.from_numpy(merged), torch.from_numpy(bounds)


def dropout_noise(tokens: int, width: int, dropout: float) -> Noise:
    """A fresh strip of dropout factors, and a random place in it for each token.

    A draw for every number of every token would take several times as long as the rest of the step.
    """
    values = torch.nn.functional.dropout(torch.ones(_NOISE_STARTS + width, dtype=torch.float32), dropout)
    return Noise(values.numpy(), torch.randint(_NOISE_STARTS, (tokens,), dtype=torch.int32).numpy())


def keep_freed_memory() -> None:
    """Have the allocator reuse a step's few megabytes of gradients, rather than fault them in afresh at each step.

    glibc keeps freed blocks up to the size of the largest (under 32 MB) that it has ever been handed back.
    """
    np.empty(31 << 20, np.uint8)


def arrays_of(ids: Tensor, offsets: Tensor) -> tuple[I32, I64]:
    return np.ascontiguousarray(ids.numpy(), np.int32), np.ascontiguousarray(offsets.numpy(), np.int64)


def table_gradient(rows: Tensor, values: Tensor, shape: torch.Size, row_gradients: bool) -> Tensor:
    """From distinct `rows` (rows,) in order, and their `values` (rows, width)."""
    if row_gradients:
        return torch.sparse_coo_tensor(rows[None], values, shape, is_coalesced=True, check_invariants=False)
    return values.new_zeros(shape).index_copy_(0, rows, values)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, table: Tensor, ids: I32, offsets: I64, pooling: str, window: int, noise: Noise, row_gradients: bool
    ) -> Tensor:
        options: dict[str, Any] = {"noise": noise, "run": run_split}
        pooled, winners = pool(table.detach().numpy(), ids, offsets, pooling, window, find_winners=True, **options)
        ctx.batch = (group_by_row(ids, offsets, len(table)), offsets.copy(), winners, pooling, window)
        ctx.options, ctx.shape, ctx.row_gradients = options, table.shape, row_gradients
        return torch.from_numpy(pooled)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values = pool_gradient(gradient.contiguous().numpy(), *ctx.batch, **ctx.options)
        rows = torch.from_numpy(ctx.batch[0].rows)
        return table_gradient(rows, torch.from_numpy(values), ctx.shape, ctx.row_gradients), *[None] * 6
