"""Defines the LSTM of the SWEM paper's section 3.2, over ragged batches."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from .pooling import bag, expand_ranges, with_zero_row

# On a CPU, torch's backward pass over a packed sequence costs its tokens times its steps. Read in short chunks, a batch
# of reviews trains about ten times as fast. That is also why each direction has its own `nn.LSTM`.
_CHUNK_STEPS = 8


class Recurrence(nn.Module):
    """Gives each direction's "last" state, or the "mean" of its states. An empty text gives zeros."""

    def __init__(self, embedding_dim: int, state_dim: int, bidirectional: bool, pooling: str) -> None:
        super().__init__()
        self.pooling = pooling
        self.directions = nn.ModuleList(nn.LSTM(embedding_dim, state_dim) for _ in range(2 if bidirectional else 1))

    def forward(self, vectors: Tensor, offsets: Tensor) -> Tensor:
        """Return (texts, pooled_dim) for the words' vectors (tokens, embedding_dim) and offsets (texts + 1,)."""
        if torch.jit.is_tracing():
            raise ValueError("A trace would keep the LSTM to the lengths of its example; use torch.export.")
        vectors = with_zero_row(vectors)
        if torch.compiler.is_exporting():
            return torch.cat([self._loop(vectors, offsets, index) for index in range(len(self.directions))], dim=1)
        # The zero row is an extra text. It gives every weight a gradient, as DDP needs, even if the others are empty.
        offsets = torch.cat([offsets, offsets[-1:] + 1])
        lengths = offsets.diff()
        # Packed, the tokens are ordered by step, and within a step from the longest text to the shortest.
        batch_sizes = len(lengths) - lengths.bincount().cumsum(0)[:-1]  # (steps,)
        steps, ranks = expand_ranges(torch.zeros_like(batch_sizes), batch_sizes)  # (tokens,)
        texts = lengths.argsort(descending=True, stable=True)[ranks]
        forwards = offsets[texts] + steps  # rows of `vectors`
        backwards = offsets[texts + 1] - 1 - steps
        places = forwards.argsort()  # where each text's steps are, in the packed order

        results = []
        for lstm, rows in zip(self.directions, (forwards, backwards), strict=False):
            states = _read_packed(lstm, functional.embedding(rows, vectors), batch_sizes.cpu())  # (tokens, state_dim)
            if self.pooling == "mean":
                results.append(bag(states, places, offsets, "mean"))
            else:
                results.append(states[places[offsets[1:] - 1]] * (lengths > 0)[:, None])
        return torch.cat(results, dim=1)[:-1]

    def _loop(self, vectors: Tensor, offsets: Tensor, direction: int) -> Tensor:
        """Run one direction as a loop that a graph can hold. `nn.LSTM` exports for one length only."""
        input_weight, state_weight, input_bias, state_bias = cast(nn.LSTM, self.directions[direction]).all_weights[0]
        inputs = functional.linear(vectors, input_weight, input_bias + state_bias)  # (tokens + 1, 4 * state_dim)
        lengths = offsets.diff()[:, None]
        weight = state_weight.clone()  # the loop must not capture aliases
        starts = offsets[1:] - 1 if direction else offsets[:-1].clone()
        stride = -1 if direction else 1

        def advance(step: Tensor, state: Tensor, cell: Tensor, total: Tensor) -> tuple[Tensor, ...]:
            is_active = step < lengths  # (texts, 1)
            gates = functional.embedding((starts + stride * step) * is_active[:, 0], inputs) + state @ weight.T
            input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
            state = torch.where(is_active, output_gate.sigmoid() * cell.tanh(), state)
            return step + 1, state, cell, total + state * is_active

        zeros = [inputs.new_zeros(lengths.shape[0], weight.shape[1]) for _ in range(3)]
        start = (offsets.new_zeros(()), *zeros)
        _, last, _, total = torch.while_loop(lambda step, *_: (step < lengths).any(), advance, start)
        return total / lengths.clamp(min=1) if self.pooling == "mean" else last


def _read_packed(lstm: nn.Module, words: Tensor, batch_sizes: Tensor) -> Tensor:
    """Return the LSTM's state after each of the packed `words`."""
    chunks = batch_sizes.split(_CHUNK_STEPS if words.is_cpu else len(batch_sizes))
    parts = words.to(next(lstm.parameters()).dtype).split([int(chunk.sum()) for chunk in chunks])
    states = []
    memory = None
    # Autocast on a CPU does not cover packed sequences, and would mix the types inside the LSTM.
    with torch.autocast(words.device.type, enabled=words.is_cuda and torch.is_autocast_enabled("cuda")):
        for chunk, part in zip(chunks, parts, strict=True):
            if memory:
                memory = tuple(tensor[:, : chunk[0]] for tensor in memory)
            output, memory = lstm(PackedSequence(part, chunk), memory)
            states.append(output.data)
    return torch.cat(states)
