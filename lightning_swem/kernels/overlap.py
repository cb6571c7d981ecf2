"""The comparison of `modeling/overlap.py`."""

from typing import Any

import numpy as np

from lightning_swem.kernels.inner import inner
from lightning_swem.kernels.ngrams import EDGE, PRIME, STATE_BITS, mix
from lightning_swem.kernels.runtime import F32, I32, I64, U8, kernel
from lightning_swem.kernels.words import letter_runs, room_for_runs, whole_words, word_end

RUN, STEM_RUNS = 3, 3
WHOLE, STEM, TWO, THREE, LETTERS = range(5)  # the kinds of key that are looked for in the other text
_MASK, _FREE = 2**STATE_BITS - 1, -1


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
        root = np.int64(runs[place]) + place
        part = root * root % PRIME  # older releases of Numba round `** 2` to a float's 53 bits
        whole += part
        stem += part if place < STEM_RUNS else 0
    return count, whole & _MASK, stem & _MASK


@inner
def _slot(keys: I32, at: int, table: I32) -> int:
    """That of `keys[at]` in a hash table of places in `keys`, or the free one where it would go."""
    key, last = keys[at], len(table) - 1
    slot = (key >> 16 ^ key) & last
    while table[np.uint64(slot)] != _FREE and keys[np.uint64(table[np.uint64(slot)])] != key:
        slot = slot + 1 & last
    return slot


@inner
def _find_shared(keys: I32, middle: int, room: I32, is_shared: U8) -> None:
    """Mark the `keys` that occur both before and after `middle`. `room` has four items for each of the first."""
    size = 1
    while size < 2 * middle:
        size *= 2
    table = room[:size]
    for slot in range(size):
        table[slot] = _FREE
    for at in range(middle):
        table[_slot(keys, at, table)] = at
        is_shared[at] = False
    for at in range(middle, len(keys)):
        partner = table[_slot(keys, at, table)]
        is_shared[at] = partner != _FREE
        if partner != _FREE:
            is_shared[partner] = True
    for at in range(middle):  # the table holds only the last of equal keys
        is_shared[at] = is_shared[table[_slot(keys, at, table)]]


@kernel
def compare(ids: I32, offsets: I64, tables: tuple, buckets: int) -> tuple[I32, I64, F32]:
    """The table's rows (3 * words,), each text's offset in them, and its measures (texts, 24)."""
    letters, letter_starts, commonness, first_byte, unknown = tables
    words, word_offsets = whole_words(ids, offsets, first_byte, unknown)
    rows, measures = np.empty(3 * len(words), np.int32), np.zeros((len(offsets) - 1, 4, 6), np.float32)
    most_words, most_runs = 0, 0
    for first in range(0, len(offsets) - 1, 2):
        most_words = max(most_words, word_offsets[first + 2] - word_offsets[first])
        most_runs = max(most_runs, room_for_runs(ids[offsets[first] : offsets[first + 2]], letter_starts, 1))
    # For one pair: its words' keys of each kind, their runs of letters, and which of those the other text has.
    keys, has_key = np.empty((LETTERS, most_words), np.int32), np.empty((LETTERS, most_words), np.uint8)
    runs, has_run = np.empty(most_runs, np.int32), np.empty(most_runs, np.uint8)
    run_offsets, table = np.zeros(most_words + 1, np.int64), np.empty(2 * most_runs + 4 * most_words, np.int32)
    missed = np.ones(6, np.float32)
    for first in range(0, len(offsets) - 1, 2):
        start, count = word_offsets[first], 0
        for text in range(first, first + 2):
            at, stop, last, last_two = offsets[text], offsets[text + 1], EDGE, EDGE
            while at < stop:
                end = word_end(ids, at, stop, first_byte)
                spare = runs[run_offsets[count] :]
                its_runs, whole, stem = _word_keys(ids[at:end], words[start + count], letters, letter_starts, spare)
                two = mix(mix(last, 0), whole)
                keys[WHOLE, count], keys[STEM, count] = whole, stem
                keys[TWO, count], keys[THREE, count] = two, mix(last_two, whole)
                run_offsets[count + 1] = run_offsets[count] + its_runs
                at, last, last_two, count = end, whole, two, count + 1

        middle = word_offsets[first + 1] - start
        for kind in range(LETTERS):
            _find_shared(keys[kind, :count], middle, table, has_key[kind])
        _find_shared(runs[: run_offsets[count]], run_offsets[middle], table, has_run)

        for text in range(first, first + 2):
            sums, last = measures[text, 2:], EDGE
            for place in range(word_offsets[text], word_offsets[text + 1]):
                word, hits = place - start, 0
                for kind in range(LETTERS):
                    missed[1 + kind] = 1 - has_key[kind, word]
                for run in range(run_offsets[word], run_offsets[word + 1]):
                    hits += has_run[run]
                is_shared = int(has_key[WHOLE, word])
                missed[1 + LETTERS] = 1 - (hits + is_shared) / (run_offsets[word + 1] - run_offsets[word] + 1)
                rarity = 1 - commonness[words[place]]
                for kind in range(6):
                    sums[0, kind] += missed[kind]
                    sums[1, kind] += missed[kind] * rarity
                alone = keys[WHOLE, word] * (1 - is_shared)
                rows[3 * place] = mix(keys[WHOLE, word], is_shared) * buckets >> STATE_BITS
                rows[3 * place + 1] = mix(keys[TWO, word], int(has_key[TWO, word])) * buckets >> STATE_BITS
                rows[3 * place + 2] = mix(mix(last, 1), alone) * buckets >> STATE_BITS
                last = alone
            _measure(measures[text])
    return rows, 3 * word_offsets, measures.reshape(len(measures), 24)


@kernel
def _measure(measures: F32) -> None:
    """From the sums in its last two rows (4, 6), to their shares and logarithms."""
    for weighing in range(2):
        total = max(measures[2 + weighing, 0], 1e-3)
        for kind in range(6):
            missed = measures[2 + weighing, kind]
            measures[weighing, kind], measures[2 + weighing, kind] = 2 * missed / total - 1, np.log1p(missed) - 1
