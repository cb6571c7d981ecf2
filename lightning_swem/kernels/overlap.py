"""The comparison of `modeling/overlap.py`."""

from typing import Any

import numpy as np

from lightning_swem.kernels.inner import inner
from lightning_swem.kernels.ngrams import EDGE, STATE_BITS, mix
from lightning_swem.kernels.runtime import F32, I32, I64, U8, kernel
from lightning_swem.kernels.words import is_byte, letter_runs, room_for_runs, word_end

RUN, STEM_RUNS, PRIME = 3, 3, 2**31 - 1
WHOLE, STEM, TWO, THREE, LETTERS = range(5)  # the kinds of key that are looked for in the other text
_MASK, _BOTH_SIDES = 2**STATE_BITS - 1, 3


@kernel
def word_keys(word: I32, letters: U8, letter_starts: I32, runs: I32) -> tuple[int, int, int]:
    """`_word_keys`, for Python to call."""
    return _word_keys(word, 0, letters, letter_starts, runs)


@inner
def _word_keys(word: I32, whole_id: int, letters: U8, letter_starts: I32, runs: I32) -> tuple[int, int, int]:
    """Write a word's `runs` of letters. Returns their number, its key, and that of its stem."""
    count = letter_runs(word, letters, letter_starts, RUN, RUN, runs)
    whole: Any = 0 if count else mix(whole_id, 0)
    stem = whole
    for place in range(count):
        part = (np.int64(runs[place]) + place) ** 2 % PRIME
        whole += part
        stem += part if place < STEM_RUNS else 0
    return count, whole & _MASK, stem & _MASK


@inner
def _note(seen: I64, key: int, kind: int, side: int) -> int:
    """Mark in a hash table that this side has the key. Returns its slot, whose lowest two bits are the sides'."""
    entry, last = (np.int64(key) * 8 + kind + 1) * 4, len(seen) - 1
    slot = (key >> 7) + kind & last
    while min(seen[np.uint64(slot)], seen[np.uint64(slot)] ^ entry) > _BOTH_SIDES:  # neither free nor this key's
        slot = slot + 1 & last
    seen[np.uint64(slot)] |= entry | 1 << side
    return slot


@kernel
def _most_keys(pair: I32, letter_starts: I32) -> int:
    return room_for_runs(pair, letter_starts, 0) + LETTERS * len(pair)


@kernel
def compare(ids: I32, offsets: I64, tables: tuple, buckets: int) -> tuple[I32, I64, F32]:
    """The table's rows (3 * words,), each text's offset in them, and its measures (texts, 24)."""
    letters, letter_starts, commonness, first_byte, unknown = tables
    rows, row_offsets = np.empty(3 * (offsets[-1] - offsets[0]), np.int32), np.zeros(len(offsets), np.int64)
    measures, most = np.zeros((len(offsets) - 1, 4, 6), np.float32), 1
    for first in range(0, len(offsets) - 1, 2):
        most = max(most, _most_keys(ids[offsets[first] : offsets[first + 2]], letter_starts))
    # For one pair: the hash table; each key's slot in it; and each word's id, number of runs, and two keys.
    table, slots, words = np.empty(4 * most, np.int64), np.empty(most, np.int32), np.empty((most // 4, 4), np.int32)
    runs, ends, missed = np.empty(2 * most, np.int32), np.zeros(3, np.int64), np.ones(6, np.float32)
    for first in range(0, len(offsets) - 1, 2):
        needed, size = _most_keys(ids[offsets[first] : offsets[first + 2]], letter_starts), 2
        while size < 2 * needed:
            size *= 2
        seen, count, keys = table[:size], 0, 0
        seen[:] = 0
        for side in range(2):
            at, stop, last, last_two = offsets[first + side], offsets[first + side + 1], EDGE, EDGE
            while at < stop:
                end = word_end(ids, at, stop, first_byte)
                word = ids[at] if end == at + 1 and not is_byte(ids[at], first_byte) else unknown
                its_runs, whole, stem = _word_keys(ids[at:end], word, letters, letter_starts, runs)
                two = mix(mix(last, 0), whole)
                for kind, key in enumerate((whole, stem, two, mix(last_two, whole))):
                    slots[keys + kind] = _note(seen, key, kind, side)
                for place in range(its_runs):
                    slots[keys + LETTERS + place] = _note(seen, runs[place], LETTERS, side)
                words[count, 0], words[count, 1], words[count, 2], words[count, 3] = word, its_runs, whole, two
                at, last, last_two, count, keys = end, whole, two, count + 1, keys + LETTERS + its_runs
            ends[side + 1] = count
        keys = 0
        for side in range(2):
            sums, row, last = measures[first + side, 2:], row_offsets[first + side], EDGE
            for count in range(ends[side], ends[side + 1]):
                word, its_runs, whole, two = words[count, 0], words[count, 1], words[count, 2], words[count, 3]
                for kind in range(LETTERS):
                    missed[1 + kind] = seen[slots[keys + kind]] & _BOTH_SIDES != _BOTH_SIDES
                is_shared, has_two, hits = int(missed[1 + WHOLE] == 0), int(missed[1 + TWO] == 0), 0
                for place in range(its_runs):
                    hits += seen[slots[keys + LETTERS + place]] & _BOTH_SIDES == _BOTH_SIDES
                missed[1 + LETTERS], rarity = 1 - (hits + is_shared) / (its_runs + 1), 1 - commonness[word]
                for kind in range(6):
                    sums[0, kind] += missed[kind]
                    sums[1, kind] += missed[kind] * rarity
                alone = whole * (1 - is_shared)
                for place, key in enumerate((mix(whole, is_shared), mix(two, has_two), mix(mix(last, 1), alone))):
                    rows[row + place] = key * buckets >> STATE_BITS
                row, last, keys = row + 3, alone, keys + LETTERS + its_runs
            row_offsets[first + side + 1] = row
            _measure(measures[first + side])
    return rows[: row_offsets[-1]], row_offsets, measures.reshape(len(measures), 24)


@kernel
def _measure(measures: F32) -> None:
    """From the sums in its last two rows (4, 6), to their shares and logarithms."""
    for weighing in range(2):
        total = max(measures[2 + weighing, 0], 1e-3)
        for kind in range(6):
            missed = measures[2 + weighing, kind]
            measures[weighing, kind], measures[2 + weighing, kind] = 2 * missed / total - 1, np.log1p(missed) - 1
