"""The route of `kernels/scoring.py`, for the models that suit it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from lightning_swem.kernels.lanes import LANES
from lightning_swem.kernels.runtime import without_dispatch
from lightning_swem.kernels.scoring import Model, best_label, score_texts
from lightning_swem.serving.network import Network
from lightning_swem.text.strings import joined_utf8
from lightning_swem.text.tokenizer import Tokenizer


class Shortcut:
    """It has no answer for a text with a character that the tokenizer has yet to meet."""

    def __init__(self, model: Model) -> None:
        self._model, self._labels = tuple(model), len(model.bias)

    @classmethod
    def of(cls, config: dict[str, Any], network: Network, tokenizer: Tokenizer) -> "Shortcut | None":
        shape = (config["encoder"], config["pooling"], config["embedding_mode"], len(network.hidden))
        if shape != ("swem", "concat", "finetune", 1) or network.pair_features or network.table.shape[1] < LANES:
            return None
        if (scanning := tokenizer.scanning_arrays()) is None:
            return None
        (head_scale, ngram_scale), (output, bias) = network.scales, network.output
        spare = [(0, 0), (0, -output.shape[1] % LANES)]  # units that stay at zero
        hidden = np.ascontiguousarray(np.pad(np.column_stack(network.hidden[0]).T, spare))
        layers = (hidden, np.pad(output * head_scale, spare), bias * head_scale + network.bias)
        ngrams = np.zeros((1, len(bias)), np.float32) if network.ngrams is None else network.ngrams
        return cls(Model(*scanning, network.table, *layers, ngrams, network.order, network.edges, float(ngram_scale)))

    def logits(self, texts: list[str]) -> np.ndarray | None:
        """(texts, labels), before any damping."""
        logits = np.empty((len(texts), self._labels), np.float32)
        return logits if score_texts(*joined_utf8(texts), self._model, logits) else None

    def best(self, text: str) -> int:
        """The likeliest label's index, or -1."""
        try:
            return self._best_label(text.encode(), self._model)
        except UnicodeEncodeError:
            return -1

    @cached_property
    def _best_label(self) -> Callable[..., int]:
        return without_dispatch(best_label, b"", self._model)
