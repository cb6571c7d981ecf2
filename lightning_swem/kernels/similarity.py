"""Finds near-duplicate texts in linear time, by MinHash (Broder 1997) over word bigrams.

It reads UTF-8 itself, so that its keys do not depend on a model's tokenizer. Saved models hold hashes of the loose
keys, so those must never change.
"""

from string import ascii_letters, digits, whitespace

import numpy as np

from lightning_swem.kernels.runtime import I64, U8, U16, kernel

_HASHES = 32  # in a signature
_MIN_AGREEMENT = 16  # a Jaccard similarity of one half, which is one changed word in five
_MIX = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.random.default_rng(0).integers(1 << 32, size=_HASHES, dtype=np.uint32) | 1

# A byte's kind, as bits.
_LETTER = 1
_DIGIT = 2
_SLASH = 4
_DOT = 8
_LINK = _SLASH | _DOT  # a word that has both
_SPACE = 16
_IDEOGRAPH = 32  # the first of the three bytes of a Chinese or Japanese character, which is a word by itself
_KINDS = np.zeros(256, np.uint8)
_KINDS[128:] = _LETTER
_KINDS[0xE3:0xEA] |= _IDEOGRAPH
_KINDS[0xF3:0xF5] |= _LINK  # the private-use planes hold no words
for _characters, _kind in {ascii_letters: _LETTER, digits: _DIGIT, "/": _SLASH, ".:": _DOT, "@": _LINK}.items():
    _KINDS[list(_characters.encode())] = _kind
_KINDS[list(whitespace.encode())] = _SPACE
_LOWER_CASE = np.frombuffer(bytes(range(256)).lower(), np.uint8).astype(np.uint64)


@kernel
def sketch_texts(data: U8, offsets: I64) -> tuple[np.ndarray, np.ndarray, U16]:
    """Return each text's exact and loose keys (texts,) uint64, and its MinHash signature (texts, hashes).

    All three ignore ASCII letter case and spacing. The last two also ignore punctuation, numbers, links and words with
    an "@", unless the text has nothing else.
    """
    count = len(offsets) - 1
    exact_keys = np.empty(count, np.uint64)
    loose_keys = np.empty(count, np.uint64)
    signatures = np.empty((count, _HASHES), np.uint16)
    minima = np.empty(_HASHES, np.uint32)
    words = np.empty(1024, np.uint64)
    for text in range(count):
        start = offsets[text]
        stop = offsets[text + 1]
        if len(words) < (stop - start) // 2 + 2:
            words = np.empty(stop - start, np.uint64)
        exact = np.uint64(1)
        word = np.uint64(1)
        word_kinds = 0
        word_stop = -1
        found = 0
        for at in range(start, stop + 1):
            byte = data[at] if at < stop else np.uint8(32)
            kind = _KINDS[byte]
            if kind >= _SPACE or at == word_stop:
                words[found] = word
                found += word_kinds & _LETTER and word_kinds & _LINK != _LINK
                word = np.uint64(1)
                word_kinds = 0
                if kind == _SPACE:
                    continue
                if kind > _SPACE:
                    word_stop = at + 3
            word_kinds |= kind
            exact = (exact ^ _LOWER_CASE[byte]) * _MIX
            if kind & (_LETTER | _DIGIT):
                word = (word ^ _LOWER_CASE[byte]) * _MIX
        if not found:
            words[0] = exact
            found = 1
        words[found] = 0  # so that the last word is in two bigrams, like the first

        loose = np.uint64(1)
        previous = np.uint64(0)
        minima[:] = 0xFFFFFFFF
        for place in range(found + 1):
            loose = (loose ^ loose >> np.uint64(32) ^ words[place]) * _MIX
            bigram = np.uint32((previous >> np.uint64(7) ^ words[place]) * _MIX >> np.uint64(32))
            previous = words[place]
            for lane in range(_HASHES):
                minima[lane] = min(minima[lane], np.uint32(bigram * _MULTIPLIERS[lane]))
        exact_keys[text] = exact
        loose_keys[text] = loose ^ loose >> np.uint64(32)
        for lane in range(_HASHES):
            signatures[text, lane] = minima[lane] & 0xFFFF
    return exact_keys, loose_keys, signatures


@kernel
def similar_texts(signatures: U16, first_hash: int) -> I64:
    """Return for each text (texts,) an earlier near-duplicate that shares these two hashes with it, or else itself."""
    count = len(signatures)
    similar = np.empty(count, np.int64)
    latest = np.zeros(4 * count, np.int32)  # a hash table of texts, in which a collision only costs a comparison
    for text in range(count):
        band = np.uint64(signatures[text, first_hash]) << np.uint64(16) | signatures[text, first_hash + 1]
        slot = (band * _MIX >> np.uint64(32)) * np.uint64(len(latest)) >> np.uint64(32)
        other = latest[slot]
        latest[slot] = text
        agreement = 0
        for lane in range(_HASHES):
            agreement += signatures[text, lane] == signatures[other, lane]
        similar[text] = other if agreement >= _MIN_AGREEMENT else text
    return similar
