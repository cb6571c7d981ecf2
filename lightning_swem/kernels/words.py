"""The words and letters of `modeling/words.py` and `modeling/lexicon.py`, from ragged ids."""

import numpy as np

from lightning_swem.kernels.inner import inner
from lightning_swem.kernels.ngrams import PRIME, STATE_BITS, mix
from lightning_swem.kernels.runtime import I32, I64, U8, exact_kernel, kernel

NO_BYTES = 1 << 30  # the `first_byte` of a tokenizer that spells nothing out
BY_HASH = -2  # in place of an unknown id: each unknown word gets a hash of its spelling
SPACE = 0x20
LETTERS, BY_CHANCE = 2**29 + 12_345, 1 / 3


@kernel
def is_byte(token: int, first_byte: int) -> bool:
    return 0 <= token - first_byte < 256


@exact_kernel
def familiarity(found: int, runs: int) -> float:
    """That of an unknown word, of whose `runs` so many were `found`."""
    return max(0.0, found / max(runs, 1) - BY_CHANCE) / (1 - BY_CHANCE)


@inner
def word_end(ids: I32, start: int, stop: int, first_byte: int) -> int:
    """That of the word which opens at `start`, in a text that ends at `stop`."""
    at = start + 1
    while at < stop:
        byte = ids[at] - first_byte
        if byte != SPACE and not 0x80 <= byte < 0xC0 and ids[at - 1] - first_byte != SPACE:
            break
        at += 1
    return at


@inner
def spelling_hash(ids: I32, start: int, end: int, first_byte: int) -> int:
    """As in `hashed_words` of `modeling/ngrams.py`."""
    total = 0
    for at in range(start, end):
        value = ids[at] - first_byte if is_byte(ids[at], first_byte) else ids[at] + 256
        root = mix(mix(at - start, 0), value)
        total += root * root % PRIME  # some releases of Numba round `** 2` through a float
    return total & (1 << STATE_BITS) - 1


@kernel
def whole_words(ids: I32, offsets: I64, first_byte: int, unknown: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids and offsets, with `unknown` for each word that is spelled out."""
    words, word_offsets = np.empty(offsets[-1] - offsets[0], np.int32), np.zeros(len(offsets), np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        at = offsets[text]
        while at < offsets[text + 1]:
            end = word_end(ids, at, offsets[text + 1], first_byte)
            if end == at + 1 and not is_byte(ids[at], first_byte):
                words[count] = ids[at]
            else:
                words[count] = spelling_hash(ids, at, end, first_byte) if unknown == BY_HASH else unknown
            count, at = count + 1, end
        word_offsets[text + 1] = count
    return words[:count], word_offsets


@kernel
def count_known(words: I32, offsets: I64, unknown: int) -> np.ndarray:
    """(texts,) float32."""
    counts = np.empty(len(offsets) - 1, np.float32)
    for text in range(len(counts)):
        count = 0
        for word in words[offsets[text] : offsets[text + 1]]:
            count += word != unknown
        counts[text] = count
    return counts


@exact_kernel
def trust(familiar: float, words: int) -> np.float32:
    """That in a row of so many `words`, whose familiarities add up to `familiar`."""
    return np.float32(min(1.0, 2 * np.float64(familiar) / max(words, 1)) ** 2)


@kernel
def trust_by_row(familiar: np.ndarray, offsets: I64, sides: int) -> np.ndarray:
    """(rows, 1) from each text's `familiar`."""
    rows = np.empty((len(familiar) // sides, 1), np.float32)
    for row in range(len(rows)):
        first, last = row * sides, (row + 1) * sides
        rows[row, 0] = trust(familiar[first] + familiar[last - 1] * (sides - 1), offsets[last] - offsets[first])
    return rows


@kernel
def room_for_runs(word: I32, letter_starts: I32, sizes: int) -> int:
    """What `letter_runs` needs for a word's ids, if runs come in so many `sizes`."""
    letters = 2
    for token in word:
        letters += letter_starts[token + 1] - letter_starts[token]
    return letters * (sizes + 1)


@inner
def letter_runs(word: I32, letters: U8, letter_starts: I32, shortest: int, longest: int, keys: I32) -> int:
    """Write the `keys` of one word's runs, and return their number. Its characters wait at the far end of `keys`."""
    last = len(keys) - 1
    keys[last], count, room = SPACE, 1, 0
    for token in word:
        for at in range(letter_starts[token] + 1, letter_starts[token + 1]):
            byte = np.int32(letters[np.uint64(at)])
            if not 0x80 <= byte < 0xC0:
                keys[np.uint64(last - count)], count, room = byte, count + 1, 3
            elif room:
                keys[last - count + 1], room = keys[last - count + 1] * 64 + byte % 64, room - 1
    keys[last - count], runs = SPACE, 0
    for start in range(min(count, count + 2 - shortest)):
        state = LETTERS
        for size in range(1, min(longest, count + 1 - start) + 1):
            state = mix(state, keys[np.uint64(last - start - size + 1)])
            keys[np.uint64(runs)] = state
            runs += size >= shortest and size + start > 1
    return runs


@kernel
def runs_of_words(words: I32, letters: U8, letter_starts: I32, shortest: int, longest: int) -> tuple[I32, I64]:
    """The keys of these ids' runs, and each one's offset."""
    keys = np.empty(room_for_runs(words, letter_starts, longest - shortest + 1), np.int32)
    offsets = np.zeros(len(words) + 1, np.int64)
    for at in range(len(words)):
        count = letter_runs(words[at : at + 1], letters, letter_starts, shortest, longest, keys[offsets[at] :])
        offsets[at + 1] = offsets[at] + count
    return keys[: offsets[-1]], offsets


@kernel
def runs_of_unknown_words(
    ids: I32, offsets: I64, first_byte: int, letters: U8, letter_starts: I32, shortest: int, longest: int
) -> tuple[I32, I64]:
    """The keys of the runs of the words that are spelled out, and each text's offset."""
    keys = np.empty(room_for_runs(ids, letter_starts, longest - shortest + 1), np.int32)
    key_offsets, count = np.zeros(len(offsets), np.int64), 0
    for text in range(len(offsets) - 1):
        at = offsets[text]
        while at < offsets[text + 1]:
            end = word_end(ids, at, offsets[text + 1], first_byte)
            if end > at + 1 or is_byte(ids[at], first_byte):
                count += letter_runs(ids[at:end], letters, letter_starts, shortest, longest, keys[count:])
            at = end
        key_offsets[text + 1] = count
    return keys[:count], key_offsets
