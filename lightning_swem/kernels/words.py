"""Finds the words in byte-fallback ids (see `modeling/words.py`), and hashes their character n-grams."""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.ngrams import PRIME, hash_step
from lightning_swem.kernels.runtime import F32, I32, I64, U8, inner, kernel

NO_BYTES = 1 << 30  # the `first_byte` of a tokenizer without byte fallback
BY_HASH = -2  # in place of an unknown id: each OOV word gets a hash of its bytes
SPACE = 0x20
CHAR_SEED = 2**29 + 12_345  # as in `modeling/ngrams.py`


class Spellings(NamedTuple):
    """The characters of every id, and the lengths of the character n-grams to take from them."""

    letters: U8  # for each id, a space and then its UTF-8
    letter_starts: I32  # (ids + 1,)
    first_byte: int
    shortest: int
    longest: int  # 0 if there are no character n-grams


@inner
def is_byte(token: int, first_byte: int) -> bool:
    return 0 <= token - first_byte < 256


@inner
def word_end(ids: I32, start: int, stop: int, first_byte: int) -> int:
    """Return the end of the word that opens at `start`, in a text that ends at `stop`."""
    at = start + 1
    while at < stop:
        byte = ids[at] - first_byte
        if byte != SPACE and not 0x80 <= byte < 0xC0 and ids[at - 1] - first_byte != SPACE:
            break
        at += 1
    return at


@inner
def hash_word(ids: I32, start: int, end: int, first_byte: int) -> int:
    """Hash an OOV word, as `hash_oov_words` in `modeling/ngrams.py` does."""
    total = 0
    for at in range(start, end):
        value = ids[at] - first_byte if is_byte(ids[at], first_byte) else ids[at] + 256
        root = hash_step(hash_step(at - start, 0), value)
        total += root * root % PRIME  # some releases of Numba round `** 2` through a float
    return total & PRIME


@kernel
def whole_words(ids: I32, offsets: I64, first_byte: int, unknown: int) -> tuple[I32, I64]:
    """Return the batch with one id for each word. An OOV word gets the `unknown` id, which may be `BY_HASH`."""
    words = np.empty(offsets[-1] - offsets[0], np.int32)
    word_offsets = np.zeros(len(offsets), np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        at = offsets[text]
        while at < offsets[text + 1]:
            end = word_end(ids, at, offsets[text + 1], first_byte)
            if end == at + 1 and not is_byte(ids[at], first_byte):
                words[count] = ids[at]
            else:
                words[count] = hash_word(ids, at, end, first_byte) if unknown == BY_HASH else unknown
            count += 1
            at = end
        word_offsets[text + 1] = count
    return words[:count], word_offsets


@kernel
def count_known(words: I32, offsets: I64, unknown: int) -> F32:
    """Count each text's words that are in the vocabulary."""
    counts = np.empty(len(offsets) - 1, np.float32)
    for text in range(len(counts)):
        count = 0
        for word in words[offsets[text] : offsets[text + 1]]:
            count += word != unknown
        counts[text] = count
    return counts


@inner
def char_ngram_capacity(ids: I32, spellings: Spellings) -> int:
    """Return a size of buffer in which `hash_char_ngrams` can write the keys of all the words of these ids."""
    starts = spellings.letter_starts
    letters = 2
    for token in ids:
        letters += max(starts[token + 1] - starts[token], 1)
    return letters * (spellings.longest - spellings.shortest + 2)


@inner
def hash_char_ngrams(word: I32, spellings: Spellings, keys: I32) -> int:
    """Write the `keys` of one word's character n-grams, and return their number.

    The word's characters, with a space at either end, are first decoded backwards into the far end of `keys`.
    """
    letters, letter_starts, _, shortest, longest = spellings
    last = len(keys) - 1
    keys[last] = SPACE
    length = 1
    bytes_left = 0  # that may still continue the last character
    for token in word:
        for at in range(letter_starts[token] + 1, letter_starts[token + 1]):
            byte = np.int32(letters[np.uint64(at)])
            if not 0x80 <= byte < 0xC0:
                keys[np.uint64(last - length)] = byte
                length += 1
                bytes_left = 3
            elif bytes_left:
                keys[last - length + 1] = keys[last - length + 1] * 64 + byte % 64
                bytes_left -= 1
    keys[last - length] = SPACE

    count = 0
    for start in range(min(length, length + 2 - shortest)):
        state = CHAR_SEED
        for size in range(1, min(longest, length + 1 - start) + 1):
            state = hash_step(state, keys[np.uint64(last - start - size + 1)])
            keys[np.uint64(count)] = state  # overwritten if it is too short, or a lone space
            count += size >= shortest and size + start > 1
    return count


@kernel
def char_ngrams_by_text(ids: I32, offsets: I64, spellings: Spellings, oov_only: bool) -> tuple[I32, I64]:
    """Return the keys of the character n-grams of all words, or of OOV words only, and each text's offset in them."""
    keys = np.empty(char_ngram_capacity(ids, spellings), np.int32)
    key_offsets = np.zeros(len(offsets), np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        at = offsets[text]
        while at < offsets[text + 1]:
            end = word_end(ids, at, offsets[text + 1], spellings.first_byte)
            if not oov_only or end > at + 1 or is_byte(ids[at], spellings.first_byte):
                count += hash_char_ngrams(ids[at:end], spellings, keys[count:])
            at = end
        key_offsets[text + 1] = count
    return keys[:count], key_offsets
