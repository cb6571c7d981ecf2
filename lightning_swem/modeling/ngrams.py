"""A linear classifier over hashed runs of token ids. It sees the short phrases ("not good") that pooling loses."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .pooling import bag

# Fibonacci hashing in 31 bits: the multiplier is 2**31 over the golden ratio, and no product overflows an int64.
# Saved weights depend on both numbers.
_MULTIPLIER = 1_327_217_885
_MODULUS = 2**31


class NgramChannel(nn.Module):
    """Sums a row of logits for each run of 1 to `order` tokens, and divides by the root of the number of runs."""

    def __init__(self, order: int, buckets: int, num_labels: int) -> None:
        super().__init__()
        self.order = order
        self.weight = nn.Parameter(torch.zeros(buckets, num_labels))

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """(texts, labels) from ragged ids (tokens,) and offsets (texts + 1,)."""
        tokens = ids.shape[0]
        padded = functional.pad(ids, (0, self.order))
        state, states = torch.zeros_like(ids), []
        for step in range(self.order):
            state = (state + padded[step : step + tokens] + 1) * _MULTIPLIER % _MODULUS
            states.append(state)
        buckets = torch.stack(states, dim=1) * len(self.weight) // _MODULUS  # (tokens, order)

        room = offsets[1:].repeat_interleave(offsets.diff()) - torch.arange(tokens, device=ids.device)
        inside = torch.arange(self.order, device=ids.device) < room[:, None]  # the run ends within its text
        run_offsets = functional.pad(inside.sum(1).cumsum(0), (1, 0))[offsets]
        sums = bag(self.weight, buckets[inside], run_offsets, "sum")
        return sums * run_offsets.diff().clamp(min=1).rsqrt().to(sums.dtype)[:, None]
