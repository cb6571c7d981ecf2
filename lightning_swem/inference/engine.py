"""What `Predictor` asks of a model, and the answers for our own models. `fasttext/engine.py` has fastText's."""

from functools import cached_property
from typing import Protocol

import numpy as np

from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.weights import Weights
from lightning_swem.inference.encoders import Aggregation
from lightning_swem.inference.explanation import typical_words
from lightning_swem.inference.fast_path import FastPath
from lightning_swem.inference.matches import find_matches
from lightning_swem.inference.network import Network
from lightning_swem.kernels.runtime import can_interpret
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.tokenizer import Tokens


class Engine(Protocol):
    """A model's forward pass, for texts that have been checked. `logits` and `vectors` get one thread's chunk."""

    def logits(self, texts: list[str]) -> np.ndarray:
        """Return (rows, labels), where a row is one text or, in a pair model, two."""

    def best(self, texts: list[str]) -> list[int] | None:
        """Return each text's most probable class, or None if there is no quicker way than by its logits."""

    def probabilities(self, text: str) -> np.ndarray | None:
        """Return one text's probabilities (1, labels), or None if there is no quicker way than by its logits."""

    def vectors(self, texts: list[str]) -> np.ndarray:
        """Return (texts, features)."""

    def unknown_rate(self, texts: list[str]) -> float:
        """Return the share of the tokens that are out of vocabulary."""

    def ngram_coverage(self, texts: list[str]) -> float:
        """Return how well the model knows the words by their character n-grams, from 0 to 1."""

    def locate(self, text: str) -> Tokens:
        """Tokenize a text that is to be explained."""

    def token_logits(self, variants: Ragged, text: str) -> np.ndarray:
        """Return the logits of subsets of the tokens that `locate` found in this text and any pair."""

    def match_words(self, sides: list[str]) -> tuple:
        """Return an `Explanation`'s `matched` and `unmatched`."""

    def typical_words(self, count: int) -> list[list[str]] | None:
        """Return words for each cluster, or None if the model has no clusters."""


def load_network(artifact: Artifact) -> Network:
    """Build a model's network, which checks its config against its weights and its tokenizer."""
    with artifact.errors_naming():
        config = artifact.config
        tokenizer = artifact.tokenizer
        network = Network(config, Weights(artifact.arrays()))
        if tokenizer.vocab_size > config.vocab_size:
            raise ValueError(f"its tokenizer has {tokenizer.vocab_size:,} ids for {config.vocab_size:,} rows")
        agrees = config.first_byte_id == tokenizer.first_byte_id and config.unknown_id == tokenizer.unknown_id
        if not agrees and (config.first_byte_id is not None or config.doubts):
            raise ValueError("its tokenizer reads unknown words otherwise than its config says")
    return network


class OwnEngine:
    """The `Engine` of a model that was trained here."""

    def __init__(self, artifact: Artifact, threads: int) -> None:
        self.artifact = artifact
        self.network = load_network(artifact)
        self.tokenizer = artifact.tokenizer.without_template() if artifact.config.pair_features else artifact.tokenizer
        self._threads = threads

    @cached_property
    def fast_path(self) -> FastPath | None:
        return FastPath.of(self.artifact.config, self.network, self.tokenizer)

    def logits(self, texts: list[str]) -> np.ndarray:
        if self.fast_path is None:
            return self.network.logits(self.tokenizer.encode_chunk(texts))
        while (logits := self.fast_path.logits(texts)) is None:
            self.tokenizer.encode_chunk(texts)  # only to learn the new characters: `network` would round differently
        return logits

    def best(self, texts: list[str]) -> list[int] | None:
        if len(texts) != 1 or can_interpret() or not self.fast_path:
            return None
        best, _ = self.fast_path.one(texts[0])
        return [best] if best >= 0 else None

    def probabilities(self, text: str) -> np.ndarray | None:
        if can_interpret() or not self.fast_path:
            return None
        task = self.artifact.config.task
        if task.is_exclusive:
            return self.fast_path.softmax(text)
        best, logits = self.fast_path.one(text)
        return task.probabilities(logits) if best >= 0 else None

    def vectors(self, texts: list[str]) -> np.ndarray:
        encoder = self.network.encoder
        return encoder(encoder.words(self.tokenizer.encode_chunk(texts)))

    def unknown_rate(self, texts: list[str]) -> float:
        ids = self.network.encoder.words(self.tokenizer.encode(texts, self._threads)).ids
        return float(np.mean(ids == self.tokenizer.unknown_id)) if len(ids) else 0.0

    def ngram_coverage(self, texts: list[str]) -> float:
        return self.network.coverage(self.tokenizer.encode(texts * self.network.sides))

    def locate(self, text: str) -> Tokens:
        return self.tokenizer.locate(text)

    def token_logits(self, variants: Ragged, text: str) -> np.ndarray:
        return self.network.logits(variants)

    def match_words(self, sides: list[str]) -> tuple:
        return find_matches(sides, self.locate, self.network.channels.values())

    def typical_words(self, count: int) -> list[list[str]] | None:
        encoder = self.network.encoder
        vlae = encoder.composition
        if not isinstance(vlae, Aggregation):
            return None
        return typical_words(self.tokenizer.words, encoder.table, vlae.word_clusters, vlae.codebook, count)
