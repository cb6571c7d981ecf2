"""A fastText model's forward pass, on the kernels."""

import re
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from lightning_swem.artifact.fasttext_file import FastTextFile, Quantised
from lightning_swem.artifact.imported import ImportedArtifact
from lightning_swem.core.errors import InputError
from lightning_swem.inference.engine import NO_CLUSTERS, Evidence, Weighted
from lightning_swem.inference.explanation import weigh_words
from lightning_swem.inference.matches import Matches
from lightning_swem.kernels import fasttext_labels as labelling
from lightning_swem.kernels import fasttext_words as reading
from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.runtime import map_threads, without_dispatch
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.strings import chunks, to_utf8

WORD = re.compile(r"[^ \n\r\t\v\f\0]+")

_ACTIVATIONS = {"softmax": labelling.SOFTMAX, "hs": labelling.TREE, "ns": labelling.TABLE, "ova": labelling.TABLE}
# Labels often tie on a step of the table. The one that fastText calls best gets the second row, and so a little more.
_SHARES = np.minimum(labelling.SIGMOIDS.astype(float), 1 - labelling.FLOOR) + labelling.FLOOR * np.array([[0.3], [0.7]])
_STEP_LOGITS = {"ns": np.log(_SHARES).astype(np.float32), "ova": np.log(_SHARES / (1 - _SHARES)).astype(np.float32)}
_UNPACKED_BYTES = 1 << 27  # a quantised matrix that would take more is decoded as it is used, which is slower
_FOLDED_BYTES = 1 << 24

Ranking = tuple[np.ndarray, np.ndarray, np.ndarray]  # as `rank_scores` gives it


class ImportedEngine:
    """An `Engine`, which also ranks labels just as fastText's `predict` does."""

    def __init__(self, saved: ImportedArtifact, threads: int) -> None:
        self._saved, self._threads, file = saved, threads, saved.file
        self._loss = file.arguments.loss
        self._dictionary: tuple = tuple(_dictionary_of(file))
        self._matrix = tuple(_matrix_of(file, self._dictionary))
        is_tree = self._loss == "hs"
        children = labelling.huffman_tree(file.counts[file.words :]) if is_tree else np.empty((0, 2), np.int32)
        self._output: tuple = tuple(labelling.Output(file.output, children, _ACTIVATIONS[self._loss]))

    def _means(self, texts: list[str], *, are_words: bool = False) -> tuple[np.ndarray, np.ndarray]:
        try:
            encoded = list(map(str.encode, texts))
        except UnicodeEncodeError:
            encoded = list(map(as_bytes, texts))
        offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64, len(texts) + 1)
        data = np.frombuffer(b"".join(encoded), np.uint8)
        return reading.mean_rows(data, offsets[:-1], offsets[1:], are_words, self._dictionary, self._matrix)

    def vectors(self, texts: list[str]) -> np.ndarray:
        return self._means(texts)[0]

    def word_vectors(self, words: list[str]) -> np.ndarray:
        return self._means(words, are_words=True)[0]

    def look_up(self, word: str) -> tuple[int, int]:
        """Its place among the words and then the labels, or -1; and its hash."""
        return reading.look_up(np.frombuffer(as_bytes(word), np.uint8), *self._dictionary[:3])

    def rank(self, texts: list[str], k: int, threshold: float) -> Ranking:
        """A text that has no row at all gets no label. `k` must be from 1 to the number of labels."""
        vectors, counts = self._means(texts)
        labels, probabilities, given = self._ranked(vectors, k, threshold)
        return labels, probabilities, np.where(counts[:, 0], given, 0)

    def rank_one(self, text: str, k: int, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """The same for one text, in one compiled call: its labels, and their probabilities in float64."""
        found = self._rank_text(as_bytes(text), self._dictionary, self._matrix, self._output, k, threshold)
        if found[2] == labelling.NOT_FINITE:
            raise self._saved.not_finite()
        return found[:2]

    @cached_property
    def _rank_text(self) -> Callable[..., Any]:
        return without_dispatch(labelling.rank_text, b"", self._dictionary, self._matrix, self._output, 1, 0.0)

    def _ranked(self, vectors: np.ndarray, k: int, threshold: float) -> Ranking:
        ranking = labelling.rank_vectors(vectors, self._output, k, threshold)
        if (ranking[2] == labelling.NOT_FINITE).any():
            raise self._saved.not_finite()
        return ranking

    def logits(self, texts: list[str]) -> np.ndarray:
        """Those from which the model's task makes fastText's probabilities, within [0, 1]."""
        (weights, children, activation), vectors = self._output, self.vectors(texts)
        if activation == labelling.TREE:
            return labelling.tree_logits(vectors, weights, children)
        scores = linear(vectors, weights, np.zeros(len(weights), np.float32))
        if activation == labelling.TABLE:
            labelling.round_to_steps(scores, _STEP_LOGITS[self._loss])
        return scores

    def best(self, texts: list[str]) -> list[int] | None:
        if len(texts) == 1:
            return self.rank_one(texts[0], 1, 0.0)[0].tolist()
        parts = map_threads(lambda run: self._ranked(self.vectors(run), 1, 0.0), list(chunks(texts)), self._threads)
        return [label for labels, _, _ in parts for label in labels[:, 0].tolist()]

    def probabilities(self, text: str) -> np.ndarray | None:
        return None

    def unknown_rate(self, texts: list[str]) -> float:
        _, words, unknown = sum((self._means(run)[1].sum(0) for run in chunks(texts)), np.zeros(3))
        return float(unknown / max(words, 1))

    def familiarity(self, texts: list[str]) -> float:
        """Its hashes have no way to tell a run of letters that it has met from a new one."""
        return float(self._saved.file.arguments.maxn > 0)

    def weigh_words(self, sides: list[str], evidence: Evidence) -> tuple[Weighted, Weighted]:
        matches = list(WORD.finditer(sides[0]))
        words, places = np.array([match[0] for match in matches], object), range(len(matches))

        def score(variants: Ragged) -> np.ndarray:
            kept = np.split(words[variants.ids], variants.offsets[1:-1])
            return evidence(self.logits(list(map(" ".join, kept))))

        return weigh_words(sides, lambda _: (places, places, [match.span() for match in matches]), score)

    def match_words(self, sides: list[str]) -> Matches:
        return Matches()

    def typical_words(self, count: int) -> list[list[str]]:
        raise InputError(NO_CLUSTERS)


def as_bytes(text: str) -> bytes:
    """A model's words need not be UTF-8, so bytes that Python has escaped come back."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return to_utf8(text)


def _dictionary_of(file: FastTextFile) -> reading.Dictionary:
    pairs, given = np.empty((0, 2), np.int32) if file.kept is None else file.kept, file.arguments
    # Most buckets that are looked for are not there, which an emptier table tells sooner.
    slots, kept = np.full((2 * len(file.counts) + 1, 2), -1, np.int64), np.full(8 * len(pairs) + 1, -1, np.int64)
    reading.fill_tables(file.letters, file.starts, slots, pairs, kept)
    runs = (given.minn, given.maxn if given.maxn >= given.minn else 0, given.wordNgrams)
    return reading.Dictionary(
        file.letters, file.starts, slots, kept, file.words, given.bucket, file.kept is not None, *runs
    )


def _matrix_of(file: FastTextFile, dictionary: tuple) -> reading.Matrix:
    width, saved = file.arguments.dim, file.input
    no_rows, no_numbers = np.empty((0, width), np.float32), np.empty(0, np.float32)
    if isinstance(saved, Quantised):
        stored = (saved.dense() if 4 * width * len(saved.codes) <= _UNPACKED_BYTES else no_rows, *saved)
    else:
        stored = (saved, np.empty((0, 0), np.uint8), no_numbers, 0, no_numbers)
    matrix = reading.Matrix(*stored, no_rows, np.empty(0, np.int64))
    common = min(file.words, _FOLDED_BYTES // (4 * width)) if file.arguments.maxn else 0
    spans = file.starts[:common], file.starts[1 : common + 1] - reading.ENTRY_TAIL
    means, counts = reading.mean_rows(file.letters, *spans, True, dictionary, tuple(matrix))
    return matrix._replace(folded=(means * counts[:, :1]).astype(np.float32), folded_rows=counts[:, 0].copy())
