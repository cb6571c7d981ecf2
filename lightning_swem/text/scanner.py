"""The compiled route from texts to word ids, under the rules of `rules.py`."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lightning_swem.kernels.scan import SLACK, normalise, scan, slots_of
from lightning_swem.kernels.spans import blank_spans
from lightning_swem.kernels.words import NO_BYTES, SPACE
from lightning_swem.text.characters import CharacterTable, character_table
from lightning_swem.text.normalising import normalised
from lightning_swem.text.ragged import Ragged, offsets_of
from lightning_swem.text.rules import Rules
from lightning_swem.text.strings import joined_utf8

Scanning = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, int, int]


class WordTable:
    """Numbers the tokens of cells (see `kernels/scan.py`) by their bytes, beginning with these distinct ones."""

    def __init__(self, spellings: Sequence[bytes] = ()) -> None:
        self._count = len(spellings)
        self._spelling = np.frombuffer(bytearray().join([*spellings, bytes(SLACK)]), np.uint8)
        self._bounds = offsets_of(list(map(len, spellings)))
        self._index()

    def __len__(self) -> int:
        return self._count

    @property
    def size(self) -> int:
        """The bytes of all its words."""
        return int(self._bounds[self._count])

    def spellings(self, first: int = 0) -> list[bytes]:
        bounds = self._bounds[first : self._count + 1]
        spelling = self._spelling[bounds[0] : bounds[-1]].tobytes()
        return [spelling[start:stop] for start, stop in pairwise((bounds - bounds[0]).tolist())]

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """As the kernel `scan` takes them."""
        return self._slots, self._spelling, self._bounds, self._count

    def scan(self, cells: np.ndarray, ends: np.ndarray, unknown: int = -1, first_byte: int = NO_BYTES) -> Ragged:
        """A new word gets `unknown` or, if that is -1, the next number. The ids are a view of a larger array."""
        size = int(ends[-1]) if len(ends) else 0
        ids, offsets = np.empty(size * (1 + (first_byte < NO_BYTES)), np.int32), np.empty(len(ends) + 1, np.int64)
        while True:
            self._count, finished = scan(cells, ends, *self.arrays, unknown, first_byte, ids, offsets)
            if finished:
                return Ragged(ids[: offsets[-1]], offsets)
            self._enlarge(spare_bytes=size + SLACK)

    def _enlarge(self, spare_bytes: int) -> None:
        self._spelling = np.pad(self._spelling[: self.size], (0, self.size + spare_bytes))
        self._bounds = np.pad(self._bounds[: self._count + 1], (0, self._count + 16_000))
        self._index()

    def _index(self) -> None:
        # At most half full, so that a search ends soon.
        capacity = 1 << (2 * len(self._bounds)).bit_length()
        self._slots = slots_of(self._spelling, self._bounds[: self._count + 1], capacity)


class Scanner:
    """Gives each word its position in `words`. Other words get `unknown` or, without one, the next free id.
    With a `first_byte`, they are spelled out.

    Stop words have positions too, but never occur in the ids. With an `unknown`, several threads may scan at once.
    """

    def __init__(
        self, words: Sequence[str] = (), unknown: int | None = None, *, rules: Rules, first_byte: int | None = None
    ) -> None:
        self._rules, self._stop_ids = rules, np.empty(0, np.int32)
        self._first_byte = NO_BYTES if first_byte is None else first_byte
        if rules.stop_words:
            places = {word: place for place, word in enumerate(dict.fromkeys([*words, *rules.stop_words]))}
            words, self._stop_ids = list(places), np.array([places[word] for word in rules.stop_words], np.int32)
        self._stop_words = dict(zip(self._stop_ids.tolist(), rules.stop_words, strict=True))
        self._table, self._unknown = WordTable(list(map(str.encode, words))), -1 if unknown is None else unknown

    @property
    def words(self) -> list[str]:
        return list(map(bytes.decode, self._table.spellings()))

    def scanning_arrays(self) -> Scanning | None:
        """For a kernel that normalises and scans by itself; None if the rules drop anything."""
        if (rules := self._rules) != Rules(rules.keep_case, normalize=rules.normalize):
            return None
        cells = character_table(rules.keep_case, rules.normalize).cells
        return cells, *self._table.arrays, self._unknown, self._first_byte

    def prepared(self, texts: Sequence[str]) -> Sequence[str]:
        """As the kernels take them."""
        return normalised(texts, self._rules.keep_case) if self._rules.normalize else texts

    def __call__(self, texts: Sequence[str]) -> Ragged:
        rules = self._rules
        cells, ends = _normalise(self.prepared(texts), character_table(rules.keep_case, rules.normalize))
        if rules.drop_urls or rules.drop_user_names:
            blank_spans(cells, ends, rules.drop_urls, rules.drop_user_names)
        scanned = self._table.scan(cells, ends, self._unknown, self._first_byte)
        if not len(self._stop_ids):
            return Ragged(scanned.ids.copy(), scanned.offsets)
        is_kept = np.ones(len(self._table), bool)
        is_kept[self._stop_ids] = False
        if self._first_byte < NO_BYTES:  # a stop word of one letter may be the first letter of an unknown word
            opening = np.flatnonzero(~is_kept[scanned.ids[:-1]] & (scanned.ids[1:] == self._first_byte + SPACE))
            scanned.ids[opening] = [
                self._first_byte + ord(self._stop_words[its]) for its in scanned.ids[opening].tolist()
            ]
        kept = np.flatnonzero(is_kept[scanned.ids])
        return Ragged(scanned.ids[kept], np.searchsorted(kept, scanned.offsets))


def _normalise(texts: Sequence[str], characters: CharacterTable) -> tuple[np.ndarray, np.ndarray]:
    data, offsets = joined_utf8(texts)
    # Only characters of two bytes or more change length, and none grows past four.
    cells = np.empty(2 * len(data) + SLACK, np.uint16)
    ends, new = np.empty(len(texts), np.int64), np.empty(len(data), np.int32)
    while missing := normalise(data, offsets, characters.cells, cells, ends, new):
        characters.learn(np.unique(new[:missing]).tolist())
    return cells, ends
