"""fastText's model object and functions. Programs import them from a module of this name."""

import operator
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import NoReturn

import numpy as np

from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.files import atomic_write
from lightning_swem.core.notices import notice
from lightning_swem.fasttext import training
from lightning_swem.fasttext.artifact import ImportedArtifact, open_model
from lightning_swem.fasttext.engine import WORD, as_bytes
from lightning_swem.fasttext.meter import Meter, label_metrics
from lightning_swem.fasttext.models import BOW, EOS, EOW, ImportedModel, OwnModel
from lightning_swem.text.strings import as_texts, chunks

__all__ = ["BOW", "EOS", "EOW", "_FastText", "load_model", "tokenize", "train_supervised", "train_unsupervised"]

_QUANTIZE_ARGUMENTS = ("input", "qout", "cutoff", "retrain", "epoch", "lr", "thread", "verbose", "dsub", "qnorm")


class _FastText:
    """A model of fastText's or of ours, with fastText's methods. They work on one thread, as fastText's do."""

    def __init__(self, model_path: str | Path | Artifact, args: dict | None = None) -> None:
        self._arguments = args or training.DEFAULTS
        self._load(model_path if isinstance(model_path, Artifact) else open_model(model_path))

    def _load(self, artifact: Artifact) -> None:
        self._model = ImportedModel(artifact) if isinstance(artifact, ImportedArtifact) else OwnModel(artifact)
        self._label_ids = {label: index for index, label in enumerate(self._model.labels)}
        self._labels = _decode(self._model.labels)
        self.labels = self._labels.copy()  # which a program may change
        self._settings: dict = self._arguments | {"label": self._model.prefix} | self._model.settings
        vars(self).update(self._settings)  # `model.dim`, `model.epoch` and so on
        for name in ("words", "_entry_ids", "_unit_word_vectors"):  # an earlier model's cached properties
            vars(self).pop(name, None)

    def __reduce__(self) -> tuple:
        return type(self), (self._model.artifact, self._arguments)

    def predict(
        self, text: str | list[str], k: int = 1, threshold: float = 0.0, on_unicode_error: str = "strict"
    ) -> tuple:
        """Return a tuple of the top `k` labels, or of all for -1, and an array of their probabilities.

        For a list of texts, it returns a list of lists and a list of arrays. A newline counts as a space.
        """
        k = self._clip_k(k)
        threshold = float(threshold)
        if isinstance(text, str):
            labels, probabilities = self._model.rank_one(text, k, threshold)
            return tuple(map(self._labels.__getitem__, labels.tolist())), probabilities
        if isinstance(text, bytes):
            raise InputError(f"Expected a text or a list of texts but got the bytes {listing([text])}.")
        names = np.array(self._labels, object)
        all_labels = []
        all_probabilities = []
        for chunk in chunks(as_texts(text)):
            labels, probabilities, sizes = self._model.rank(chunk, k, threshold)
            if sizes.min() == k:  # the usual case, which is quicker
                all_labels += names[labels[:, :k]].tolist()
                all_probabilities += list(probabilities[:, :k])
                continue
            is_valid = np.arange(k + 1) < sizes[:, None]
            ends = sizes.cumsum().tolist()
            rows = list(map(slice, [0, *ends], ends))
            all_labels += map(names[labels[is_valid]].tolist().__getitem__, rows)
            all_probabilities += map(probabilities[is_valid].__getitem__, rows)
        return all_labels, all_probabilities

    def _clip_k(self, k: int) -> int:
        k = operator.index(k)
        if k < 1 and k != -1:
            raise InputError(f"k needs to be 1 or higher, or -1 for all labels, not {k!r}.")
        return k if 0 < k < len(self._labels) else len(self._labels)

    def test(self, path: str | Path, k: int = 1, threshold: float = 0.0) -> tuple[int, float, float]:
        """Return the number of rows, and the precision and recall of their top `k` labels."""
        meter = Meter(self._model, path, self._clip_k(k), float(threshold))
        metrics = label_metrics(*meter.counts.sum(1).tolist())
        return meter.rows, metrics["precision"], metrics["recall"]

    def test_label(self, path: str | Path, k: int = 1, threshold: float = 0.0) -> dict[str, dict]:
        """Return each label's "precision", "recall" and "f1score"."""
        meter = Meter(self._model, path, self._clip_k(k), float(threshold))
        return dict(zip(self._labels, map(label_metrics, *meter.counts.tolist()), strict=True))

    def get_meter(self, path: str | Path, k: int = -1) -> Meter:
        return Meter(self._model, path, self._clip_k(k), 0.0, keeps_scores=True)

    def save_model(self, path: str | Path) -> None:
        """Write the model as one file. fastText can open it only if the model is fastText's own."""
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder, and save_model writes one file.")
        with atomic_write(Path(path)) as file:
            self._model.write(file)

    def quantize(self, *args: object, **kwargs: object) -> None:
        """Compress a model of ours, as `export --compress` does."""
        given = training.bind_arguments(_QUANTIZE_ARGUMENTS, args, kwargs)
        self._model.artifact.require_own("quantize")
        if self.is_quantized():  # by `autotuneModelSize`, say
            return
        if given:
            notice(f"lightning-swem compresses its model in its own way, so it does not need {', '.join(given)}.")
        self._load(training.quantise(self._model.artifact))

    def is_quantized(self) -> bool:
        return self._model.is_quantised

    def get_dimension(self) -> int:
        return self._settings["dim"]

    @cached_property
    def words(self) -> list[str]:
        return _decode(self._model.words)

    def get_words(self, include_freq: bool = False, on_unicode_error: str = "strict") -> list[str] | tuple:
        words = _decode(self._model.words, on_unicode_error)
        if not include_freq:
            return words
        return words, self._imported("counts of its words").file.counts[: len(words)].copy()

    def get_labels(self, include_freq: bool = False, on_unicode_error: str = "strict") -> list[str] | tuple:
        labels = _decode(self._model.labels, on_unicode_error)
        if not include_freq:
            return labels
        if self._model.label_counts is None:
            raise InputError("This model has no counts of its labels, because train_supervised did not make it.")
        return labels, np.array(self._model.label_counts)

    @cached_property
    def _entry_ids(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self._model.words + self._model.labels)}

    def get_word_id(self, word: str) -> int:
        return self._entry_ids.get(word, -1)

    def get_label_id(self, label: str) -> int:
        return self._label_ids.get(label, -1)

    def get_subword_id(self, subword: str) -> int:
        return self._imported("rows for subwords").subword_id(subword)

    def get_subwords(self, word: str, on_unicode_error: str = "strict") -> tuple[list[str], np.ndarray]:
        ngrams, rows = self._model.character_ngrams(word)
        if word in self._entry_ids:
            return [word, *ngrams], np.array([self._entry_ids[word], *rows])
        return ngrams, np.array(rows)

    def get_line(self, text: str | list[str], on_unicode_error: str = "strict") -> tuple[list, list]:
        """Return a line's words, and the labels in it that the model knows. For a list, each is a list of lists."""
        if not isinstance(text, str):
            lines = list(map(self.get_line, as_texts(text)))
            return [words for words, _ in lines], [labels for _, labels in lines]
        tokens = [*WORD.findall(text), EOS]
        tokens = tokens[: tokens.index(EOS) + 1]
        labels = [token for token in tokens if token in self._label_ids]
        return [token for token in tokens if token not in labels and not token.startswith(self._model.prefix)], labels

    def get_sentence_vector(self, text: str) -> np.ndarray:
        return self._model.vectors(as_texts([text]))[0]

    def get_word_vector(self, word: str) -> np.ndarray:
        return self._model.word_vectors(as_texts([word]))[0]

    __getitem__ = get_word_vector

    def __contains__(self, word: str) -> bool:
        return word in self._entry_ids and word not in self._label_ids

    def get_input_vector(self, ind: int) -> np.ndarray:
        rows = self._model.input_rows(slice(ind, ind + 1))
        if ind < 0 or not len(rows):
            raise InputError(f"The input matrix has no row {ind}.")
        return rows[0]

    def get_input_matrix(self) -> np.ndarray:
        return self._model.input_rows(slice(None))

    def get_output_matrix(self) -> np.ndarray:
        return self._imported("output matrix").file.output.copy()

    def _imported(self, part: str) -> ImportedModel:
        """Return the model, for a `part` that only fastText's own have."""
        if not isinstance(self._model, ImportedModel):
            raise InputError(f"This model is lightning-swem's own, which has no {part}.")
        return self._model

    def get_nearest_neighbors(self, word: str, k: int = 10, on_unicode_error: str = "strict") -> list[tuple]:
        return self._nearest(self[word], k, [word])

    def get_analogies(
        self, wordA: str, wordB: str, wordC: str, k: int = 10, on_unicode_error: str = "strict"
    ) -> list[tuple]:
        words = [wordA, wordB, wordC]
        first, second, third = _unit_length(self._model.word_vectors(words))
        return self._nearest(first - second + third, k, words)

    def _nearest(self, vector: np.ndarray, k: int, excluded: list[str]) -> list[tuple]:
        """Return the (cosine, word) pairs of the `k` nearest words."""
        cosines = self._unit_word_vectors @ _unit_length(vector)
        best = np.argsort(-cosines, kind="stable")[: k + len(excluded)]
        return [(float(cosines[index]), self.words[index]) for index in best if self.words[index] not in excluded][:k]

    @cached_property
    def _unit_word_vectors(self) -> np.ndarray:
        return _unit_length(self._model.word_vectors(self._model.words))

    @property
    def f(self) -> SimpleNamespace:
        """The two calls that programs make of fastText's compiled object."""

        def predict(text: str, k: int, threshold: float, on_unicode_error: str) -> list[tuple]:
            labels, probabilities = self.predict(text, k, threshold)
            return list(zip(probabilities.tolist(), labels, strict=True))

        return SimpleNamespace(predict=predict, getArgs=lambda: SimpleNamespace(**self._settings))


def _decode(names: list[str], errors: str = "strict") -> list[str]:
    """Handle the bytes that are not UTF-8. "strict" escapes them, so that one odd entry does not hide the others."""
    errors = "backslashreplace" if errors == "strict" else errors
    return [as_bytes(name).decode(errors=errors) for name in names]


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-8)


def load_model(path: str | Path) -> _FastText:
    """Load a supervised `.bin` or `.ftz`, a file of `save_model`, or a model folder, by its path or Hub id."""
    return _FastText(path)


def train_supervised(*args: object, **kwargs: object) -> _FastText:
    """Train our model on a file of fastText's lines. It takes fastText's arguments, and needs few of them."""
    arguments = training.training_arguments(args, kwargs)
    return _FastText(training.train(arguments), arguments)


def train_unsupervised(*args: object, **kwargs: object) -> NoReturn:
    raise InputError("lightning-swem trains classifiers, so it has no train_unsupervised; gensim trains such vectors.")


def tokenize(text: str) -> list[str]:
    """Split a text at white space, with `EOS` for each newline."""
    return WORD.findall(text.replace("\n", f" {EOS} "))
