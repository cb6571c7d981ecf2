"""The tokenizer's loops: UTF-8 bytes to cells, and cells to word ids.

A cell is one byte of normalised text, with its kind in the upper eight bits. A word table is an open-addressing hash
table `slots` (2 * capacity,) of key and `tag | id` in turn, beside the words' bytes `spelling` and their `bounds`.
A word's key is its first eight bytes, and its tag the next three and its length, so the two spell nearly any word.
A longer word's key is a hash.

Both the cells and `spelling` are read in blocks, so they must have `SLACK` more at their ends.
"""

from inspect import unwrap
from typing import Any

import numpy as np

from lightning_swem.kernels.inner import inner
from lightning_swem.kernels.lanes import at_least, eight_bytes, load_cells, lowest_bit, prefetch, raised, store_cells
from lightning_swem.kernels.runtime import I32, I64, U8, U16, kernel
from lightning_swem.kernels.widths import LANES
from lightning_swem.kernels.words import NO_BYTES

SPACE = 1  # between tokens
SINGLE = 2  # starts a token that only marks continue
LETTER = 3  # starts or continues a word
MARK = 4  # continues any token; so do the trailing bytes of a character
SLACK = 2 * LANES

_EXACT_BYTES = 11  # up to here, equal keys and tags mean equal words
_ID, _LONG_TAG = 0xFFFFFFFF, 0xFF << 32
_KEY_MASKS = np.array([(1 << 8 * length) - 1 if length < 8 else -1 for length in range(_EXACT_BYTES + 2)])
_TAG_MASKS = np.array([(1 << 8 * min(max(length - 8, 0), 3)) - 1 for length in range(_EXACT_BYTES + 2)])
_GOLDEN_RATIO = -7046029254386353131  # 2**64 / phi, as an int64
_WINDOW = 2 * LANES - 2  # cells, whose bits and a carry fit an int64
_TOKENS_AT_ONCE = 128  # their slots are on their way from memory together
_START, _LENGTH, _KEY, _TAG, _SLOT = range(_FIELDS := 5)  # the numbers that describe a token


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
            if point < 0x80 and at + LANES <= len(data) and data[np.uint64(at + 1)] < 0x80:
                run = _normalise_ascii(data, at, stop, characters[0x41, 0] - 0x41, cells, size)
                at, size = at + run, size + run
                continue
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


@inner
def _normalise_ascii(data: U8, start: int, stop: int, for_capitals: int, cells: U16, size: int) -> int:
    """Write the cells of a run of ASCII, a block at a time, and return its length. A test holds them to the table's."""
    at = start
    while at < stop and at + LANES <= len(data):
        block = load_cells(data, at)
        others = at_least(block, 0x80)
        block = raised(raised(block, 0x41, 0x5A, for_capitals), 0x61, 0x7A, LETTER << 8)
        block = raised(raised(block, 0x30, 0x39, LETTER << 8), 0x5F, 0x5F, LETTER << 8)
        block = raised(raised(block, 0x09, 0x0D, SPACE << 8), 0x20, 0x20, SPACE << 8)
        store_cells(cells, size + at - start, raised(block, 0, 0x7F, SINGLE << 8))
        if others:
            at += lowest_bit(others)
            break
        at += LANES
    return min(at, stop) - start


def slots_of(spelling: U8, bounds: I64, capacity: int) -> I64:
    """The table of these distinct words. It is made in NumPy, since that of a model is too large to interpret."""
    slots, starts, lengths = np.zeros(2 * capacity, np.int64), bounds[:-1], np.diff(bounds)
    eights = np.ndarray(len(spelling) - 7, "<i8", spelling, strides=(1,))  # those from each byte on
    keys = eights[starts] & _KEY_MASKS.take(lengths, mode="clip")
    tags = (eights[starts + 8] & _TAG_MASKS.take(lengths, mode="clip")) << 40 | lengths << 32
    if len(long := np.flatnonzero(lengths > _EXACT_BYTES)):
        counts = (lengths[long] + 7) // 8
        firsts, owners = counts.cumsum() - counts, long.repeat(counts)
        places = 8 * (np.arange(len(owners)) - firsts.repeat(counts))
        parts = eights[starts[owners] + places] & _KEY_MASKS.take(lengths[owners] - places, mode="clip")
        keys[long], tags[long] = np.add.reduceat(unwrap(_stirred)(parts, places), firsts), _LONG_TAG
    # Of the words that want an empty slot, the first is the commonest, and gets it. The others try the next.
    waiting, winners = np.flatnonzero(lengths), np.full(capacity, len(keys))
    wanted = unwrap(_first_slot)(keys, tags, len(slots))[waiting] // 2
    while len(waiting):
        np.minimum.at(winners, wanted, waiting)
        has_won = winners[wanted] == waiting
        words, won = waiting[has_won], wanted[has_won]
        slots[2 * won], slots[2 * won + 1], winners[won] = keys[words], tags[words] | words, -1
        waiting, wanted = waiting[~has_won], (wanted[~has_won] + 1) % capacity
    return slots


@inner
def _stirred(part: int, place: int) -> int:
    """What the eight bytes from a place on add to a long word's key."""
    mixed = (part + place) * _GOLDEN_RATIO
    return (mixed ^ mixed >> 32 & _ID) * (place + 1)


@inner
def _first_slot(key: int, tag: int, size: int) -> int:
    """An even place in `slots`, whose `size` is a power of two."""
    return ((key ^ key >> 29 & _ID) + (tag >> 32)) * _GOLDEN_RATIO >> 32 & size - 2


@inner
def _short_key(cells: U16, start: int, length: int) -> tuple[Any, Any]:
    """And the tag. A longer word gets one that no slot has."""
    capped = min(length, _EXACT_BYTES + 1)
    key = eight_bytes(cells, start) & _KEY_MASKS[np.uint64(capped)]
    return key, np.int64((eight_bytes(cells, start + 8) & _TAG_MASKS[np.uint64(capped)]) << 40 | capped << 32)


@inner
def _describe(cells: U16, start: int, length: int, slots: I64, tokens: I64, token: int) -> None:
    key, tag = _short_key(cells, start, length)
    slot = _first_slot(key, tag, len(slots))
    prefetch(slots, slot)
    tokens[np.uint64(token + _START)], tokens[np.uint64(token + _LENGTH)] = start, length
    tokens[np.uint64(token + _KEY)], tokens[np.uint64(token + _TAG)], tokens[np.uint64(token + _SLOT)] = key, tag, slot


@inner
def _split(cells: U16, at: int, stop: int, slots: I64, tokens: I64) -> tuple[int, int]:
    """Describe the next `tokens`. Returns where they end, and how many numbers it wrote."""
    count = 0
    while at < stop and count < _FIELDS * _TOKENS_AT_ONCE:
        # A bit for each cell of a window, which never starts inside a token.
        size, low, high = min(stop - at, _WINDOW), load_cells(cells, at), load_cells(cells, at + LANES)
        inside = (1 << size) - 1
        solid = (at_least(low, SINGLE << 8) | at_least(high, SINGLE << 8) << LANES) & inside
        joining = (at_least(low, LETTER << 8) | at_least(high, LETTER << 8) << LANES) & inside
        marks = (at_least(low, MARK << 8) | at_least(high, MARK << 8) << LANES) & inside
        loose = (marks + (marks & ~(joining << 1)) ^ marks) & marks  # a carry runs through marks that follow no letter
        worded = joining & ~loose
        continuing = worded & worded << 1 | marks & solid << 1
        starts, ends = solid & ~continuing, solid << 1 & ~continuing
        if at + size < stop:
            ends &= inside  # the last token may go on
        if starts & 1 and not ends:  # and it fills the window
            end, least = at + size, (LETTER if worded & 1 else MARK) << 8
            while end < stop and cells[np.uint64(end)] >= least:
                end += 1
            _describe(cells, at, end - at, slots, tokens, count)
            at, count = end, count + _FIELDS
            continue
        while ends:
            _describe(cells, at + lowest_bit(starts), lowest_bit(ends) - lowest_bit(starts), slots, tokens, count)
            starts, ends, count = starts & starts - 1, ends & ends - 1, count + _FIELDS
        at += lowest_bit(starts | 1 << size)
    return at, count


@inner
def _is_spelled(cells: U16, start: int, length: int, spelling: U8, bounds: I64, word: int) -> bool:
    first = bounds[word]
    if bounds[word + 1] - first != length:
        return False
    for at in range(0, length, 8):
        if (eight_bytes(cells, start + at) ^ eight_bytes(spelling, first + at)) & _KEY_MASKS[min(length - at, 8)]:
            return False
    return True


@inner
def _search(cells: U16, start: int, length: int, slots: I64, spelling: U8, bounds: I64) -> tuple[int, int, int]:
    """A token's slot, or the empty one that would be its own; and its key and tag."""
    key, tag = _short_key(cells, start, length)
    if length > _EXACT_BYTES:
        key, tag = 0, _LONG_TAG
        for at in range(0, length, 8):
            key = np.int64(key + _stirred(eight_bytes(cells, start + at) & _KEY_MASKS[min(length - at, 8)], at))
    slot = _first_slot(key, tag, len(slots))
    while slots[slot + 1] != 0:
        word = slots[slot + 1] ^ tag
        is_alike = slots[slot] == key and word >> 32 == 0
        if is_alike and (length <= _EXACT_BYTES or _is_spelled(cells, start, length, spelling, bounds, word)):
            break
        slot = slot + 2 & len(slots) - 1
    return slot, key, tag


@inner
def _spell_out(cells: U16, start: int, stop: int, table: tuple, first_byte: int, ids: I32, count: int) -> int:
    """Append the `ids` of an unknown word, as `modeling/words.py` describes them. Returns their new `count`."""
    (slots, spelling, bounds), rest = table, start + 1
    while rest < stop and cells[rest] & 0xC0 == 0x80:
        rest += 1
    first_letter = slots[_search(cells, start, rest - start, slots, spelling, bounds)[0] + 1]
    if first_letter:
        ids[count], count = first_letter & _ID, count + 1
    for at in range(rest if first_letter else start, stop):
        ids[count] = first_byte + 0x20
        count += at > start and cells[at] & 0xC0 != 0x80
        ids[count] = first_byte + (cells[at] & 0xFF)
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
    tokens = np.empty(_FIELDS * (_TOKENS_AT_ONCE + _WINDOW), np.int64)
    return _scan(cells, ends, (slots, spelling, bounds), words, unknown, first_byte, tokens, ids, offsets)


@inner
def _scan(
    cells: U16, ends: I64, table: tuple, words: int, unknown: int, first_byte: int, tokens: I64, ids: I32, offsets: I64
) -> tuple[int, bool]:
    slots, spelling, bounds = table
    at = count = offsets[0] = 0
    for text in range(len(ends)):
        while at < ends[text]:
            at, written = _split(cells, at, ends[text], slots, tokens)
            token = 0
            while True:
                while token < written:  # nearly every token is short, and in its first slot
                    slot = tokens[np.uint64(token + _SLOT)]
                    word = slots[np.uint64(slot + 1)] ^ tokens[np.uint64(token + _TAG)]
                    if (slots[np.uint64(slot)] ^ tokens[np.uint64(token + _KEY)]) | word >> 32:
                        break
                    ids[np.uint64(count)], count, token = word, count + 1, token + _FIELDS
                if token == written:
                    break
                start, length, token = tokens[token + _START], tokens[token + _LENGTH], token + _FIELDS
                slot, key, tag = _search(cells, start, length, slots, spelling, bounds)
                if slots[slot + 1] == 0 and first_byte < NO_BYTES:
                    count = _spell_out(cells, start, start + length, table, first_byte, ids, count)
                    continue
                if slots[slot + 1] == 0 and unknown < 0:
                    if words + 1 >= len(bounds) or bounds[words] + length + SLACK > len(spelling):
                        return words, False
                    for index in range(length):
                        spelling[bounds[words] + index] = cells[start + index] & 0xFF
                    bounds[words + 1], slots[slot], slots[slot + 1] = bounds[words] + length, key, tag | words
                    words += 1
                ids[count], count = slots[slot + 1] & _ID if slots[slot + 1] else unknown, count + 1
        offsets[text + 1] = count
    return words, True
