"""Counts how often each word and character n-gram of a corpus occurs with each label.

A *cell* is `key << COLUMN_BITS | column`, so sorting puts cells in the order of the sparse n-gram channel's weights.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.ngrams import distinct_values
from lightning_swem.kernels.ragged import cross_join, group_starts, merge_counts
from lightning_swem.kernels.runtime import F32, I32, I64
from lightning_swem.kernels.sparse_ngrams import Index, word_ngram_keys
from lightning_swem.kernels.words import NO_BYTES, char_ngrams_by_text, whole_words
from lightning_swem.text.ragged import Ragged

COLUMN_BITS = 17  # a pair has two columns for each of the most classes
COLUMN_MASK = (1 << COLUMN_BITS) - 1
MAX_WEIGHTS = 1 << 23  # for each kind of n-gram; beyond that, the rarest get no row
_DENSE_FROM = 8  # an n-gram with one column in so many gets them all, which is quicker and lets it speak against them
_COUNT_BITS = 15
_CELLS_AT_ONCE = 1 << 22


class Counts(NamedTuple):
    cells: I64 = np.empty(0, np.int64)  # ascending
    counts: F32 = np.empty(0, np.float32)

    def key_starts(self) -> I64:
        """Return where each key's cells start."""
        return group_starts(self.cells, COLUMN_BITS)

    def add(self, keys: I32, offsets: I64, columns: Ragged, amounts: I64 | int = 1) -> "Counts":
        """Return these counts plus each of a text's `keys` with each of its `columns`, which count for `amounts`."""
        # A count rides in its cell's lowest bits, since sorting numbers is several times as fast as sorting by them.
        lowers = columns.ids.astype(np.int64) << _COUNT_BITS | amounts
        entries = cross_join(keys, offsets, lowers, columns.offsets, COLUMN_BITS + _COUNT_BITS)
        entries.sort()
        return Counts(*merge_counts(*self, entries, _COUNT_BITS))

    def limit(self, width: int) -> "Counts":
        """Drop the rarest n-grams, if all would need more than `MAX_WEIGHTS`."""
        starts = self.key_starts()
        sizes = np.diff(starts, append=len(self.cells))
        weights = np.where(sizes * _DENSE_FROM >= width, width, sizes)
        if weights.sum() <= MAX_WEIGHTS:
            return self
        order = np.argsort(-np.add.reduceat(self.counts, starts), kind="stable")
        is_kept = np.zeros(len(starts), bool)
        is_kept[order[weights[order].cumsum() <= MAX_WEIGHTS]] = True
        is_kept = is_kept.repeat(sizes)
        return Counts(self.cells[is_kept], self.counts[is_kept])


def count_cells(index: Index, texts: Ragged, columns: Ragged, width: int) -> list[Counts]:
    """Count each kind of n-gram that the index has. `columns` are each text's; `width` stands for having none."""
    lengths = np.diff(texts.offsets)
    labels = np.diff(columns.offsets)
    spellings = index.spellings
    kinds = []

    def word_chunks(unknown: int) -> Iterator[tuple[I32, I64, Ragged]]:
        for rows in _chunks((2 * lengths + 2) * labels):
            chunk = texts.take(rows)
            yield *whole_words(chunk.ids, chunk.offsets, spellings.first_byte, unknown), columns.take(rows)

    if index.order:
        total = Counts()
        for ids, offsets, chunk_columns in word_chunks(index.unknown_in_ngrams):
            total = total.add(*word_ngram_keys(ids, offsets, index), chunk_columns).limit(width)
        kinds.append(total)

    if spellings.longest:
        # Count the vocabulary's words first, so that each is cut into n-grams only once.
        words = Counts()
        for ids, offsets, chunk_columns in word_chunks(max(index.unknown, 0)):
            if index.is_distinct:
                ids, offsets = distinct_values(ids, offsets)
            words = words.add(ids, offsets, chunk_columns)
        bounds = np.append(words.key_starts(), len(words.cells))
        ids = (words.cells[bounds[:-1]] >> COLUMN_BITS).astype(np.int32)
        sizes = spellings.longest - spellings.shortest + 1
        total = Counts()
        for rows in _chunks(np.diff(spellings.letter_starts)[ids] * sizes * np.diff(bounds)):
            offsets = bounds[rows[0] : rows[-1] + 2]
            cells = slice(offsets[0], offsets[-1])
            word_columns = Ragged(words.cells[cells] & COLUMN_MASK, offsets - offsets[0])
            amounts = words.counts[cells].clip(max=2**_COUNT_BITS - 1).astype(np.int64)
            ngrams = char_ngrams_by_text(ids[rows], np.arange(len(rows) + 1), spellings, False)
            total = total.add(*ngrams, word_columns, amounts).limit(width)
        if spellings.first_byte < NO_BYTES:  # and then the OOV words
            for rows in _chunks(lengths * sizes * labels):
                chunk = texts.take(rows)
                ngrams = char_ngrams_by_text(chunk.ids, chunk.offsets, spellings, True)
                total = total.add(*ngrams, columns.take(rows)).limit(width)
        kinds.append(total)
    return kinds


def weight_cells(parts: list[I64], width: int) -> I64:
    """Return the cells that get a weight, in order, from sorted arrays of those that occur."""
    cells = np.concatenate(parts)
    cells.sort(kind="stable")
    cells = cells[group_starts(cells, 0)]
    starts = group_starts(cells, COLUMN_BITS)
    sizes = np.diff(starts, append=len(cells))
    is_dense = sizes * _DENSE_FROM >= width
    dense = (cells[starts[is_dense]] & ~COLUMN_MASK)[:, None] + np.arange(width)
    has_label = cells.astype(np.int32) & COLUMN_MASK < width
    cells = np.concatenate([dense.ravel(), cells[~is_dense.repeat(sizes) & has_label]])
    cells.sort(kind="stable")
    return cells


def _chunks(costs: np.ndarray) -> list[np.ndarray]:
    """Split the indices of items, which make so many cells each, into chunks of about `_CELLS_AT_ONCE` cells."""
    cuts = np.flatnonzero(np.diff(costs.cumsum() // _CELLS_AT_ONCE)) + 1
    return np.split(np.arange(len(costs)), cuts) if len(costs) else []
