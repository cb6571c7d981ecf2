"""A saved model's forward pass, on the kernels."""

import mmap
from typing import Any

import numpy as np

from lightning_swem.artifact.folder import encoder_prefix, is_embedder
from lightning_swem.base.errors import InputError
from lightning_swem.base.options import check_options, pair_features
from lightning_swem.kernels.dense import damp, linear
from lightning_swem.kernels.ngrams import hash_ngrams, ngram_logits
from lightning_swem.serving.clusters import typical_words
from lightning_swem.serving.decisions import per_label
from lightning_swem.serving.encoders import ENCODERS, Aggregation
from lightning_swem.serving.head import channel_scales, head_layers, logit_damping
from lightning_swem.serving.weights import Layer, Weights
from lightning_swem.text.ragged import Ragged


class _ProjectedTable:
    """The layer of the frozen mode sees one word at a time, so its output is kept for each word that has been met."""

    def __init__(self, table: np.ndarray, layer: Layer) -> None:
        self._table, self._layer = table, layer
        # NumPy's own zeros would come in huge pages, so that a few words would take up the memory of all.
        self._rows = np.frombuffer(mmap.mmap(-1, table.nbytes, access=mmap.ACCESS_COPY), np.float32).reshape(
            table.shape
        )
        self._is_filled = np.zeros(len(table), bool)

    def holding(self, ids: np.ndarray) -> np.ndarray:
        """The table, with at least these rows filled. Two threads at once would only write the same numbers twice."""
        if len(new := np.unique(ids[~self._is_filled[ids]])):
            self._rows[new] = np.maximum(linear(self._table[new], *self._layer), 0)
            self._is_filled[new] = True
        return self._rows


class Network:
    """The numbers of `SWEMForSequenceClassification` in eval mode. An embedder has no `logits`."""

    def __init__(self, config: dict[str, Any], weights: Weights, num_labels: int) -> None:
        encoder, self.order = str(config["encoder"]), int(config["ngram_order"])
        self.edges = bool(config.get("ngram_edges"))
        check_options({"encoder": encoder, "pooling": str(config["pooling"]), "ngram_order": self.order})
        self.vocab_size, width = config["vocab_size"], config["embedding_dim"]
        self.pair_features = pair_features(config["pair_features"]) if config.get("pair_features") else []

        of_encoder = weights.under(encoder_prefix(config))
        self.table = of_encoder.array("embed_tokens.weight", self.vocab_size, width)
        self._projected: _ProjectedTable | None = None
        if config["embedding_mode"] == "frozen" and encoder != "vlae":
            self._projected = _ProjectedTable(self.table, of_encoder.layer("projection", width, width))
        self._encoder = ENCODERS[encoder](config, of_encoder)
        if is_embedder(config):
            return
        features = self._encoder.features * (len(self.pair_features) or 1)
        *self.hidden, self.output = head_layers(config, weights, features, num_labels)
        self.scales, self.bias = channel_scales(config), per_label(config, "logit_bias", num_labels, 0)
        self._damping = logit_damping(config)
        columns = num_labels * (2 if {"u", "v", "difference"}.intersection(self.pair_features) else 1)
        self.ngrams = weights.array("ngrams.weight", config["ngram_buckets"], columns) if self.order else None

    def typical_words(self, words: list[str], count: int) -> list[list[str]]:
        if not isinstance(self._encoder, Aggregation):
            raise InputError("This model has no clusters, because its encoder is not vlae.")
        return typical_words(words, self.table, self._encoder.word_clusters, self._encoder.codebook, count)

    def encode(self, texts: Ragged) -> np.ndarray:
        """(texts, features)."""
        return self._encoder(self._projected.holding(texts.ids) if self._projected else self.table, texts)

    def logits(self, texts: Ragged) -> np.ndarray:
        """(rows, labels), where a row is one text or, in a pair model, two."""
        features = self.encode(texts)
        if self.pair_features:
            u, v = features[0::2], features[1::2]
            known = {"u": u, "v": v, "difference": u - v, "sum": u + v, "product": u * v, "distance": abs(u - v)}
            features = np.concatenate([known[name] for name in self.pair_features], axis=1)
        for layer in self.hidden:
            features = np.maximum(linear(features, *layer), 0)
        logits = linear(features, *self.output) * self.scales[0]
        if self.ngrams is not None:
            hashed = hash_ngrams(texts.ids, texts.offsets, self.order, len(self.ngrams), self.edges)
            extra = ngram_logits(self.ngrams, *hashed) * self.scales[1]
            labels = logits.shape[1]
            logits += extra[0::2, :labels] + extra[1::2, -labels:] if self.pair_features else extra
        return self.damped(logits + self.bias)

    def damped(self, logits: np.ndarray) -> np.ndarray:
        return damp(logits, self._damping) if self._damping else logits
