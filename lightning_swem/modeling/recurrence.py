"""The LSTM of the SWEM paper's section 3.2, over ragged batches."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from .pooling import bag

# On a CPU, torch's backward pass over a packed sequence costs its tokens times its steps. Read in short pieces, a batch
# of reviews trains about ten times as fast. That is also why each direction has its own `nn.LSTM`.
_STEPS_IN_A_PIECE = 8


class Recurrence(nn.Module):
    """Each direction's "last" state, or the "mean" of its states. An empty text gives zeros."""

    def __init__(self, embedding_dim: int, state_dim: int, bidirectional: bool, pooling: str) -> None:
        super().__init__()
        self.pooling = pooling
        self.directions = nn.ModuleList(nn.LSTM(embedding_dim, state_dim) for _ in range(1 + bidirectional))

    def forward(self, vectors: Tensor, offsets: Tensor) -> Tensor:
        """(texts, directions * state_dim) from the words' vectors (tokens, embedding_dim) and offsets (texts + 1,)."""
        if torch.jit.is_tracing():
            raise ValueError("A trace would keep the LSTM to the lengths of its example; use torch.export.")
        if torch.compiler.is_exporting():
            return torch.cat([self._looped(vectors, offsets, way) for way in range(len(self.directions))], dim=1)
        # An extra text of one zero vector gives every weight a gradient, which DDP needs, even if the others are empty.
        vectors, offsets = functional.pad(vectors, (0, 0, 0, 1)), torch.cat([offsets, offsets[-1:] + 1])
        lengths = offsets.diff()
        # Packed, the tokens are ordered by step, and within a step from the longest text to the shortest.
        sizes = len(lengths) - lengths.bincount().cumsum(0)[:-1]  # (steps,): the texts that are still being read
        steps = torch.repeat_interleave(sizes)  # (tokens,)
        ranks = torch.arange(len(steps), device=steps.device) - (sizes.cumsum(0) - sizes)[steps]
        texts = lengths.argsort(descending=True, stable=True)[ranks]  # (tokens,)
        forwards, backwards = offsets[texts] + steps, offsets[texts + 1] - 1 - steps  # rows of `vectors`

        places, pooled = forwards.argsort(), []  # where each text's steps are, in the packed order
        for lstm, rows in zip(self.directions, (forwards, backwards), strict=False):
            states = _read(lstm, functional.embedding(rows, vectors), sizes.cpu())  # (tokens, state_dim)
            if self.pooling == "mean":
                pooled.append(bag(states, places, offsets, "mean"))
            else:
                pooled.append(states[places[offsets[1:] - 1]] * (lengths > 0)[:, None])
        return torch.cat(pooled, dim=1)[:-1]

    def _looped(self, vectors: Tensor, offsets: Tensor, direction: int) -> Tensor:
        """One direction (texts, state_dim), as a loop that a graph can hold. `nn.LSTM` exports for one length only."""
        lstm: Any = self.directions[direction]
        words = functional.pad(vectors, (0, 0, 0, 1))  # so that there is a row for a text that has ended
        inputs = functional.linear(
            words, lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0
        )  # (tokens + 1, 4 * state)
        lengths, weight = offsets.diff()[:, None], lstm.weight_hh_l0.clone()
        firsts, stride = (offsets[1:] - 1, -1) if direction else (offsets[:-1].clone(), 1)

        def read(step: Tensor, state: Tensor, memory: Tensor, total: Tensor) -> tuple[Tensor, ...]:
            warm_start = step < lengths  # (texts, 1)
            gates = functional.embedding((firsts + stride * step) * warm_start[:, 0], inputs) + state @ weight.T
            enter, keep, candidate, show = gates.chunk(4, dim=1)
            memory = keep.sigmoid() * memory + enter.sigmoid() * candidate.tanh()
            state = torch.where(warm_start, show.sigmoid() * memory.tanh(), state)
            return step + 1, state, memory, total + state * warm_start

        start = (offsets.new_zeros(()), *(inputs.new_zeros(lengths.shape[0], lstm.hidden_size) for _ in range(3)))
        _, last, _, total = torch.while_loop(lambda step, *_: (step < lengths).any(), read, start)
        return total / lengths.clamp(min=1) if self.pooling == "mean" else last


def _read(lstm: nn.Module, words: Tensor, sizes: Tensor) -> Tensor:
    """The state after each of the packed `words`."""
    pieces = sizes.split(_STEPS_IN_A_PIECE if words.is_cpu else len(sizes))
    words, states, memory = words.to(next(lstm.parameters()).dtype), [], None
    # Autocast on a CPU does not cover packed sequences, and would mix the types inside the LSTM.
    with torch.autocast(words.device.type, enabled=words.is_cuda and torch.is_autocast_enabled("cuda")):
        for piece, part in zip(pieces, words.split([int(piece.sum()) for piece in pieces]), strict=True):
            packed, memory = lstm(PackedSequence(part, piece), memory and tuple(kept[:, : piece[0]] for kept in memory))
            states.append(packed.data)
    return torch.cat(states)
