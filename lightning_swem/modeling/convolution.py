"""Defines the one-layer CNN of the SWEM paper's section 3.3 (Kim 2014), over ragged batches."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .pooling import bag, indices_of, sliding_windows, with_zero_row


class Convolution(nn.Module):
    """Gives, for each width and filter, the ReLU of the maximum over a text's windows.

    A text that is shorter than a filter is one window, padded with zero vectors. An empty text gives zeros.
    """

    def __init__(self, embedding_dim: int, widths: Sequence[int], filters: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.filters = nn.ModuleList(nn.Linear(width * embedding_dim, filters) for width in widths)

    def forward(self, vectors: Tensor, offsets: Tensor) -> Tensor:
        """Return (texts, widths * filters) for the words' vectors (tokens, embedding_dim) and offsets (texts + 1,)."""
        table = with_zero_row(vectors)
        maxima = []
        for width, layer in zip(self.widths, self.filters, strict=True):
            positions, is_inside, window_offsets = sliding_windows(offsets, width)
            windows = functional.embedding(torch.where(is_inside, positions, vectors.shape[0]), table)
            features = layer(windows.flatten(1))  # (windows, filters)
            maxima.append(bag(features, indices_of(features), window_offsets, "max"))
        return torch.cat(maxima, dim=1).relu()
