"""What `Predictor` asks of a model, and how one of ours answers. `imported.py` answers for fastText's."""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np

from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError
from lightning_swem.inference.clusters import typical_words
from lightning_swem.inference.encoders import Aggregation
from lightning_swem.inference.explanation import weigh_words
from lightning_swem.inference.matches import Matches, find_matches
from lightning_swem.inference.network import Network
from lightning_swem.inference.shortcut import Shortcut
from lightning_swem.kernels.runtime import can_interpret

NO_CLUSTERS = "This model has no clusters, because its encoder is not vlae."

Evidence = Callable[[np.ndarray], np.ndarray]  # from logits (rows, labels) to what is explained (rows,)
Weighted = list[tuple[str, float]]


class Engine(Protocol):
    """Its texts have been checked. Those of `logits` and `vectors` are one thread's piece of work."""

    def logits(self, texts: list[str]) -> np.ndarray:
        """(rows, labels), where a row is one text or, in a pair model, two."""

    def best(self, texts: list[str]) -> list[int] | None:
        """Each text's likeliest class, if it has a way to these that is quicker than by their logits."""

    def probabilities(self, text: str) -> np.ndarray | None:
        """Likewise one text's probabilities (1, labels)."""

    def vectors(self, texts: list[str]) -> np.ndarray: ...

    def unknown_rate(self, texts: list[str]) -> float: ...

    def familiarity(self, texts: list[str]) -> float: ...

    def weigh_words(self, sides: list[str], evidence: Evidence) -> tuple[Weighted, Weighted]:
        """An `Explanation`'s words and pieces."""

    def match_words(self, sides: list[str]) -> Matches: ...

    def typical_words(self, count: int) -> list[list[str]]: ...


class OwnEngine:
    def __init__(self, saved: Artifact, network: Network, threads: int) -> None:
        self.network, self._config, self._threads = network, saved.config, threads
        self.tokenizer = saved.tokenizer.without_template() if saved.config.pair_features else saved.tokenizer

    @cached_property
    def shortcut(self) -> Shortcut | None:
        return Shortcut.of(self._config, self.network, self.tokenizer)

    def logits(self, texts: list[str]) -> np.ndarray:
        if self.shortcut is None:
            return self.network.logits(self.tokenizer.encode_chunk(texts))
        while (logits := self.shortcut.logits(texts)) is None:
            self.tokenizer.encode_chunk(texts)  # for the new characters only: the long way rounds differently
        return logits

    def best(self, texts: list[str]) -> list[int] | None:
        if len(texts) != 1 or can_interpret() or not self.shortcut:
            return None
        return [best] if (best := self.shortcut.one(texts[0])[0]) >= 0 else None

    def probabilities(self, text: str) -> np.ndarray | None:
        if can_interpret() or not self.shortcut:
            return None
        if (task := self._config.task).is_exclusive:
            return self.shortcut.softmax(text)
        best, logits = self.shortcut.one(text)
        return task.probabilities(logits) if best >= 0 else None

    def vectors(self, texts: list[str]) -> np.ndarray:
        encoder = self.network.encoder
        return encoder(encoder.words(self.tokenizer.encode_chunk(texts)))

    def unknown_rate(self, texts: list[str]) -> float:
        ids = self.network.encoder.words(self.tokenizer.encode(texts, self._threads)).ids
        return float(np.mean(ids == self.tokenizer.unknown_id)) if len(ids) else 0.0

    def familiarity(self, texts: list[str]) -> float:
        return self.network.familiarity(self.tokenizer.encode(texts * self.network.sides))

    def weigh_words(self, sides: list[str], evidence: Evidence) -> tuple[Weighted, Weighted]:
        return weigh_words(sides, self.tokenizer.locate, lambda ids: evidence(self.network.logits(ids)))

    def match_words(self, sides: list[str]) -> Matches:
        return find_matches(sides, self.tokenizer.locate, self.network.channels.values())

    def typical_words(self, count: int) -> list[list[str]]:
        if not isinstance(vlae := (encoder := self.network.encoder).composition, Aggregation):
            raise InputError(NO_CLUSTERS)
        return typical_words(self.tokenizer.words, encoder.table, vlae.word_clusters, vlae.codebook, count)
