"""The compiled implementation of the default tokenizer, which gives the ids that `tokenizers` gives for `rules.py`.

Python normalises characters that depend on their neighbours. The kernels in `kernels/scan.py` then lower-case and class
each character by a table, and look up the words.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import tokenizers

from lightning_swem.kernels import scan
from lightning_swem.kernels.words import NO_BYTES
from lightning_swem.text.ragged import Ragged, offsets_of
from lightning_swem.text.rules import INVISIBLE, Rules
from lightning_swem.text.strings import joined_utf8, to_utf8

_LONG_TEXT = 1 << 18  # characters, from which `check_memory` checks
_SAMPLE = 1 << 12  # characters
# The peak memory of `tokenizers`, a little above that measured with 0.23.
_MEMORY_PER_BYTE = 60
_MEMORY_PER_TOKEN = 520

_INVISIBLE = re.compile(f"[{INVISIBLE}]")
_ASCII = bytes(range(0x80))
# Finds any but the common characters that normalising leaves alone, in whatever order they stand.
_UNUSUAL = re.compile(
    "[^\0-\x9f\xa1-\xa7\xa9\xab\xac\xae\xb0\xb1\xb6\xb7\xbb\xbf-\u012f\u0131\u0134-\u013e\u0141-\u0148\u014a-\u017e"
    "\u0180-\u01c3\u01cd-\u01f0\u01f4-\u02af\u02b9-\u02d7\u1e00-\u1e99\u1ea0-\u1eff"  # Latin
    "\u0388-\u03ce\u0400-\u0482\u048a-\u052f\u05d0-\u05ea\u0621-\u064a\u0679-\u06d3"  # Greek, Cyrillic, Hebrew, Arabic
    "\u3041-\u3096\u30a1-\u30fe\u4e00-\u9fff\uac00-\ud7a3"  # kana, Han, Hangul
    "\u060c\u061f\u2010\u2012-\u2016\u2018-\u2023\u20ac\u3001\u3002]"  # punctuation
)
_LONGEST_FOR_SEARCH = 100  # characters; in a longer text, it pays to remove the ASCII first
_LONGEST_FOR_PYTHON = 10_000  # characters; `unicodedata` sorts a sequence of marks in quadratic time
# Latin, Greek, Cyrillic, Thai consonants, kana, Han and Hangul syllables never combine with the character before them.
_STARTERS = "\0-\u02af\u0391-\u0481\u0e01-\u0e2e\u3041-\u3096\u4e00-\u9fff\uac00-\ud7a3"
_SEGMENT = re.compile(f".{{1,5000}}[^{_STARTERS}]*", re.DOTALL)
_stable_characters: set[str] = set()


def check_memory(text: str, backend: tokenizers.Tokenizer | None = None) -> None:
    """Raise MemoryError if `tokenizers` would likely run out of memory on this text, which ends the whole process.

    The text must have no lone surrogate. Without a `backend`, the text is only to be normalised.
    """
    if len(text) > _LONG_TEXT:
        sample = text[len(text) // 2 :][:_SAMPLE]
        tokens = len(backend.encode(sample)) if backend else 1
        size = _MEMORY_PER_BYTE * len(sample.encode()) + _MEMORY_PER_TOKEN * tokens
        bytes(size * len(text) // _SAMPLE)  # reserved, but never touched


def _normalise_text(text: str, keep_case: bool) -> str:
    """Remove invisible characters and apply NFKC, as `tokenizers` does in many times as long."""
    unusual = text
    if len(text) > _LONGEST_FOR_SEARCH:
        unusual = text.encode(errors="surrogatepass").translate(None, _ASCII).decode(errors="surrogatepass")
    if not _UNUSUAL.search(unusual):
        return text
    if _INVISIBLE.search(unusual):
        text = _INVISIBLE.sub("", text)
    text = _nfkc(text) if len(text) <= _LONGEST_FOR_PYTHON else "".join(map(_nfkc, _SEGMENT.findall(text)))
    return text if keep_case else text.replace("i\u0307", "i").replace("İ", "i")


def _nfkc(text: str) -> str:
    if len(text) <= _LONGEST_FOR_PYTHON:
        result = unicodedata.normalize("NFKC", text)
        if result == text or _is_stable(text):
            return result
    text = to_utf8(text).decode()
    check_memory(text)
    return tokenizers.normalizers.NFKC().normalize_str(text)


def _is_stable(text: str) -> bool:
    """Tell whether every version of Unicode normalises the text alike. `tokenizers` has an older one than Python."""
    for character in set(text) - _stable_characters:
        is_inert = unicodedata.is_normalized("NFKD", character) and unicodedata.category(character)[0] != "M"
        if not is_inert and unicodedata.ucd_3_2_0.category(character) == "Cn":
            return False
        _stable_characters.add(character)
    return True


class CharacterTable:
    """Holds each character's cells, which it asks of `tokenizers` when the character is first seen.

    Python's own case and class tables differ from those of `tokenizers`, and both change between releases.
    """

    def __init__(self, keep_case: bool, normalize: bool) -> None:
        definition = Rules(keep_case, normalize=normalize).definition([])
        self._backend = tokenizers.Tokenizer.from_str(json.dumps(definition))
        self.cells = np.zeros((0x110000, 4), np.uint16)  # pages that are never touched cost no memory
        self.learn(range(0x80))

    def learn(self, code_points: Iterable[int]) -> None:
        for point in code_points:
            cells = []
            for character in apply_normalizer(self._backend, chr(point)):
                kind = self._class_of(character)
                lead, *trailing = character.encode()
                cells.append(kind << 8 | lead)
                cells += [(scan.SPACE if kind == scan.SPACE else scan.MARK) << 8 | byte for byte in trailing]
            # The first cell goes in last: another thread may be scanning, and takes it to mean that all are there.
            self.cells[point, 1 : len(cells)] = cells[1:]
            self.cells[point, 0] = cells[0]

    def _class_of(self, character: str) -> int:
        split = self._backend.pre_tokenizer.pre_tokenize_str
        if not split(character):
            return scan.SPACE
        if len(split("!" + character)) == 1:
            return scan.MARK
        return scan.LETTER if len(split("a" + character)) == 1 else scan.SINGLE


_shared_character_table = cache(CharacterTable)


def apply_normalizer(backend: tokenizers.Tokenizer, text: str) -> str:
    return backend.normalizer.normalize_str(text) if backend.normalizer is not None else text


def to_cells(
    texts: Sequence[str], kernel: Callable, table: np.ndarray, learn: Callable
) -> tuple[np.ndarray, np.ndarray]:
    """Return the texts' cells and ends (texts,), by the kernel `normalise` or `cut_pieces` and its character `table`.

    `learn` adds a list of code points to that table.
    """
    data, offsets = joined_utf8(texts)
    # A character's cells are at most twice its bytes, and `cut_pieces` adds one for each text.
    cells = np.empty(2 * len(data) + len(texts) + scan.SLACK, np.uint16)
    ends = np.empty(len(texts), np.int64)
    new = np.empty(len(data), np.int32)
    while missing := kernel(data, offsets, table, cells, ends, new):
        learn(np.unique(new[:missing]).tolist())
    return cells, ends


class WordTable:
    """Numbers tokens by their bytes, beginning with these distinct words. `kernels/scan.py` describes its arrays."""

    def __init__(self, words: Sequence[bytes] = ()) -> None:
        self.count = len(words)
        self._spelling = np.frombuffer(bytearray().join([*words, bytes(scan.SLACK)]), np.uint8)
        self._bounds = offsets_of(list(map(len, words)))
        self._build_slots()

    @property
    def total_bytes(self) -> int:
        return self._bounds[self.count]

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """The table, as the kernel `scan` takes it."""
        return self._slots, self._spelling, self._bounds, self.count

    def words(self, first: int = 0) -> list[bytes]:
        bounds = self._bounds[first : self.count + 1]
        spelling = self._spelling[bounds[0] : bounds[-1]].tobytes()
        return [spelling[start:stop] for start, stop in pairwise((bounds - bounds[0]).tolist())]

    def look_up(self, cells: np.ndarray, ends: np.ndarray, unknown: int = -1, first_byte: int = NO_BYTES) -> Ragged:
        """Return the tokens' ids, as a view of a larger array. A new word is added only if `unknown` is -1."""
        size = int(ends[-1]) if len(ends) else 0
        ids = np.empty(2 * size if first_byte < NO_BYTES else size, np.int32)
        offsets = np.empty(len(ends) + 1, np.int64)
        while True:
            self.count, has_finished = scan.scan(cells, ends, *self.arrays, unknown, first_byte, ids, offsets)
            if has_finished:
                return Ragged(ids[: offsets[-1]], offsets)
            # Double the table, with room for all of these cells.
            self._spelling = np.pad(self._spelling[: self.total_bytes], (0, self.total_bytes + size + scan.SLACK))
            self._bounds = np.pad(self._bounds[: self.count + 1], (0, self.count + 16_000))
            self._build_slots()

    def _build_slots(self) -> None:
        capacity = 1 << (2 * len(self._bounds)).bit_length()  # at most half full, so that a search ends soon
        self._slots = scan.build_slots(self._spelling, self._bounds[: self.count + 1], capacity)


class Scanner:
    """Tokenizes texts, and gives each word its position in `words`. Stop words have positions, but never occur.

    Args:
        unknown: The id of other words. With -1, each gets the next free id, and threads must not share the scanner.
        first_byte: The id of the first byte token, if other words fall back to bytes.
    """

    def __init__(self, words: list[str], rules: Rules, unknown: int = -1, first_byte: int | None = None) -> None:
        self._rules = rules
        self._unknown = unknown
        self._first_byte = NO_BYTES if first_byte is None else first_byte
        self._characters = _shared_character_table(rules.keep_case, rules.normalize)
        if rules.stop_words:
            positions = {word: index for index, word in enumerate(dict.fromkeys([*words, *rules.stop_words]))}
            words = list(positions)
            self._stop_words = {positions[word]: word for word in rules.stop_words}
            self._stop_ids = np.array(list(self._stop_words))
        self.table = WordTable(list(map(str.encode, words)))

    def scanning_arrays(self) -> tuple | None:
        """Return what a kernel needs to call `normalise` and `scan` by itself, or None if the rules drop anything."""
        if self._rules.drop_urls or self._rules.drop_user_names or self._rules.stop_words:
            return None
        return self._characters.cells, *self.table.arrays, self._unknown, self._first_byte

    def normalise(self, texts: Sequence[str]) -> Sequence[str]:
        """Do the part of normalising that the kernels cannot."""
        if not self._rules.normalize or all(map(str.isascii, texts)):
            return texts
        keep_case = self._rules.keep_case
        return [text if text.isascii() else _normalise_text(text, keep_case) for text in texts]

    def __call__(self, texts: Sequence[str]) -> Ragged:
        rules = self._rules
        cells, ends = to_cells(self.normalise(texts), scan.normalise, self._characters.cells, self._characters.learn)
        if rules.drop_urls or rules.drop_user_names:
            scan.blank_spans(cells, ends, rules.drop_urls, rules.drop_user_names)
        tokens = self.table.look_up(cells, ends, self._unknown, self._first_byte)
        if rules.stop_words:
            return self._drop_stop_words(tokens.ids, tokens.offsets)
        return Ragged(tokens.ids.copy(), tokens.offsets)

    def _drop_stop_words(self, ids: np.ndarray, offsets: np.ndarray) -> Ragged:
        is_kept = np.ones(self.table.count, bool)
        is_kept[self._stop_ids] = False
        if self._first_byte < NO_BYTES:
            # A stop word of one letter may stand for the first letter of an unknown word. There it becomes a byte.
            initials = np.flatnonzero(~is_kept[ids[:-1]] & (ids[1:] == self._first_byte + ord(" ")))
            ids[initials] = [self._first_byte + ord(self._stop_words[word]) for word in ids[initials].tolist()]
        kept = np.flatnonzero(is_kept[ids])
        return Ragged(ids[kept], np.searchsorted(kept, offsets))
