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

COLUMN_BITS = 19  # a pair has two columns for each of the most classes
COLUMN_MASK = (1 << COLUMN_BITS) - 1
MAX_WEIGHTS = 1 << 23  # for each kind of n-gram; beyond that, the rarest get no row
_DENSE_FROM = 8  # an n-gram with one column in so many gets them all, which is quicker and lets it speak against them
_LISTED_COLUMNS = 64  # of each n-gram, under a shortlist
_COMMON_SHARE = 0.033  # there, an n-gram of more of the rows' labels says little, and would take most of the time
_MIN_COMMON_COUNT = 3000
_COUNT_BITS = 13
_CELLS_AT_ONCE = 1 << 22
_MAX_CHUNKS = 8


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

    def commonest(self, columns: int, max_total: float) -> "Counts":
        """Keep so many columns of each n-gram, the commonest, and none of an n-gram that counts over `max_total`."""
        starts = self.key_starts()
        sizes = np.diff(starts, append=len(self.cells))
        is_kept = np.repeat(np.add.reduceat(self.counts, starts) <= max_total, sizes) if len(starts) else starts > 0
        contested = np.flatnonzero(is_kept & np.repeat(sizes > columns, sizes))
        cells = self.cells[contested]
        counts = self.counts[contested].clip(max=2**_COUNT_BITS - 1).astype(np.int64)
        ranks = (cells >> COLUMN_BITS << _COUNT_BITS | counts) << COLUMN_BITS | cells & COLUMN_MASK
        ends = np.append(group_starts(cells, COLUMN_BITS), len(cells))
        is_kept[contested] = ranks >= np.sort(ranks)[ends[1:] - columns].repeat(np.diff(ends))
        return Counts(self.cells[is_kept], self.counts[is_kept])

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


def count_cells(index: Index, texts: Ragged, columns: Ragged, width: int, shortlist: int) -> list[Counts]:
    """Count each kind of n-gram that the index has. `columns` are each text's; `width` stands for having none.

    For a `shortlist`, the table grows with the data, and an n-gram keeps only its commonest columns.
    """
    lengths = np.diff(texts.offsets)
    labels = np.diff(columns.offsets)
    spellings = index.spellings
    kinds = []

    def word_chunks(unknown: int) -> Iterator[tuple[I32, I64, Ragged]]:
        for rows in _chunks((2 * lengths + 2) * labels, shortlist):
            chunk = texts.take(rows)
            yield *whole_words(chunk.ids, chunk.offsets, spellings.first_byte, unknown), columns.take(rows)

    def limit(counts: Counts) -> Counts:
        return counts if shortlist else counts.limit(width)

    def finish(counts: Counts) -> Counts:
        max_total = max(_COMMON_SHARE * len(columns.ids), _MIN_COMMON_COUNT)
        return counts.commonest(_LISTED_COLUMNS, max_total) if shortlist else counts

    if index.order:
        total = Counts()
        for ids, offsets, chunk_columns in word_chunks(index.unknown_in_ngrams):
            total = limit(total.add(*word_ngram_keys(ids, offsets, index), chunk_columns))
        kinds.append(finish(total))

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
        for rows in _chunks(np.diff(spellings.letter_starts)[ids] * sizes * np.diff(bounds), shortlist):
            offsets = bounds[rows[0] : rows[-1] + 2]
            cells = slice(offsets[0], offsets[-1])
            word_columns = Ragged(words.cells[cells] & COLUMN_MASK, offsets - offsets[0])
            amounts = words.counts[cells].clip(max=2**_COUNT_BITS - 1).astype(np.int64)
            ngrams = char_ngrams_by_text(ids[rows], np.arange(len(rows) + 1), spellings, False)
            total = limit(total.add(*ngrams, word_columns, amounts))
        if spellings.first_byte < NO_BYTES:  # and then the OOV words
            for rows in _chunks(lengths * sizes * labels, shortlist):
                chunk = texts.take(rows)
                ngrams = char_ngrams_by_text(chunk.ids, chunk.offsets, spellings, True)
                total = limit(total.add(*ngrams, columns.take(rows)))
        kinds.append(finish(total))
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


def _chunks(costs: np.ndarray, is_unlimited: int) -> list[np.ndarray]:
    """Split the indices of items, which make so many cells each, into chunks of about `_CELLS_AT_ONCE` cells.

    Each chunk is merged with all cells so far, so if those are unlimited, there must be few chunks.
    """
    size = max(_CELLS_AT_ONCE, costs.sum() // _MAX_CHUNKS) if is_unlimited else _CELLS_AT_ONCE
    cuts = np.flatnonzero(np.diff(costs.cumsum() // size)) + 1
    return np.split(np.arange(len(costs)), cuts) if len(costs) else []
