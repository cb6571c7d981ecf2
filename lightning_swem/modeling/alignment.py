"""The alignment channel: each word of a pair is compared with its soft match in the other text.

It is decomposable attention (Parikh et al. 2016) made small, over pretrained vectors that it leaves as they are.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .channel import Channel
from .compatibility import init
from .letters import spread
from .model_config import ALIGNED_WORDS, ModelConfig
from .ngrams import by_root
from .pairs import match
from .pooling import bag

_PADDING = -1e4
_LENGTHS = (0, 14, 22, 36, 64, ALIGNED_WORDS + 1)  # pairs are padded in these groups, so that a long one slows no other


class Alignment(Channel):
    """A word's match is a mean of the other text's words, weighted by a softmax of their cosines with it.

    One layer compares the two. Each text's comparisons are pooled as SWEM pools words, and a small network judges.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.side_features, width = config.side_features, config.alignment_dim
        self.projection, self.comparison = nn.Linear(config.embedding_dim, width), nn.Linear(3 * width + 1, width)
        self.hidden, self.output = nn.Linear(4 * width, width), nn.Linear(width, len(config.id2label or ()))
        self.sharpness = nn.Parameter(torch.ones(1))  # of the softmax, in eights

    @staticmethod
    def is_wanted(config: ModelConfig) -> bool:
        return config.alignment_dim > 0

    def initialise(self) -> None:
        init.ones_(self.sharpness)

    def logits(self, encoder: Any, ids: Tensor, offsets: Tensor) -> Tensor:
        words, *texts = openings(ids, offsets)
        return self(encoder.embed_tokens(words), *texts)

    def forward(self, vectors: Tensor, slots: Tensor, offsets: Tensor, cells: Tensor, *grids: Tensor) -> Tensor:
        """(pairs, labels) from the vectors (distinct, embedding_dim) of the words of `openings`, and the rest of it."""
        size = vectors.shape[1] ** 0.5 / 2  # only their directions count, so any scale of vectors does as well
        table = self.projection(size * functional.normalize(vectors.detach(), dim=1, eps=1e-6))
        table = functional.pad(table, (0, 0, 0, 1))  # (distinct + 1, width)
        directions = functional.normalize(table, dim=1, eps=1e-6)
        parts = zip(*(self._matches(table, directions, grid) for grid in grids), strict=True)
        own, (matches, best) = (
            functional.embedding(slots, table),
            (torch.cat(its).index_select(0, cells) for its in parts),
        )

        compared = self.comparison(torch.cat([own, own - matches, own * matches, 4 * best - 2], dim=1)).relu()
        compared, words = functional.pad(compared, (0, 0, 0, 1)), torch.arange(slots.shape[0], device=slots.device)
        sums, peaks = (bag(compared, words, offsets, mode) for mode in ("sum", "max"))
        features = match(torch.cat([by_root(sums, offsets.diff()) / 2, peaks], dim=1), self.side_features)
        return self.output(self.hidden(features).relu())

    def _matches(self, table: Tensor, directions: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        """For each cell of a grid, its word's match (cells, width), and its highest cosine (cells, 1)."""
        others = grid.flip(1)
        is_padding = (others == table.shape[0] - 1)[:, :, None]
        cosines = functional.embedding(grid, directions) @ functional.embedding(others, directions).mT
        shares = (
            (8 * self.sharpness * cosines).masked_fill(is_padding, _PADDING).softmax(3)
        )  # (pairs, 2, length, length)
        matches = shares.to(table.dtype) @ functional.embedding(others, table)
        return matches.flatten(0, 2), cosines.masked_fill(is_padding, -1).amax(3, keepdim=True).flatten(0, 2)


def openings(ids: Tensor, offsets: Tensor) -> list[Tensor]:
    """Each text's first words, laid out for `Alignment`.

    Returns the distinct ids; each word's slot among them (words,); the texts' offsets; each word's cell in all the
    grids, if they were flat; and the grids. One has the slots of pairs of like length (pairs, 2, length), padded with
    the number of distinct ids.
    """
    lengths = offsets.diff().clamp(max=ALIGNED_WORDS)
    words, slots = torch.unique(ids[spread(offsets[:-1], offsets[:-1] + lengths)[1]], return_inverse=True)
    offsets, padded = functional.pad(lengths.cumsum(0), (1, 0)), torch.cat([slots, torch.ones_like(words).sum()[None]])
    sizes, starts, places = torch.stack([lengths[0::2], lengths[1::2]], 1), offsets[:-1].view(-1, 2), []
    for shortest, longest in pairwise(_LENGTHS):
        pairs = (sizes.amax(1) >= shortest) & (sizes.amax(1) < longest)
        length: Any = functional.pad(sizes[pairs].flatten(), (0, 1), value=1).max()
        steps = torch.arange(length, device=ids.device)
        places.append((starts[pairs][..., None] + steps).where(steps < sizes[pairs][..., None], offsets[-1]))
    cells = torch.cat([its.flatten() for its in places]).argsort()[: slots.shape[0]]
    return [words, slots, offsets, cells, *(padded[its] for its in places)]
