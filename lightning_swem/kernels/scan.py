"""The tokenizer's loops, which turn UTF-8 bytes into cells, and cells into word ids.

A cell is one byte of normalised text, with its character class in the upper eight bits. Words are looked up in an
open-addressing hash table, `slots` (2 * capacity,), which holds a key and then `tag | id` for each word. The key is the
word's first eight bytes, and the tag is the next three and the length, so the two identify nearly any word. A longer
word's key is a hash, and the word is compared with `spelling[bounds[id]:bounds[id + 1]]`.

The cells and `spelling` are read in blocks, so both need `SLACK` spare items at the end. Indices are cast to uint64 in
the hot loops, which spares Numba its check for negative ones.
"""

import numpy as np

from lightning_swem.kernels.lanes import (
    LANES,
    add_in_range,
    at_least,
    eight_bytes,
    load_cells,
    lowest_bit,
    prefetch,
    store_cells,
)
from lightning_swem.kernels.runtime import I32, I64, U8, U16, inner, kernel
from lightning_swem.kernels.words import NO_BYTES

# The character classes.
SPACE = 1  # separates tokens
SINGLE = 2  # starts a token that only marks continue
LETTER = 3  # starts or continues a word
MARK = 4  # continues any token, as do the trailing bytes of a character

SLACK = 2 * LANES

_EXACT_BYTES = 11  # up to this length, equal keys and tags mean equal words
_LOW_BITS = 0xFFFFFFFF
_LONG_TAG = 0xFF << 32
# By a word's length, the bits of its key and of its tag that hold its bytes.
_KEY_MASKS = np.array([(1 << 8 * length) - 1 if length < 8 else -1 for length in range(_EXACT_BYTES + 2)])
_TAG_MASKS = np.array([0] * 9 + [0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFF])
_GOLDEN_RATIO = -7046029254386353131  # 2**64 / phi, as an int64
_WINDOW = 2 * LANES - 2  # cells; a bit for each, and a carry, fit an int64
_TOKENS_AT_ONCE = 128  # tokens whose slots are prefetched together
_FIELDS = 5
_START, _LENGTH, _KEY, _TAG, _SLOT = range(_FIELDS)  # a token's record
_URL_STARTS = tuple(np.frombuffer(start, np.uint8) for start in (b"http://", b"https://", b"www."))
_USER_NAME_STARTS = tuple(np.frombuffer(start, np.uint8) for start in (b"@", b"u/", b"/u/"))

Table = tuple[I64, U8, I64]  # slots, spelling, bounds


@kernel
def normalise(data: U8, offsets: I64, characters: U16, cells: U16, ends: I64, new: I32) -> int:
    """Write the `cells` of valid UTF-8 texts, and where each text ends. `characters` is (code points, 4) cells.

    Code points that `characters` lacks are written to `new`. Returns their count; the cells are valid only if it is 0.
    """
    size = missing = 0
    for text in range(len(ends)):
        at = offsets[text]
        stop = offsets[text + 1]
        while at < stop:
            point = np.int64(data[np.uint64(at)])
            if point < 0x80 and at + LANES <= len(data) and data[np.uint64(at + 1)] < 0x80:
                length = _normalise_ascii(data, at, stop, characters[0x41, 0] - 0x41, cells, size)
                at += length
                size += length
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
def _normalise_ascii(data: U8, start: int, stop: int, capital_shift: int, cells: U16, size: int) -> int:
    """Write the cells of a stretch of ASCII, a block at a time, and return its length."""
    at = start
    while at < stop and at + LANES <= len(data):
        block = load_cells(data, at)
        non_ascii = at_least(block, 0x80)
        block = add_in_range(block, 0x41, 0x5A, capital_shift)  # A-Z
        block = add_in_range(block, 0x61, 0x7A, LETTER << 8)  # a-z
        block = add_in_range(block, 0x30, 0x39, LETTER << 8)  # 0-9
        block = add_in_range(block, 0x5F, 0x5F, LETTER << 8)  # _
        block = add_in_range(block, 0x09, 0x0D, SPACE << 8)  # \t to \r
        block = add_in_range(block, 0x20, 0x20, SPACE << 8)
        store_cells(cells, size + at - start, add_in_range(block, 0, 0x7F, SINGLE << 8))
        if non_ascii:
            at += lowest_bit(non_ascii)
            break
        at += LANES
    return min(at, stop) - start


@kernel
def blank_spans(cells: U16, ends: I64, urls: bool, user_names: bool) -> None:
    """Class URLs and user names as spaces, as the patterns in `text/rules.py` do.

    Their bytes stay, because the next span may not start right after a letter.
    """
    at = 0
    for stop in ends:
        inside_word = False
        while at < stop:
            end = at
            if urls and not inside_word:
                end = _url_end(cells, at, stop)
            if user_names and not inside_word and end == at:
                end = _user_name_end(cells, at, stop)
            for index in range(at, end):
                cells[index] = SPACE << 8 | cells[index] & 0xFF
            at = max(end, at + 1)
            byte = cells[at - 1] & 0xFF
            inside_word = 0x61 <= byte | 0x20 <= 0x7A or 0x30 <= byte <= 0x39 or byte == 0x5F  # [A-Za-z0-9_]


@inner
def _url_end(cells: U16, at: int, stop: int) -> int:
    for prefix in _URL_STARTS:
        if _starts_with(cells, at, stop, prefix, True):
            while at < stop and cells[at] >> 8 != SPACE:
                at += 1
            break
    return at


@inner
def _user_name_end(cells: U16, at: int, stop: int) -> int:
    for prefix in _USER_NAME_STARTS:
        end = at + len(prefix)
        if end < stop and _starts_with(cells, at, stop, prefix, False) and cells[end] >> 8 == LETTER:
            while end < stop and cells[end] >> 8 >= LETTER:
                end += 1
            return end
    return at


@inner
def _starts_with(cells: U16, at: int, stop: int, prefix: U8, ignore_case: bool) -> bool:
    if at + len(prefix) > stop:
        return False
    for index in range(len(prefix)):
        byte = cells[at + index] & 0xFF
        if ignore_case and 0x41 <= byte <= 0x5A:
            byte |= 0x20
        if byte != prefix[index]:
            return False
    return True


def build_slots(spelling: U8, bounds: I64, capacity: int) -> I64:
    """Build the hash table of these distinct words. This is NumPy, so that a first prediction needs no Numba."""
    starts = bounds[:-1]
    lengths = np.diff(bounds)
    blocks = np.ndarray(len(spelling) - 7, "<i8", spelling, strides=(1,))  # the eight bytes from each position
    keys = blocks[starts] & _KEY_MASKS.take(lengths, mode="clip")
    tags = (blocks[starts + 8] & _TAG_MASKS.take(lengths, mode="clip")) << 40 | lengths << 32

    long_words = np.flatnonzero(lengths > _EXACT_BYTES)
    block_counts = (lengths[long_words] + 7) // 8
    first_blocks = block_counts.cumsum() - block_counts
    owners = long_words.repeat(block_counts)
    positions = 8 * (np.arange(len(owners)) - first_blocks.repeat(block_counts))
    parts = blocks[starts[owners] + positions] & _KEY_MASKS.take(lengths[owners] - positions, mode="clip")
    keys[long_words] = np.add.reduceat(_hash_block(parts, positions), first_blocks)
    tags[long_words] = _LONG_TAG

    # Linear probing, for all words at once. An empty slot goes to the commonest word that wants it.
    slots = np.zeros((capacity, 2), np.int64)
    winners = np.full(capacity, len(keys))
    waiting = np.flatnonzero(lengths)
    wanted = _first_slot(keys, tags, slots.size)[waiting] // 2  # type: ignore[index]
    while len(waiting):
        np.minimum.at(winners, wanted, waiting)
        has_won = winners[wanted] == waiting
        words = waiting[has_won]
        taken = wanted[has_won]
        slots[taken, 0] = keys[words]
        slots[taken, 1] = tags[words] | words
        winners[taken] = -1
        waiting = waiting[~has_won]
        wanted = (wanted[~has_won] + 1) % capacity
    return slots.ravel()


@inner
def _hash_block(block: int, position: int) -> int:
    """Return what the eight bytes at this position add to a long word's key."""
    mixed = (block + position) * _GOLDEN_RATIO
    return (mixed ^ mixed >> 32 & _LOW_BITS) * (position + 1)


@inner
def _first_slot(key: int, tag: int, size: int) -> int:
    """Return an even index into `slots`, whose `size` is a power of two."""
    return ((key ^ key >> 29 & _LOW_BITS) + (tag >> 32)) * _GOLDEN_RATIO >> 32 & size - 2


@inner
def _short_key(cells: U16, start: int, length: int) -> tuple:
    """Return a short word's key and tag. A longer word gets a tag that no slot has."""
    capped = min(length, _EXACT_BYTES + 1)
    key = eight_bytes(cells, start) & _KEY_MASKS[np.uint64(capped)]
    return key, np.int64((eight_bytes(cells, start + 8) & _TAG_MASKS[np.uint64(capped)]) << 40 | capped << 32)


@inner
def _write_record(cells: U16, start: int, length: int, slots: I64, records: I64, record: int) -> None:
    key, tag = _short_key(cells, start, length)
    slot = _first_slot(key, tag, len(slots))
    prefetch(slots, slot)
    records[np.uint64(record + _START)] = start
    records[np.uint64(record + _LENGTH)] = length
    records[np.uint64(record + _KEY)] = key
    records[np.uint64(record + _TAG)] = tag
    records[np.uint64(record + _SLOT)] = slot


@inner
def _class_mask(cells: U16, at: int, least: int) -> int:
    """Return a bit for each cell of the window at `at`, which is set if its class is at least `least`."""
    return at_least(load_cells(cells, at), least << 8) | at_least(load_cells(cells, at + LANES), least << 8) << LANES


@inner
def _split(cells: U16, at: int, stop: int, slots: I64, records: I64) -> tuple[int, int]:
    """Write the next tokens' `records`. Return where those tokens end, and how many items it wrote."""
    count = 0
    while at < stop and count < _FIELDS * _TOKENS_AT_ONCE:
        # Each mask has a bit for each cell of a window, which never starts inside a token.
        size = min(stop - at, _WINDOW)
        inside = (1 << size) - 1
        non_space = _class_mask(cells, at, SINGLE) & inside
        joining = _class_mask(cells, at, LETTER) & inside
        marks = _class_mask(cells, at, MARK) & inside
        loose_marks = (marks + (marks & ~(joining << 1)) ^ marks) & marks  # a carry passes marks that follow no letter
        in_word = joining & ~loose_marks
        continuing = in_word & in_word << 1 | marks & non_space << 1
        starts = non_space & ~continuing
        ends = non_space << 1 & ~continuing
        if at + size < stop:
            ends &= inside  # the last token may continue in the next window
        if starts & 1 and not ends:  # one token fills the window
            end = at + size
            least = (LETTER if in_word & 1 else MARK) << 8
            while end < stop and cells[np.uint64(end)] >= least:
                end += 1
            _write_record(cells, at, end - at, slots, records, count)
            at = end
            count += _FIELDS
            continue
        while ends:
            _write_record(cells, at + lowest_bit(starts), lowest_bit(ends) - lowest_bit(starts), slots, records, count)
            starts &= starts - 1
            ends &= ends - 1
            count += _FIELDS
        at += lowest_bit(starts | 1 << size)
    return at, count


@inner
def _equals_word(cells: U16, start: int, length: int, table: Table, word: int) -> bool:
    _, spelling, bounds = table
    first = bounds[word]
    if bounds[word + 1] - first != length:
        return False
    for at in range(0, length, 8):
        if (eight_bytes(cells, start + at) ^ eight_bytes(spelling, first + at)) & _KEY_MASKS[min(length - at, 8)]:
            return False
    return True


@inner
def _search(cells: U16, start: int, length: int, table: Table) -> tuple[int, int, int]:
    """Return a token's slot, or the empty slot where it belongs, with its key and tag."""
    slots = table[0]
    key, tag = _short_key(cells, start, length)
    if length > _EXACT_BYTES:
        key = 0
        tag = _LONG_TAG
        for at in range(0, length, 8):
            key = np.int64(key + _hash_block(eight_bytes(cells, start + at) & _KEY_MASKS[min(length - at, 8)], at))
    slot = _first_slot(key, tag, len(slots))
    while slots[slot + 1]:
        word = slots[slot + 1] ^ tag
        matches = slots[slot] == key and word >> 32 == 0
        if matches and (length <= _EXACT_BYTES or _equals_word(cells, start, length, table, word)):
            break
        slot = slot + 2 & len(slots) - 1
    return slot, key, tag


@inner
def _append_bytes(cells: U16, start: int, stop: int, table: Table, first_byte: int, ids: I32, count: int) -> int:
    """Append an unknown word's byte fallback (see `modeling/words.py`) to `ids`, and return their new `count`."""
    second = start + 1  # where the second character starts
    while second < stop and cells[second] & 0xC0 == 0x80:
        second += 1
    first_character = table[0][_search(cells, start, second - start, table)[0] + 1]
    if first_character:  # it is a word of the vocabulary
        ids[count] = first_character & _LOW_BITS
        count += 1
    for at in range(second if first_character else start, stop):
        ids[count] = first_byte + 0x20  # a space, which stays only before a later character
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

    With a `first_byte`, such a word falls back to bytes instead, which takes up to two ids for each cell.
    Returns the number of words in the table, and False if it ran out of room: then enlarge it and call again.
    """
    records = np.empty(_FIELDS * (_TOKENS_AT_ONCE + _WINDOW), np.int64)
    return _scan(cells, ends, (slots, spelling, bounds), words, unknown, first_byte, records, ids, offsets)


@inner
def _scan(
    cells: U16, ends: I64, table: Table, words: int, unknown: int, first_byte: int, records: I64, ids: I32, offsets: I64
) -> tuple[int, bool]:
    slots, spelling, bounds = table
    at = count = offsets[0] = 0
    for text in range(len(ends)):
        while at < ends[text]:
            at, written = _split(cells, at, ends[text], slots, records)
            record = 0
            while True:
                while record < written:  # nearly every token is short, and in its first slot
                    slot = records[np.uint64(record + _SLOT)]
                    word = slots[np.uint64(slot + 1)] ^ records[np.uint64(record + _TAG)]
                    if (slots[np.uint64(slot)] ^ records[np.uint64(record + _KEY)]) | word >> 32:
                        break
                    ids[np.uint64(count)] = word
                    count += 1
                    record += _FIELDS
                if record == written:
                    break
                start = records[record + _START]
                length = records[record + _LENGTH]
                record += _FIELDS
                slot, key, tag = _search(cells, start, length, table)
                if slots[slot + 1]:
                    ids[count] = slots[slot + 1] & _LOW_BITS
                elif first_byte < NO_BYTES:
                    count = _append_bytes(cells, start, start + length, table, first_byte, ids, count)
                    continue
                elif unknown >= 0:
                    ids[count] = unknown
                else:
                    if words + 1 >= len(bounds) or bounds[words] + length + SLACK > len(spelling):
                        return words, False
                    for index in range(length):
                        spelling[bounds[words] + index] = cells[start + index] & 0xFF
                    bounds[words + 1] = bounds[words] + length
                    slots[slot] = key
                    slots[slot + 1] = tag | words
                    ids[count] = words
                    words += 1
                count += 1
        offsets[text + 1] = count
    return words, True
