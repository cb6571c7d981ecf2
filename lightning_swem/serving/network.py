"""A saved model's forward pass, on the kernels."""

from typing import Any

import numpy as np

from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.ngrams import hash_ngrams, ngram_logits
from lightning_swem.options import check_options, pair_features
from lightning_swem.serving.encoders import ENCODERS
from lightning_swem.serving.weights import Weights
from lightning_swem.text.ragged import Ragged


class Network:
    """The numbers of `SWEMForSequenceClassification` in eval mode."""

    def __init__(self, config: dict[str, Any], weights: Weights, num_labels: int) -> None:
        encoder, self._order = str(config["encoder"]), int(config["ngram_order"])
        check_options({"encoder": encoder, "pooling": str(config["pooling"]), "ngram_order": self._order})
        self.vocab_size, width, hidden = config["vocab_size"], config["embedding_dim"], config["head_width"]
        self.pair_features = pair_features(config["pair_features"]) if config.get("pair_features") else []

        self._table = weights.array("swem.embed_tokens.weight", self.vocab_size, width)
        if config["embedding_mode"] == "frozen":  # the layer sees one word at a time, so it folds into the table
            self._table = np.maximum(linear(self._table, *weights.layer("swem.projection", width, width)), 0)
        self._encoder = ENCODERS[encoder](config, weights)
        features = self._encoder.features * (len(self.pair_features) or 1)
        self._hidden = weights.layer("head.hidden", features, hidden) if hidden else None
        self._output = weights.layer("head.output", hidden or features, num_labels)
        columns = num_labels * (2 if {"u", "v", "difference"}.intersection(self.pair_features) else 1)
        self._ngrams = weights.array("ngrams.weight", config["ngram_buckets"], columns) if self._order else None

    def encode(self, texts: Ragged) -> np.ndarray:
        """(texts, features)."""
        return self._encoder(self._table, texts)

    def logits(self, texts: Ragged) -> np.ndarray:
        """(rows, labels), where a row is one text or, in a pair model, two."""
        features = self.encode(texts)
        if self.pair_features:
            u, v = features[0::2], features[1::2]
            known = {"u": u, "v": v, "difference": u - v, "sum": u + v, "product": u * v, "distance": abs(u - v)}
            features = np.concatenate([known[name] for name in self.pair_features], axis=1)
        if self._hidden is not None:
            features = np.maximum(linear(features, *self._hidden), 0)
        logits = linear(features, *self._output)
        if self._ngrams is None:
            return logits
        extra = ngram_logits(self._ngrams, *hash_ngrams(texts.ids, texts.offsets, self._order, len(self._ngrams)))
        labels = logits.shape[1]
        return logits + (extra[0::2, :labels] + extra[1::2, -labels:] if self.pair_features else extra)
