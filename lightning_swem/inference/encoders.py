"""The encoders of `modeling/`, on the kernels. Each composition maps a word table and ragged ids to vectors."""

import mmap
from collections.abc import Callable

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.weights import Layer, Weights
from lightning_swem.core.options import check_options
from lightning_swem.kernels.aggregation import aggregate
from lightning_swem.kernels.dense import in_lanes, linear, project_words
from lightning_swem.kernels.pooling import pool
from lightning_swem.kernels.words import whole_words
from lightning_swem.text.ragged import Ragged, offsets_of

_WINDOWS_AT_ONCE = 1024  # bounds the memory that a long text takes
_AGGREGATES_AT_ONCE = 1 << 21  # numbers; at 128 clusters a text has 38,400


class Pooling:
    def __init__(self, config: Config, weights: Weights) -> None:
        self._pooling, self._window = config.pooling, int(config.window)
        check_options({"window": self._window})

    def __call__(self, table: np.ndarray, texts: Ragged) -> np.ndarray:
        return pool(table, texts.ids, texts.offsets, self._pooling, self._window)[0]


class Aggregation:
    def __init__(self, config: Config, weights: Weights) -> None:
        clusters, size, width = int(config.clusters), int(config.code_size), config.embedding_dim
        check_options({"encoder": "vlae", "clusters": clusters, "code_size": size})
        self._pooling = config.pooling
        self.codebook = weights.array("codebook", clusters, width)
        self.word_clusters = weights.array("word_clusters", config.vocab_size, dtype=np.int32)
        if not -1 <= self.word_clusters.min() <= self.word_clusters.max() < clusters:
            raise ValueError(f"word_clusters names a cluster beyond its {clusters}")
        mean, self._scale = (weights.array(f"composition.{name}", clusters * width) for name in ("mean", "scale"))
        self._offset, self._blocks = -mean * self._scale, None
        if size:  # standardising folds into the layer, which leaves an empty cluster nothing to add
            layer = weights.array("composition.weight", size * width, len(mean))
            self._no_bias = np.zeros(len(layer), np.float32)
            self._offset = linear(self._offset[None], layer, self._no_bias)[0]
            self._blocks = [np.ascontiguousarray(block) for block in np.split(layer * self._scale, clusters, axis=1)]

    def __call__(self, table: np.ndarray, texts: Ragged) -> np.ndarray:
        step = max(1, _AGGREGATES_AT_ONCE // self.codebook.size)
        runs = (texts.offsets[start : start + step + 1] for start in range(0, max(len(texts), 1), step))
        return np.concatenate([self._codes(table, texts.ids, offsets) for offsets in runs])

    def _codes(self, table: np.ndarray, ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        aggregates, counts = aggregate(table, ids, offsets, self.word_clusters, self.codebook, self._pooling)
        codes = self._offset * counts.any(1, keepdims=True)
        if self._blocks is None:
            return codes + aggregates.reshape(codes.shape) * self._scale
        for cluster in np.flatnonzero(counts.any(0)).tolist():
            rows = np.flatnonzero(counts[:, cluster])
            codes[rows] += linear(aggregates[rows, cluster], self._blocks[cluster], self._no_bias)
        return codes


class Convolution:
    def __init__(self, config: Config, weights: Weights) -> None:
        widths, filters = list(config.filter_widths or ()), config.filters
        check_options({"encoder": "cnn", "filter_widths": widths})
        self._filters = [
            (width, weights.layer(f"composition.filters.{index}", width * config.embedding_dim, filters))
            for index, width in enumerate(widths)
        ]

    def __call__(self, table: np.ndarray, texts: Ragged) -> np.ndarray:
        return np.concatenate([self._peaks(table, texts, *filters) for filters in self._filters], axis=1)

    def _peaks(self, table: np.ndarray, texts: Ragged, width: int, layer: Layer) -> np.ndarray:
        lengths = np.diff(texts.offsets)
        counts = np.where(lengths > 0, np.maximum(lengths - width + 1, 1), 0)
        owners = np.repeat(np.arange(len(texts)), counts)  # (windows,)
        starts = np.arange(len(owners)) + (texts.offsets - offsets_of(counts))[owners]
        peaks = np.zeros((len(texts), len(layer[1])), np.float32)  # starting from zero is the ReLU
        for first in range(0, len(owners), _WINDOWS_AT_ONCE):
            part = slice(first, first + _WINDOWS_AT_ONCE)
            positions = starts[part, None] + np.arange(width)  # (windows, width)
            vectors = table[texts.ids.take(positions, mode="clip")]
            vectors[positions >= texts.offsets[owners[part] + 1, None]] = 0
            rows, firsts = np.unique(owners[part], return_index=True)
            features = linear(vectors.reshape(len(vectors), -1), *layer)
            peaks[rows] = np.maximum(peaks[rows], np.maximum.reduceat(features, firsts))
        return peaks


class Recurrence:
    def __init__(self, config: Config, weights: Weights) -> None:
        self._mean, self._size = config.pooling == "mean", config.state_dim
        self._directions: list[Layer] = []  # each gives the four gates from a word's vector and the state, joined
        for direction in range(2 if config.bidirectional else 1):
            name, gates = f"composition.directions.{direction}.{{}}_l0".format, 4 * self._size
            of_word = weights.array(name("weight_ih"), gates, config.embedding_dim)
            of_state = weights.array(name("weight_hh"), gates, self._size)
            bias = weights.array(name("bias_ih"), gates) + weights.array(name("bias_hh"), gates)
            self._directions.append((np.concatenate([of_word, of_state], axis=1), bias))

    def __call__(self, table: np.ndarray, texts: Ragged) -> np.ndarray:
        lengths = np.diff(texts.offsets)
        order = np.argsort(-lengths)  # longest first, so that the texts still being read are always the first few
        ends, lengths = (texts.offsets[order], texts.offsets[order + 1] - 1), lengths[order]
        parts = []
        for layer, starts, stride in zip(self._directions, ends, (1, -1), strict=False):
            state, cell, total = np.zeros((3, len(texts), self._size), np.float32)
            for step in range(lengths.max(initial=0)):
                live = slice(np.count_nonzero(lengths > step))
                inputs = np.concatenate([table[texts.ids[starts[live] + stride * step]], state[live]], axis=1)
                enter, forget, candidate, leave = np.split(linear(inputs, *layer), 4, axis=1)
                cell[live] = _sigmoid(forget) * cell[live] + _sigmoid(enter) * np.tanh(candidate)
                state[live] = _sigmoid(leave) * np.tanh(cell[live])
                total[live] += state[live]
            parts.append(total / np.maximum(lengths, 1).astype(np.float32)[:, None] if self._mean else state)
        return np.concatenate(parts, axis=1)[np.argsort(order)]


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return (np.tanh(values / 2) + 1) / 2  # cannot overflow


_Composition = Callable[[np.ndarray, Ragged], np.ndarray]
_COMPOSITIONS: dict[str, Callable[[Config, Weights], _Composition]] = {
    "swem": Pooling,
    "vlae": Aggregation,
    "cnn": Convolution,
    "lstm": Recurrence,
}


class _ProjectedTable:
    """The layer of the frozen mode sees one word at a time, so its output is kept for each word that has been met."""

    def __init__(self, table: np.ndarray, layer: Layer) -> None:
        # NumPy's own zeros would come in huge pages, so that a few words would take up the memory of all.
        memory = mmap.mmap(-1, table.nbytes, access=mmap.ACCESS_COPY)
        self.rows = np.frombuffer(memory, np.float32).reshape(table.shape)
        self.source = table, in_lanes(*layer), np.zeros(len(table), bool)  # as `score_texts` takes it

    def holding(self, ids: np.ndarray) -> np.ndarray:
        """The table, with at least these rows filled. Two threads at once would only write the same numbers twice."""
        table, weights, is_filled = self.source
        project_words(ids, table, weights, self.rows, is_filled)
        return self.rows


class Encoder:
    def __init__(self, config: Config, weights: Weights) -> None:
        check_options({"encoder": str(config.encoder), "pooling": str(config.pooling)})
        width, self.projected = config.embedding_dim, None
        self.table = weights.array("embed_tokens.weight", config.vocab_size, width)
        if config.embedding_mode == "frozen" and config.encoder != "vlae":
            self.projected = _ProjectedTable(self.table, weights.layer("projection", width, width))
        self.composition = _COMPOSITIONS[config.encoder](config, weights)
        self._first_byte, self._unknown = config.first_byte_id, config.unknown_id

    def words(self, texts: Ragged) -> Ragged:
        """With one id for each word, which is how it takes texts."""
        if self._first_byte is None:
            return texts
        return Ragged(*whole_words(texts.ids, texts.offsets, self._first_byte, self._unknown or 0))

    def __call__(self, texts: Ragged) -> np.ndarray:
        """(texts, pooled_dim)."""
        return self.composition(self.projected.holding(texts.ids) if self.projected else self.table, texts)
