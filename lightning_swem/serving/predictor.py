"""From raw texts to labels, with no torch, Lightning or transformers."""

import json
import os
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from lightning_swem.errors import InputError, first_line
from lightning_swem.hub.folder import CONFIG_FILE, WEIGHTS_FILE, Label, is_embedder, labels_from_config
from lightning_swem.kernels.runtime import available_threads, map_threads
from lightning_swem.options import check_options
from lightning_swem.serving.network import Network
from lightning_swem.serving.saved import SavedModel
from lightning_swem.serving.weights import Weights, arrays_in
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.strings import as_texts, chunks, interleave
from lightning_swem.text.tokenizer import Tokenizer

NO_LABELS = "This model is an embedder, so it has no labels to predict; use `embed` (in Python, encode)."


class Predictor:
    """Scores texts with a saved model. Make one with `from_pretrained`; it may be shared between threads.

    Its pickle holds only where the folder is, so the process that loads it must see the same path or Hub id. If the
    folder has changed or gone by the time of pickling, the pickle holds the whole model.

    Attributes:
        labels: The classes, in the order of `predict_proba`'s columns. An embedder has none.
        positive_label: The class that was named so in training, or None.
        takes_pairs: Whether it classifies pairs of texts.
    """

    def __init__(self, saved: SavedModel, threads: int | None = None) -> None:
        check_options({"threads": threads})
        self._saved, self._asked_threads, self._threads = saved, threads, threads or available_threads()
        try:
            config, tokenizer = json.loads(saved.files[CONFIG_FILE]), Tokenizer.from_files(saved.files)
            self.labels: list[Label] = [] if is_embedder(config) else labels_from_config(config)
            self._network = network = Network(config, Weights(arrays_in(saved.files[WEIGHTS_FILE])), len(self.labels))
            if tokenizer.vocab_size > network.vocab_size:
                raise ValueError(f"its tokenizer has {tokenizer.vocab_size:,} ids for {network.vocab_size:,} rows")
        except KeyError as error:
            raise InputError(f"The model in {saved.folder} is incomplete: it lacks {error}.") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"The model in {saved.folder} cannot be loaded: {first_line(error)}.") from error
        self.positive_label = next((label for label in self.labels if str(label) == config.get("positive_label")), None)
        self.takes_pairs = bool(network.pair_features)
        self._tokenizer = tokenizer.for_pairs() if self.takes_pairs else tokenizer

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str],
        *,
        threads: int | None = None,
        revision: str | None = None,
        token: str | None = None,
    ) -> "Predictor":
        """Load a model folder, by its path or Hub id.

        Args:
            threads: The most that it will use. By default, every core.
            revision: A branch, tag or commit on the Hub.
            token: For a private repository. By default `HF_TOKEN`, or that of `hf auth login`.
        """
        return cls(SavedModel.open(model, revision, token), threads)

    def __reduce__(self) -> tuple[Any, ...]:
        saved = self._saved
        if not saved.is_on_disk:
            return type(self), (saved, self._asked_threads)
        return _reopen, (type(self), str(saved.folder), saved.repo_id, saved.checksum, self._asked_threads)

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


@lru_cache(maxsize=4)  # an engine unpickles its function anew for each task
def _reopen(
    kind: type[Predictor], folder: str, repo_id: str | None, checksum: tuple[int, ...], threads: int | None
) -> Predictor:
    if Path(folder).is_dir():
        saved = SavedModel.open(Path(folder))
    elif repo_id is not None:
        saved = SavedModel.open(repo_id, revision=Path(folder).name)
    else:
        raise InputError(f"This Predictor was pickled with its model in {folder}; copy the folder to that path here.")
    if saved.checksum != checksum:
        raise InputError(f"{folder} holds another model than it did when this Predictor was pickled; load it again.")
    return kind(saved, threads)
