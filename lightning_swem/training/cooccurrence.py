"""Which runs of words and letters a corpus has, with which labels, and how often.

A *cell* is a run's key with a column, as one number, so that sorting puts cells in the order of the channel's weights.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from lightning_swem.kernels.counting import crossed, first_places, merged
from lightning_swem.kernels.ngrams import STATE_BITS, hash_ngrams
from lightning_swem.kernels.words import BY_HASH, runs_of_unknown_words, runs_of_words, whole_words
from lightning_swem.text.ragged import Ragged

COLUMN_BITS = 17  # a pair has two columns for each of the most classes
MOST_WEIGHTS = 1 << 23  # for each kind of run; beyond that, the rarest runs get no row
_FULL_FROM = 8  # a run that has met one column in so many gets them all, which is quicker and lets it speak against
_COUNT_BITS, _CELLS_AT_ONCE = 15, 1 << 22


class Counts(NamedTuple):
    cells: np.ndarray  # (cells,) int64, ascending
    counts: np.ndarray  # (cells,) float32

    @property
    def firsts(self) -> np.ndarray:
        """(keys,): where each key's cells start."""
        return first_places(self.cells, COLUMN_BITS)


def count_runs(config: Any, letters: dict[str, np.ndarray], texts: Ragged, columns: Ragged, width: int) -> list[Counts]:
    """For each kind of run that the config has. `columns` are each text's; `width` stands for having none."""
    kinds = []
    if config.sparse_ngrams:
        shape = (config.ngram_order, 1 << STATE_BITS, config.ngram_edges)
        unknown = BY_HASH if config.hashed_words else config.unknown_id
        parts: Iterator[tuple[Ragged, Ragged, Any]] = (
            (Ragged(*hash_ngrams(part.ids, part.offsets, *shape)), its, None)
            for part, its in _parts(config, texts, columns, unknown)
        )
        kinds.append(_counted(parts, width))
    if config.char_ngrams:
        parts = ((part, its, None) for part, its in _parts(config, texts, columns, config.unknown_id))
        words = _counted(parts, width, is_bounded=False)
        parts = chain(_spelled(words, letters, config.char_ngrams), _unknown(config, letters, texts, columns))
        kinds.append(_counted(parts, width))
    return kinds


def filled(cells: np.ndarray, width: int) -> np.ndarray:
    """Those to give a weight, in order, from the distinct `cells` that were met."""
    firsts = first_places(cells, COLUMN_BITS)
    sizes = np.diff(firsts, append=len(cells))
    is_full = sizes * _FULL_FROM >= width
    full = (cells[firsts[is_full]] >> COLUMN_BITS << COLUMN_BITS)[:, None] + np.arange(width)
    has_column = cells.astype(np.int32) & (1 << COLUMN_BITS) - 1 < width
    cells = np.concatenate([full.ravel(), cells[~is_full.repeat(sizes) & has_column]])
    cells.sort(kind="stable")
    return cells


def _parts(config: Any, texts: Ragged, columns: Ragged, unknown: int) -> Iterator[tuple[Ragged, Ragged]]:
    """Some of the texts, as whole words, with their columns."""
    for rows in _runs((2 * np.diff(texts.offsets) + 2) * np.diff(columns.offsets)):
        part = texts.take(rows)
        if config.first_byte_id is not None:
            part = Ragged(*whole_words(part.ids, part.offsets, config.first_byte_id, unknown))
        yield part, columns.take(rows)


def _spelled(words: Counts, letters: dict[str, np.ndarray], sizes: list[int]) -> Iterator[tuple[Ragged, Ragged, Any]]:
    """Each word's runs, with its columns and their counts."""
    bounds, starts = np.append(words.firsts, len(words.cells)), letters["letter_starts"]
    ids = (words.cells[bounds[:-1]] >> COLUMN_BITS).astype(np.int32)
    for rows in _runs((starts[ids + 1] - starts[ids]) * (sizes[1] - sizes[0] + 1) * np.diff(bounds)):
        part, offsets = slice(bounds[rows[0]], bounds[rows[-1] + 1]), bounds[rows[0] : rows[-1] + 2] - bounds[rows[0]]
        columns = Ragged((words.cells[part] % (1 << COLUMN_BITS)).astype(np.int32), offsets)
        yield Ragged(*runs_of_words(ids[rows], letters["letters"], starts, *sizes)), columns, words.counts[part]


def _unknown(
    config: Any, letters: dict[str, np.ndarray], texts: Ragged, columns: Ragged
) -> Iterator[tuple[Ragged, Ragged, Any]]:
    """The runs of each text's words that are outside the vocabulary, with its columns."""
    if config.first_byte_id is None:
        return
    shortest, longest = config.char_ngrams
    for rows in _runs(np.diff(texts.offsets) * (longest - shortest + 1) * np.diff(columns.offsets)):
        part = texts.take(rows)
        spelling = (config.first_byte_id, letters["letters"], letters["letter_starts"], shortest, longest)
        yield Ragged(*runs_of_unknown_words(part.ids, part.offsets, *spelling)), columns.take(rows), None


def _runs(cells: np.ndarray) -> list[np.ndarray]:
    """The items' indices, in runs that have few enough cells."""
    cuts = np.flatnonzero(np.diff(cells.cumsum() // _CELLS_AT_ONCE)) + 1
    return np.split(np.arange(len(cells)), cuts) if len(cells) else []


def _counted(parts: Iterator[tuple[Ragged, Ragged, Any]], width: int, is_bounded: bool = True) -> Counts:
    """Each part has every item's keys, its columns, and what each of those counts for, if not for 1."""
    total = Counts(np.empty(0, np.int64), np.empty(0, np.float32))
    for keys, columns, counts in parts:
        # A count rides in its cell's lowest bits, since sorting numbers is several times as fast as sorting by them.
        lower = columns.ids.astype(np.int64) << _COUNT_BITS | (
            1 if counts is None else counts.clip(max=2**_COUNT_BITS - 1).astype(np.int64)
        )
        packed = crossed(keys.ids, keys.offsets, lower, columns.offsets, COLUMN_BITS + _COUNT_BITS)
        packed.sort()
        total = Counts(*merged(*total, packed, _COUNT_BITS))
        total = _bounded(total, width) if is_bounded else total
    return total


def _bounded(met: Counts, width: int) -> Counts:
    """Without the rarest runs, if they would need too many weights."""
    sizes = np.diff(firsts := met.firsts, append=len(met.cells))
    if (needs := np.where(sizes * _FULL_FROM >= width, width, sizes)).sum() <= MOST_WEIGHTS:
        return met
    order, is_kept = np.argsort(-np.add.reduceat(met.counts, firsts), kind="stable"), np.zeros(len(firsts), bool)
    is_kept[order[needs[order].cumsum() <= MOST_WEIGHTS]] = True
    return Counts(*(array[is_kept.repeat(sizes)] for array in met))
