"""The route of `kernels/scoring.py`, for the models that suit it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.inference.channels import head, lexicon, ngrams
from lightning_swem.inference.network import Network
from lightning_swem.kernels.dense import divide_by_sum, in_lanes
from lightning_swem.kernels.runtime import without_dispatch
from lightning_swem.kernels.scoring import Model, Spelling, score_text, score_texts
from lightning_swem.kernels.widths import LANES
from lightning_swem.text.strings import joined_utf8, to_utf8
from lightning_swem.text.tokenizer import Tokenizer


class Shortcut:
    """It has no answer for a text with a character that the tokenizer has yet to meet."""

    def __init__(self, model: Model, spelling: Spelling | None, frozen: tuple | None, tokenizer: Tokenizer) -> None:
        self.tables = tuple(model), spelling and tuple(spelling), frozen  # as the kernels take them
        self._shape, self._prepared = (1, len(model.offset)), tokenizer.prepared

    @classmethod
    def of(cls, config: Config, network: Network, tokenizer: Tokenizer) -> "Shortcut | None":
        pooled, hashed, table = network.channels.get("head"), network.channels.get("ngrams"), network.encoder.table
        if (config.encoder, config.pooling) != ("swem", "concat") or config.pair_features or config.extra_channels:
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
        hidden, projected = in_lanes(*pooled.hidden[0]), network.encoder.projected
        layers = (
            projected.rows if projected else table,
            hidden,
            in_lanes(output * scale, bias * scale, len(hidden[0])),
        )
        runs: Any = (np.zeros((1, len(bias)), np.float32), 0, False, 0.0)
        if isinstance(hashed, ngrams.Scorer):
            runs = (hashed.table, hashed.order, hashed.edges, float(network.scales["ngrams"]))
        parts: Any = (*scanning, *layers, *runs, network.bias, network.unknown is not None, network.damping)
        return cls(Model(*parts), spelling, projected.source if projected else None, tokenizer)

    def logits(self, texts: list[str]) -> np.ndarray | None:
        """(texts, labels)."""
        logits = np.empty((len(texts), self._shape[1]), np.float32)
        data, offsets = joined_utf8(self._prepared(texts))
        return logits if score_texts(data, offsets, *self.tables, logits) else None

    def one(self, text: str, shifts: bool = False) -> tuple[int, np.ndarray]:
        """What `score_text` returns, and its logits (1, labels). It loads the kernels, in a `small_job` too."""
        logits = np.empty(self._shape, np.float32)
        model, spelling, frozen = self.tables
        return self._score_text(self.utf8(text), model, spelling, frozen, logits, shifts), logits

    def utf8(self, text: str) -> bytes:
        return text.encode() if text.isascii() else to_utf8(self._prepared([text])[0])

    def softmax(self, text: str) -> np.ndarray | None:
        """The probabilities (1, labels) of classes that exclude each other."""
        best, odds = self.one(text, True)
        if best < 0:
            return None
        self._divide_by_sum(np.exp(odds, odds))  # a kernel's `exp` would round otherwise than that of a batch
        return odds

    @cached_property
    def _score_text(self) -> Callable[..., int]:
        logits = np.empty(self._shape, np.float32)
        return without_dispatch(score_text, b"", *self.tables, logits, False)

    @cached_property
    def _divide_by_sum(self) -> Callable[..., None]:
        return without_dispatch(divide_by_sum, np.empty(self._shape, np.float32))
