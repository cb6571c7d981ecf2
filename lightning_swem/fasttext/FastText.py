"""fastText's model object and functions. Programs import them from a module of this name."""

import operator
import os
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from lightning_swem.artifact.imported import open_model
from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.files import replacing
from lightning_swem.core.notices import notice
from lightning_swem.fasttext import training
from lightning_swem.fasttext.arguments import DEFAULTS, read_arguments
from lightning_swem.fasttext.meter import Meter, count_answers, figures
from lightning_swem.fasttext.models import BOW, EOS, EOW, model_of
from lightning_swem.inference.imported import WORD
from lightning_swem.text.strings import as_texts, chunks

__all__ = ["BOW", "EOS", "EOW", "_FastText", "load_model", "tokenize", "train_supervised", "train_unsupervised"]

_LENIENT = "backslashreplace"  # in place of "strict": one odd entry should not hide the others
_QUANTIZE_ARGUMENTS = ("input", "qout", "cutoff", "retrain", "epoch", "lr", "thread", "verbose", "dsub", "qnorm")


class _FastText:
    """A model of fastText's or of ours, with fastText's methods. Like those, they work on one thread."""

    def __init__(self, model_path: str | os.PathLike[str] | Artifact, args: dict[str, Any] | None = None) -> None:
        self._arguments = args or DEFAULTS
        self._hold(model_path if isinstance(model_path, Artifact) else open_model(model_path))

    def _hold(self, saved: Artifact) -> None:
        self._model = model = model_of(saved)
        self._names = model.names(True, _LENIENT)
        self.labels = list(self._names)
        self._settings = self._arguments | {"label": model.prefix} | model.settings
        vars(self).update(self._settings)  # `model.dim`, `model.epoch` and so on
        for name in ("words", "_directions"):
            vars(self).pop(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model.artifact, self._arguments)

    def predict(self, text: Any, k: int = 1, threshold: float = 0.0, on_unicode_error: str = "strict") -> tuple:
        """A tuple of the `k` likeliest labels, or of all for -1, and an array of their probabilities.

        For a list of texts, a list of lists and a list of arrays. A newline counts as a space.
        """
        k, threshold = self._count(k), float(threshold)
        if isinstance(text, str):
            labels, probabilities = self._model.rank_one(text, k, threshold)
            return tuple(map(self._names.__getitem__, labels.tolist())), probabilities
        if isinstance(text, bytes):
            raise InputError(f"Expected a text or a list of texts but got the bytes {listing([text])}.")
        names, all_labels, all_probabilities = np.array(self._names, object), [], []
        for run in chunks(as_texts(text)):
            found, values, counts = self._model.rank(run, k, threshold)
            if counts.min() == k:
                all_labels += names[found[:, :k]].tolist()
                all_probabilities += list(values[:, :k])
                continue
            given, ends = np.arange(k + 1) < counts[:, None], counts.cumsum().tolist()
            spans = list(map(slice, [0, *ends], ends))
            all_labels += map(names[found[given]].tolist().__getitem__, spans)
            all_probabilities += map(values[given].__getitem__, spans)
        return all_labels, all_probabilities

    def _count(self, k: int) -> int:
        if (k := operator.index(k)) < 1 and k != -1:
            raise InputError(f"k needs to be 1 or higher, or -1 for all labels, not {k!r}.")
        return k if 0 < k < len(self._names) else len(self._names)

    def test(self, path: str | os.PathLike[str], k: int = 1, threshold: float = 0.0) -> tuple[int, float, float]:
        """The number of rows, and the precision and recall of their `k` likeliest labels."""
        rows, counts = count_answers(self._model, path, self._count(k), float(threshold))
        overall = figures(*counts.sum(0).tolist())
        return rows, overall["precision"], overall["recall"]

    def test_label(self, path: str | os.PathLike[str], k: int = 1, threshold: float = 0.0) -> dict[str, Any]:
        """Each label's "precision", "recall" and "f1score"."""
        _, counts = count_answers(self._model, path, self._count(k), float(threshold))
        return {name: figures(*its) for name, its in zip(self._names, counts.tolist(), strict=True)}

    def get_meter(self, path: str | os.PathLike[str], k: int = -1) -> Meter:
        return Meter(self._model, path, self._count(k))

    def save_model(self, path: str | os.PathLike[str]) -> None:
        """Write one file. fastText can open it only if the model is its own."""
        if Path(path).is_dir():
            raise InputError(f"{path} is a folder, and save_model writes one file.")
        with replacing(Path(path)) as file:
            self._model.write(file)

    def quantize(self, *by_position: Any, **by_name: Any) -> None:
        """Compress a model of ours, as `export --compress` does."""
        given = dict(zip(_QUANTIZE_ARGUMENTS, by_position, strict=False)) | by_name
        if unknown := [name for name in given if name not in _QUANTIZE_ARGUMENTS]:
            raise TypeError(f"quantize() got an unexpected keyword argument {unknown[0]!r}")
        self._model.artifact.require_own("quantize")
        if self.is_quantized():  # by `autotuneModelSize`, say
            return
        if given:
            notice(f"lightning-swem compresses its model in its own way, so it does not need {', '.join(given)}.")
        self._hold(training.quantised(self._model.artifact))

    def is_quantized(self) -> bool:
        return self._model.is_quantised

    def get_dimension(self) -> int:
        return self._model.settings["dim"]

    @cached_property
    def words(self) -> list[str]:
        return self._model.names(False, _LENIENT)

    def get_words(self, include_freq: bool = False, on_unicode_error: str = "strict") -> Any:
        return self._entries(False, include_freq, on_unicode_error)

    def get_labels(self, include_freq: bool = False, on_unicode_error: str = "strict") -> Any:
        return self._entries(True, include_freq, on_unicode_error)

    def _entries(self, of_labels: bool, with_counts: bool, errors: str) -> Any:
        names = self._model.names(of_labels, _LENIENT if errors == "strict" else errors)
        return (names, self._model.counts(of_labels)) if with_counts else names

    def get_word_id(self, word: str) -> int:
        return self._model.word_id(word)

    def get_label_id(self, label: str) -> int:
        return self._model.label_id(label)

    def get_subword_id(self, subword: str) -> int:
        return self._model.subword_id(subword)

    def get_subwords(self, word: str, on_unicode_error: str = "strict") -> tuple[list[str], np.ndarray]:
        subwords, rows = self._model.subwords(word)
        return subwords, np.array(rows)

    def get_line(self, text: str | list[str], on_unicode_error: str = "strict") -> tuple[list[Any], list[Any]]:
        """A line's words and the labels in it that the model knows or, for a list, a list of each."""
        if not isinstance(text, str):
            lines = list(map(self.get_line, as_texts(text)))
            return [words for words, _ in lines], [labels for _, labels in lines]
        tokens = [*WORD.findall(text), EOS]
        tokens = tokens[: tokens.index(EOS) + 1]
        labels = [token for token in tokens if self.get_label_id(token) >= 0]
        return [token for token in tokens if token not in labels and not token.startswith(self._model.prefix)], labels

    def get_sentence_vector(self, text: str) -> np.ndarray:
        return self._model.vectors(as_texts([text]))[0]

    def get_word_vector(self, word: str) -> np.ndarray:
        return self._model.word_vectors(as_texts([word]))[0]

    __getitem__ = get_word_vector

    def __contains__(self, word: str) -> bool:
        return self.get_word_id(word) >= 0 and self.get_label_id(word) < 0

    def get_input_vector(self, ind: int) -> np.ndarray:
        if ind < 0 or not len(rows := self._model.input_rows(slice(ind, ind + 1))):
            raise InputError(f"The input matrix has no row {ind}.")
        return rows[0]

    def get_input_matrix(self) -> np.ndarray:
        return self._model.input_rows(slice(None))

    def get_output_matrix(self) -> np.ndarray:
        return self._model.output_rows()

    def set_matrices(self, input_matrix: np.ndarray, output_matrix: np.ndarray) -> NoReturn:
        raise InputError("lightning-swem has no set_matrices, because a model stays as it was trained.")

    def get_nearest_neighbors(
        self, word: str, k: int = 10, on_unicode_error: str = "strict"
    ) -> list[tuple[float, str]]:
        return self._nearest(self[word], k, [word])

    def get_analogies(
        self, wordA: str, wordB: str, wordC: str, k: int = 10, on_unicode_error: str = "strict"
    ) -> list[tuple[float, str]]:
        first, second, third = _directions(self._model.word_vectors(words := [wordA, wordB, wordC]))
        return self._nearest(first - second + third, k, words)

    def _nearest(self, vector: np.ndarray, k: int, without: list[str]) -> list[tuple[float, str]]:
        cosines = self._directions @ _directions(vector)
        best = np.argsort(-cosines, kind="stable")[: k + len(without)].tolist()
        return [(float(cosines[word]), self.words[word]) for word in best if self.words[word] not in without][:k]

    @cached_property
    def _directions(self) -> np.ndarray:
        return _directions(self._model.word_vectors(self._model.names(False, "surrogateescape")))

    @property
    def f(self) -> SimpleNamespace:
        """The two calls that programs make of fastText's compiled object."""

        def predict(text: str, k: int, threshold: float, on_unicode_error: str) -> list[tuple[float, str]]:
            labels, probabilities = self.predict(text, k, threshold)
            return list(zip(probabilities.tolist(), labels, strict=True))

        return SimpleNamespace(predict=predict, getArgs=lambda: SimpleNamespace(**self._settings))


def _directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-8)


def load_model(path: str | os.PathLike[str]) -> _FastText:
    """A supervised `.bin` or `.ftz`, a file of `save_model`, or a model folder, by its path or Hub id."""
    return _FastText(path)


def train_supervised(*by_position: Any, **by_name: Any) -> _FastText:
    """Train our model on a file of fastText's lines. It takes fastText's arguments, and needs few of them."""
    arguments = read_arguments(by_position, by_name)
    return _FastText(training.trained(arguments), arguments)


def train_unsupervised(*by_position: Any, **by_name: Any) -> NoReturn:
    raise InputError("lightning-swem trains classifiers, so it has no train_unsupervised; gensim trains such vectors.")


def tokenize(text: str) -> list[str]:
    """The words between white space, with `EOS` for each newline."""
    return WORD.findall(text.replace("\n", f" {EOS} "))
