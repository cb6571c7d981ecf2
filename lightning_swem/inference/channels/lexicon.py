"""The channel of `modeling/lexicon.py`."""

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.lexicon import index_of
from lightning_swem.artifact.weights import Weights
from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.lexicon import Folded, lexicon_sums
from lightning_swem.text.ragged import Ragged

_MOST_FOLDED = 1 << 23  # numbers; only those of the words that are met take memory


class Scorer:
    def __init__(self, config: Config, weights: Weights, encoder: Encoder) -> None:
        self.labels, self.is_paired = len(config.labels), bool(config.pair_features)
        self.index, self.width = index_of(config, self.labels, weights.all()), self.labels * config.ngram_sides
        self.weight = weights.array("weight", len(self.index.columns), 1).ravel()
        self.bias, self.folded = (
            weights.array("bias", self.labels),
            Folded.empty(config.vocab_size, self.width, _MOST_FOLDED),
        )

    def spell(self, texts: Ragged) -> tuple[np.ndarray, np.ndarray]:
        """The logits (rows, labels), and the summed familiarity of each text's words (texts,)."""
        sums, familiar = np.empty((len(texts), self.width), np.float32), np.empty(len(texts), np.float32)
        tables = tuple(self.index), self.weight, tuple(self.folded)
        lexicon_sums(0, len(texts), texts.ids, texts.offsets, *tables, sums, familiar)
        sums = sums[0::2, : self.labels] + sums[1::2, -self.labels :] if self.is_paired else sums
        return sums + self.bias, familiar
