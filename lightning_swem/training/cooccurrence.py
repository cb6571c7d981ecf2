"""Counts how often each word and character n-gram of a corpus occurs with each label.

A *cell* is `key << COLUMN_BITS | column`, so sorting puts cells in the order of the sparse n-gram channel's weights.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.ngrams import KEY_BITS, distinct_values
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
_SHARD_BITS = 5


class Part(NamedTuple):
    """Some texts, in which each of the `keys` occurs with each of the `columns`. Those count for their `amounts`."""

    keys: I32
    offsets: I64
    columns: Ragged
    amounts: I64 | int = 1

    def entries(self) -> I64:
        # A count rides in its cell's lowest bits, since sorting numbers is several times as fast as sorting by them.
        lowers = self.columns.ids.astype(np.int64) << _COUNT_BITS | self.amounts
        return cross_join(self.keys, self.offsets, lowers, self.columns.offsets, COLUMN_BITS + _COUNT_BITS)

    def shard(self, number: int) -> "Part":
        """Keep the keys whose upper bits are this number."""
        places = np.flatnonzero(self.keys >> KEY_BITS - _SHARD_BITS == number)
        return self._replace(keys=self.keys[places], offsets=np.searchsorted(places, self.offsets))


class Counts(NamedTuple):
    cells: I64 = np.empty(0, np.int64)  # ascending
    counts: F32 = np.empty(0, np.float32)

    def key_starts(self) -> I64:
        """Return where each key's cells start."""
        return group_starts(self.cells, COLUMN_BITS)

    def add(self, *parts: Part) -> "Counts":
        """Return these counts plus those of the parts."""
        entries = np.concatenate([part.entries() for part in parts] or [np.empty(0, np.int64)])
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

    def limit(self, width: int, depth: int) -> "Counts":
        """Drop the rarest n-grams, if all would need more than `MAX_WEIGHTS`."""
        starts = self.key_starts()
        sizes = np.diff(starts, append=len(self.cells))
        weights = np.where(_is_dense(sizes, width, depth), width, sizes)
        if weights.sum() <= MAX_WEIGHTS:
            return self
        order = np.argsort(-np.add.reduceat(self.counts, starts), kind="stable")
        is_kept = np.zeros(len(starts), bool)
        is_kept[order[weights[order].cumsum() <= MAX_WEIGHTS]] = True
        is_kept = is_kept.repeat(sizes)
        return Counts(self.cells[is_kept], self.counts[is_kept])


def _is_dense(sizes: np.ndarray, width: int, depth: int) -> np.ndarray:
    """Tell which n-grams, seen with so many columns, get them all. A label brings `depth`, with its ancestors'."""
    return sizes * _DENSE_FROM >= width * depth


def count_cells(index: Index, texts: Ragged, columns: Ragged, width: int, depth: int, shortlist: int) -> list[Counts]:
    """Count each kind of n-gram that the index has. `columns` are each text's; `width` stands for having none."""
    kinds: list[Iterator[Part]] = []
    if index.order:
        words = _words(index, texts, columns, index.unknown_in_ngrams)
        kinds.append(Part(*word_ngram_keys(part.keys, part.offsets, index), part.columns) for part in words)
    if index.spellings.longest:
        kinds.append(_char_ngrams(index, texts, columns))
    if shortlist:
        return [
            _count_commonest(list(parts), max(_COMMON_SHARE * len(columns.ids), _MIN_COMMON_COUNT)) for parts in kinds
        ]
    return [reduce(lambda total, part: total.add(part).limit(width, depth), parts, Counts()) for parts in kinds]


def _count_commonest(parts: list[Part], max_total: float) -> Counts:
    """Count a range of keys at a time, since all their cells would be many times those that are kept."""
    shards = (Counts().add(*(part.shard(number) for part in parts)) for number in range(1 << _SHARD_BITS))
    kept = [shard.commonest(_LISTED_COLUMNS, max_total) for shard in shards]
    return Counts(*map(np.concatenate, zip(*kept, strict=True)))


def _words(index: Index, texts: Ragged, columns: Ragged, unknown: int) -> Iterator[Part]:
    for rows in _chunks((2 * np.diff(texts.offsets) + 2) * np.diff(columns.offsets)):
        chunk = texts.take(rows)
        yield Part(*whole_words(chunk.ids, chunk.offsets, index.spellings.first_byte, unknown), columns.take(rows))


def _char_ngrams(index: Index, texts: Ragged, columns: Ragged) -> Iterator[Part]:
    """Count the vocabulary's words first, so that each is cut into n-grams only once. The OOV words follow."""
    spellings = index.spellings
    words = Counts()
    for part in _words(index, texts, columns, max(index.unknown, 0)):
        words = words.add(Part(*distinct_values(part.keys, part.offsets), part.columns) if index.is_distinct else part)
    bounds = np.append(words.key_starts(), len(words.cells))
    ids = (words.cells[bounds[:-1]] >> COLUMN_BITS).astype(np.int32)
    sizes = spellings.longest - spellings.shortest + 1
    for rows in _chunks(np.diff(spellings.letter_starts)[ids] * sizes * np.diff(bounds)):
        offsets = bounds[rows[0] : rows[-1] + 2]
        cells = slice(offsets[0], offsets[-1])
        word_columns = Ragged(words.cells[cells] & COLUMN_MASK, offsets - offsets[0])
        amounts = words.counts[cells].clip(max=2**_COUNT_BITS - 1).astype(np.int64)
        yield Part(*char_ngrams_by_text(ids[rows], np.arange(len(rows) + 1), spellings, False), word_columns, amounts)
    if spellings.first_byte < NO_BYTES:
        for rows in _chunks(np.diff(texts.offsets) * sizes * np.diff(columns.offsets)):
            chunk = texts.take(rows)
            yield Part(*char_ngrams_by_text(chunk.ids, chunk.offsets, spellings, True), columns.take(rows))


def weight_cells(parts: list[I64], width: int, depth: int) -> I64:
    """Return the cells that get a weight, in order, from sorted arrays of those that occur."""
    cells = np.concatenate(parts)
    cells.sort(kind="stable")
    cells = cells[group_starts(cells, 0)]
    starts = group_starts(cells, COLUMN_BITS)
    sizes = np.diff(starts, append=len(cells))
    is_dense = _is_dense(sizes, width, depth)
    dense = (cells[starts[is_dense]] & ~COLUMN_MASK)[:, None] + np.arange(width)
    has_label = cells.astype(np.int32) & COLUMN_MASK < width
    cells = np.concatenate([dense.ravel(), cells[~is_dense.repeat(sizes) & has_label]])
    cells.sort(kind="stable")
    return cells


def _chunks(costs: np.ndarray) -> list[np.ndarray]:
    """Split the indices of items, which make so many cells each, into chunks of about `_CELLS_AT_ONCE` cells."""
    cuts = np.flatnonzero(np.diff(costs.cumsum() // _CELLS_AT_ONCE)) + 1
    return np.split(np.arange(len(costs)), cuts) if len(costs) else []
