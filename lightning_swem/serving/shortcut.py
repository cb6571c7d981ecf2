"""The route of `kernels/scoring.py`, for the models that suit it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.kernels.lanes import LANES
from lightning_swem.kernels.runtime import without_dispatch
from lightning_swem.kernels.scoring import Model, Spelling, best_label, score_texts
from lightning_swem.serving.channels import head, lexicon, ngrams
from lightning_swem.serving.network import Network
from lightning_swem.text.strings import joined_utf8
from lightning_swem.text.tokenizer import Tokenizer


class Shortcut:
    """It has no answer for a text with a character that the tokenizer has yet to meet."""

    def __init__(self, model: Model, spelling: Spelling | None, tokenizer: Tokenizer) -> None:
        self._model, self._labels, self._prepared = tuple(model), len(model.bias), tokenizer.prepared
        self._spelling = spelling and tuple(spelling)

    @classmethod
    def of(cls, config: Config, network: Network, tokenizer: Tokenizer) -> "Shortcut | None":
        pooled, hashed, table = network.channels.get("head"), network.channels.get("ngrams"), network.encoder.table
        shape = (config.encoder, config.pooling, config.embedding_mode)
        if shape != ("swem", "concat", "finetune") or config.pair_features or config.extra_channels:
            return None
        if not isinstance(pooled, head.Scorer) or len(pooled.hidden) != 1 or table.shape[1] < LANES:
            return None
        if (scanning := tokenizer.scanning_arrays()) is None:
            return None
        spelling = None
        if isinstance(spelled := network.channels.get("lexicon"), lexicon.Scorer):
            tables = (tuple(spelled.index), spelled.weight, tuple(spelled.folded), spelled.bias)
            spelling = Spelling(*tables, float(network.scales["lexicon"]))
        elif config.first_byte_id is not None:
            return None
        scale, (output, bias) = network.scales["head"], pooled.output
        spare = [(0, 0), (0, -output.shape[1] % LANES)]  # units that stay at zero
        hidden = np.ascontiguousarray(np.pad(np.column_stack(pooled.hidden[0]).T, spare))
        layers = (hidden, np.pad(output * scale, spare), bias * scale)
        runs: Any = (np.zeros((1, len(bias)), np.float32), 0, False, 0.0)
        if isinstance(hashed, ngrams.Scorer):
            runs = (hashed.table, hashed.order, hashed.edges, float(network.scales["ngrams"]))
        parts: Any = (*scanning, table, *layers, *runs, network.bias, network.unknown is not None)
        return cls(Model(*parts), spelling, tokenizer)

    def logits(self, texts: list[str]) -> np.ndarray | None:
        """(texts, labels), before any damping."""
        logits = np.empty((len(texts), self._labels), np.float32)
        data, offsets = joined_utf8(self._prepared(texts))
        return logits if self._score_texts(data, offsets, self._model, self._spelling, logits) else None

    @cached_property
    def _score_texts(self) -> Callable[..., bool]:
        logits = np.empty((1, self._labels), np.float32)
        return without_dispatch(score_texts, *joined_utf8([""]), self._model, self._spelling, logits)

    def best(self, text: str) -> int:
        """The likeliest label's index, or -1."""
        try:
            data = (text if text.isascii() else self._prepared([text])[0]).encode()
            return self._best_label(data, self._model, self._spelling)
        except UnicodeEncodeError:
            return -1

    @cached_property
    def _best_label(self) -> Callable[..., int]:
        return without_dispatch(best_label, b"", self._model, self._spelling)
