"""A fastText model's forward pass, on the kernels. Its definition is fastText itself."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from lightning_swem.fasttext.artifact import ImportedArtifact
from lightning_swem.fasttext.format import FastTextFile
from lightning_swem.kernels.dense import linear
from lightning_swem.kernels.fasttext_labels import (
    EPSILON,
    NOT_FINITE,
    SIGMOID_TABLE,
    SOFTMAX,
    TABLE,
    TREE,
    OutputLayer,
    Ranking,
    huffman_tree,
    rank_text,
    rank_vectors,
    round_to_steps,
    tree_logits,
)
from lightning_swem.kernels.fasttext_words import (
    ENTRY_TAIL,
    Dictionary,
    InputMatrix,
    QuantisedMatrix,
    dequantise,
    fill_tables,
    mean_rows,
)
from lightning_swem.kernels.runtime import map_threads, without_dispatch
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.strings import chunks, joined_utf8, to_utf8

WORD = re.compile(r"[^ \n\r\t\v\f\0]+")

_ACTIVATIONS = {"softmax": SOFTMAX, "hs": TREE, "ns": TABLE, "ova": TABLE}
# Labels often tie on a step of the sigmoid table. fastText's best label reads the second row, which is a little higher.
_STEPS = np.minimum(SIGMOID_TABLE.astype(float), 1 - EPSILON) + EPSILON * np.array([[0.3], [0.7]])
_STEP_LOGITS = {"ns": np.log(_STEPS).astype(np.float32), "ova": np.log(_STEPS / (1 - _STEPS)).astype(np.float32)}
_MAX_DEQUANTISED_BYTES = 1 << 27  # a larger matrix is decoded as it is used, which is slower
_MAX_WORD_SUM_BYTES = 1 << 24


class ImportedEngine:
    """An `Engine` for a fastText model, which also ranks labels exactly as fastText's `predict` does."""

    def __init__(self, artifact: ImportedArtifact, threads: int) -> None:
        self.artifact = artifact
        self.file = file = artifact.file
        self._threads = threads
        self._dictionary = _build_dictionary(file)
        self._matrix = _build_input_matrix(file, self._dictionary)
        activation = _ACTIVATIONS[file.arguments.loss]
        children = huffman_tree(file.counts[file.word_count :]) if activation == TREE else np.empty((0, 2), np.int32)
        self._output = OutputLayer(file.output, children, activation)
        # Numba would take microseconds to check the types of the named tuples, on every call.
        example = (file.entries, file.starts, file.starts, False, self._dictionary, self._matrix)
        self._mean_rows_kernel = without_dispatch(mean_rows, *example)

    def _mean_rows(self, texts: list[str], are_words: bool = False) -> tuple[np.ndarray, np.ndarray]:
        data, offsets = joined_utf8(texts, as_bytes)
        return self._mean_rows_kernel(data, offsets[:-1], offsets[1:], are_words, self._dictionary, self._matrix)

    def vectors(self, texts: list[str]) -> np.ndarray:
        return self._mean_rows(texts)[0]

    def word_vectors(self, words: list[str]) -> np.ndarray:
        return self._mean_rows(words, are_words=True)[0]

    def rank(self, texts: list[str], k: int, threshold: float) -> Ranking:
        """Rank each text's labels. `k` must be from 1 to their number. A text without any row gets no label."""
        vectors, counts = self._mean_rows(texts)
        labels, probabilities, sizes = self._rank_vectors(vectors, k, threshold)
        return labels, probabilities, np.where(counts[:, 0], sizes, 0)

    def rank_one(self, text: str, k: int, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return one text's top-k labels and their probabilities in float64, from one compiled call."""
        labels, probabilities, size = self._rank_text(
            as_bytes(text), self._dictionary, self._matrix, self._output, k, threshold
        )
        if size == NOT_FINITE:
            raise self.artifact.not_finite()
        return labels, probabilities

    @cached_property
    def _rank_text(self) -> Callable:
        return without_dispatch(rank_text, b"", self._dictionary, self._matrix, self._output, 1, 0.0)

    def _rank_vectors(self, vectors: np.ndarray, k: int, threshold: float) -> Ranking:
        ranking = rank_vectors(vectors, self._output, k, threshold)
        if NOT_FINITE in ranking[2]:
            raise self.artifact.not_finite()
        return ranking

    def logits(self, texts: list[str]) -> np.ndarray:
        """Return the logits from which the model's task makes fastText's probabilities, within [0, 1]."""
        weights, children, activation = self._output
        vectors = self.vectors(texts)
        if activation == TREE:
            return tree_logits(vectors, weights, children)
        scores = linear(vectors, weights, np.zeros(len(weights), np.float32))
        if activation == TABLE:
            round_to_steps(scores, _STEP_LOGITS[self.file.arguments.loss])
        return scores

    def best(self, texts: list[str]) -> list[int]:
        if len(texts) == 1:
            return self.rank_one(texts[0], 1, 0.0)[0].tolist()
        parts = map_threads(lambda chunk: self._rank_vectors(self.vectors(chunk), 1, 0.0), chunks(texts), self._threads)
        return [label for labels, _, _ in parts for label in labels[:, 0].tolist()]

    def probabilities(self, text: str) -> None:
        return None

    def unknown_rate(self, texts: list[str]) -> float:
        _, words, unknown = sum((self._mean_rows(chunk)[1].sum(0) for chunk in chunks(texts)), np.zeros(3))
        return float(unknown / max(words, 1))

    def ngram_coverage(self, texts: list[str]) -> float:
        """Hashed buckets cannot tell a known character n-gram from a new one, so all count as known."""
        return float(self.file.arguments.maxn > 0)

    def locate(self, text: str) -> tuple:
        """Make each word a token, whose id is its position in the text."""
        spans = [match.span() for match in WORD.finditer(text)]
        return range(len(spans)), range(len(spans)), spans

    def token_logits(self, variants: Ragged, text: str) -> np.ndarray:
        words = np.array(WORD.findall(text), object)[variants.ids]
        return self.logits(list(map(" ".join, np.split(words, variants.offsets[1:-1]))))


def as_bytes(text: str) -> bytes:
    """Encode a text, and restore the bytes that Python has escaped: a model's words need not be UTF-8."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return to_utf8(text)


def _build_dictionary(file: FastTextFile) -> Dictionary:
    slots = np.full((2 * len(file.counts) + 1, 2), -1, np.int64)
    # Most buckets that are looked up have been pruned, which a sparser table tells sooner.
    kept_buckets = np.full(8 * len(file.kept_buckets) + 1, -1, np.int64)
    fill_tables(file.entries, file.starts, slots, file.kept_buckets, kept_buckets)
    arguments = file.arguments
    return Dictionary(
        file.entries,
        file.starts,
        slots,
        kept_buckets,
        file.word_count,
        arguments.bucket,
        file.is_pruned,
        arguments.minn,
        arguments.maxn if arguments.character_ngrams else 0,
        arguments.wordNgrams,
    )


def _build_input_matrix(file: FastTextFile, dictionary: Dictionary) -> InputMatrix:
    row_bytes = 4 * file.arguments.dim
    no_rows = np.empty((0, file.arguments.dim), np.float32)
    if isinstance(file.input, QuantisedMatrix):
        quantised = file.input
        dense = dequantise(quantised) if row_bytes * len(quantised.codes) <= _MAX_DEQUANTISED_BYTES else no_rows
    else:
        quantised = QuantisedMatrix(np.empty((0, 0), np.uint8), no_rows.ravel(), 0, no_rows.ravel())
        dense = file.input
    matrix = InputMatrix(dense, quantised, no_rows, np.empty(0, np.int64))
    # The commonest words' character n-grams are summed once, here.
    words = min(file.word_count, _MAX_WORD_SUM_BYTES // row_bytes) if file.arguments.maxn else 0
    stops = file.starts[1 : words + 1] - ENTRY_TAIL
    means, counts = mean_rows(file.entries, file.starts[:words], stops, True, dictionary, matrix)
    return InputMatrix(dense, quantised, (means * counts[:, :1]).astype(np.float32), counts[:, 0].copy())
