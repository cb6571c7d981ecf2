"""The LSTM of the SWEM paper's section 3.2, over ragged batches."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from .pooling import bag


class Recurrence(nn.Module):
    """Each direction's "last" state, or the "mean" of its states. An empty text gives zeros."""

    def __init__(self, embedding_dim: int, state_dim: int, bidirectional: bool, pooling: str) -> None:
        super().__init__()
        self.pooling = pooling
        self.lstm = nn.LSTM(embedding_dim, state_dim, bidirectional=bidirectional)

    def forward(self, vectors: Tensor, offsets: Tensor) -> Tensor:
        """(texts, directions * state_dim) from the words' vectors (tokens, embedding_dim) and offsets."""
        lengths = offsets.diff()
        # Packing refuses an empty text, or none at all. So each reads one zero vector, as does one extra text, and
        # those states are thrown away; every weight then has a gradient, which DDP needs.
        steps = functional.pad(lengths, (0, 1)).clamp(min=1)
        tokens, time = vectors.shape[0], torch.arange(int(steps.max()), device=vectors.device)[:, None]
        positions = torch.where(time < functional.pad(lengths, (0, 1)), offsets + time, tokens)  # (time, texts + 1)
        order = pack_padded_sequence(positions, steps.cpu(), enforce_sorted=False)
        words = functional.embedding(order.data, functional.pad(vectors, (0, 0, 0, 1)))
        # Autocast on a CPU does not cover packed sequences, and would mix the types inside the LSTM.
        with torch.autocast(words.device.type, enabled=words.is_cuda and torch.is_autocast_enabled("cuda")):
            packed = PackedSequence(words.to(next(self.parameters()).dtype), *order[1:])
            states, (last, _) = self.lstm(packed)  # `last` is (directions, texts + 1, state_dim)
        if self.pooling == "mean":
            return bag(states.data, order.data.argsort()[:tokens], offsets, "mean")
        return last.transpose(0, 1).flatten(1)[:-1] * (lengths > 0)[:, None]
