"""The fast route for subword tokenizers: `tokenizers` sees each distinct word once, and a kernel finds it again."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import tokenizers

from lightning_swem.kernels.pieces import FIRST_PIECE, SOFT, cut_pieces, spell_pieces
from lightning_swem.kernels.scan import SLACK
from lightning_swem.text.cuts import CharacterKinds, can_be_cut
from lightning_swem.text.ragged import Ragged, offsets_of
from lightning_swem.text.room import check_room
from lightning_swem.text.scanner import WordTable
from lightning_swem.text.strings import joined_utf8, to_utf8

_MOST_PIECES, _MOST_BYTES = 1 << 19, 1 << 23  # a memory that has grown past either starts afresh
_ANCHOR = "a"  # stands for all that comes before a piece
_WHOLE_TEXT = -1  # in place of a piece's ids: it holds an added token, which may change what is around it
_PROBES = ["", " a b", "It's 10 a.m.,  isn't it ?\n\n Yes\t- no ", "Ünï 我要 e\u0301 \u00a0x \u200b y ¨ z", "a . b 1 2"]


def encode_slowly(backend: tokenizers.Tokenizer, text: str, *, framed: bool = True) -> list[int]:
    # A batch of one stays on this thread, without the GIL. A larger one would go to a pool that we cannot limit.
    check_room(backend, text := to_utf8(text).decode())
    return backend.encode_batch_fast([text], add_special_tokens=framed)[0].ids


def template_ids(backend: tokenizers.Tokenizer) -> tuple[list[int], list[int]]:
    framed = backend.encode(_ANCHOR)
    own = [at for at, side in enumerate(framed.sequence_ids) if side is not None]
    return framed.ids[: own[0]], framed.ids[own[-1] + 1 :]


class _Memory:
    """The pieces that have been met, and their ids. For one thread at a time."""

    def __init__(self) -> None:
        self.pieces = WordTable()
        self.ids, self.bounds, self.known = np.empty(0, np.int32), np.zeros(1, np.int64), 0

    def add(self, spelled: Ragged) -> None:
        used = self.bounds[self.known]
        self.ids = _with(self.ids, used, spelled.ids)
        self.bounds = _with(self.bounds, self.known + 1, used + spelled.offsets[1:])
        self.known += len(spelled)


def _with(array: np.ndarray, start: int, values: np.ndarray) -> np.ndarray:
    if start + len(values) > len(array):
        array = np.pad(array, (0, len(array) + len(values)))
    array[start : start + len(values)] = values
    return array


class SubwordScanner:
    """Gives the ids that `backend` gives. Make one with `of`; threads may share it."""

    def __init__(self, backend: tokenizers.Tokenizer, definition: dict[str, Any], unknown_id: int) -> None:
        self._backend, self._characters = backend, CharacterKinds(backend, definition)
        self._idle: list[_Memory] = []
        added = {token["id"]: token["content"] for token in definition.get("added_tokens", [])}
        self._unknown_id, self._unknown_token = unknown_id, added.pop(unknown_id, None)
        self._is_added = np.zeros(max(added, default=-1) + 2, bool)
        self._is_added[list(added)] = True

        self._frame = [np.array(ids, np.int32) for ids in template_ids(backend)]
        self._anchor_ids = len(self._encode(_ANCHOR, framed=False))
        # A rare word with an id of its own parts the pieces that are encoded in one call.
        tokens = (backend.id_to_token(index) or "" for index in reversed(range(backend.get_vocab_size())))
        words = (" " + token.lstrip("▁Ġ") for token in tokens if re.fullmatch("[▁Ġ]?[a-z]+", token))
        self._parting = next(word for word in islice(words, 1000) if self._can_part(word))
        (self._parting_id,) = self._after_anchor(self._parting)

    @classmethod
    def of(cls, backend: tokenizers.Tokenizer, definition: dict[str, Any], unknown_id: int) -> "SubwordScanner | None":
        """None for a tokenizer whose ids may depend on more than a word."""
        if not can_be_cut(definition):
            return None
        try:
            scanner = cls(backend, definition, unknown_id)
            ours, theirs = scanner(_PROBES), Ragged.from_lists([encode_slowly(backend, text) for text in _PROBES])
        except Exception:  # no word can part pieces, or `tokenizers` raises the bare class for a character
            return None
        return scanner if np.array_equal(ours.ids, theirs.ids) and (ours.offsets == theirs.offsets).all() else None

    def __call__(self, texts: Sequence[str]) -> Ragged:
        data, offsets = joined_utf8(texts)
        cells, ends = np.empty(len(data) + len(texts) + SLACK, np.uint16), np.empty(len(texts), np.int64)
        new = np.empty(len(data), np.int32)
        while missing := cut_pieces(data, offsets, self._characters.kinds, cells, ends, new):
            self._characters.learn(np.unique(new[:missing]).tolist())
        with self._memory() as memory:
            pieces = memory.pieces.scan(cells, ends)
            if len(memory.pieces) > memory.known:
                memory.add(self._learn(memory.pieces.spellings(memory.known)))
            spelled = Ragged(*spell_pieces(pieces.ids, pieces.offsets, memory.ids, memory.bounds, *self._frame))
        if spelled.ids.min(initial=0) != _WHOLE_TEXT:
            return spelled
        each = zip(texts, np.split(spelled.ids, spelled.offsets[1:-1]), strict=True)
        return Ragged.from_arrays([self._encode(text) if _WHOLE_TEXT in ids else ids for text, ids in each])

    @contextmanager
    def _memory(self) -> Iterator[_Memory]:
        """One that no other thread has. After an error it is dropped, since it may be half written."""
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = _Memory()
        yield memory
        if memory.known < _MOST_PIECES and memory.pieces.size < _MOST_BYTES:
            self._idle.append(memory)

    def _encode(self, text: str, *, framed: bool = True) -> np.ndarray:
        return np.array(encode_slowly(self._backend, text, framed=framed), np.int32)

    def _after_anchor(self, text: str) -> np.ndarray:
        return self._encode(_ANCHOR + text, framed=False)[self._anchor_ids :]

    def _can_part(self, word: str) -> bool:
        ids = self._after_anchor(word)
        return len(ids) == 1 and ids[0] != self._unknown_id and not self._is_added.take(ids[0], mode="clip")

    def _learn(self, spellings: list[bytes]) -> Ragged:
        """Each new piece's ids."""
        texts, apart, inner, kinds = [], {}, [], self._characters.kinds
        for place, spelling in enumerate(spellings):
            if spelling[0] == FIRST_PIECE:
                texts.append(spelling[1:].decode())
                apart[place] = self._encode(texts[-1], framed=False)
                continue
            texts.append(text := spelling.decode() if spelling[0] == 0x20 else " " + spelling.decode())
            if not 0x20 < spelling[-1] < 0x7F and kinds[ord(text[-1])] == SOFT:  # so nothing may follow it
                apart[place] = self._after_anchor(text)
            else:
                inner.append(place)
        parts = [self._together([texts[place] for place in inner])]
        parts += [Ragged.from_arrays(list(apart.values()))] if apart else []
        return self._without_added_tokens(Ragged.join(parts).take(np.argsort([*inner, *apart])), texts)

    def _together(self, pieces: list[str]) -> Ragged:
        if len(pieces) <= 1:
            return Ragged.from_lists([self._after_anchor(piece).tolist() for piece in pieces])
        ids = self._after_anchor(self._parting.join(pieces))
        partings = np.flatnonzero(ids == self._parting_id)
        if len(partings) != len(pieces) - 1:  # a piece holds that very word
            half = len(pieces) // 2
            return Ragged.join([self._together(pieces[:half]), self._together(pieces[half:])])
        return Ragged(np.delete(ids, partings), offsets_of(np.diff(partings, prepend=-1, append=len(ids)) - 1))

    def _without_added_tokens(self, spelled: Ragged, texts: list[str]) -> Ragged:
        spelled.ids[self._is_added.take(spelled.ids, mode="clip")] = _WHOLE_TEXT
        for at in np.flatnonzero(spelled.ids == self._unknown_id).tolist() if self._unknown_token else ():
            text = texts[np.searchsorted(spelled.offsets, at, "right") - 1]
            if self._unknown_token in text + self._characters.normalised(text):
                spelled.ids[at] = _WHOLE_TEXT
        return spelled
