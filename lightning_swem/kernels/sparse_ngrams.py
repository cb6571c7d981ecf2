"""Computes the sparse n-gram channel of `modeling/sparse_ngrams.py`, forward and backward."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.lanes import lowest_bit, prefetch
from lightning_swem.kernels.ngrams import EDGE, MODULUS, bag_scale, distinct_values, hash_ngrams, hash_step
from lightning_swem.kernels.runtime import F32, I32, I64, exact_kernel, inner, kernel, numpy_version_of
from lightning_swem.kernels.words import (
    BY_HASH,
    Spellings,
    char_ngram_capacity,
    hash_char_ngrams,
    hash_word,
    is_byte,
    whole_words,
    word_end,
)

LAST_KEY = MODULUS - 1  # it ends every search, and its row is empty
CHANCE_COVERAGE = 1 / 3  # as in `modeling/sparse_ngrams.py`
MAX_CHAR_NGRAMS = 500  # as in `modeling/model_config.py`


class Index(NamedTuple):
    """Everything of the channel but its weights. Row `i` has the key `keys[i]`; `starts` and `columns` are CSR's."""

    keys: I32
    starts: I32
    columns: I32
    directory: I32  # (2**bits,): the first row whose key has these upper bits, or higher ones
    shift: int  # the number of a key's other bits
    spellings: Spellings
    order: int  # of word n-grams; 0 if there are none
    edges: bool
    unknown: int
    unknown_in_ngrams: int  # the same, or `BY_HASH`
    is_distinct: bool  # the config's `distinct_ngrams`
    field_ids: I32
    char_weight: float = 1.0
    # Training meets each word again and again, so `with_word_rows` looks up their character n-grams once.
    word_rows: I32 = np.zeros(0, np.int32)
    word_offsets: I64 = np.zeros(1, np.int64)  # (ids + 1,) into `word_rows`
    word_counts: I32 = np.zeros(0, np.int32)  # (ids,): each one's n-grams, with a row or without

    def with_word_rows(self) -> "Index":
        offsets = np.arange(len(self.spellings.letter_starts) if self.spellings.longest else 1)
        rows, offsets, counts = sparse_ngram_rows(offsets[:-1].astype(np.int32), offsets, self._replace(order=0))
        return self._replace(word_rows=rows, word_offsets=offsets[::2].copy(), word_counts=counts[::2].copy())


class WordCache(NamedTuple):
    """The sums of the commonest words' character n-grams, each made when it is first needed. Threads may share it."""

    sums: F32  # (words, width)
    counts: I32  # (words,): the n-grams in each sum, plus one; 0 until it is made

    @classmethod
    def empty(cls, words: int, width: int, max_size: int) -> "WordCache":
        words = min(words, max_size // width)
        return cls(np.empty((words, width), np.float32), np.zeros(words, np.int32))


@inner
def _find_rows(queries: I32, index: Index) -> int:
    """Replace the first `queries` by the rows of those keys that have one, and return their number."""
    keys = index.keys
    directory = index.directory
    shift = index.shift
    for key in queries:  # each loop has many loads on their way from memory at once
        prefetch(directory, key >> shift)
    for key in queries:
        row = directory[np.uint64(key >> shift)]
        prefetch(keys, row)
        prefetch(index.starts, row)
    count = 0
    for key in queries:
        row = np.int64(directory[np.uint64(key >> shift)])
        while keys[np.uint64(row)] < key:
            row += 1
        queries[count] = row
        count += keys[np.uint64(row)] == key and key != LAST_KEY
    return count


@inner
def _prefetch_rows(rows: I32, starts: I32, columns: I32, values: F32) -> None:
    for row in rows:
        prefetch(values, starts[np.uint64(row)])
        prefetch(columns, starts[np.uint64(row)])


@inner
def _sum_rows(rows: I32, starts: I32, columns: I32, weight: F32, total: F32) -> None:
    """Write the sum of these CSR rows into `total` (width,)."""
    total[:] = 0
    _prefetch_rows(rows, starts, columns, weight)
    for row in rows:
        first = starts[np.uint64(row)]
        values = weight[first : starts[np.uint64(row + 1)]]
        if len(values) == len(total):  # it has every column, so this vectorises
            for column in range(len(total)):
                total[column] += values[column]
        else:
            for at in range(len(values)):
                total[np.uint64(columns[np.uint64(first + at)])] += values[at]


@numpy_version_of(_sum_rows)
def _sum_rows_in_numpy(rows: I32, starts: I32, columns: I32, weight: F32, total: F32) -> None:
    total[:] = 0
    for row in rows.tolist():
        first, last = starts[row : row + 2].tolist()
        total[... if last - first == len(total) else columns[first:last]] += weight[first:last]


@kernel
def word_ngram_keys(words: I32, offsets: I64, index: Index) -> tuple[I32, I64]:
    """Return the keys of the texts' word n-grams, and each text's offset in them. A field's also count under it."""
    keys, key_offsets = hash_ngrams(words, offsets, index.order, MODULUS, index.edges and index.order > 0)
    if index.is_distinct:
        keys, key_offsets = distinct_values(keys, key_offsets)
    if not len(index.field_ids):
        return keys, key_offsets
    both = np.empty(2 * len(keys), np.int32)
    both_offsets = np.zeros(len(offsets), np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        field = 0
        for place in range(len(index.field_ids) if offsets[text] < offsets[text + 1] else 0):
            if words[offsets[text]] == index.field_ids[place]:
                field = place + 1
        for key in keys[key_offsets[text] : key_offsets[text + 1]]:
            both[count] = key
            both[count + 1] = hash_step(key, EDGE + field)
            count += 2 if field else 1
        both_offsets[text + 1] = count
    return both[:count], both_offsets


@kernel
def _read_words(ids: I32, offsets: I64, index: Index) -> tuple[I32, I64, np.ndarray]:
    """Return the `word_ngram_keys` with their offsets, and whether each word's character n-grams count (words,)."""
    words, word_offsets = whole_words(ids, offsets, index.spellings.first_byte, index.unknown_in_ngrams)
    is_counted = np.ones(len(words), np.bool_)
    if index.is_distinct and index.spellings.longest:
        firsts, first_offsets = distinct_values(words, word_offsets)
        for text in range(len(offsets) - 1):
            place = first_offsets[text]
            for at in range(word_offsets[text], word_offsets[text + 1]):
                is_counted[at] = place < first_offsets[text + 1] and words[at] == firsts[place]
                place += is_counted[at]
    keys, key_offsets = word_ngram_keys(words, word_offsets, index)
    return keys, key_offsets, is_counted


@exact_kernel
def _char_scale(count: int, index: Index) -> np.float32:
    """Return the factor for a sum of so many character n-grams."""
    squared_norm = count * (MAX_CHAR_NGRAMS + count) / MAX_CHAR_NGRAMS if index.is_distinct else count
    return np.float32(index.char_weight / np.sqrt(max(squared_norm, 1)))


@exact_kernel
def sparse_ngram_sums(
    first: int, last: int, ids: I32, offsets: I64, index: Index, weight: F32, cache: WordCache, sums: F32, coverage: F32
) -> None:
    """Write these texts' `sums` (texts, width), and the summed `coverage` of their words (texts,). `weight` is flat.

    It sums the rows that `sparse_ngram_rows` lists, but word by word, so that a common word's sum can be cached.
    """
    spellings = index.spellings
    first_byte = spellings.first_byte
    cached_sums, cached_counts = cache
    width = sums.shape[1]
    keys, key_offsets, is_counted = _read_words(ids, offsets[first : last + 1], index)
    word_number = 0
    buffer = np.empty(256, np.int32)  # it grows for a long word
    part = np.empty(width, np.float32)  # the sum of one word's character n-grams, or of a text's word n-grams
    total = np.empty(width, np.float32)  # the sum of a text's character n-grams
    for text in range(first, last):
        total[:] = 0
        coverage[text] = 0
        char_ngrams = 0
        at = offsets[text]
        while at < offsets[text + 1]:
            word = ids[at]
            end = word_end(ids, at, offsets[text + 1], first_byte)
            is_known = end == at + 1 and not is_byte(word, first_byte) and word != index.unknown
            coverage[text] += is_known
            is_new = is_counted[word_number]
            word_number += 1
            can_cache = is_known and word < len(cached_counts)
            if is_known and not is_new:
                pass  # only its coverage counts
            elif can_cache and cached_counts[word]:
                char_ngrams += cached_counts[word] - 1
                for column in range(width):
                    total[column] += cached_sums[word, column]
            elif spellings.longest:
                if is_known and word < len(index.word_counts):
                    count = index.word_counts[word]
                    rows = index.word_rows[index.word_offsets[word] : index.word_offsets[word + 1]]
                else:
                    capacity = char_ngram_capacity(ids[at:end], spellings)
                    if capacity > len(buffer):
                        buffer = np.empty(2 * capacity, np.int32)
                    count = hash_char_ngrams(ids[at:end], spellings, buffer)
                    rows = buffer[: _find_rows(buffer[:count], index)]
                if is_new:
                    char_ngrams += count
                    _sum_rows(rows, index.starts, index.columns, weight, part)
                    for column in range(width):
                        total[column] += part[column]
                if can_cache:
                    for column in range(width):
                        cached_sums[word, column] = part[column]
                    cached_counts[word] = count + 1  # last, since another thread takes it to mean that all is there
                elif not is_known:
                    share = np.float64(len(rows) / max(count, 1))
                    coverage[text] += np.float32(max(0.0, share - CHANCE_COVERAGE) / (1 - CHANCE_COVERAGE))
            elif not is_known and index.unknown_in_ngrams == BY_HASH:  # it is covered if its unigram has a row
                buffer[0] = hash_step(0, hash_word(ids, at, end, first_byte))
                coverage[text] += _find_rows(buffer[:1], index)
            at = end

        text_keys = keys[key_offsets[text - first] : key_offsets[text - first + 1]]
        _sum_rows(text_keys[: _find_rows(text_keys, index)], index.starts, index.columns, weight, part)
        char_scale = _char_scale(char_ngrams, index)
        word_scale = bag_scale(len(text_keys))
        for column in range(width):
            sums[text, column] = char_scale * total[column] + word_scale * part[column]


@kernel
def sparse_ngram_rows(ids: I32, offsets: I64, index: Index) -> tuple[I32, I64, I32]:
    """List two bags of rows for each text: those of its character n-grams, and those of its word n-grams.

    Returns the rows, the bags' offsets (2 * texts + 1,), and their numbers of n-grams, with a row or without.
    """
    spellings = index.spellings
    word_rows = index.word_rows
    word_offsets = index.word_offsets
    texts = len(offsets) - 1
    keys, key_offsets, is_counted = _read_words(ids, offsets, index)
    word_number = 0
    rows = np.empty(len(keys) + char_ngram_capacity(ids[offsets[0] : offsets[-1]], spellings), np.int32)
    bag_offsets = np.zeros(2 * texts + 1, np.int64)
    counts = np.zeros(2 * texts, np.int32)
    size = 0
    for text in range(texts):
        at = offsets[text]
        while spellings.longest and at < offsets[text + 1]:
            word = ids[at]
            end = word_end(ids, at, offsets[text + 1], spellings.first_byte)
            word_number += 1
            if not is_counted[word_number - 1]:
                count = 0
            elif end == at + 1 and word < len(index.word_counts):
                count = index.word_counts[word]
                for place in range(word_offsets[word], word_offsets[word + 1]):
                    rows[np.uint64(size)] = word_rows[np.uint64(place)]
                    size += 1
            else:
                count = hash_char_ngrams(ids[at:end], spellings, rows[size:])
                size += _find_rows(rows[size : size + count], index)
            counts[2 * text] += count
            at = end
        bag_offsets[2 * text + 1] = size

        text_keys = keys[key_offsets[text] : key_offsets[text + 1]]
        for row in text_keys[: _find_rows(text_keys, index)]:
            rows[np.uint64(size)] = row
            size += 1
        counts[2 * text + 1] = len(text_keys)
        bag_offsets[2 * text + 2] = size
    return rows[:size], bag_offsets, counts


@kernel
def sparse_ngram_gradient(
    gradient: F32, labels: I32, ids: I32, offsets: I64, index: Index, scratch: F32, by_column: F32
) -> tuple[I64, F32]:
    """Return the touched weights in order, and their gradients (touched, 1), from the `gradient` of the sums.

    `labels` has each gradient's column, in the same shape. `scratch` (weights,) and `by_column` (width,) are all zeros,
    before and after.
    """
    starts = index.starts
    columns = index.columns
    marks: np.ndarray = np.zeros(len(starts) // 64 + 1, np.uint64)  # a bit for each touched row
    capacity = 1
    for text in range(len(gradient)):
        active = 0
        for place in range(gradient.shape[1]):
            by_column[labels[text, place]] += gradient[text, place]
            active += gradient[text, place] != 0
        if active:  # under a hinge loss, many texts have no gradient
            rows, bag_offsets, counts = sparse_ngram_rows(ids, offsets[text : text + 2], index)
            _prefetch_rows(rows, starts, columns, scratch)
            for bag in range(2):
                scale = bag_scale(counts[bag]) if bag else _char_scale(counts[bag], index)
                for row in rows[bag_offsets[bag] : bag_offsets[bag + 1]]:
                    first = starts[np.uint64(row)]
                    values = scratch[first : starts[np.uint64(row + 1)]]
                    marks[np.uint64(row >> 6)] |= np.uint64(1) << np.uint64(row & 63)
                    capacity += len(values)
                    if len(values) == len(by_column):  # it has every column, so this vectorises
                        for at in range(len(values)):
                            values[at] += scale * by_column[at]
                    else:
                        for at in range(len(values)):
                            values[at] += scale * by_column[np.uint64(columns[np.uint64(first + at)])]
        for label in labels[text]:
            by_column[label] = 0
    return _take_touched(marks, starts, scratch, min(capacity, len(scratch) + 1))


@kernel
def _take_touched(marks: np.ndarray, starts: I32, scratch: F32, capacity: int) -> tuple[I64, F32]:
    """Return the places and values (touched, 1) of the marked rows' numbers that are not zero, and clear them."""
    touched = np.empty(capacity, np.int64)
    values = np.empty((capacity, 1), np.float32)
    size = np.uint64(0)
    for block, bits in enumerate(marks):
        while bits:
            row = 64 * block + lowest_bit(bits)
            bits &= bits - np.uint64(1)
            for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                touched[size] = at
                values[size, 0] = scratch[at]
                size += np.uint64(scratch[at] != 0)
                scratch[at] = 0
    return touched[:size], values[:size]


@kernel
def shortlist_sums(
    first: int,
    last: int,
    ids: I32,
    offsets: I64,
    parts: I64,
    factors: F32,
    index: Index,
    weight: F32,
    asked: int,
    labels: I32,
    sums: F32,
    by_column: F32,
) -> None:
    """Write these texts' highest positive `sums` (texts, any), in falling order, and their `labels`.

    The work follows the weights of a text's n-grams, and not the number of labels. Those with a sum of 0 fill any gap.

    Args:
        parts: (texts + 1,): each text's fields in `offsets`, which count for their `factors`.
        asked: So many of the first `labels` are given, and get their sums, however low.
        by_column: (width,) zeros, before and after.
    """
    starts = index.starts
    columns = index.columns
    for text in range(first, last):
        rows, bag_offsets, counts = sparse_ngram_rows(ids, offsets[parts[text] : parts[text + 1] + 1], index)
        _prefetch_rows(rows, starts, columns, weight)
        cells = 1
        for row in rows:
            cells += starts[np.uint64(row + 1)] - starts[np.uint64(row)]
        touched = np.empty(cells, np.int32)  # each label once, unless its sum returns to 0
        count = np.uint64(0)
        for bag in range(len(counts)):
            scale = bag_scale(counts[bag]) if bag % 2 else _char_scale(counts[bag], index)
            scale *= factors[parts[text] + bag // 2]
            for row in rows[bag_offsets[bag] : bag_offsets[bag + 1]]:
                for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                    column = np.uint64(columns[at])
                    touched[count] = column
                    count += np.uint64(by_column[column] == 0)
                    by_column[column] += scale * weight[at]
        for place in range(asked):
            sums[text, place] = by_column[labels[text, place]]
            by_column[labels[text, place]] = 0

        best = labels[text, asked:]
        values = sums[text, asked:]
        values[:] = 0
        lowest = np.float32(0)
        for label in touched[:count]:
            value = by_column[np.uint64(label)]
            by_column[np.uint64(label)] = 0
            if value > lowest:  # an insertion sort
                place = len(best) - 1
                while place and value > values[place - 1]:
                    values[place] = values[place - 1]
                    best[place] = best[place - 1]
                    place -= 1
                values[place] = value
                best[place] = label
                lowest = values[-1]
        filler = 0
        for place in range(len(best)):
            while not values[place]:
                best[place] = filler
                filler += 1
                if best[place] not in best[:place]:
                    break
