"""From raw texts to labels, with no torch, Lightning or transformers."""

import os
from collections.abc import Callable, Iterable

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from lightning_swem.errors import InputError, first_line
from lightning_swem.hub.downloads import resolve_model
from lightning_swem.hub.folder import WEIGHTS_FILE, Label, is_embedder, labels_from_config, read_config
from lightning_swem.kernels.runtime import available_threads, map_threads
from lightning_swem.serving.network import Network
from lightning_swem.serving.weights import Weights
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.strings import as_texts, chunks, interleave
from lightning_swem.text.tokenizer import DEFINITION_FILE, Tokenizer

NO_LABELS = "This model is an embedder, so it has no labels to predict; use `embed` (in Python, encode)."


class Predictor:
    """Scores texts with a saved model. Make one with `from_pretrained`; it may be shared between threads.

    Attributes:
        labels: The classes, in the order of `predict_proba`'s columns. An embedder has none.
        positive_label: The class that was named so in training, or None.
        takes_pairs: Whether it classifies pairs of texts.
    """

    def __init__(
        self, tokenizer: Tokenizer, network: Network, labels: list[Label], positive_label: Label | None, threads: int
    ) -> None:
        self.labels, self.positive_label, self.takes_pairs = labels, positive_label, bool(network.pair_features)
        self._tokenizer, self._network, self._threads = tokenizer, network, threads

    @classmethod
    def from_pretrained(cls, model: str | os.PathLike[str], *, threads: int | None = None) -> "Predictor":
        """Load a model folder, by its path or Hub id. It will use at most `threads` threads; by default, every core."""
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads!r}.")
        folder = resolve_model(model)
        config = read_config(folder)
        if not (folder / DEFINITION_FILE).exists():
            raise InputError(f"{folder} has no {DEFINITION_FILE}; save the model's tokenizer into it.")
        try:
            labels, tokenizer = [] if is_embedder(config) else labels_from_config(config), Tokenizer.load(folder)
            network = Network(config, Weights(load_file(folder / WEIGHTS_FILE)), len(labels))
            if tokenizer.vocab_size > network.vocab_size:
                raise ValueError(f"its tokenizer has {tokenizer.vocab_size:,} ids for {network.vocab_size:,} rows")
        except KeyError as error:
            raise InputError(f"The model in {folder} is incomplete: it lacks {error}.") from error
        except (OSError, ValueError, TypeError, AttributeError, SafetensorError) as error:
            raise InputError(f"The model in {folder} cannot be loaded: {first_line(error)}.") from error
        positive = next((label for label in labels if str(label) == config.get("positive_label")), None)
        tokenizer = tokenizer.for_pairs() if network.pair_features else tokenizer
        return cls(tokenizer, network, labels, positive, threads or available_threads())

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> list[Label]:
        """The likeliest label of each text. A pair model needs each text's partner, in `pairs`."""
        return [self.labels[index] for index in self.predict_proba(texts, pairs).argmax(1).tolist()]

    def predict_proba(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> np.ndarray:
        """(texts, labels) float32; each row sums to 1."""
        logits = self.logits(texts, pairs)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def logits(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> np.ndarray:
        """(texts, labels) float32, before the softmax."""
        if not self.labels:
            raise InputError(NO_LABELS)
        if self.takes_pairs and pairs is None:
            raise InputError("This model classifies pairs of texts; pass the second of each as pairs=.")
        if pairs is None:
            return self._map(self._network.logits, as_texts(texts))
        if not self.takes_pairs:
            raise InputError("This model classifies single texts, so it takes no pairs.")
        return self._map(self._network.logits, interleave(as_texts(texts), as_texts(pairs)), sides=2)

    def encode(self, texts: Iterable[str]) -> np.ndarray:
        """The texts' vectors (texts, features) float32, equal to `AutoModel`'s `pooler_output`."""
        return self._map(self._network.encode, as_texts(texts))

    def typical_words(self, count: int = 10) -> list[list[str]]:
        """For each cluster of a VLAE model, common words that lie near its centre."""
        return self._network.typical_words(self._tokenizer.words, count)

    def _map(self, compute: Callable[[Ragged], np.ndarray], texts: list[str], sides: int = 1) -> np.ndarray:
        runs = list(chunks(texts, sides)) or [[]]
        return np.concatenate(map_threads(lambda run: compute(self._tokenizer.encode_chunk(run)), runs, self._threads))
