"""The tokenizer's loops: UTF-8 bytes to cells, and cells to word ids.

A cell is one byte of normalised text, with its kind in the upper eight bits. A word table is an open-addressing hash
table `slots` (capacity, 2) of key and `length << 32 | id`, beside the words' bytes `spelling` and their `bounds`.
"""

import numpy as np

from lightning_swem.kernels.runtime import I32, I64, U8, U16, kernel
from lightning_swem.kernels.words import NO_BYTES

SPACE = 1  # between tokens
SINGLE = 2  # starts a token that only marks continue
LETTER = 3  # starts or continues a word
MARK = 4  # continues any token; so do the trailing bytes of a character

_KEY_BASE = 257
_EXACT_KEY_BYTES = 7  # up to here, equal keys and lengths mean equal words
_GOLDEN_RATIO = -7046029254386353131  # 2**64 / phi, as an int64


@kernel
def normalise(data: U8, offsets: I64, characters: U16, cells: U16, ends: I64, new: I32) -> int:
    """Write the `cells` of valid UTF-8 texts and each text's end; `characters` is (code points, 4) cells.

    Returns how many code points it wrote to `new` because `characters` lacks them. Only with none is the result whole.
    """
    size = missing = 0
    for text in range(len(offsets) - 1):
        at, stop = offsets[text], offsets[text + 1]
        while at < stop:
            point = np.int64(data[np.uint64(at)])
            at += 1
            if point < 0x80:
                cells[np.uint64(size)] = characters[point, 0]
                size += 1
                continue
            trailing = 1 if point < 0xE0 else 2 if point < 0xF0 else 3
            point &= 0x3F >> trailing
            for _ in range(trailing):
                point = point << 6 | data[at] & 0x3F
                at += 1
            if characters[point, 0] == 0:
                new[missing] = point
                missing += 1
                continue
            for index in range(4):
                if characters[point, index] == 0:
                    break
                cells[size] = characters[point, index]
                size += 1
        ends[text] = size
    return missing


@kernel
def _first_slot(key: int, capacity: int) -> int:
    return (key * _GOLDEN_RATIO >> 32) & (capacity - 1)


@kernel
def index_words(slots: I64, spelling: U8, bounds: I64, words: int) -> None:
    """Enter the first `words` words, which are distinct, into empty `slots`."""
    for word in range(words):
        length = bounds[word + 1] - bounds[word]
        key = 0
        for at in range(bounds[word], bounds[word + 1]):
            key = key * _KEY_BASE + spelling[at]
        slot = _first_slot(key, len(slots))
        while slots[slot, 1] != 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot, 0], slots[slot, 1] = key, length << 32 | word


@kernel
def _spell_out(word: U16, slots: I64, first_byte: int, ids: I32) -> int:
    """Write the `ids` of an unknown word, as `modeling/words.py` describes them. Returns their number."""
    length, key = 1, np.int64(word[0] & 0xFF)
    while length < len(word) and word[length] & 0xC0 == 0x80:
        length, key = length + 1, key * _KEY_BASE + (word[length] & 0xFF)
    slot, done, count = _first_slot(int(key), len(slots)), 0, 0
    while slots[slot, 1] != 0:
        if slots[slot, 0] == key and slots[slot, 1] >> 32 == length:
            ids[0], done, count = slots[slot, 1] & 0xFFFFFFFF, length, 1
        slot = (slot + 1) & (len(slots) - 1)
    for at in range(done, len(word)):
        ids[count] = first_byte + 0x20
        count += at > 0 and word[at] & 0xC0 != 0x80
        ids[count] = first_byte + (word[at] & 0xFF)
        count += 1
    return count


@kernel
def scan(
    cells: U16,
    ends: I64,
    slots: I64,
    spelling: U8,
    bounds: I64,
    words: int,
    unknown: int,
    first_byte: int,
    ids: I32,
    offsets: I64,
) -> tuple[int, bool]:
    """Write the texts' `ids` and `offsets`. A word that the table lacks gets `unknown` or, if that is -1, is added.

    With a `first_byte`, it is spelled out instead, which takes up to two ids for each cell.
    Returns the number of words in the table, and False if it ran out of room: then enlarge it and call again.
    """
    at = count = 0
    offsets[0] = 0
    for text in range(len(ends)):
        stop = ends[text]
        while at < stop:
            start = at
            cell = np.int64(cells[np.uint64(at)])
            at += 1
            if cell >> 8 == SPACE:
                continue
            lowest_to_continue = (LETTER if cell >> 8 == LETTER else MARK) << 8
            key = cell & 0xFF
            while at < stop and cells[np.uint64(at)] >= lowest_to_continue:
                key = key * _KEY_BASE + (cells[np.uint64(at)] & 0xFF)
                at += 1

            length = at - start
            slot = _first_slot(int(key), len(slots))
            word = -1
            while slots[slot, 1] != 0:
                if slots[slot, 0] == key and slots[slot, 1] >> 32 == length:
                    word = slots[slot, 1] & 0xFFFFFFFF
                    if length > _EXACT_KEY_BYTES:
                        for index in range(length):
                            if spelling[bounds[word] + index] != cells[start + index] & 0xFF:
                                word = -1
                                break
                    if word >= 0:
                        break
                slot = (slot + 1) & (len(slots) - 1)

            if word < 0 and first_byte < NO_BYTES:
                count += _spell_out(cells[start:at], slots, first_byte, ids[count:])
                continue
            if word < 0 and unknown >= 0:
                word = unknown
            elif word < 0:
                if words + 1 >= len(bounds) or bounds[words] + length > len(spelling):
                    return words, False
                word = words
                words += 1
                for index in range(length):
                    spelling[bounds[word] + index] = cells[start + index] & 0xFF
                bounds[words] = bounds[word] + length
                slots[slot, 0], slots[slot, 1] = key, length << 32 | word
            ids[np.uint64(count)] = word
            count += 1
        offsets[text + 1] = count
    return words, True
