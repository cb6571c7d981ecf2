"""Runs an encoder, or a bag over a hashed table, so that training costs only as much as the rows that a batch reads.

On a CPU that is by the kernels, joined to autograd. On another device it is in torch, as `devices.py` explains.
With `row_gradients`, a table's gradient is a sparse tensor of those rows. Without, it is dense.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_swem.kernels.aggregation import aggregate
from lightning_swem.kernels.ngrams import ngram_gradient, ngram_logits
from lightning_swem.kernels.pooling import NO_NOISE, Noise, pool, pool_gradient
from lightning_swem.kernels.ragged import distinct_rows, group_by_row
from lightning_swem.kernels.runtime import F32, I32, I64
from lightning_swem.kernels.words import whole_words
from lightning_swem.modeling.aggregation import Autoencoder
from lightning_swem.modeling.encoder import Encoder
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.modeling.ngrams import scale_bags
from lightning_swem.modeling.pooling import bag, is_recording
from lightning_swem.text.ragged import Ragged
from lightning_swem.training import devices
from lightning_swem.training.internals import uncompiled
from lightning_swem.training.threads import in_background, run_in_parallel

_NOISE_STARTS = 1 << 14  # places in the strip of dropout factors

Pending = Callable[[], Tensor]  # finishes work that may have started on another thread


def suits_kernels(table: Tensor) -> bool:
    # A trace would record the kernels' results as constants.
    return table.is_cpu and table.dtype == torch.float32 and table.is_contiguous() and not is_recording()


def keep_freed_memory() -> None:
    """Have the allocator reuse a step's few megabytes of gradients, rather than fault them in afresh at each step.

    glibc keeps freed blocks up to the size of the largest (under 32 MB) that it has ever been handed back.
    """
    np.empty(31 << 20, np.uint8)


def host_batch(config: ModelConfig, ids: Tensor, offsets: Tensor) -> tuple[Ragged, Ragged]:
    """Copy a batch for the kernels: as tokens with any byte fallback, and as words with one id for each."""
    tokens = Ragged(ids.cpu().numpy().astype(np.int32), offsets.cpu().numpy().astype(np.int64))
    if config.first_byte_id is None:
        return tokens, tokens
    return tokens, Ragged(*whole_words(tokens.ids, tokens.offsets, config.first_byte_id, config.unknown_id or 0))


class KernelOutput(torch.autograd.Function):
    """Joins a kernel's `output` to autograd. `backward` maps the output's gradient to that of its `source`."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, output: F32, backward: Callable[[F32], Tensor]) -> Tensor:
        ctx.source_gradient = backward
        return torch.from_numpy(output)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        return ctx.source_gradient(gradient.contiguous().numpy()), None, None


def table_gradient(table: Tensor, rows: I64, values: F32, row_gradients: bool) -> Tensor:
    """Make a table's gradient from distinct `rows` (rows,) in order, and their `values` (rows, width)."""
    parts = torch.from_numpy(rows), torch.from_numpy(values)
    if row_gradients:
        return devices.sparse_gradient(*parts, table.shape, is_coalesced=True)
    return table.new_zeros(table.shape).index_copy_(0, *parts)


def _needs_gradient(table: Tensor) -> bool:
    return torch.is_grad_enabled() and table.requires_grad


def begin_bag(table: Tensor, rows: I32, offsets: I64, row_gradients: bool) -> Pending:
    """Start to sum each text's `rows` of a hashed table, as `HashedChannel.sum_rows` does, into (texts, width)."""
    if not suits_kernels(table):
        touched, slots, bounds = devices.send_indices(table.device, *devices.touched_rows(rows, len(table)), offsets)
        return lambda: scale_bags(bag(devices.gather(table, touched), slots, bounds, "sum"), bounds.diff())
    sums = in_background(partial(ngram_logits, table.detach().numpy(), rows, offsets), len(rows))
    find_slots = in_background(partial(distinct_rows, rows, len(table)), len(rows) if _needs_gradient(table) else 0)

    def backward(gradient: F32) -> Tensor:
        touched, slots = find_slots()
        return table_gradient(table, touched, ngram_gradient(gradient, slots, offsets, len(touched)), row_gradients)

    return lambda: KernelOutput.apply(table, sums(), backward)


def encode(encoder: Encoder, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Tensor:
    """Return what `Encoder.encode` does, by the kernels if they suit. The ids and offsets must have been checked."""
    if suits_kernels(encoder.embed_tokens.weight):
        return _encode(encoder, ids, offsets, row_gradients)
    return encoder.encode(ids.long(), offsets.long())


@uncompiled  # it would try to compile the kernels' callers, NumPy and all
def _encode(encoder: Encoder, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Tensor:
    _, words = host_batch(encoder.config, ids, offsets)
    return encode_words(encoder, words, row_gradients)


def encode_words(encoder: Encoder, words: Ragged, row_gradients: bool) -> Tensor:
    """Return the vectors (texts, pooled_dim) of a batch on the host, on whichever device the encoder is."""
    config = encoder.config
    table = encoder.embed_tokens.weight
    ids = words.ids
    offsets = words.offsets
    if isinstance(encoder.composition, Autoencoder):
        return encoder.composition(*aggregates(encoder, *devices.send_indices(table.device, ids, offsets)))

    # A CNN's or an LSTM's time goes into matrix products, which are torch's to make.
    in_torch = encoder.composition is not None or not suits_kernels(table)
    if in_torch or config.has_projection:  # go on with a small table of the batch's words
        touched, ids = devices.touched_rows(ids, len(table))
        (rows,) = devices.send_indices(table.device, touched)
        vectors = encoder.word_vectors(rows) if config.has_projection else devices.gather(table, rows, row_gradients)
        table = vectors.to(table.dtype)
        row_gradients = False
    if in_torch:
        return encoder.compose(table, *devices.send_indices(table.device, ids, offsets))

    dropout = config.embedding_dropout if encoder.training else 0
    noise = dropout_noise(len(ids), config.embedding_dim, dropout) if dropout else NO_NOISE
    settings = (config.pooling, config.window, noise, run_in_parallel)
    pooled, argmax = pool(table.detach().numpy(), ids, offsets, *settings, wants_argmax=_needs_gradient(table))

    def backward(gradient: F32) -> Tensor:
        groups = group_by_row(ids, offsets, len(table))
        values = pool_gradient(gradient, groups, offsets, argmax, *settings)
        return table_gradient(table, groups.rows, values, row_gradients)

    return KernelOutput.apply(table, pooled, backward)


@uncompiled
def aggregates(encoder: Encoder, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return what `Encoder.aggregates` does, by the kernel if it suits. The ids and offsets must have been checked."""
    table = encoder.embed_tokens.weight.detach()
    if not suits_kernels(table):
        return encoder.aggregates(ids.long(), offsets.long())
    _, words = host_batch(encoder.config, ids, offsets)
    codebook = encoder.word_clusters.numpy(), encoder.codebook.numpy()
    means, counts = aggregate(
        table.numpy(), words.ids, words.offsets, *codebook, encoder.config.pooling, run_in_parallel
    )
    return torch.from_numpy(means), torch.from_numpy(counts)


def dropout_noise(tokens: int, width: int, dropout: float) -> Noise:
    """Draw a strip of dropout factors, and a random place in it for each token.

    A draw for every dimension of every token would take several times as long as the rest of the step.
    """
    values = torch.nn.functional.dropout(torch.ones(_NOISE_STARTS + width, dtype=torch.float32), dropout)
    return Noise(values.numpy(), torch.randint(_NOISE_STARTS, (tokens,), dtype=torch.int32).numpy())
