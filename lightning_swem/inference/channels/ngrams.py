"""The channel of `modeling/ngrams.py`."""

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.weights import Weights
from lightning_swem.core.options import check_options
from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.ngrams import hash_ngrams, ngram_logits
from lightning_swem.text.ragged import Ragged


class Scorer:
    def __init__(self, config: Config, weights: Weights, encoder: Encoder) -> None:
        self.order, self.edges = int(config.ngram_order), bool(config.ngram_edges)
        check_options({"ngram_order": self.order})
        self.labels, self.is_paired = len(config.labels), bool(config.pair_features)
        self.table = weights.array("weight", config.ngram_buckets, self.labels * config.ngram_sides)

    def __call__(self, texts: Ragged) -> np.ndarray:
        sums = ngram_logits(self.table, *hash_ngrams(texts.ids, texts.offsets, self.order, len(self.table), self.edges))
        return sums[0::2, : self.labels] + sums[1::2, -self.labels :] if self.is_paired else sums
