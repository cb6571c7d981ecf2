"""What `Predictor` asks of a model, and the answers for our own models. `fasttext/engine.py` has fastText's."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.weights import Weights
from lightning_swem.inference.network import Network
from lightning_swem.kernels.dense import divide_by_sum
from lightning_swem.kernels.runtime import F32, can_interpret, without_dispatch
from lightning_swem.kernels.scoring import box_tables, score_text, score_texts
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.strings import joined_utf8, to_utf8
from lightning_swem.text.tokenizer import Tokens

_NO_LOGITS = np.empty((1, 1), np.float32)  # stands for the type of logits, when a kernel is compiled


class Engine(Protocol):
    """A model's forward pass, for texts that have been checked. `logits` and `vectors` get one thread's chunk."""

    def logits(self, texts: list[str]) -> F32:
        """Return (rows, labels), where a row is one text or, in a pair model, two."""

    def best(self, texts: list[str]) -> list[int] | None:
        """Return each text's most probable class, or None if there is no quicker way than by its logits."""

    def probabilities(self, text: str) -> F32 | None:
        """Return one text's probabilities (1, labels), or None if there is no quicker way than by its logits."""

    def vectors(self, texts: list[str]) -> F32:
        """Return (texts, features)."""

    def unknown_rate(self, texts: list[str]) -> float:
        """Return the share of the tokens that are out of vocabulary."""

    def ngram_coverage(self, texts: list[str]) -> float:
        """Return how well the model knows the words by their character n-grams, from 0 to 1."""

    def locate(self, text: str) -> Tokens:
        """Tokenize a text that is to be explained."""

    def token_logits(self, variants: Ragged, text: str) -> F32:
        """Return the logits of subsets of the tokens that `locate` found in this text and any pair."""


def load_network(artifact: Artifact) -> Network:
    """Build a model's network, which checks its config against its weights and its tokenizer."""
    with artifact.errors_naming():
        config = artifact.config
        ids = artifact.tokenizer.vocab_size
        network = Network(config, Weights(artifact.arrays()))
        if ids > config.vocab_size:
            raise ValueError(f"its tokenizer has {ids:,} ids for {config.vocab_size:,} rows")
    return network


class OwnEngine:
    """The `Engine` of a model that was trained here. It takes the fast path of `kernels/scoring.py` if that suits."""

    def __init__(self, artifact: Artifact, threads: int) -> None:
        self.artifact = artifact
        self.network = load_network(artifact)
        self.tokenizer = artifact.tokenizer.without_template() if artifact.config.pair_features else artifact.tokenizer
        self._threads = threads
        self._row_shape = (1, len(artifact.config.labels))

    @cached_property
    def fast_tables(self) -> tuple:
        """The model as the fast path takes it, or nothing if it does not suit."""
        scanner = self.tokenizer.is_compiled and self.tokenizer.scanner.scanning_arrays()
        return self.network.fast_tables(scanner) if scanner else ()

    def logits(self, texts: list[str]) -> F32:
        if not self.fast_tables:
            return self.network.logits(self.tokenizer.encode_chunk(texts))
        logits = np.empty((len(texts), self._row_shape[1]), np.float32)
        data, offsets = joined_utf8(self.tokenizer.scanner.normalise(texts))
        score: Callable = score_texts if can_interpret() else self._score_texts
        while not score(data, offsets, *self.fast_tables, logits):
            self.tokenizer.encode_chunk(texts)  # only to learn the new characters: `network` would round differently
        return logits

    def best(self, texts: list[str]) -> list[int] | None:
        if len(texts) != 1:
            return None
        best, _ = self._score_one(texts[0], False)
        return [best] if best >= 0 else None

    def probabilities(self, text: str) -> F32 | None:
        task = self.artifact.config.task
        best, logits = self._score_one(text, task.is_exclusive)
        if best < 0:
            return None
        if not task.is_exclusive:
            return task.probabilities(logits)
        self._divide_by_sum(np.exp(logits, logits))  # a kernel's `exp` would round otherwise than that of a batch
        return logits

    def _score_one(self, text: str, subtracts_max: bool) -> tuple[int, F32]:
        """Return the result of `score_text`, or -1 if the compiled fast path is off, and the logits (1, labels)."""
        logits = np.empty(self._row_shape, np.float32)
        if can_interpret() or not self.fast_tables:
            return -1, logits
        data = text.encode() if text.isascii() else self._utf8(text)
        return self._score_text(data, self._boxed_tables, logits, subtracts_max), logits

    def _utf8(self, text: str) -> bytes:
        return text.encode() if text.isascii() else to_utf8(self.tokenizer.scanner.normalise([text])[0])

    @cached_property
    def _boxed_tables(self) -> object:
        return box_tables(*self.fast_tables)

    # Numba's dispatch on the tables' named tuples would take as long as scoring a short text.
    @cached_property
    def _score_texts(self) -> Callable:
        return without_dispatch(score_texts, *joined_utf8([""]), *self.fast_tables, _NO_LOGITS)

    @cached_property
    def _score_text(self) -> Callable:
        return without_dispatch(score_text, b"", self._boxed_tables, _NO_LOGITS, False)

    @cached_property
    def _divide_by_sum(self) -> Callable:
        return without_dispatch(divide_by_sum, _NO_LOGITS)

    def vectors(self, texts: list[str]) -> F32:
        encoder = self.network.encoder
        return encoder(encoder.words(self.tokenizer.encode_chunk(texts)))

    def unknown_rate(self, texts: list[str]) -> float:
        ids = self.network.encoder.words(self.tokenizer.encode(texts, self._threads)).ids
        return float(np.mean(ids == self.tokenizer.unknown_id)) if len(ids) else 0.0

    def ngram_coverage(self, texts: list[str]) -> float:
        return self.network.coverage(self.tokenizer.encode(texts * self.network.sides))

    def locate(self, text: str) -> Tokens:
        return self.tokenizer.locate(text)

    def token_logits(self, variants: Ragged, text: str) -> F32:
        return self.network.logits(variants)
