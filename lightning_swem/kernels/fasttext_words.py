"""Kernels that give a fastText model's sentence vectors: they find words and n-grams, and average their rows."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.lanes import prefetch
from lightning_swem.kernels.runtime import F32, I64, U8, inner, kernel

EOS = "</s>"
LABEL_PREFIX = "__label__"
ENTRY_TAIL = 10  # the bytes after a dictionary entry's name: a zero, its count and its type
MAX_NGRAM = 100  # characters or words; the work grows with it, and models use under ten
CENTROIDS = 256  # of each subvector

# A word's record. Its tail is its last eight bytes, which spare most look-ups a comparison of names.
_FIELDS = 5
_START, _STOP, _HASH, _TAIL, _ENTRY = range(_FIELDS)
_EOS = np.frombuffer(EOS.encode(), np.uint8)
_EOS_TAIL = int.from_bytes(EOS.encode())
_PREFIX = np.frombuffer(LABEL_PREFIX.encode(), np.uint8)
_IS_SPACE = np.isin(np.arange(256), list(b" \n\r\t\v\f\0"))
_BOW, _EOW = b"<>"
_FNV_OFFSET = 2166136261
_WORD_NGRAM_FACTOR = 116049371
_QUEUED_ROWS = 512  # rows are added in batches, so that they can be prefetched
_PREFETCH_ROWS = 16
_CACHE_LINE = 16  # floats


class Dictionary(NamedTuple):
    """A model's words and labels, and how it hashes n-grams."""

    entries: U8  # as they are saved
    starts: I64  # (entries + 1,)
    slots: I64  # (slots, 2): a hash table of `entry << 32 | hash` and the tail, or -1
    kept_buckets: I64  # a hash table of `row << 32 | bucket` for the buckets that pruning has left, or -1
    word_count: int  # the entries after these are labels
    buckets: int
    is_pruned: bool
    minn: int
    maxn: int
    word_ngrams: int


class QuantisedMatrix(NamedTuple):
    """A product-quantised matrix, in which a row is a centroid for each subvector, times a norm."""

    codes: U8  # (rows, subvectors)
    centroids: F32  # (dim * CENTROIDS,): by subvector, and then by centroid
    dsub: int  # a subvector's dimensions; the last may have fewer
    norms: F32  # (rows,)


class InputMatrix(NamedTuple):
    """The words' rows, and then the buckets'."""

    dense: F32  # (rows, dim), or empty if rows are decoded as they are used; it may be unaligned
    quantised: QuantisedMatrix
    word_sums: F32  # (commonest words, dim): the sum of a word's row and its character n-grams' rows
    word_rows: I64  # (commonest words,): the number of rows in each sum


@kernel
def entry_starts(content: U8, count: int) -> I64:
    """Return (count + 1,): where each entry starts and the last ends, which is past the content if that is cut."""
    starts = np.zeros(count + 1, np.int64)
    at = 0
    for entry in range(count):
        while at < len(content) and content[at]:
            at += 1
        at += ENTRY_TAIL
        starts[entry + 1] = at
    return starts


@inner
def _fnv_step(state: int, byte: int) -> int:
    """Take a step of 32-bit FNV-1a, except that fastText reads the byte as signed."""
    return (state ^ np.int64(np.int8(byte))) * 16777619 & 0xFFFFFFFF  # type: ignore[return-value]


@kernel
def fnv_hash(data: U8) -> int:
    state = _FNV_OFFSET
    for byte in data:
        state = _fnv_step(state, byte)
    return state


@inner
def _first_slot(key: int, size: int) -> int:
    return (key * 0x9E3779B1 & 0xFFFFFFFF) * size >> 32


@inner
def _equal_bytes(data: U8, at: int, other: U8, start: int, length: int) -> bool:
    same = 0
    while same < length and data[np.uint64(at + same)] == other[np.uint64(start + same)]:
        same += 1
    return same == length


@inner
def _read_word(data: U8, at: int, stop: int, stops_at_space: bool, word: I64) -> int:
    """Write the record of the word at `at`, all but its entry, and return where the word stops."""
    word[_START] = at
    state = _FNV_OFFSET
    tail = 0
    while at < stop and not (stops_at_space and _IS_SPACE[data[np.uint64(at)]]):
        byte = data[np.uint64(at)]
        state = _fnv_step(state, byte)
        tail = tail << 8 | byte
        at += 1
    word[_STOP] = at
    word[_HASH] = state
    word[_TAIL] = tail
    return at


@inner
def _word_slot(data: U8, word: I64, entries: U8, starts: I64, slots: I64) -> int:
    """Return the word's slot, or the empty slot where it belongs."""
    slot = _first_slot(word[_HASH], len(slots))
    length = word[_STOP] - word[_START]
    while slots[slot, 0] >= 0:
        if slots[slot, 0] & 0xFFFFFFFF == word[_HASH] and slots[slot, 1] == word[_TAIL]:
            if length < 8:  # the tail is the whole word
                break
            entry = slots[slot, 0] >> 32
            start = starts[entry]
            has_length = starts[entry + 1] - ENTRY_TAIL - start == length
            if has_length and _equal_bytes(data, word[_START], entries, start, length):
                break
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@inner
def _bucket_slot(bucket: int, table: I64) -> int:
    slot = _first_slot(bucket, len(table))
    while table[slot] >= 0 and table[slot] & 0xFFFFFFFF != bucket:
        slot = slot + 1 if slot + 1 < len(table) else 0
    return slot


@kernel
def fill_tables(entries: U8, starts: I64, slots: I64, pairs: I64, kept_buckets: I64) -> None:
    """Fill the hash tables of a `Dictionary`, from its entries and a pruned model's (bucket, row) `pairs`."""
    word = np.empty(_FIELDS, np.int64)
    for entry in range(len(starts) - 1):
        _read_word(entries, starts[entry], starts[entry + 1] - ENTRY_TAIL, False, word)
        slot = _word_slot(entries, word, entries, starts, slots)
        slots[slot, 0] = entry << 32 | word[_HASH]
        slots[slot, 1] = word[_TAIL]
    for bucket, row in pairs:
        kept_buckets[_bucket_slot(bucket, kept_buckets)] = row << 32 | bucket


@inner
def _find_words(data: U8, at: int, stop: int, is_one_word: bool, dictionary: Dictionary, words: I64) -> int:
    """Write the records of the words that are not labels, through the first `EOS`, and return their count."""
    slots = dictionary.slots
    count = 0
    has_ended = False
    while not has_ended:
        word = words[count]
        while at < stop and not is_one_word and _IS_SPACE[data[np.uint64(at)]]:
            at += 1
        if at < stop or is_one_word:
            at = _read_word(data, at, stop, not is_one_word, word)
        else:
            _read_word(_EOS, 0, len(_EOS), False, word)
        prefetch(slots, 2 * _first_slot(word[_HASH], len(slots)))
        count += 1
        has_ended = is_one_word or word[_TAIL] == _EOS_TAIL

    kept = 0
    for index in range(count):
        word = words[index]
        entry = slots[_word_slot(data, word, dictionary.entries, dictionary.starts, slots), 0] >> 32
        is_label = entry >= dictionary.word_count
        if entry < 0 and word[_STOP] - word[_START] >= len(_PREFIX):
            is_label = _equal_bytes(data, word[_START], _PREFIX, 0, len(_PREFIX))
        for field in range(_ENTRY):
            words[kept, field] = word[field]
        words[kept, _ENTRY] = -1 if is_label else entry
        kept += is_one_word or not is_label
    return kept


@inner
def _add_dense(rows: I64, count: int, dense: F32, total: F32) -> None:
    dim = len(total)
    for index in range(-_PREFETCH_ROWS, count):
        if index + _PREFETCH_ROWS < count:
            for column in range(0, dim + _CACHE_LINE - 1, _CACHE_LINE):
                prefetch(dense, rows[index + _PREFETCH_ROWS] * dim + min(column, dim - 1))
        if index >= 0:
            row = np.uint64(rows[index])
            for column in range(dim):
                total[column] += dense[row, column]


@inner
def _add_quantised(row: int, matrix: QuantisedMatrix, total: F32) -> None:
    codes, centroids, dsub, norms = matrix
    norm = norms[row]
    unrolled = len(total) // 2 if dsub == 2 else 0  # fastText's default is much faster unrolled
    for part in range(unrolled):
        centroid = np.uint64(2 * (part * CENTROIDS + codes[row, part]))
        total[2 * part] += norm * centroids[centroid]
        total[2 * part + 1] += norm * centroids[centroid + np.uint64(1)]
    for part in range(unrolled, codes.shape[1]):
        first = part * dsub
        width = min(dsub, len(total) - first)
        start = first * CENTROIDS + np.int64(codes[row, part]) * width
        for column in range(width):
            total[np.uint64(first + column)] += norm * centroids[np.uint64(start + column)]


@kernel
def dequantise(matrix: QuantisedMatrix) -> F32:
    """Return the dense matrix (rows, dim)."""
    dense = np.zeros((len(matrix.codes), len(matrix.centroids) // CENTROIDS), np.float32)
    for row in range(len(dense)):
        _add_quantised(row, matrix, dense[row])
    return dense


@inner
def _add_rows(rows: I64, queued: int, dictionary: Dictionary, matrix: InputMatrix, total: F32) -> int:
    """Add the queued `rows` to `total`, except for buckets that pruning has dropped. Return how many it added."""
    count = queued
    if dictionary.is_pruned:
        table = dictionary.kept_buckets
        word_count = dictionary.word_count
        count = 0
        for index in range(queued):
            row = rows[index]
            is_word = row < word_count
            if not is_word:
                row = word_count + (table[_bucket_slot(row - word_count, table)] >> 32)
            rows[count] = row
            count += is_word or row >= word_count
    if len(matrix.dense):
        _add_dense(rows, count, matrix.dense, total)
        return count
    codes = matrix.quantised.codes
    for index in range(count):
        prefetch(codes, rows[min(index + _PREFETCH_ROWS, count - 1)] * codes.shape[1])
        _add_quantised(rows[index], matrix.quantised, total)
    return count


@inner
def _queue_ngrams(data: U8, begin: int, start: int, stop: int, dictionary: Dictionary, rows: I64, queued: int) -> int:
    """Queue the rows of the character n-grams of <word> that start at `begin`, and return the queue's new length.

    The word is `data[start:stop]`, so its marks stand at `start - 1` and at `stop`.
    """
    state = _FNV_OFFSET
    at = begin
    for length in range(1, dictionary.maxn + 1):
        state = _fnv_step(state, _BOW if at < start else _EOW if at == stop else data[np.uint64(at)])
        at += 1
        while at < stop and data[np.uint64(at)] & 0xC0 == 0x80:  # a character's trailing bytes
            state = _fnv_step(state, data[np.uint64(at)])
            at += 1
        if length >= dictionary.minn and (length > 1 or begin >= start):
            rows[queued] = dictionary.word_count + np.int64(np.uint32(state) % np.uint32(dictionary.buckets))
            queued += 1
        if at > stop:
            break
    return queued


@inner
def _sum_rows(data: U8, words: I64, dictionary: Dictionary, matrix: InputMatrix, rows: I64, total: F32) -> int:
    """Add the rows of these words and of their n-grams to `total`, and return their count."""
    queued = added = 0
    for word in range(len(words)):
        if queued >= _QUEUED_ROWS:
            added += _add_rows(rows, queued, dictionary, matrix, total)
            queued = 0
        state = np.uint64(np.int64(np.int32(words[word, _HASH])))  # fastText widens a word's hash as signed
        for following in range(word + 1, min(word + dictionary.word_ngrams, len(words))):
            state = state * np.uint64(_WORD_NGRAM_FACTOR) + np.uint64(np.int64(np.int32(words[following, _HASH])))
            rows[queued] = dictionary.word_count + np.int64(state % np.uint64(dictionary.buckets))
            queued += 1
        entry = words[word, _ENTRY]
        if 0 <= entry < len(matrix.word_sums):
            for column in range(len(total)):
                total[column] += matrix.word_sums[np.uint64(entry), column]
            added += matrix.word_rows[entry]
            continue
        if entry >= 0:
            rows[queued] = entry
            queued += 1
        if not dictionary.maxn or words[word, _TAIL] == _EOS_TAIL:
            continue
        start = words[word, _START]
        stop = words[word, _STOP]
        for begin in range(start - 1, stop):
            if queued >= _QUEUED_ROWS:
                added += _add_rows(rows, queued, dictionary, matrix, total)
                queued = 0
            if begin < start or data[np.uint64(begin)] & 0xC0 != 0x80:
                queued = _queue_ngrams(data, begin, start, stop, dictionary, rows, queued)
    return added + _add_rows(rows, queued, dictionary, matrix, total)


@kernel
def mean_rows(
    data: U8, starts: I64, stops: I64, are_words: bool, dictionary: Dictionary, matrix: InputMatrix
) -> tuple[F32, I64]:
    """Return the mean of the rows (texts, dim) of each text `data[start:stop]`, and counts (texts, 3).

    The counts are of its rows, its words and its unknown words. With `are_words`, a text is one word, without `EOS`.
    """
    vectors = np.zeros((len(starts), matrix.word_sums.shape[1]), np.float32)
    counts = np.empty((len(starts), 3), np.int64)
    longest = 0
    for text in range(len(starts)):
        longest = max(longest, stops[text] - starts[text])
    words = np.empty((longest // 2 + 2, _FIELDS), np.int64)
    rows = np.empty(_QUEUED_ROWS + MAX_NGRAM + 1, np.int64)
    for text in range(len(starts)):
        total = vectors[text]
        count = _find_words(data, starts[text], stops[text], are_words, dictionary, words)
        added = _sum_rows(data, words[:count], dictionary, matrix, rows, total)
        for column in range(len(total)):
            total[column] *= np.float32(1 / max(added, 1))
        unknown = 0
        for word in range(count - 1):
            unknown += words[word, _ENTRY] < 0
        counts[text, 0] = added
        counts[text, 1] = count - 1
        counts[text, 2] = unknown
    return vectors, counts
