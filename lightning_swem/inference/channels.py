"""Computes the channels of `modeling/` with the kernels. `SCORERS` lists them by name."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.sparse_tables import overlap_tables, sparse_index
from lightning_swem.artifact.weights import Layer, Weights
from lightning_swem.core.options import check_options, pair_features
from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.dense import alignment_features, linear
from lightning_swem.kernels.ngrams import distinct_values, hash_ngrams, ngram_logits
from lightning_swem.kernels.overlap import overlap_features, trigrams_and_stem
from lightning_swem.kernels.pooling import pool
from lightning_swem.kernels.ragged import copy_texts
from lightning_swem.kernels.runtime import F32
from lightning_swem.kernels.sparse_ngrams import WordCache, shortlist_sums, sparse_ngram_sums
from lightning_swem.modeling.model_config import ALIGNED_WORDS, OVERLAP_MEASURES, OVERLAP_UNITS, PAIR_FEATURES
from lightning_swem.tasks.calibration import per_label
from lightning_swem.text.ragged import Ragged, offsets_of

_MAX_CACHE_SIZE = 1 << 23  # numbers; only those of the words that occur take memory
_ALIGNED_AT_ONCE = 2048  # words, roughly; their features then stay in the CPU's cache

Scores = tuple[F32, F32]  # logits (rows, labels), and the summed coverage of each text's words (texts,)


class Batch(NamedTuple):
    tokens: Ragged  # the tokenizer's ids, with any byte fallback
    words: Ragged  # one id for each word
    known: F32  # (texts,): the words that are in the vocabulary, which is most channels' coverage


class Scorer:
    """A channel of a saved model."""

    def __init__(self, config: Config, weights: Weights, encoder: Encoder) -> None:
        self.config = config
        self.encoder = encoder
        self.labels = len(config.labels)
        self.width = self.labels * config.ngram_sides  # of an n-gram table
        self.load(weights)

    def load(self, weights: Weights) -> None:
        """Take the channel's own weights. Kernels check no bounds, so whatever does not fit must raise here."""

    def __call__(self, batch: Batch) -> Scores:
        raise NotImplementedError

    def add_sides(self, sums: F32) -> F32:
        """Turn each text's `sums` (texts, width) into (rows, labels), by adding up a pair's texts."""
        return sums[0::2, : self.labels] + sums[1::2, -self.labels :] if self.config.pair_features else sums


def _mlp(vectors: F32, features: list[str], layers: list[Layer]) -> F32:
    """Combine the vectors of each pair by any `features`, and apply the layers with a ReLU between them."""
    if features:
        vectors = np.concatenate([PAIR_FEATURES[name](vectors[0::2], vectors[1::2]) for name in features], axis=1)
    for layer in layers[:-1]:
        vectors = np.maximum(linear(vectors, *layer), 0)
    return linear(vectors, *layers[-1])


class HeadScorer(Scorer):
    def load(self, weights: Weights) -> None:
        config = self.config
        self.pair_features = pair_features(config.pair_features) if config.pair_features else []
        features = config.pooled_dim * (len(self.pair_features) or 1)
        width = config.head_width
        self.layers = []
        if width:
            self.layers.append(weights.layer("hidden", features, width))
            self.layers += [weights.layer(f"deeper.{index}", width, width) for index in range(config.head_layers - 1)]
        self.layers.append(weights.layer("output", width or features, self.labels))
        if config.standardised:  # which folds into the first layer
            weight, bias = self.layers[0]
            weight = weight * weights.array("scale", features)
            shift = (weight * weights.array("shift", features)).sum(1, dtype=float)
            self.layers[0] = weight, bias - shift.astype(np.float32)

    def __call__(self, batch: Batch) -> Scores:
        words = batch.words.distinct() if self.config.pools_distinct_words else batch.words
        return _mlp(self.encoder(words), self.pair_features, self.layers), batch.known


class NgramScorer(Scorer):
    def load(self, weights: Weights) -> None:
        self.order = int(self.config.ngram_order)
        self.edges = bool(self.config.ngram_edges)
        check_options({"ngram_order": self.order})
        self.table = weights.array("weight", self.config.ngram_buckets, self.width)

    def __call__(self, batch: Batch) -> Scores:
        rows, offsets = hash_ngrams(batch.words.ids, batch.words.offsets, self.order, len(self.table), self.edges)
        if self.config.distinct_ngrams:
            rows, offsets = distinct_values(rows, offsets)
        return self.add_sides(ngram_logits(self.table, rows, offsets)), batch.known


class SparseNgramScorer(Scorer):
    def load(self, weights: Weights) -> None:
        self.ancestors = self.labels + np.array(self.config.ancestors or np.empty((self.labels, 0)), int)  # columns
        self.ancestor_weight = float(self.config.ancestor_weight)
        self.width += self.config.num_ancestors
        is_in_table = (self.labels <= self.ancestors) & (self.ancestors < self.labels + self.ancestors.size)
        if self.ancestors.shape[:-1] != (self.labels,) or not is_in_table.all():
            raise ValueError("its ancestors do not fit its labels")
        self.index = sparse_index(self.config, weights, self.width)._replace(
            char_weight=float(self.config.char_ngram_weight)
        )
        self.weight = weights.array("weight", len(self.index.columns), 1).ravel()
        self.bias = weights.array("bias", 1 if self.config.shortlist else self.labels)
        weights_of_fields = [1.0, *(self.config.field_weights or ())]  # a text that is no field comes first
        self.field_weights = per_label(weights_of_fields, "field_weights", len(self.index.field_ids) + 1, 1)
        self.cache = WordCache.empty(self.config.vocab_size, self.width, _MAX_CACHE_SIZE)

    def __call__(self, batch: Batch) -> Scores:
        if not self.config.field_ids:
            sums, coverage = self._sums(batch.tokens)
            return self._logits(sums), coverage
        parts, fields, offsets = batch.tokens.split_fields(self.config.field_ids)
        sums, coverage = self._sums(parts)
        sums = np.add.reduceat(sums * self.field_weights[fields, None], offsets[:-1])
        return self._logits(sums), np.add.reduceat(coverage, offsets[:-1])

    def _logits(self, sums: F32) -> F32:
        if self.config.ancestors:
            sums = sums[:, : self.labels] + self.ancestor_weight * sums.take(self.ancestors, 1).mean(2)
        return self.add_sides(sums) + self.bias

    def shortlist_sums(self, texts: Ragged) -> tuple[np.ndarray, F32]:
        """Return the labels and sums (texts, shortlist + 1) of the kernel of that name."""
        parts, fields, offsets = texts.split_fields(self.config.field_ids or ())
        sums = np.empty((len(texts), self.config.shortlist + 1), np.float32)
        labels = np.empty_like(sums, np.int32)
        table = self.field_weights[fields], self.index, self.weight
        scratch = np.zeros(self.width, np.float32)
        shortlist_sums(0, len(texts), parts.ids, parts.offsets, offsets, *table, 0, labels, sums, scratch)
        return labels, sums

    def _sums(self, texts: Ragged) -> Scores:
        sums = np.empty((len(texts), self.width), np.float32)
        coverage = np.empty(len(texts), np.float32)
        sparse_ngram_sums(0, len(texts), texts.ids, texts.offsets, self.index, self.weight, self.cache, sums, coverage)
        return sums, coverage


class OverlapScorer(Scorer):
    def load(self, weights: Weights) -> None:
        self.tables = overlap_tables(self.config, weights)
        self.table = weights.array("weight", self.config.overlap_buckets, self.width)
        self.layers = [
            weights.layer("hidden", 2 * OVERLAP_MEASURES, OVERLAP_UNITS),
            weights.layer("output", OVERLAP_UNITS, self.labels),
        ]

    def __call__(self, batch: Batch) -> Scores:
        rows, offsets, measures = overlap_features(batch.tokens.ids, batch.tokens.offsets, self.tables, len(self.table))
        logits = self.add_sides(ngram_logits(self.table, rows, offsets))
        logits += _mlp(measures, self.config.side_features, self.layers)
        return logits, np.diff(batch.words.offsets).astype(np.float32)

    def similarity(self, words: list[np.ndarray], others: list[np.ndarray]) -> np.ndarray:
        """Return the Dice coefficients (words, others) of their character trigrams. A shared stem counts as half."""

        def describe(ids: np.ndarray) -> tuple[set[int], int]:
            trigrams, stem = trigrams_and_stem(ids, self.tables.spellings)
            return set(trigrams.tolist()), stem

        result = np.zeros((len(words), len(others)))
        descriptions = list(map(describe, others))
        for row, (trigrams, stem) in enumerate(map(describe, words)):
            for column, (other_trigrams, other_stem) in enumerate(descriptions):
                if shared := trigrams & other_trigrams:
                    dice = 2 * len(shared) / (len(trigrams) + len(other_trigrams))
                    result[row, column] = max(dice, 0.5) if stem == other_stem else dice
        return result


class AlignmentScorer(Scorer):
    def load(self, weights: Weights) -> None:
        if not self.config.pair_features:
            raise ValueError("it has an alignment channel, but takes no pairs")
        width = self.config.alignment_dim
        self.projection = weights.layer("projection", self.config.embedding_dim, width)
        self.comparison = weights.layer("comparison", 3 * width + 1, width)
        self.layers = [weights.layer("hidden", 4 * width, width), weights.layer("output", width, self.labels)]
        self.sharpness = 8 * weights.array("sharpness", 1)[0]

    def __call__(self, batch: Batch) -> Scores:
        texts = batch.words
        offsets = offsets_of(np.diff(texts.offsets).clip(max=ALIGNED_WORDS))
        words, inverse = np.unique(copy_texts(texts.ids, texts.offsets[:-1], offsets), return_inverse=True)
        slots = inverse.astype(np.int32)
        table = self.project(words)
        directions = _normalise(table)

        def pool_chunk(first: int, last: int) -> F32:
            """Compare and pool these texts. On return its arrays are freed, so the next chunk reuses their memory."""
            bounds = offsets[first : last + 1] - offsets[first]
            features = alignment_features(table, directions, slots[offsets[first] :], bounds, self.sharpness)
            comparisons = np.maximum(linear(features, *self.comparison), 0)
            return pool(comparisons, np.arange(len(comparisons), dtype=np.int32), bounds, "concat", 1)[0]

        cuts = 2 * np.flatnonzero(np.diff(offsets[:-1:2] // _ALIGNED_AT_ONCE)) + 2  # between pairs
        pooled = np.concatenate([pool_chunk(first, last) for first, last in pairwise([0, *cuts, len(texts)])])
        pooled[:, : table.shape[1]] *= np.sqrt(np.diff(offsets), dtype=np.float32)[:, None] / 2  # from the means
        return _mlp(pooled, self.config.side_features, self.layers), batch.known

    def project(self, words: np.ndarray) -> F32:
        """Return the channel's own vectors (words, alignment_dim) for these ids."""
        vectors = self.encoder.table[words]
        return linear(_normalise(vectors) * np.float32(vectors.shape[1] ** 0.5 / 2), *self.projection)

    def similarity(self, words: list[np.ndarray], others: list[np.ndarray]) -> np.ndarray:
        """Return the cosines (words, others), or 0 unless both are single words of the vocabulary."""

        def directions(items: list[np.ndarray]) -> F32:
            texts = self.encoder.words(Ragged.from_arrays(items))
            ids = texts.ids[texts.offsets[:-1]]
            is_known = (np.diff(texts.offsets) == 1) & (ids != self.config.unknown_id)
            return _normalise(self.project(ids)) * is_known[:, None]

        return linear(directions(words), directions(others), np.zeros(len(others), np.float32))


def _normalise(vectors: F32) -> F32:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-6)[:, None]


SCORERS: dict[str, type[Scorer]] = {
    "head": HeadScorer,
    "ngrams": NgramScorer,
    "lexicon": SparseNgramScorer,
    "overlap": OverlapScorer,
    "alignment": AlignmentScorer,
}
