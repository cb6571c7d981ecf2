"""Defines the alignment channel, which compares each word of a pair with its soft match in the other text.

It is decomposable attention (Parikh et al. 2016) made small, over pretrained vectors that it leaves as they are.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .channel import Channel, init
from .encoder import Encoder
from .model_config import ALIGNED_WORDS, ModelConfig
from .ngrams import scale_bags
from .pairs import combine_pairs
from .pooling import expand_ranges, reduce_segments, to_offsets, with_zero_row

_PADDING_SCORE = -1e4  # which half precision can hold
_LENGTH_BUCKETS = (0, 14, 22, 36, 64, ALIGNED_WORDS + 1)  # pairs are padded in these, so a long one slows no other


class Alignment(Channel):
    """Matches a word with a mean of the other text's words, weighted by a softmax of their cosines with it.

    One layer compares the two. Each text's comparisons are pooled as SWEM pools words, and a small MLP judges them.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        width = config.alignment_dim
        self.projection = nn.Linear(config.embedding_dim, width)
        self.comparison = nn.Linear(3 * width + 1, width)
        self.hidden = nn.Linear(4 * width, width)
        self.output = nn.Linear(width, self.labels)
        self.sharpness = nn.Parameter(torch.ones(1))  # the softmax's inverse temperature, over 8

    def initialise(self) -> None:
        init.ones_(self.sharpness)

    def logits(self, encoder: Encoder, ids: Tensor, offsets: Tensor) -> Tensor:
        words, *layout = alignment_layout(ids, offsets)
        return self(encoder.embed_tokens(words), *layout)

    def forward(self, vectors: Tensor, slots: Tensor, offsets: Tensor, cells: Tensor, *grids: Tensor) -> Tensor:
        """Return (pairs, labels) for an `alignment_layout`, with its distinct ids' vectors in place of those."""
        norm = vectors.shape[1] ** 0.5 / 2  # only their directions count, so any scale of vectors does as well
        table = with_zero_row(self.projection(norm * functional.normalize(vectors.detach(), dim=1, eps=1e-6)))
        directions = functional.normalize(table, dim=1, eps=1e-6)
        grid_matches, grid_cosines = zip(*(self._attend(table, directions, grid) for grid in grids), strict=True)
        words = functional.embedding(slots, table)
        matches = torch.cat(grid_matches).index_select(0, cells)
        best = torch.cat(grid_cosines).index_select(0, cells)

        comparisons = self.comparison(torch.cat([words, words - matches, words * matches, 4 * best - 2], dim=1)).relu()
        sums = scale_bags(reduce_segments(comparisons, offsets, "sum"), offsets.diff())
        pooled = torch.cat([sums / 2, reduce_segments(comparisons, offsets, "max")], dim=1)
        return self.output(self.hidden(combine_pairs(pooled, self.config.side_features)).relu())

    def _attend(self, table: Tensor, directions: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Return, for each cell of a grid, its word's match (cells, width), and its highest cosine (cells, 1)."""
        others = grid.flip(1)
        is_padding = (others == table.shape[0] - 1)[:, :, None]
        # (pairs, 2, length, length)
        cosines = functional.embedding(grid, directions) @ functional.embedding(others, directions).mT
        attention = (8 * self.sharpness * cosines).masked_fill(is_padding, _PADDING_SCORE).softmax(3)
        matches = attention.to(table.dtype) @ functional.embedding(others, table)
        return matches.flatten(0, 2), cosines.masked_fill(is_padding, -1).amax(3, keepdim=True).flatten(0, 2)


def alignment_layout(ids: Tensor, offsets: Tensor) -> list[Tensor]:
    """Lay out each text's first words for `Alignment`.

    Returns the distinct ids; each word's slot among them (words,); the texts' offsets; each word's cell in all the
    grids, if they were flat; and the grids. A grid has the slots of pairs of like length (pairs, 2, length), padded
    with the number of distinct ids.
    """
    lengths = offsets.diff().clamp(max=ALIGNED_WORDS)
    _, positions = expand_ranges(offsets[:-1], offsets[:-1] + lengths)
    words, slots = torch.unique(ids[positions], return_inverse=True)
    offsets = to_offsets(lengths)
    sizes = torch.stack([lengths[0::2], lengths[1::2]], 1)
    starts = offsets[:-1].view(-1, 2)
    grids = []  # of the words' positions
    for shortest, longest in pairwise(_LENGTH_BUCKETS):
        pairs = (sizes.amax(1) >= shortest) & (sizes.amax(1) < longest)
        length: Any = functional.pad(sizes[pairs].flatten(), (0, 1), value=1).max()  # a tensor, for tracing
        steps = torch.arange(length, device=ids.device)
        grids.append((starts[pairs][..., None] + steps).where(steps < sizes[pairs][..., None], offsets[-1]))
    cells = torch.cat([grid.flatten() for grid in grids]).argsort()[: slots.shape[0]]
    padded_slots = torch.cat([slots, torch.ones_like(words).sum()[None]])
    return [words, slots, offsets, cells, *(padded_slots[grid] for grid in grids)]
