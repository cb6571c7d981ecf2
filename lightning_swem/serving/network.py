"""A saved SWEM model's forward pass, on the kernels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.ngrams import hash_ngrams, ngram_logits
from lightning_swem.kernels.pooling import pool
from lightning_swem.options import check_options
from lightning_swem.text.ragged import Ragged


class SWEMNetwork:
    """The numbers of `SWEMForSequenceClassification` in eval mode.

    Raises KeyError or ValueError unless the weights fit the config, because the kernels would read past their ends.
    """

    def __init__(self, config: dict[str, Any], weights: Mapping[str, np.ndarray], num_labels: int) -> None:
        def weight(name: str, *shape: int) -> np.ndarray:
            if weights[name].shape != shape or 0 in shape:
                raise ValueError(f"{name} has the shape {weights[name].shape}, not {shape}")
            return np.ascontiguousarray(weights[name], np.float32)

        def layer(name: str, inputs: int, units: int) -> tuple[np.ndarray, np.ndarray]:
            return weight(f"{name}.weight", units, inputs), weight(f"{name}.bias", units)

        self._pooling, self._window, self._order = config["pooling"], int(config["window"]), int(config["ngram_order"])
        check_options({"pooling": str(self._pooling), "window": self._window, "ngram_order": self._order})
        self.vocab_size, width, hidden = config["vocab_size"], config["embedding_dim"], config["head_width"]
        self.features = width * (2 if self._pooling == "concat" else 1)

        self._table = weight("swem.embed_tokens.weight", self.vocab_size, width)
        if config["embedding_mode"] == "frozen":  # the layer sees one word at a time, so it folds into the table
            self._table = np.maximum(linear(self._table, *layer("swem.projection", width, width)), 0)
        self._hidden = layer("head.hidden", self.features, hidden) if hidden else None
        self._output = layer("head.output", hidden or self.features, num_labels)
        self._ngrams = weight("ngrams.weight", config["ngram_buckets"], num_labels) if self._order else None

    def encode(self, texts: Ragged) -> np.ndarray:
        """(texts, features)."""
        return pool(self._table, texts.ids, texts.offsets, self._pooling, self._window)[0]

    def logits(self, texts: Ragged) -> np.ndarray:
        """(texts, labels)."""
        features = self.encode(texts)
        if self._hidden is not None:
            features = np.maximum(linear(features, *self._hidden), 0)
        logits = linear(features, *self._output)
        if self._ngrams is not None:
            logits += ngram_logits(self._ngrams, *hash_ngrams(texts.ids, texts.offsets, self._order, len(self._ngrams)))
        return logits
