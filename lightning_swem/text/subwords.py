"""The fast path for subword tokenizers.

A kernel cuts texts into pieces, which are words or parts of words that the tokenizer encodes independently of their
neighbours. `tokenizers` encodes each distinct piece once, and a cache holds its ids.
"""

import re
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import tokenizers

from lightning_swem.kernels.pieces import ALONE, FIRST_PIECE, SOFT, SOLID, cut_pieces, join_pieces
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.rules import JsonObject
from lightning_swem.text.scanner import WordTable, apply_normalizer, check_memory, to_cells
from lightning_swem.text.strings import to_utf8

# A cache that has grown past either limit is dropped.
_MAX_PIECES = 1 << 19
_MAX_BYTES = 1 << 23
# An anchor stands for all that comes before a piece. It doubles the work, and only a tokenizer that strips or marks
# the start of a text needs one.
_ANCHORS = ("", "a")
_ADDED_TOKEN = -1  # in place of its id: it may change the tokens around it, so its text is encoded whole
_PROBES = ["", " a b", "It's 10 a.m.,  isn't it ?\n\n Yes\t- no ", "Ünï 我要 e\u0301 \u00a0x \u200b y ¨ z", "a . b 1 2"]

# These normalizers see one character at a time, with its marks, or only the ends of a text.
_LOCAL_NORMALIZERS = (
    "BertNormalizer",
    "Lowercase",
    "NFC",
    "NFD",
    "NFKC",
    "NFKD",
    "Nmt",
    "Precompiled",
    "Prepend",
    "Strip",
    "StripAccents",
)
_SPACE_SPLITTERS = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit", "Metaspace", "ByteLevel")
_SPLITTERS = (*_SPACE_SPLITTERS, "Digits", "Punctuation")


def encode_with_backend(backend: tokenizers.Tokenizer, text: str) -> list[int]:
    """Encode one text by `tokenizers` itself."""
    text = to_utf8(text).decode()
    check_memory(text, backend)
    # A batch of one stays on this thread, without the GIL. A larger one would go to a pool that we cannot limit.
    return backend.encode_batch_fast([text])[0].ids


def template_ids(backend: tokenizers.Tokenizer) -> tuple[list[int], list[int]]:
    """Return the special ids that stand before every text, and those after it."""
    encoding = backend.encode("a")
    inside = [index for index, sequence in enumerate(encoding.sequence_ids) if sequence is not None]
    return encoding.ids[: inside[0]], encoding.ids[inside[-1] + 1 :]


def subword_scanner(backend: tokenizers.Tokenizer, definition: JsonObject, unknown_id: int) -> "SubwordScanner | None":
    """Return the fast path of this tokenizer, or None if a word's ids may depend on its neighbours."""
    if not _can_be_cut(definition):
        return None
    for anchor in _ANCHORS:
        with suppress(Exception):  # `tokenizers` raises the bare class for a character that it cannot encode
            scanner = SubwordScanner(backend, definition, unknown_id, anchor)
            if all(scanner([text]).ids.tolist() == encode_with_backend(backend, text) for text in _PROBES):
                return scanner
    return None


def _can_be_cut(definition: JsonObject) -> bool:
    """Tell whether the two sides of a space between solid characters are tokenized independently."""
    model = definition["model"]
    splitters = _steps(definition.get("pre_tokenizer"), "pretokenizers")
    if (
        model.get("dropout")
        or any(" " in token["content"] for token in definition.get("added_tokens", []))
        or not all(map(_is_local, _steps(definition.get("normalizer"), "normalizers")))
        or any(step.get("type") not in _SPLITTERS for step in splitters)
    ):
        return False
    if splitters and splitters[0].get("split", True) and splitters[0].get("use_regex", True):
        return splitters[0]["type"] in _SPACE_SPLITTERS
    # The model sees a whole text as one word, as Llama's does. No merge may then reach over the start of a word.
    is_plain_bpe = model.get("type") == "BPE" and not model.get("end_of_word_suffix") and not model.get("ignore_merges")
    return is_plain_bpe and "▁" in model["vocab"] and not any(map(re.compile("[^▁]▁").search, model["vocab"]))


def _steps(stage: JsonObject | None, key: str) -> list[JsonObject]:
    """Flatten a normalizer or pre-tokenizer into its steps."""
    if stage is None:
        return []
    if stage.get("type") == "Sequence":
        return [step for part in stage[key] for step in _steps(part, key)]
    return [stage]


def _is_local(step: JsonObject) -> bool:
    if step.get("type") != "Replace":
        return step.get("type") in _LOCAL_NORMALIZERS
    pattern = step["pattern"]
    return len(pattern.get("String", "")) == 1 or pattern.get("Regex") in (" {2,}", r"\s+")


class _PieceCache:
    """Holds the pieces seen so far, for one thread at a time. Piece `i` has the ids `ids[bounds[i]:bounds[i + 1]]`."""

    def __init__(self) -> None:
        self.table = WordTable()
        self.ids = array("i")
        self.bounds = array("q", [0])


class SubwordScanner:
    """Gives the ids that `backend` gives. Threads may share it."""

    def __init__(self, backend: tokenizers.Tokenizer, definition: JsonObject, unknown_id: int, anchor: str) -> None:
        self._backend = backend
        self._idle_caches: list[_PieceCache] = []
        self._template = [np.array(ids, np.int32) for ids in template_ids(backend)]
        self._anchor = anchor
        self._anchor_length = len(backend.encode(anchor, add_special_tokens=False))

        added = {token["id"]: token["content"] for token in definition.get("added_tokens", [])}
        self._added_characters = set("".join(added.values()))
        self._unknown_id = unknown_id
        self._unknown_token = added.pop(unknown_id, None)
        self._added_ids = np.array(list(added), np.int32)

        stages = [(definition.get(stage) or {}).get("type") for stage in ("normalizer", "pre_tokenizer")]
        self._is_bert = stages == ["BertNormalizer", "BertPreTokenizer"]
        self._classes = np.zeros(0x110000, np.uint8)  # by code point, filled as characters are seen

    def __call__(self, texts: Sequence[str]) -> Ragged:
        cells, ends = to_cells(texts, cut_pieces, self._classes, self._learn_characters)
        try:
            cache = self._idle_caches.pop()
        except IndexError:
            cache = _PieceCache()
        known = cache.table.count
        pieces = cache.table.look_up(cells, ends)
        if cache.table.count > known:
            new = self._encode_pieces(cache.table.words(known))
            cache.bounds.frombytes((new.offsets[1:] + len(cache.ids)).tobytes())
            cache.ids.frombytes(new.ids.tobytes())
        ids, offsets = join_pieces(
            pieces.ids,
            pieces.offsets,
            np.frombuffer(cache.ids, np.int32),
            np.frombuffer(cache.bounds, np.int64),
            *self._template,
        )
        # An error skips this, since the cache may then be half written.
        if cache.table.count < _MAX_PIECES and cache.table.total_bytes < _MAX_BYTES:
            self._idle_caches.append(cache)

        if ids.min(initial=0) != _ADDED_TOKEN:
            return Ragged(ids, offsets)
        rows = np.split(ids, offsets[1:-1])
        for index, row in enumerate(rows):
            if _ADDED_TOKEN in row:
                rows[index] = np.array(encode_with_backend(self._backend, texts[index]), np.int32)
        return Ragged.from_arrays(rows)

    def _learn_characters(self, code_points: Iterable[int]) -> None:
        for point in code_points:
            self._classes[point] = self._class_of(chr(point))

    def _class_of(self, character: str) -> int:
        text = apply_normalizer(self._backend, f"a{character}a")
        middle = text[len(apply_normalizer(self._backend, "a")) : -1]
        if self._is_bert and len(self._backend.pre_tokenizer.pre_tokenize_str(text)) == 3:
            return SOLID if self._added_characters & {character, *middle} else ALONE
        return SOLID if middle and not re.search(r"[\s▁]", middle) else SOFT

    def _encode_pieces(self, pieces: list[bytes]) -> Ragged:
        """Encode new pieces in one call. Each follows the anchor, unless it starts its text."""
        is_first = [piece[0] == FIRST_PIECE for piece in pieces]
        texts = [
            piece[1:].decode() if first else f"{self._anchor} " + piece.decode().removeprefix(" ")
            for piece, first in zip(pieces, is_first, strict=True)
        ]
        check_memory("".join(texts), self._backend)
        (encoding,) = self._backend.encode_batch([texts], is_pretokenized=True, add_special_tokens=False)
        owners = np.array(encoding.word_ids, np.int64)  # (tokens,): the piece that each is from
        starts = owners.searchsorted(np.arange(len(texts))) + np.where(is_first, 0, self._anchor_length)
        is_kept = np.arange(len(owners)) >= starts[owners]
        owners = owners[is_kept]
        ids = np.array(encoding.ids, np.int32)[is_kept]

        ids[np.isin(ids, self._added_ids)] = _ADDED_TOKEN
        if self._unknown_token:  # its id stands for the added token only where the text spells it
            for index in np.flatnonzero(ids == self._unknown_id):
                text = texts[owners[index]]
                if self._unknown_token in text + apply_normalizer(self._backend, text):
                    ids[index] = _ADDED_TOKEN
        return Ragged(ids, owners.searchsorted(np.arange(len(texts) + 1)))
