"""The one-layer CNN of the SWEM paper's section 3.3 (Kim 2014), over ragged batches."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .pooling import bag


class Convolution(nn.Module):
    """For each width and filter, the ReLU of the maximum over a text's windows.

    A text that is shorter than a filter is one window, filled up with zero vectors. An empty text gives zeros.
    """

    def __init__(self, embedding_dim: int, widths: Sequence[int], filters: int) -> None:
        super().__init__()
        self.widths = list(widths)
        self.filters = nn.ModuleList(nn.Linear(width * embedding_dim, filters) for width in widths)

    def forward(self, vectors: Tensor, offsets: Tensor) -> Tensor:
        """(texts, widths * filters) from the words' vectors (tokens, embedding_dim) and offsets (texts + 1,)."""
        tokens, lengths = vectors.shape[0], offsets.diff()
        table = functional.pad(vectors, (0, 0, 0, 1))  # row `tokens` is the zero vector
        peaks = []
        for width, layer in zip(self.widths, self.filters, strict=True):
            counts = torch.where(lengths > 0, (lengths - width + 1).clamp(min=1), 0)
            window_offsets = functional.pad(counts.cumsum(0), (1, 0))  # (texts + 1,)
            texts = torch.repeat_interleave(counts)  # (windows,)
            windows = torch.arange(texts.shape[0], device=vectors.device)
            starts = windows - window_offsets[texts] + offsets[texts]
            positions = starts[:, None] + torch.arange(width, device=vectors.device)  # (windows, width)
            positions = torch.where(positions < offsets[texts + 1, None], positions, tokens)
            features = layer(functional.embedding(positions, table).flatten(1))  # (windows, filters)
            peaks.append(bag(features, windows, window_offsets, "max"))
        return functional.relu(torch.cat(peaks, dim=1))
