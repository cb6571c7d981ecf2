"""The channel of `modeling/alignment.py`."""

from itertools import pairwise

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.weights import Weights
from lightning_swem.inference.channels.head import match
from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.alignment import with_matches
from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.pooling import pool
from lightning_swem.modeling.model_config import ALIGNED_WORDS
from lightning_swem.text.ragged import Ragged, offsets_of

_WORDS_AT_ONCE = 2048  # about; their features then stay in the cache


class Scorer:
    def __init__(self, config: Config, weights: Weights, encoder: Encoder) -> None:
        if not config.pair_features:
            raise ValueError("it has an alignment channel, but takes no pairs")
        self.encoder, self.side_features, width = encoder, config.side_features, config.alignment_dim
        self._unknown = config.unknown_id
        self._projection = weights.layer("projection", config.embedding_dim, width)
        self.comparison = weights.layer("comparison", 3 * width + 1, width)
        self.hidden = weights.layer("hidden", 4 * width, width)
        self.output = weights.layer("output", width, len(config.labels))
        self.sharpness = 8 * float(weights.array("sharpness", 1)[0])

    def __call__(self, texts: Ragged) -> np.ndarray:
        lengths = np.diff(texts.offsets).clip(max=ALIGNED_WORDS)
        offsets = offsets_of(lengths)
        places = np.arange(offsets[-1]) + (texts.offsets - offsets)[:-1].repeat(lengths)
        words, slots = np.unique(texts.ids[places], return_inverse=True)
        tables, slots = self.projected(words), slots.astype(np.int32)
        cuts = [0, *2 * np.flatnonzero(np.diff(offsets[:-1:2] // _WORDS_AT_ONCE)) + 2, len(texts)]
        parts = (offsets[first : last + 1] for first, last in pairwise(cuts))
        pooled = np.concatenate([self._pooled(*tables, slots[its[0] :], its - its[0]) for its in parts])
        return linear(np.maximum(linear(match(pooled, self.side_features), *self.hidden), 0), *self.output)

    def projected(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The channel's own vectors for these ids (words, width), and their directions."""
        vectors = self.encoder.table[words]
        table = linear(_directions(vectors) * np.float32(vectors.shape[1] ** 0.5 / 2), *self._projection)
        return table, _directions(table)

    def _pooled(self, table: np.ndarray, directions: np.ndarray, slots: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        features = with_matches(table, directions, slots, offsets, self.sharpness)
        compared = np.maximum(linear(features, *self.comparison), 0)
        pooled = pool(compared, np.arange(len(compared), dtype=np.int32), offsets, "concat", 1)[0]
        pooled[:, : table.shape[1]] *= np.sqrt(np.diff(offsets), dtype=np.float32)[:, None] / 2  # from the means
        return pooled

    def likeness(self, words: Ragged, others: Ragged) -> np.ndarray:
        """(words, others): their cosines, where each has one id that is known."""
        return linear(self._known_directions(words), self._known_directions(others), np.zeros(len(others), np.float32))

    def _known_directions(self, texts: Ragged) -> np.ndarray:
        words = self.encoder.words(texts)
        ids = words.ids[words.offsets[:-1]]
        return self.projected(ids)[1] * ((np.diff(words.offsets) == 1) & (ids != self._unknown))[:, None]


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-6)[:, None]
