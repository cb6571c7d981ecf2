"""Calls the fast path of `kernels/scoring.py`, for the models that suit it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.inference.channels import HeadScorer, NgramScorer, SparseNgramScorer
from lightning_swem.inference.network import Network
from lightning_swem.kernels.dense import divide_by_sum, to_lane_layout
from lightning_swem.kernels.lanes import LANES
from lightning_swem.kernels.runtime import can_interpret, without_dispatch
from lightning_swem.kernels.scoring import FastModel, Projection, SparseNgrams, score_text, score_texts
from lightning_swem.text.strings import joined_utf8, to_utf8
from lightning_swem.text.tokenizer import Tokenizer


class FastPath:
    """Scores strings in one kernel call. It has no answer for a character that the tokenizer has yet to meet."""

    def __init__(
        self, model: FastModel, sparse: SparseNgrams | None, projection: Projection | None, tokenizer: Tokenizer
    ) -> None:
        self.tables = model, sparse, projection  # as the kernels take them
        self._shape = (1, len(model.bias))
        self._prepare = tokenizer.normalise

    @classmethod
    def of(cls, config: Config, network: Network, tokenizer: Tokenizer) -> "FastPath | None":
        """Return the fast path of a model of the default kind, and otherwise None."""
        encoder = network.encoder
        weights = network.channel_weights
        head, hashed, sparse = map(network.channels.get, ("head", "ngrams", "lexicon"))
        if (config.encoder, config.pooling) != ("swem", "concat") or config.pair_features or config.extra_channels:
            return None
        if not isinstance(head, HeadScorer) or len(head.layers) != 2 or config.embedding_dim < LANES:
            return None
        scanner = tokenizer.scanning_arrays()
        if scanner is None or (sparse is None and config.first_byte_id is not None):
            return None

        hidden = to_lane_layout(*head.layers[0])
        output = to_lane_layout(*head.layers[1], min_features=hidden.shape[1])
        model = FastModel(
            scanner, encoder.inputs, hidden, output, weights["head"], network.bias, network.shrinks, network.damping
        )
        if isinstance(hashed, NgramScorer):
            model = model._replace(
                ngram_table=hashed.table, order=hashed.order, edges=hashed.edges, ngram_weight=weights["ngrams"]
            )
        tables = None
        if isinstance(sparse, SparseNgramScorer):
            tables = SparseNgrams(sparse.index, sparse.weight, sparse.cache, sparse.bias, weights["lexicon"])
        return cls(model, tables, encoder.projection, tokenizer)

    def logits(self, texts: list[str]) -> np.ndarray | None:
        """Return (texts, labels)."""
        logits = np.empty((len(texts), self._shape[1]), np.float32)
        data, offsets = joined_utf8(self._prepare(texts))
        score = score_texts if can_interpret() else self._score_texts
        return logits if score(data, offsets, *self.tables, logits) else None

    def one(self, text: str, subtracts_max: bool = False) -> tuple[int, np.ndarray]:
        """Return the result of `score_text`, and its logits (1, labels). This compiles, even in a `small_job`."""
        logits = np.empty(self._shape, np.float32)
        model, sparse, projection = self.tables
        return self._score_text(self.utf8(text), model, sparse, projection, logits, subtracts_max), logits

    def utf8(self, text: str) -> bytes:
        return text.encode() if text.isascii() else to_utf8(self._prepare([text])[0])

    def softmax(self, text: str) -> np.ndarray | None:
        """Return the probabilities (1, labels) of classes that exclude each other."""
        best, odds = self.one(text, True)
        if best < 0:
            return None
        self._divide_by_sum(np.exp(odds, odds))  # a kernel's `exp` would round otherwise than that of a batch
        return odds

    @cached_property
    def _score_texts(self) -> Callable[..., bool]:
        # Numba's dispatch on the tables' named tuples would take as long as scoring a short text.
        return without_dispatch(score_texts, *joined_utf8([""]), *self.tables, np.empty(self._shape, np.float32))

    @cached_property
    def _score_text(self) -> Callable[..., int]:
        return without_dispatch(score_text, b"", *self.tables, np.empty(self._shape, np.float32), False)

    @cached_property
    def _divide_by_sum(self) -> Callable:
        return without_dispatch(divide_by_sum, np.empty(self._shape, np.float32))
