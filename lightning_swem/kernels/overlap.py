"""Computes the features of the overlap channel, as `Overlap.features` in `modeling/overlap.py` does."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.ngrams import EDGE, KEY_BITS, PRIME, hash_step
from lightning_swem.kernels.runtime import F32, I32, I64, U8, inner, kernel
from lightning_swem.kernels.words import Spellings, char_ngram_capacity, hash_char_ngrams, whole_words, word_end

STEM_TRIGRAMS = 3  # as in `modeling/overlap.py`
_WORD, _STEM, _BIGRAM, _TRIGRAM = range(4)  # the kinds of key by which a word is looked for in the other text
_KINDS = 4
_FREE = -1  # a slot of a hash table


class OverlapTables(NamedTuple):
    """The channel's buffers."""

    spellings: Spellings  # for character trigrams
    commonness: F32
    unknown: int


@inner
def _word_keys(word: I32, word_id: int, spellings: Spellings, trigrams: I32) -> tuple[int, int, int]:
    """Write a word's character `trigrams`, and return their number, the word's key and its stem's key."""
    count = hash_char_ngrams(word, spellings, trigrams)
    key = 0 if count else hash_step(word_id, 0)
    stem = key
    for place in range(count):
        root = trigrams[place] + place
        part = root * root % PRIME  # older releases of Numba round `** 2` to a float's 53 bits
        key += part
        stem += part if place < STEM_TRIGRAMS else 0
    return count, key & PRIME, stem & PRIME


@kernel
def trigrams_and_stem(word: I32, spellings: Spellings) -> tuple[I32, int]:
    """Return the keys of one word's character trigrams, and the key of its stem."""
    trigrams = np.empty(char_ngram_capacity(word, spellings), np.int32)
    count, _, stem = _word_keys(word, 0, spellings, trigrams)
    return trigrams[:count], stem


@inner
def _find_slot(keys: I32, at: int, table: I32) -> int:
    """Return the slot of `keys[at]` in a hash table of indices into `keys`, or the free slot where it would go."""
    key = keys[at]
    mask = len(table) - 1
    slot = (key >> 16 ^ key) & mask
    while table[np.uint64(slot)] != _FREE and keys[np.uint64(table[np.uint64(slot)])] != key:
        slot = slot + 1 & mask
    return slot


@inner
def _mark_shared(keys: I32, middle: int, buffer: I32, is_shared: U8) -> None:
    """Mark the `keys` that occur both before and after `middle`. The `buffer` has `4 * middle` items or more."""
    size = 1
    while size < 2 * middle:
        size *= 2
    table = buffer[:size]
    for slot in range(size):
        table[slot] = _FREE
    for at in range(middle):
        table[_find_slot(keys, at, table)] = at
        is_shared[at] = False
    for at in range(middle, len(keys)):
        partner = table[_find_slot(keys, at, table)]
        is_shared[at] = partner != _FREE
        if partner != _FREE:
            is_shared[partner] = True
    for at in range(middle):  # the table holds only the last of equal keys
        is_shared[at] = is_shared[table[_find_slot(keys, at, table)]]


@kernel
def overlap_features(ids: I32, offsets: I64, tables: OverlapTables, buckets: int) -> tuple[I32, I64, F32]:
    """Return the hashed table's rows (3 * words,), each text's offset in them, and its measures (texts, 24)."""
    spellings, commonness, unknown = tables
    texts = len(offsets) - 1
    words, word_offsets = whole_words(ids, offsets, spellings.first_byte, unknown)
    rows = np.empty(3 * len(words), np.int32)
    measures = np.zeros((texts, 4, 6), np.float32)

    # These buffers serve one pair at a time.
    max_words = max_trigrams = 0
    for first in range(0, texts, 2):
        max_words = max(max_words, word_offsets[first + 2] - word_offsets[first])
        max_trigrams = max(max_trigrams, char_ngram_capacity(ids[offsets[first] : offsets[first + 2]], spellings))
    keys = np.empty((_KINDS, max_words), np.int32)
    has_key = np.empty((_KINDS, max_words), np.uint8)  # whether the other text has it too
    trigrams = np.empty(max_trigrams, np.int32)
    has_trigram = np.empty(max_trigrams, np.uint8)
    trigram_offsets = np.zeros(max_words + 1, np.int64)
    buffer = np.empty(2 * max_trigrams + 4 * max_words, np.int32)
    misses = np.ones(6, np.float32)  # of one word: 1, then by each kind of key, then by its character trigrams

    for first in range(0, texts, 2):
        start = word_offsets[first]
        word = 0
        for text in range(first, first + 2):
            at = offsets[text]
            previous = previous_bigram = EDGE
            while at < offsets[text + 1]:
                end = word_end(ids, at, offsets[text + 1], spellings.first_byte)
                output = trigrams[trigram_offsets[word] :]
                count, key, stem = _word_keys(ids[at:end], words[start + word], spellings, output)
                bigram = hash_step(hash_step(previous, 0), key)
                keys[_WORD, word] = key
                keys[_STEM, word] = stem
                keys[_BIGRAM, word] = bigram
                keys[_TRIGRAM, word] = hash_step(previous_bigram, key)
                trigram_offsets[word + 1] = trigram_offsets[word] + count
                previous = key
                previous_bigram = bigram
                word += 1
                at = end

        middle = word_offsets[first + 1] - start
        for kind in range(_KINDS):
            _mark_shared(keys[kind, :word], middle, buffer, has_key[kind])
        _mark_shared(trigrams[: trigram_offsets[word]], trigram_offsets[middle], buffer, has_trigram)

        for text in range(first, first + 2):
            sums = measures[text, 2:]
            previous = EDGE
            for place in range(word_offsets[text], word_offsets[text + 1]):
                word = place - start
                for kind in range(_KINDS):
                    misses[1 + kind] = 1 - has_key[kind, word]
                is_shared = int(has_key[_WORD, word])
                hits = is_shared
                for trigram in range(trigram_offsets[word], trigram_offsets[word + 1]):
                    hits += has_trigram[trigram]
                misses[-1] = 1 - hits / (trigram_offsets[word + 1] - trigram_offsets[word] + 1)
                rarity = 1 - commonness[words[place]]
                for kind in range(6):
                    sums[0, kind] += misses[kind]
                    sums[1, kind] += misses[kind] * rarity
                unshared = keys[_WORD, word] * (1 - is_shared)
                rows[3 * place] = hash_step(keys[_WORD, word], is_shared) * buckets >> KEY_BITS
                rows[3 * place + 1] = hash_step(keys[_BIGRAM, word], int(has_key[_BIGRAM, word])) * buckets >> KEY_BITS
                rows[3 * place + 2] = hash_step(hash_step(previous, 1), unshared) * buckets >> KEY_BITS
                previous = unshared

            for weighting in range(2):  # the sums become their shares and their logarithms
                total = max(sums[weighting, 0], 1e-3)
                for kind in range(6):
                    measures[text, weighting, kind] = 2 * sums[weighting, kind] / total - 1
                    sums[weighting, kind] = np.log1p(sums[weighting, kind]) - 1
    return rows, 3 * word_offsets, measures.reshape(texts, 24)
