"""Computes the encoders of `modeling/` with the kernels. A composition maps a word table and ragged ids to vectors."""

import mmap
from collections.abc import Callable

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.weights import Layer, Weights
from lightning_swem.core.options import check_options
from lightning_swem.kernels.aggregation import aggregate
from lightning_swem.kernels.dense import linear, project_words, to_lane_layout
from lightning_swem.kernels.pooling import pool
from lightning_swem.kernels.runtime import F32, I32, I64
from lightning_swem.kernels.scoring import Projection
from lightning_swem.kernels.words import whole_words
from lightning_swem.text.ragged import Ragged, offsets_of

_WINDOWS_AT_ONCE = 1024  # bounds the memory that a long text takes
_AGGREGATES_AT_ONCE = 1 << 21  # numbers; at 128 clusters a text has 38,400


class Pooling:
    def __init__(self, config: Config, weights: Weights) -> None:
        self.pooling = config.pooling
        self.window = int(config.window)
        check_options({"window": self.window})

    def __call__(self, table: F32, texts: Ragged) -> F32:
        return pool(table, texts.ids, texts.offsets, self.pooling, self.window)[0]


class Aggregation:
    """VLAE's composition. Standardising folds into its layer, which leaves an empty cluster nothing to add."""

    def __init__(self, config: Config, weights: Weights) -> None:
        clusters = int(config.clusters)
        code_size = int(config.code_size)
        width = config.embedding_dim
        check_options({"encoder": config.encoder, "clusters": clusters, "code_size": code_size})
        self.pooling = config.pooling
        self.codebook = weights.array("codebook", clusters, width)
        self.word_clusters = weights.array("word_clusters", config.vocab_size, dtype=np.int32)
        if not -1 <= self.word_clusters.min() <= self.word_clusters.max() < clusters:
            raise ValueError(f"word_clusters names a cluster beyond its {clusters}")
        self.mean = weights.array("composition.mean", clusters * width)
        self.scale = weights.array("composition.scale", clusters * width)
        self.weight = None
        self._offset = -self.mean * self.scale
        if code_size:
            self.weight = weights.array("composition.weight", code_size * width, clusters * width)
            self._no_bias = np.zeros(len(self.weight), np.float32)
            self._offset = linear(self._offset[None], self.weight, self._no_bias)[0]
            self._blocks = list(map(np.ascontiguousarray, np.hsplit(self.weight * self.scale, clusters)))

    def __call__(self, table: F32, texts: Ragged) -> F32:
        step = max(1, _AGGREGATES_AT_ONCE // self.codebook.size)
        chunks = (texts.offsets[first : first + step + 1] for first in range(0, max(len(texts), 1), step))
        return np.concatenate([self._codes(table, texts.ids, offsets) for offsets in chunks])

    def _codes(self, table: F32, ids: I32, offsets: I64) -> F32:
        aggregates, counts = aggregate(table, ids, offsets, self.word_clusters, self.codebook, self.pooling)
        codes = self._offset * counts.any(1, keepdims=True)
        if self.weight is None:
            return codes + aggregates.reshape(codes.shape) * self.scale
        for cluster in np.flatnonzero(counts.any(0)).tolist():
            rows = np.flatnonzero(counts[:, cluster])
            codes[rows] += linear(aggregates[rows, cluster], self._blocks[cluster], self._no_bias)
        return codes


class Convolution:
    def __init__(self, config: Config, weights: Weights) -> None:
        widths = list(config.filter_widths or ())
        check_options({"encoder": "cnn", "filter_widths": widths})
        self.filters = [
            (width, weights.layer(f"composition.filters.{index}", width * config.embedding_dim, config.filters))
            for index, width in enumerate(widths)
        ]

    def __call__(self, table: F32, texts: Ragged) -> F32:
        lengths = np.diff(texts.offsets)
        parts = []
        for width, (weight, bias) in self.filters:
            counts = np.where(lengths > 0, np.maximum(lengths - width + 1, 1), 0)
            owners = np.arange(len(texts)).repeat(counts)  # (windows,): each one's text
            starts = np.arange(len(owners)) + (texts.offsets - offsets_of(counts))[owners]
            maxima = np.zeros((len(texts), len(bias)), np.float32)  # starting from zero is the ReLU
            for first in range(0, len(owners), _WINDOWS_AT_ONCE):
                chunk = slice(first, first + _WINDOWS_AT_ONCE)
                positions = starts[chunk, None] + np.arange(width)  # (windows, width)
                vectors = table[texts.ids.take(positions, mode="clip")]
                vectors[positions >= texts.offsets[owners[chunk] + 1, None]] = 0
                features = linear(vectors.reshape(len(vectors), -1), weight, bias)
                rows, row_starts = np.unique(owners[chunk], return_index=True)
                maxima[rows] = np.maximum(maxima[rows], np.maximum.reduceat(features, row_starts))
            parts.append(maxima)
        return np.hstack(parts)


class Recurrence:
    def __init__(self, config: Config, weights: Weights) -> None:
        self.pooling = config.pooling
        self.state_dim = config.state_dim
        self.directions: list[Layer] = []  # each gives the four gates from a word's vector and the state, joined
        gates = 4 * self.state_dim
        for direction in range(2 if config.bidirectional else 1):
            lstm = weights.under(f"composition.directions.{direction}.")
            input_weight = lstm.array("weight_ih_l0", gates, config.embedding_dim)
            state_weight = lstm.array("weight_hh_l0", gates, self.state_dim)
            bias = lstm.array("bias_ih_l0", gates) + lstm.array("bias_hh_l0", gates)
            self.directions.append((np.hstack([input_weight, state_weight]), bias))

    def __call__(self, table: F32, texts: Ragged) -> F32:
        lengths = np.diff(texts.offsets)
        order = np.argsort(-lengths)  # longest first, so that the texts still being read are always the first few
        lengths = lengths[order]
        ends = (texts.offsets[order], texts.offsets[order + 1] - 1)
        parts = []
        for layer, starts, stride in zip(self.directions, ends, (1, -1), strict=False):
            state, cell, total = np.zeros((3, len(texts), self.state_dim), np.float32)
            for step in range(lengths.max(initial=0)):
                active = slice(np.count_nonzero(lengths > step))
                inputs = np.concatenate([table[texts.ids[starts[active] + stride * step]], state[active]], axis=1)
                input_gate, forget_gate, candidate, output_gate = np.split(linear(inputs, *layer), 4, axis=1)
                cell[active] = _sigmoid(forget_gate) * cell[active] + _sigmoid(input_gate) * np.tanh(candidate)
                state[active] = _sigmoid(output_gate) * np.tanh(cell[active])
                total[active] += state[active]
            total /= lengths.clip(min=1)[:, None]
            parts.append(total if self.pooling == "mean" else state)
        return np.hstack(parts)[np.argsort(order)]


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return (np.tanh(values / 2) + 1) / 2  # cannot overflow


_COMPOSITIONS: dict[str, Callable] = {"swem": Pooling, "vlae": Aggregation, "cnn": Convolution, "lstm": Recurrence}


class Encoder:
    """Turns texts, with one id for each word, into their vectors.

    Attributes:
        table: The word vectors, as they are saved.
        inputs: The table that the composition reads. The projection over frozen word vectors sees one word at a time,
            so its output is cached here when a word first occurs.
    """

    def __init__(self, config: Config, weights: Weights) -> None:
        check_options({"encoder": str(config.encoder), "pooling": str(config.pooling)})
        width = config.embedding_dim
        self.table = self.inputs = weights.array("embed_tokens.weight", config.vocab_size, width)
        self.projection = None
        if config.has_projection:
            self.layer = weights.layer("projection", width, width)
            self.projection = Projection(self.table, to_lane_layout(*self.layer), np.zeros(len(self.table), bool))
            # NumPy's own zeros would come in huge pages, so that a few words would take up the memory of all.
            memory = mmap.mmap(-1, self.table.nbytes, access=mmap.ACCESS_COPY)
            self.inputs = np.frombuffer(memory, np.float32).reshape(self.table.shape)
        self.composition = _COMPOSITIONS[config.encoder](config, weights)
        self.first_byte = None if config.first_byte_id is None else _id(config.first_byte_id, config)
        self.unknown = -1 if config.unknown_id is None else _id(config.unknown_id, config)

    def words(self, texts: Ragged) -> Ragged:
        """Replace each OOV word's byte-fallback ids by the unknown id."""
        if self.first_byte is None:
            return texts
        return Ragged(*whole_words(texts.ids, texts.offsets, self.first_byte, max(self.unknown, 0)))

    def __call__(self, texts: Ragged) -> F32:
        """Return (texts, pooled_dim)."""
        if self.projection:
            project_words(texts.ids, self.table, self.projection.weights, self.inputs, self.projection.is_filled)
        return self.composition(self.inputs, texts)


def _id(value: int, config: Config) -> int:
    """Check a token id in a config, which anyone may have edited, before a kernel gets it."""
    if not isinstance(value, int) or not 0 <= value < config.vocab_size:
        raise ValueError(f"its config has the token id {value!r}, which is not in its vocabulary")
    return value
