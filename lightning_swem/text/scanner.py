"""The compiled route from texts to word ids, under the rules of `rules.py`."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lightning_swem.kernels.scan import index_words, normalise, scan
from lightning_swem.kernels.spans import blank_spans
from lightning_swem.text.characters import CharacterTable, character_table
from lightning_swem.text.ragged import Ragged, offsets_of
from lightning_swem.text.rules import Rules
from lightning_swem.text.strings import to_utf8


class Scanner:
    """Gives each word its position in `words`. Other words get `unknown` or, without one, the next free id.

    Stop words have positions too, but never occur in the ids. With an `unknown`, several threads may scan at once.
    """

    def __init__(self, words: Sequence[str] = (), unknown: int | None = None, *, rules: Rules) -> None:
        self._rules, self._stop_ids = rules, np.empty(0, np.int32)
        if rules.stop_words:
            places = {word: place for place, word in enumerate(dict.fromkeys([*words, *rules.stop_words]))}
            words, self._stop_ids = list(places), np.array([places[word] for word in rules.stop_words], np.int32)
        encoded = [word.encode() for word in words]
        self._unknown = -1 if unknown is None else unknown
        self._count = len(encoded)
        self._spelling = np.frombuffer(bytearray().join(encoded), np.uint8)
        self._bounds = offsets_of([len(word) for word in encoded])
        self._index()

    @property
    def words(self) -> list[str]:
        spelling = self._spelling.tobytes()
        return [spelling[start:stop].decode() for start, stop in pairwise(self._bounds[: self._count + 1].tolist())]

    def __call__(self, texts: Sequence[str]) -> Ragged:
        rules = self._rules
        cells, ends = _normalise(texts, character_table(rules.keep_case))
        if rules.drop_urls or rules.drop_user_names:
            blank_spans(cells, ends, rules.drop_urls, rules.drop_user_names)
        ids, offsets = np.empty(len(cells), np.int32), np.empty(len(texts) + 1, np.int64)
        while True:
            table = (self._slots, self._spelling, self._bounds, self._count)
            self._count, finished = scan(cells, ends, *table, self._unknown, ids, offsets)
            if finished:
                return self._without_stop_words(ids[: offsets[-1]], offsets)
            self._enlarge(spare_bytes=len(cells))

    def _without_stop_words(self, ids: np.ndarray, offsets: np.ndarray) -> Ragged:
        if not len(self._stop_ids):
            return Ragged(ids.copy(), offsets)
        is_kept = np.ones(self._count, bool)
        is_kept[self._stop_ids] = False
        kept = np.flatnonzero(is_kept[ids])
        return Ragged(ids[kept], np.searchsorted(kept, offsets))

    def _enlarge(self, spare_bytes: int) -> None:
        used = int(self._bounds[self._count])
        self._spelling = np.pad(self._spelling[:used], (0, used + spare_bytes))
        self._bounds = np.pad(self._bounds[: self._count + 1], (0, self._count + 16_000))
        self._index()

    def _index(self) -> None:
        # At most half full, so that a search ends soon.
        self._slots = np.zeros((1 << (2 * len(self._bounds)).bit_length(), 2), np.int64)
        index_words(self._slots, self._spelling, self._bounds, self._count)


def _normalise(texts: Sequence[str], characters: CharacterTable) -> tuple[np.ndarray, np.ndarray]:
    encoded = [to_utf8(text) for text in texts]
    data, offsets = np.frombuffer(b"".join(encoded), np.uint8), offsets_of([len(text) for text in encoded])
    # Only characters of two bytes or more change length, and none grows past four.
    cells, ends, new = np.empty(2 * len(data), np.uint16), np.empty(len(texts), np.int64), np.empty(len(data), np.int32)
    while missing := normalise(data, offsets, characters.cells, cells, ends, new):
        characters.learn(np.unique(new[:missing]).tolist())
    return cells[: ends[-1] if len(ends) else 0], ends
