"""The channel of `modeling/lexicon.py`, forward and backward."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.lanes import count_ones, prefetch
from lightning_swem.kernels.ngrams import STATE_BITS, hash_ngrams, mix
from lightning_swem.kernels.runtime import F32, I32, I64, U8, exact_kernel, kernel, twin_of
from lightning_swem.kernels.words import (
    BY_HASH,
    familiarity,
    is_byte,
    letter_runs,
    room_for_runs,
    runs_of_words,
    spelling_hash,
    whole_words,
    word_end,
)

LAST_KEY = 2**STATE_BITS - 1
_FIRST_ROOM = 256  # keys


class Index(NamedTuple):
    """All of the channel but its weights. The kernels take it as a plain tuple, which Numba unpacks sooner."""

    keys: I32
    starts: I32
    columns: I32
    directory: I32  # (2**bits,): the first row whose key has these upper bits, or higher ones
    shift: int  # the other bits
    letters: U8
    letter_starts: I32
    shortest: int  # these two of runs of letters, and 0 if there are none
    longest: int
    order: int  # likewise, of runs of words
    edges: bool
    first_byte: int
    unknown: int
    unknown_in_ngrams: int  # the same, or `BY_HASH`
    # For training, which meets each word again and again, what `listed` gives. Otherwise they list no word.
    listed_rows: I32 = np.zeros(0, np.int32)
    listed_starts: I64 = np.zeros(1, np.int64)
    listed_runs: I32 = np.zeros(0, np.int32)


class Folded(NamedTuple):
    """The sums of the commonest words' runs of letters, each made when it is first needed. Threads may share it."""

    sums: F32  # (words, width)
    runs: I32  # (words,): how many went into each, plus one; 0 until then

    @classmethod
    def empty(cls, words: int, width: int, most_numbers: int) -> "Folded":
        words = min(words, most_numbers // width)
        return cls(np.empty((words, width), np.float32), np.zeros(words, np.int32))


def directory_of(keys: I32) -> tuple[I32, int]:
    shift = STATE_BITS - min(len(keys).bit_length(), STATE_BITS - 1)
    counts = np.bincount(keys >> shift, minlength=1 << STATE_BITS - shift)
    return (counts.cumsum() - counts).astype(np.int32), shift


@kernel
def find_rows(found: I32, index: tuple) -> int:
    """Turn keys into the rows of those that have one, in place. Returns their number."""
    keys, starts, _, directory, shift = index[:5]
    for key in found:  # each loop has many loads on their way from memory at once
        prefetch(directory, key >> shift)
    for key in found:
        row = directory[np.uint64(key >> shift)]
        prefetch(keys, row), prefetch(starts, row)
    count = 0
    for at in range(len(found)):
        key = found[at]
        row = np.int64(directory[np.uint64(key >> shift)])
        while keys[np.uint64(row)] < key:
            row += 1
        found[count] = row
        count += keys[np.uint64(row)] == key and key != LAST_KEY
    return count


@kernel
def _add_rows(rows: I32, starts: I32, columns: I32, weight: F32, total: F32) -> None:
    for row in rows:
        prefetch(weight, starts[np.uint64(row)]), prefetch(columns, starts[np.uint64(row)])
    for row in rows:
        first, last = starts[np.uint64(row)], starts[np.uint64(row + 1)]
        values = weight[first:last]
        if len(values) == len(total):  # it has every column, so this vectorises
            for column in range(len(total)):
                total[column] += values[column]
        else:
            for at in range(len(values)):
                total[np.uint64(columns[np.uint64(first + at)])] += values[at]


@twin_of(_add_rows)
def _add_rows_in_numpy(rows: I32, starts: I32, columns: I32, weight: F32, total: F32) -> None:
    for row in rows.tolist():
        first, last = starts[row : row + 2].tolist()
        total[... if last - first == len(total) else columns[first:last]] += weight[first:last]


@kernel
def _word_rows(word: I32, index: tuple, spare: I32) -> tuple[I32, int, int]:
    """`spare`, or a larger array, that opens with those of a word's runs; their number; and that of all its runs."""
    letters, letter_starts, shortest, longest = index[5:9]
    room = room_for_runs(word, letter_starts, longest - shortest + 1)
    rows = spare if room <= len(spare) else np.empty(2 * room, np.int32)
    runs = letter_runs(word, letters, letter_starts, shortest, longest, rows)
    return rows, find_rows(rows[:runs], index), runs


@kernel
def listed(words: int, index: tuple) -> tuple[I32, I64, I32]:
    """The rows of the first ids' runs of letters, each id's offset, and the number of its runs."""
    rows, offsets = runs_of_words(np.arange(words).astype(np.int32), index[5], index[6], index[7], index[8])
    starts, runs = np.zeros(words + 1, np.int64), np.empty(words, np.int32)
    for word in range(words):
        own = rows[offsets[word] : offsets[word + 1]]
        found = find_rows(own, index)
        for at in range(found):
            rows[starts[word] + at] = own[at]
        starts[word + 1], runs[word] = starts[word] + found, len(own)
    return rows[: starts[-1]], starts, runs


@kernel
def _token_keys(ids: I32, offsets: I64, index: tuple) -> tuple[I32, I64]:
    order, edges, first_byte, _, unknown = index[9:14]
    words, word_offsets = whole_words(ids, offsets, first_byte, unknown)
    return hash_ngrams(words, word_offsets, order, 1 << STATE_BITS, edges and order > 0)


@exact_kernel
def lexicon_sums(
    first: int, last: int, ids: I32, offsets: I64, index: tuple, weight: F32, folded: tuple, sums: F32, familiar: F32
) -> None:
    """Write these texts' `sums` (texts, width), and their words' summed familiarity. `weight` is flat."""
    starts, columns, longest, first_byte, unknown = index[1], index[2], index[8], index[11], index[12]
    (folded_sums, folded_runs), width, (listed_rows, listed_starts, listed_runs) = folded, sums.shape[1], index[14:]
    keys, key_offsets = _token_keys(ids, offsets[first : last + 1], index)
    rows, own, total = np.empty(_FIRST_ROOM, np.int32), np.empty(width, np.float32), np.empty(width, np.float32)
    for text in range(first, last):
        total[:], familiar[text] = 0, 0
        at, runs = offsets[text], 0
        while at < offsets[text + 1]:
            word, end = ids[at], word_end(ids, at, offsets[text + 1], first_byte)
            is_known = end == at + 1 and not is_byte(word, first_byte) and word != unknown
            familiar[text] += is_known
            can_fold = is_known and word < len(folded_runs)
            if can_fold and folded_runs[word]:
                runs += folded_runs[word] - 1
                for column in range(width):
                    total[column] += folded_sums[word, column]
            elif longest:
                if is_known and word < len(listed_runs):
                    its_rows, its_runs = listed_rows[listed_starts[word] : listed_starts[word + 1]], listed_runs[word]
                else:
                    rows, found, its_runs = _word_rows(ids[at:end], index, rows)
                    its_rows = rows[:found]
                own[:], runs = 0, runs + its_runs
                _add_rows(its_rows, starts, columns, weight, own)
                for column in range(width):
                    total[column] += own[column]
                if can_fold:
                    for column in range(width):
                        folded_sums[word, column] = own[column]
                    folded_runs[word] = its_runs + 1  # last, since another thread takes it to mean that all is there
                elif not is_known:
                    familiar[text] += familiarity(len(its_rows), its_runs)
            elif not is_known and index[13] == BY_HASH:
                rows[0] = mix(0, spelling_hash(ids, at, end, first_byte))
                familiar[text] += find_rows(rows[:1], index)
            at = end
        own[:], its_keys = 0, keys[key_offsets[text - first] : key_offsets[text - first + 1]]
        _add_rows(its_keys[: find_rows(its_keys, index)], starts, columns, weight, own)
        of_letters, of_words = _scale(runs), _scale(len(its_keys))
        for column in range(width):
            sums[text, column] = of_letters * total[column] + of_words * own[column]


@kernel
def lexicon_gradient(gradient: F32, ids: I32, offsets: I64, index: tuple, scratch: F32) -> tuple[I64, F32]:
    """The touched weights in order, and their gradients (touched, 1), from that of the `sums`.

    `scratch` (weights,) is all zeros, before and after. Under a hinge, few of a text's columns have a gradient.
    """
    starts, columns, longest, first_byte = index[1], index[2], index[8], index[11]
    (keys, key_offsets), (listed_rows, listed_starts, listed_runs) = _token_keys(ids, offsets, index), index[14:]
    marks, active = np.zeros(len(scratch) // 64 + 1, np.uint64), np.empty(gradient.shape[1], np.int32)
    rows, met = np.empty(_FIRST_ROOM, np.int32), np.empty(_FIRST_ROOM, np.int32)
    for text in range(len(offsets) - 1):
        count = 0
        for column in range(gradient.shape[1]):
            active[count] = column
            count += gradient[text, column] != 0
        if not count:
            continue
        at, runs, size = offsets[text], 0, 0
        while longest and at < offsets[text + 1]:
            word, end = ids[at], word_end(ids, at, offsets[text + 1], first_byte)
            if end == at + 1 and word < len(listed_runs):
                own, its_runs = listed_rows[listed_starts[word] : listed_starts[word + 1]], listed_runs[word]
            else:
                rows, found, its_runs = _word_rows(ids[at:end], index, rows)
                own = rows[:found]
            if size + len(own) > len(met):
                met = np.concatenate((met, np.empty(len(met) + len(own), np.int32)))
            for place in range(len(own)):
                met[size + place] = own[place]
            at, runs, size = end, runs + its_runs, size + len(own)
        _hand_back(met[:size], _scale(runs), gradient[text], active[:count], starts, columns, scratch, marks)
        its_keys = keys[key_offsets[text] : key_offsets[text + 1]]
        its_rows, scale = its_keys[: find_rows(its_keys, index)], _scale(len(its_keys))
        _hand_back(its_rows, scale, gradient[text], active[:count], starts, columns, scratch, marks)
    return _collected(scratch, marks)


@kernel
def _hand_back(
    rows: I32, scale: np.float32, gradient: F32, active: I32, starts: I32, columns: I32, scratch: F32, marks: np.ndarray
) -> None:
    for row in rows:
        prefetch(columns, starts[np.uint64(row)]), prefetch(scratch, starts[np.uint64(row)])
    for row in rows:
        first, last = starts[np.uint64(row)], starts[np.uint64(row + 1)]
        if last - first == len(gradient):
            for column in active:
                at = np.uint64(first + column)
                scratch[at] += scale * gradient[np.uint64(column)]
                marks[at >> np.uint64(6)] |= np.uint64(1) << (at & np.uint64(63))
        else:
            for place in range(first, last):
                at = np.uint64(place)
                share = gradient[np.uint64(columns[at])]
                if share != 0:
                    scratch[at] += scale * share
                    marks[at >> np.uint64(6)] |= np.uint64(1) << (at & np.uint64(63))


@kernel
def _collected(scratch: F32, marks: np.ndarray) -> tuple[I64, F32]:
    count, one = 0, np.uint64(1)
    for bits in marks:
        count += count_ones(bits)
    touched, values, count = np.empty(count, np.int64), np.empty((count, 1), np.float32), 0
    for block in range(len(marks)):
        bits = marks[block]
        while bits:
            rest = bits & (bits - one)
            at = 64 * block + np.int64(count_ones((bits ^ rest) - one))
            touched[count], values[count, 0], scratch[at] = at, scratch[at], 0
            bits, count = rest, count + 1
    return touched, values


@kernel
def _scale(runs: int) -> np.float32:
    return np.float32(1 / np.sqrt(max(runs, 1)))
