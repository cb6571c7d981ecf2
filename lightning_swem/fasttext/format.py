"""Reads a supervised fastText `.bin` or `.ftz`. Every size is checked against the bytes left before it is used."""

import math
import struct
from typing import NamedTuple

import numpy as np

from lightning_swem.artifact.folder import FASTTEXT_MAGIC
from lightning_swem.core import limits
from lightning_swem.kernels.fasttext_words import (
    CENTROIDS,
    ENTRY_TAIL,
    MAX_NGRAM,
    QuantisedMatrix,
    dequantise,
    entry_starts,
)

_LOSSES = {1: "hs", 2: "ns", 3: "softmax", 4: "ova"}
_MODELS = {1: "cbow", 2: "skipgram", 3: "supervised"}
_MAX_LABEL_COUNT = 10**15  # fastText's own Huffman tree breaks beyond it


class Arguments(NamedTuple):
    """The arguments that fastText saves, by its names and in its order."""

    dim: int
    ws: int
    epoch: int
    minCount: int
    neg: int
    wordNgrams: int
    loss: str
    model: str
    bucket: int
    minn: int
    maxn: int
    lrUpdateRate: int
    t: float

    @property
    def character_ngrams(self) -> range:
        """The lengths of the character n-grams."""
        return range(max(self.minn, 1), self.maxn + 1)


class FastTextFile:
    """The parts of a model file. It raises a ValueError whose message continues a sentence about the file.

    Args:
        content: A writable buffer, of which a dense input matrix stays a view.

    Attributes:
        entries: The dictionary's bytes: the words' entries, and then the labels'.
        starts: (entries + 1,): where each entry starts.
        counts: (entries,): how often each occurred in training.
        kept_buckets: (buckets, 2): the (bucket, row) pairs that are left, if the model `is_pruned`.
        input: The words' rows, and then the buckets'.
        output: (labels, dim).
    """

    def __init__(self, content: bytearray) -> None:
        self._rest = np.frombuffer(content, np.uint8)
        self._section = "header"
        self.arguments = self._read_arguments()

        self._section = "dictionary"
        self._read_dictionary()

        self._section = "input matrix"
        self.is_quantised = self._read_flag()
        buckets = len(self.kept_buckets) if self.is_pruned else self.arguments.bucket
        self.input = self._read_matrix(self.is_quantised, self.word_count + buckets)

        self._section = "output matrix"
        (qout,) = self._read("B")  # fastText saves this option even if it has quantised nothing
        output = self._read_matrix(qout and self.is_quantised, len(self.counts) - self.word_count)
        if isinstance(output, QuantisedMatrix):
            self._require(4 * len(output.codes) * self.arguments.dim <= limits.decompressed_bytes(len(content)))
            output = dequantise(output)
        self._require(not len(self._rest) and np.isfinite(output).all())
        self.output = np.require(output, requirements="A")  # aligned

    def names(self, entries: slice, errors: str = "surrogateescape") -> list[str]:
        """Decode the names of these entries, which need not be UTF-8."""
        starts = self.starts[:-1][entries].tolist()
        stops = (self.starts[1:][entries] - ENTRY_TAIL).tolist()
        data = self.entries.data
        return [str(data[start:stop], "utf-8", errors) for start, stop in zip(starts, stops, strict=True)]

    def _read_arguments(self) -> Arguments:
        magic, version = self._read("4si")
        self._require(magic == FASTTEXT_MAGIC)
        if version not in (11, 12):
            raise ValueError(f"it has version {version} of fastText's format, and only 11 and 12 can be read")
        saved = dict(zip(Arguments._fields, self._read("12id"), strict=True))
        saved["model"] = _MODELS.get(saved["model"])
        saved["loss"] = _LOSSES.get(saved["loss"])
        if version == 11:  # its classifiers had no character n-grams
            saved["maxn"] = 0
        arguments = Arguments(**saved)
        if arguments.model in ("cbow", "skipgram"):
            raise ValueError(f"it holds unsupervised word vectors ({arguments.model}), and is no classifier")
        self._require(arguments.model and arguments.loss and arguments.dim > 0)
        self._require(min(arguments.minn, arguments.maxn, arguments.bucket) >= 0)
        self._require(arguments.bucket or not (arguments.wordNgrams > 1 or arguments.character_ngrams))
        if max(arguments.maxn, arguments.wordNgrams) > MAX_NGRAM:
            raise ValueError(f"its maxn or wordNgrams is over the limit of {MAX_NGRAM}")
        return arguments

    def _read_dictionary(self) -> None:
        size, words, labels, _, kept = self._read("3i2q")
        self._require(words >= 0 and labels >= 0 and size == words + labels and kept >= -1)
        if not labels:
            raise ValueError("it has no labels")
        self.word_count = words
        self._expect(size * ENTRY_TAIL)
        self.starts = entry_starts(self._rest, size)
        # It is read-only, as texts' bytes are, so that one compiled kernel serves both.
        self.entries = np.frombuffer(self._read_array("u1", self.starts[-1]).tobytes(), np.uint8)
        tails = np.lib.stride_tricks.sliding_window_view(self.entries, ENTRY_TAIL)[self.starts[1:] - ENTRY_TAIL]
        self.counts = tails[:, 1:-1].copy().view("<i8")[:, 0]
        self._require(np.array_equal(tails[:, -1], np.arange(size) >= words))
        self._require(self.counts.min() >= 0 and self.counts[words:].sum(dtype=float) < _MAX_LABEL_COUNT)
        self.is_pruned = kept >= 0
        pairs = self._read_array("<i4", max(kept, 0), 2).astype(np.int64)
        self._require(((pairs >= 0) & (pairs < (self.arguments.bucket, kept))).all())
        self.kept_buckets = pairs

    def _read_matrix(self, is_quantised: bool, rows: int) -> np.ndarray | QuantisedMatrix:
        dim = self.arguments.dim
        has_norms = is_quantised and self._read_flag()
        self._require(self._read("2q") == (rows, dim))
        if not is_quantised:
            return self._read_array("<f4", rows, dim)
        (size,) = self._read("i")
        self._require(size >= 0)
        codes = self._read_array("u1", size)
        centroids, subvectors, dsub = self._read_quantiser(dim)
        self._require(size == rows * subvectors)
        norms = np.ones(rows, np.float32)
        if has_norms:
            norm_codes = self._read_array("u1", rows)
            norms = self._read_quantiser(1)[0][norm_codes]
        return QuantisedMatrix(codes.reshape(rows, subvectors), centroids, dsub, norms)

    def _read_quantiser(self, dim: int) -> tuple[np.ndarray, int, int]:
        """Return a product quantiser's centroids, its number of subvectors, and their dimensions."""
        saved_dim, subvectors, dsub, last_dsub = self._read("4i")
        self._require(subvectors > 0 and 0 < last_dsub <= dsub)
        self._require(saved_dim == dim == (subvectors - 1) * dsub + last_dsub)
        return self._read_array("<f4", dim * CENTROIDS).copy(), subvectors, dsub

    def _read_flag(self) -> bool:
        (byte,) = self._read("B")
        self._require(byte <= 1)
        return bool(byte)

    def _read(self, layout: str) -> tuple:
        fields = struct.Struct(f"<{layout}")
        return fields.unpack(self._read_array("u1", fields.size).data)

    def _read_array(self, dtype: str, *shape: int) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self._expect(size)
        array = self._rest[:size].view(dtype).reshape(shape)
        self._rest = self._rest[size:]
        return array

    def _expect(self, size: int) -> None:
        if size > len(self._rest):
            raise ValueError(f"it ends within its {self._section}, so it is cut short or damaged")

    def _require(self, condition: object) -> None:
        if not condition:
            raise ValueError(f"its {self._section} is damaged")
