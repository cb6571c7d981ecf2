"""From UTF-8 bytes to a fastText model's sentence vectors: its words, their hashes, and the mean of their rows."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.lanes import prefetch
from lightning_swem.kernels.runtime import F32, I32, I64, U8, kernel

END_OF_LINE, LABEL_PREFIX = b"</s>", b"__label__"
ENTRY_TAIL = 10  # the bytes after an entry's letters: a zero, its count and its type
LONGEST_RUN = 100  # of letters or of words. The work grows with it, and models use under ten
CENTRES = 256

_END_OF_LINE, _LABEL_PREFIX = (np.frombuffer(word, np.uint8) for word in (END_OF_LINE, LABEL_PREFIX))
_IS_SPACE = np.isin(np.arange(256), list(b" \n\r\t\v\f\0"))
_OPENING, _CLOSING = b"<>"
_FIRST_HASH, _WORD_FACTOR = 2166136261, 116049371
_WAITING_ROWS, _AHEAD, _LINE_NUMBERS = 512, 8, 16


class Dictionary(NamedTuple):
    """The kernels take this and the next as plain tuples, which Numba unpacks sooner."""

    letters: U8  # the entries as they are saved, read-only
    starts: I64  # (entries + 1,)
    slots: I64  # see `index_entries`
    kept: I64  # see `index_buckets`
    words: int  # the entries after these are labels
    buckets: int
    is_pruned: bool
    shortest: int  # of the runs of letters
    longest: int
    word_order: int


class Matrix(NamedTuple):
    dense: F32  # (rows, width), or no rows if they are to be decoded. Mapped from a file, it may start at any byte
    codes: U8  # (rows, parts)
    centres: F32  # (width * 256,): part by part, and in each centre by centre
    part_width: int  # the last part may be narrower
    norms: F32  # (rows,)
    folded: F32  # (the commonest words, width): the sum of a word's row and those of its runs of letters
    folded_rows: I64  # how many rows each of those sums has


@kernel
def entry_starts(content: U8, count: int) -> np.ndarray:
    """(count + 1,): where each entry starts, and the last ends. No numbers, if the content ends first."""
    starts, at = np.zeros(count + 1, np.int64), 0
    for entry in range(count):
        while at < len(content) and content[at]:
            at += 1
        at += ENTRY_TAIL
        if at > len(content):
            return starts[:0]
        starts[entry + 1] = at
    return starts


@kernel
def _mixed(hashed: int, byte: int) -> int:
    """A step of 32-bit FNV-1a, except that fastText takes the byte as signed."""
    return np.int64(np.uint32((hashed ^ np.int64(np.int8(byte))) * 16777619))  # type: ignore[return-value]


@kernel
def hash_of(data: U8, start: int, stop: int) -> int:
    hashed = _FIRST_HASH
    for at in range(start, stop):
        hashed = _mixed(hashed, data[np.uint64(at)])
    return hashed


@kernel
def _first_slot(key: int, count: int) -> int:
    return (key * 0x9E3779B1 & 0xFFFFFFFF) * count >> 32


@kernel
def _is_at(data: U8, at: int, other: U8, start: int, length: int) -> bool:
    same = 0
    while same < length and data[np.uint64(at + same)] == other[np.uint64(start + same)]:
        same += 1
    return same == length


@kernel
def _slot_of(data: U8, start: int, stop: int, hashed: int, letters: U8, starts: I64, slots: I64) -> int:
    """The word's slot, or the empty one that would be its own."""
    slot = _first_slot(hashed, len(slots))
    while slots[slot] >= 0:
        if slots[slot] & 0xFFFFFFFF == hashed:
            entry = slots[slot] >> 32
            length = starts[entry + 1] - starts[entry] - ENTRY_TAIL
            if length == stop - start and _is_at(data, start, letters, starts[entry], length):
                break
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@kernel
def index_entries(letters: U8, starts: I64, slots: I64) -> None:
    """Fill a hash table of -1s: a slot gets an entry's number in its upper half, and its hash in the lower."""
    for entry in range(len(starts) - 1):
        start, stop = starts[entry], starts[entry + 1] - ENTRY_TAIL
        hashed = hash_of(letters, start, stop)
        slots[_slot_of(letters, start, stop, hashed, letters, starts, slots)] = entry << 32 | hashed


@kernel
def entry_of(word: U8, letters: U8, starts: I64, slots: I64) -> int:
    """Its number, or -1."""
    return slots[_slot_of(word, 0, len(word), hash_of(word, 0, len(word)), letters, starts, slots)] >> 32


@kernel
def _bucket_slot(bucket: int, kept: I64) -> int:
    slot = _first_slot(bucket, len(kept))
    while kept[slot] >= 0 and kept[slot] & 0xFFFFFFFF != bucket:
        slot = slot + 1 if slot + 1 < len(kept) else 0
    return slot


@kernel
def index_buckets(pairs: I32, kept: I64) -> None:
    """Likewise for a pruned model's (bucket, row) pairs, with the row in the upper half."""
    for pair in range(len(pairs)):
        kept[_bucket_slot(np.int64(pairs[pair, 0]), kept)] = np.int64(pairs[pair, 1]) << 32 | pairs[pair, 0]


@kernel
def _find_words(data: U8, at: int, stop: int, letters: U8, starts: I64, slots: I64, words: int, found: I64) -> int:
    """Write (start, stop, hash, entry or -1) for each word that is no label, up to any literal end of line."""
    count = 0
    while at < stop:
        start, hashed = at, _FIRST_HASH
        while at < stop and not _IS_SPACE[data[np.uint64(at)]]:
            hashed, at = _mixed(hashed, data[np.uint64(at)]), at + 1
        if at - start == len(_END_OF_LINE) and _is_at(data, start, _END_OF_LINE, 0, len(_END_OF_LINE)):
            break
        if at > start:
            entry = slots[_slot_of(data, start, at, hashed, letters, starts, slots)] >> 32
            is_long = entry < 0 and at - start >= len(_LABEL_PREFIX)
            if entry < words and not (is_long and _is_at(data, start, _LABEL_PREFIX, 0, len(_LABEL_PREFIX))):
                found[count, 0], found[count, 1], found[count, 2], found[count, 3] = start, at, hashed, entry
                count += 1
        at += 1
    return count


@kernel
def _add_rows(rows: I64, count: int, dense: F32, total: F32) -> None:
    width = len(total)
    for place in range(-_AHEAD, count):  # a large table's rows are far apart, so they are sent for early
        if place + _AHEAD < count:
            for column in range(0, width + _LINE_NUMBERS - 1, _LINE_NUMBERS):
                prefetch(dense, rows[place + _AHEAD] * width + min(column, width - 1))
        if place >= 0:
            row = np.uint64(rows[place])
            for column in range(width):
                total[column] += dense[row, column]


@kernel
def add_decoded(rows: I64, count: int, codes: U8, centres: F32, part_width: int, norms: F32, total: F32) -> None:
    """Add the first `count` of these rows of a quantised matrix to `total` (width,)."""
    for place in range(count):
        row, norm = np.uint64(rows[place]), norms[rows[place]]
        prefetch(codes, rows[min(place + _AHEAD, count - 1)] * codes.shape[1])
        for part in range(codes.shape[1]):
            first = part * part_width
            width = min(part_width, len(total) - first)
            centre = first * CENTRES + np.int64(codes[row, part]) * width
            for column in range(width):
                total[np.uint64(first + column)] += norm * centres[np.uint64(centre + column)]


@kernel
def decoded(rows: I64, codes: U8, centres: F32, part_width: int, norms: F32) -> np.ndarray:
    """(rows, width), of a quantised matrix."""
    dense = np.zeros((len(rows), len(centres) // CENTRES), np.float32)
    for place in range(len(rows)):
        add_decoded(rows[place:], np.int64(1), codes, centres, part_width, norms, dense[place])
    return dense


@kernel
def _add(rows: I64, count: int, words: int, is_pruned: bool, kept: I64, matrix: tuple, total: F32) -> int:
    """A number from `words` on stands for a bucket, which may have lost its row. Returns how many rows it added."""
    if is_pruned:
        waiting, count = count, 0
        for place in range(waiting):
            row = rows[place] if rows[place] < words else words + (kept[_bucket_slot(rows[place] - words, kept)] >> 32)
            is_kept = rows[place] < words or row >= words
            rows[count], count = row, count + is_kept
    if len(matrix[0]):
        _add_rows(rows, count, matrix[0], total)
    else:
        add_decoded(rows, count, matrix[1], matrix[2], matrix[3], matrix[4], total)
    return count


@kernel
def sum_rows(data: U8, firsts: I64, lasts: I64, are_words: bool, dictionary: tuple, matrix: tuple) -> tuple:
    """For each text `data[first:last]`, the sum of its rows (texts, width), and (texts, 3) counts.

    Those are of its rows, its words, and its unknown words. If they `are_words`, each is one word, with no end of line.
    """
    letters, starts, slots, kept, words, buckets, is_pruned, shortest, longest, word_order = dictionary
    folded, folded_rows, most_bytes = matrix[5], matrix[6], 0
    sums, counts = np.zeros((len(firsts), folded.shape[1]), np.float32), np.zeros((len(firsts), 3), np.int64)
    for text in range(len(firsts)):
        most_bytes = max(most_bytes, lasts[text] - firsts[text])
    found, rows = np.empty((most_bytes // 2 + 2, 4), np.int64), np.empty(_WAITING_ROWS + LONGEST_RUN + 1, np.int64)
    end_hash, end_entry = hash_of(_END_OF_LINE, 0, len(_END_OF_LINE)), entry_of(_END_OF_LINE, letters, starts, slots)

    for text in range(len(firsts)):
        first, last, total, waiting, added = firsts[text], lasts[text], sums[text], np.int64(0), 0
        if are_words:
            entry, count = entry_of(data[first:last], letters, starts, slots), 1
            is_end = last - first == len(_END_OF_LINE) and _is_at(data, first, _END_OF_LINE, 0, len(_END_OF_LINE))
            found[0, 0], found[0, 1], found[0, 3] = first, -1 if is_end else last, entry if entry < words else -1
        else:
            count = _find_words(data, first, last, letters, starts, slots, words, found) + 1
            found[count - 1, 0], found[count - 1, 1] = 0, -1  # the end of the line has no letters
            found[count - 1, 2], found[count - 1, 3] = end_hash, end_entry if end_entry < words else -1
            counts[text, 1] = count - 1

        for word in range(count):
            start, stop, entry = found[word, 0], found[word, 1], found[word, 3]
            if waiting >= _WAITING_ROWS:
                added, waiting = added + _add(rows, waiting, words, is_pruned, kept, matrix, total), 0
            hashed = np.uint64(np.int64(np.int32(found[word, 2])))  # fastText widens a word's hash as signed
            for following in range(word + 1, min(word + word_order, count)):
                hashed = hashed * np.uint64(_WORD_FACTOR) + np.uint64(np.int64(np.int32(found[following, 2])))
                rows[waiting], waiting = words + np.int64(hashed % np.uint64(buckets)), waiting + 1
            if 0 <= entry < len(folded):
                for column in range(len(total)):
                    total[column] += folded[np.uint64(entry), column]
                added += folded_rows[entry]
                continue
            if entry >= 0:
                rows[waiting], waiting = entry, waiting + 1
            counts[text, 2] += entry < 0 <= stop
            if longest <= 0 or stop < 0:
                continue

            # The runs of letters in <word>, where `start - 1` stands for the opening mark and `stop` for the closing.
            for begin in range(start - 1, stop):
                if begin >= start and data[np.uint64(begin)] & 0xC0 == 0x80:  # within a letter
                    continue
                if waiting >= _WAITING_ROWS:
                    added, waiting = added + _add(rows, waiting, words, is_pruned, kept, matrix, total), 0
                run, at = _FIRST_HASH, begin
                for length in range(1, longest + 1):
                    run = _mixed(run, _OPENING if at < start else _CLOSING if at == stop else data[np.uint64(at)])
                    at += 1
                    while at < stop and data[np.uint64(at)] & 0xC0 == 0x80:
                        run, at = _mixed(run, data[np.uint64(at)]), at + 1
                    if length >= shortest and (length > 1 or begin >= start):
                        rows[waiting], waiting = words + np.int64(np.uint32(run) % np.uint32(buckets)), waiting + 1
                    if at > stop:
                        break
        counts[text, 0] = added + _add(rows, waiting, words, is_pruned, kept, matrix, total)
    return sums, counts


@kernel
def mean_rows(data: U8, offsets: I64, are_words: bool, dictionary: tuple, matrix: tuple) -> tuple:
    """`sum_rows` for texts that follow one another, with means in place of the sums."""
    vectors, counts = sum_rows(data, offsets[:-1], offsets[1:], are_words, dictionary, matrix)
    for text in range(len(vectors)):
        share = np.float32(1 / max(counts[text, 0], 1))
        for column in range(vectors.shape[1]):
            vectors[text, column] *= share
    return vectors, counts
