"""From UTF-8 bytes to a fastText model's sentence vectors: its words, their hashes, and the mean of their rows."""

from typing import Any, NamedTuple

import numpy as np

from lightning_swem.kernels.inner import inner
from lightning_swem.kernels.lanes import prefetch
from lightning_swem.kernels.runtime import F32, I32, I64, U8, kernel

END_OF_LINE, LABEL_PREFIX = b"</s>", b"__label__"
ENTRY_TAIL = 10  # the bytes after an entry's letters: a zero, its count and its type
LONGEST_RUN = 100  # of letters or of words. The work grows with it, and models use under ten
CENTRES = 256

# The numbers that describe a word. Its tail is its last eight bytes, which spare most look-ups a visit to the letters.
_START, _STOP, _HASH, _TAIL, _ENTRY = range(_FIELDS := 5)
_END_OF_LINE, _PREFIX = (np.frombuffer(word, np.uint8) for word in (END_OF_LINE, LABEL_PREFIX))
_END_TAIL = int.from_bytes(END_OF_LINE)
_IS_SPACE = np.isin(np.arange(256), list(b" \n\r\t\v\f\0"))
_OPENING, _CLOSING = b"<>"
_FIRST_HASH, _WORD_FACTOR = 2166136261, 116049371
_WAITING_ROWS, _AHEAD, _LINE_NUMBERS = 512, 16, 16


class Dictionary(NamedTuple):
    """The kernels take this and the next as plain tuples, which Numba unpacks sooner."""

    letters: U8  # the entries as they are saved, read-only
    starts: I64  # (entries + 1,)
    slots: I64  # (slots, 2): a hash table of the entry << 32 | its hash, and its tail; or -1
    kept: I64  # likewise for the buckets that pruning has left: the row << 32 | its bucket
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
    starts, at = np.empty(count + 1, np.int64), 0
    starts[0] = 0
    for entry in range(count):
        while at < len(content) and content[at]:
            at += 1
        at += ENTRY_TAIL
        if at > len(content):
            return starts[:0]
        starts[entry + 1] = at
    return starts


@inner
def _mixed(hashed: int, byte: int) -> Any:
    """A step of 32-bit FNV-1a, except that fastText takes the byte as signed."""
    return np.int64(np.uint32((hashed ^ np.int64(np.int8(byte))) * 16777619))


@inner
def _first_slot(key: int, count: int) -> int:
    return (key * 0x9E3779B1 & 0xFFFFFFFF) * count >> 32


@inner
def _is_at(data: U8, at: int, other: U8, start: int, length: int) -> bool:
    same = 0
    while same < length and data[np.uint64(at + same)] == other[np.uint64(start + same)]:
        same += 1
    return same == length


@inner
def _read_word(data: U8, at: int, stop: int, splits: bool, word: I64) -> int:
    """Describe the word that starts at `at`, all but its entry. Returns where it stops."""
    word[_START], hashed, tail = at, _FIRST_HASH, 0
    while at < stop and not (splits and _IS_SPACE[data[np.uint64(at)]]):
        byte = data[np.uint64(at)]
        hashed, tail, at = _mixed(hashed, byte), tail << 8 | byte, at + 1
    word[_STOP], word[_HASH], word[_TAIL] = at, hashed, tail
    return at


@inner
def _slot_of(data: U8, word: I64, letters: U8, starts: I64, slots: I64) -> int:
    """The word's slot, or the empty one that would be its own."""
    slot, length = _first_slot(word[_HASH], len(slots)), word[_STOP] - word[_START]
    while slots[slot, 0] >= 0:
        if slots[slot, 0] & 0xFFFFFFFF == word[_HASH] and slots[slot, 1] == word[_TAIL]:
            if length < 8:  # so its tail is all of it
                break
            start, stop = starts[slots[slot, 0] >> 32], starts[(slots[slot, 0] >> 32) + 1] - ENTRY_TAIL
            if stop - start == length and _is_at(data, word[_START], letters, start, length):
                break
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@inner
def _bucket_slot(bucket: Any, kept: I64) -> int:
    slot = _first_slot(bucket, len(kept))
    while kept[slot] >= 0 and kept[slot] & 0xFFFFFFFF != bucket:
        slot = slot + 1 if slot + 1 < len(kept) else 0
    return slot


@kernel
def fill_tables(letters: U8, starts: I64, slots: I64, pairs: I32, kept: I64) -> None:
    """Fill the hash tables of a `Dictionary`, from its entries and any (bucket, row) `pairs`."""
    word = np.empty(_FIELDS, np.int64)
    for entry in range(len(starts) - 1):
        _read_word(letters, starts[entry], starts[entry + 1] - ENTRY_TAIL, False, word)
        slot = _slot_of(letters, word, letters, starts, slots)
        slots[slot, 0], slots[slot, 1] = entry << 32 | word[_HASH], word[_TAIL]
    for pair in range(len(pairs)):
        kept[_bucket_slot(np.int64(pairs[pair, 0]), kept)] = np.int64(pairs[pair, 1]) << 32 | pairs[pair, 0]


@kernel
def look_up(data: U8, letters: U8, starts: I64, slots: I64) -> tuple:
    """One word's entry or -1, and its hash."""
    word = np.empty(_FIELDS, np.int64)
    _read_word(data, 0, len(data), False, word)
    return slots[_slot_of(data, word, letters, starts, slots), 0] >> 32, word[_HASH]


@inner
def _find_words(data: U8, at: int, stop: int, is_word: bool, dictionary: tuple, found: I64) -> int:
    """Describe each word that is no label, up to and with the first end of line. Returns how many there are."""
    letters, starts, slots, _, words = dictionary[:5]
    count, has_ended = 0, False
    while not has_ended:
        word = found[count]
        while at < stop and not is_word and _IS_SPACE[data[np.uint64(at)]]:
            at += 1
        if at < stop or is_word:
            at = _read_word(data, at, stop, not is_word, word)
        else:
            _read_word(_END_OF_LINE, 0, len(_END_OF_LINE), False, word)
        prefetch(slots, 2 * _first_slot(word[_HASH], len(slots)))
        count, has_ended = count + 1, is_word or word[_TAIL] == _END_TAIL

    kept = 0
    for place in range(count):
        word = found[place]
        entry, length = slots[_slot_of(data, word, letters, starts, slots), 0] >> 32, word[_STOP] - word[_START]
        is_label = entry >= words or (
            entry < 0 and length >= len(_PREFIX) and _is_at(data, word[_START], _PREFIX, 0, len(_PREFIX))
        )
        for field in range(_ENTRY):
            found[kept, field] = word[field]
        found[kept, _ENTRY] = -1 if is_label else entry
        kept += is_word or not is_label
    return kept


@inner
def _add_dense(rows: I64, count: int, dense: F32, total: F32) -> None:
    width = len(total)
    for place in range(-_AHEAD, count):  # a large table's rows are far apart, so they are sent for early
        if place + _AHEAD < count:
            for column in range(0, width + _LINE_NUMBERS - 1, _LINE_NUMBERS):
                prefetch(dense, rows[place + _AHEAD] * width + min(column, width - 1))
        if place >= 0:
            row = np.uint64(rows[place])
            for column in range(width):
                total[column] += dense[row, column]


@inner
def _add_decoded(row: int, codes: U8, centres: F32, part_width: int, norms: F32, total: F32) -> None:
    norm = norms[row]
    for part in range(codes.shape[1] if part_width == 2 else 0):  # fastText's default, which unrolled is much faster
        if 2 * part + 1 < len(total):
            centre = np.uint64(2 * (part * CENTRES + codes[row, part]))
            total[2 * part] += norm * centres[centre]
            total[2 * part + 1] += norm * centres[centre + np.uint64(1)]
    for part in range(len(total) // 2 if part_width == 2 else 0, codes.shape[1]):
        first = part * part_width
        width = min(part_width, len(total) - first)
        start = first * CENTRES + np.int64(codes[row, part]) * width
        for column in range(width):
            total[np.uint64(first + column)] += norm * centres[np.uint64(start + column)]


@kernel
def decode(codes: U8, centres: F32, part_width: int, norms: F32, dense: F32) -> None:
    """Add a quantised matrix to `dense` (rows, width)."""
    for row in range(len(dense)):
        _add_decoded(row, codes, centres, part_width, norms, dense[row])


@inner
def _add(rows: I64, count: int, dictionary: tuple, matrix: tuple, total: F32) -> int:
    """A number past the words' stands for a bucket, which may have lost its row. Returns how many rows it added."""
    kept, words, _, is_pruned = dictionary[3:7]
    dense, codes, centres, part_width, norms = matrix[:5]
    if is_pruned:
        waiting, count = count, 0
        for place in range(waiting):
            row = rows[place] if rows[place] < words else words + (kept[_bucket_slot(rows[place] - words, kept)] >> 32)
            is_kept = rows[place] < words or row >= words
            rows[count], count = row, count + is_kept
    if len(dense):
        _add_dense(rows, count, dense, total)
        return count
    for place in range(count):
        prefetch(codes, rows[min(place + _AHEAD, count - 1)] * codes.shape[1])
        _add_decoded(rows[place], codes, centres, part_width, norms, total)
    return count


@inner
def _runs_from(data: U8, begin: int, start: int, stop: int, dictionary: tuple, rows: I64, waiting: int) -> int:
    """Append the buckets of <word>'s runs of letters from `begin`. Its marks stand at `start - 1` and at `stop`."""
    words, buckets, _, shortest, longest = dictionary[4:9]
    hashed, at = _FIRST_HASH, begin
    for length in range(1, longest + 1):
        hashed = _mixed(hashed, _OPENING if at < start else _CLOSING if at == stop else data[np.uint64(at)])
        at += 1
        while at < stop and data[np.uint64(at)] & 0xC0 == 0x80:  # within a letter
            hashed, at = _mixed(hashed, data[np.uint64(at)]), at + 1
        if length >= shortest and (length > 1 or begin >= start):
            rows[waiting], waiting = words + np.int64(np.uint32(hashed) % np.uint32(buckets)), waiting + 1
        if at > stop:
            break
    return waiting


@inner
def _sum_words(data: U8, found: I64, dictionary: tuple, matrix: tuple, rows: I64, total: F32) -> int:
    """Add the rows of these words and of their n-grams to `total`. Returns how many there are."""
    words, buckets, _, _, longest, word_order = dictionary[4:]
    folded, folded_rows, waiting, added = matrix[5], matrix[6], 0, 0
    for word in range(len(found)):
        start, stop, entry = found[word, _START], found[word, _STOP], found[word, _ENTRY]
        if waiting >= _WAITING_ROWS:
            added, waiting = added + _add(rows, waiting, dictionary, matrix, total), 0
        hashed = np.uint64(np.int64(np.int32(found[word, _HASH])))  # fastText widens a word's hash as signed
        for following in range(word + 1, min(word + word_order, len(found))):
            hashed = hashed * np.uint64(_WORD_FACTOR) + np.uint64(np.int64(np.int32(found[following, _HASH])))
            rows[waiting], waiting = words + np.int64(hashed % np.uint64(buckets)), waiting + 1
        if 0 <= entry < len(folded):
            for column in range(len(total)):
                total[column] += folded[np.uint64(entry), column]
            added += folded_rows[entry]
            continue
        if entry >= 0:
            rows[waiting], waiting = entry, waiting + 1
        for begin in range(start - 1, stop if longest and found[word, _TAIL] != _END_TAIL else -1):
            if waiting >= _WAITING_ROWS:
                added, waiting = added + _add(rows, waiting, dictionary, matrix, total), 0
            if begin < start or data[np.uint64(begin)] & 0xC0 != 0x80:
                waiting = _runs_from(data, begin, start, stop, dictionary, rows, waiting)
    return added + _add(rows, waiting, dictionary, matrix, total)


@kernel
def mean_rows(data: U8, firsts: I64, lasts: I64, are_words: Any, dictionary: tuple, matrix: tuple) -> tuple:
    """For each text `data[first:last]`, the mean of its rows (texts, width), and (texts, 3) counts.

    Those are of its rows, its words, and its unknown words. If they `are_words`, each is one word, with no end of line.
    """
    vectors, counts = np.empty((len(firsts), matrix[5].shape[1]), np.float32), np.empty((len(firsts), 3), np.int64)
    most_bytes = 0
    for text in range(len(firsts)):
        most_bytes = max(most_bytes, lasts[text] - firsts[text])
    found = np.empty((most_bytes // 2 + 2, _FIELDS), np.int64)
    rows = np.empty(_WAITING_ROWS + LONGEST_RUN + 1, np.int64)
    for text in range(len(firsts)):
        count, total = _find_words(data, firsts[text], lasts[text], are_words, dictionary, found), vectors[text]
        for column in range(len(total)):
            total[column] = 0
        added, unknown = _sum_words(data, found[:count], dictionary, matrix, rows, total), 0
        for column in range(len(total)):
            total[column] *= np.float32(1 / max(added, 1))
        for word in range(count - 1):
            unknown += found[word, _ENTRY] < 0
        counts[text, 0], counts[text, 1], counts[text, 2] = added, count - 1, unknown
    return vectors, counts
