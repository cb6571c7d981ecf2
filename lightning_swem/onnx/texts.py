"""Finds the words and n-grams of a padded batch in ONNX, as `modeling/words.py` and `modeling/ngrams.py` do."""

from typing import NamedTuple

import numpy as np

from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.ngrams import EDGE, MODULUS, MULTIPLIER, PRIME
from lightning_swem.kernels.words import CHAR_SEED, SPACE, Spellings
from lightning_swem.onnx.graph import Value, concat, expand_ranges, node


class Padded:
    """Each text's ids at the start of its row, and zeros after them. There is always one column of zeros at least."""

    def __init__(self, ids: Value, lengths: Value) -> None:
        self.ids = ids  # (texts, length)
        self.lengths = lengths  # (texts, 1)
        self.positions = node("Range", 0, ids.shape()[1], 1)  # (length,)
        self.mask = self.positions < lengths  # (texts, length) bool

    @classmethod
    def compact(cls, ids: Value, keep: Value) -> "Padded":
        """Move the `ids` (texts, length) that have a 1 in `keep` to the start of their rows."""
        ids = ids.pad([0, 0, 0, 1])
        keep = keep.pad([0, 0, 0, 1])
        targets = keep.cumsum(1) * keep - 1  # a kept id goes to its rank; the others become zero, and go last
        return cls(node("ScatterElements", ids * 0, targets, ids * keep, axis=1), keep.sum([1], keepdims=1))

    def zero_padding(self, vectors: Value) -> Value:
        """Set the `vectors` (texts, length, width) past each text's end to zero."""
        return vectors * self.mask.floats().column()

    def zero_if_empty(self, vectors: Value) -> Value:
        return (self.lengths > 0).where(vectors, 0.0)

    def mean(self, vectors: Value) -> Value:
        """Average (texts, length, width), which are zero past each text's end, into (texts, width)."""
        return vectors.sum([1]) / self.lengths.at_least(1).floats()

    def max(self, vectors: Value, window: int = 1) -> Value:
        """Return the maxima (texts, width) of (texts, length, width), over the starts of each text's windows."""
        counts = (self.lengths - (window - 1)).at_least(self.lengths.at_most(1))
        vectors = (self.positions < counts).column().where(vectors, -np.inf)
        return self.zero_if_empty(node("ReduceMax", vectors, axes=[1], keepdims=0))

    def sum_into_cells(self, cells: Value, values: Value) -> Value:
        """Add up flat integer `values` into (texts, length), at the flat indices `cells`."""
        return (self.ids * 0).flat().scatter_add(cells, values).reshape(self.ids.shape())


class Ngrams(NamedTuple):
    """A batch's n-grams. Each field is flat and int64."""

    keys: Value
    mask: Value  # 1 for those that lie inside their text or word
    texts: Value

    @classmethod
    def from_padded(cls, keys: Value, mask: Value) -> "Ngrams":
        return cls(keys.flat(), mask.integers().flat(), keys.indices() // keys.shape(start=1))


def hash_step(state: Value | int, ids: Value) -> Value:
    """Extend the hashes of n-grams by one token. Both have 31 bits, so no product reaches 2**63."""
    return (ids + state + 1) * MULTIPLIER % MODULUS


def previous(values: Value, filler: int = 0) -> Value:
    """Shift (texts, length) one position to the right."""
    return values.pad([0, 1, 0, 0], filler)[:, :-1]


def _following(values: Value) -> Value:
    """Shift (texts, length) one position to the left."""
    return values.pad([0, 0, 0, 1])[:, 1:]


def _is_continuation(byte: Value) -> Value:
    return (byte > 0x7F) & (byte < 0xC0)


def word_ngrams(texts: Padded, order: int, edges: bool) -> tuple[Value, Value]:
    """Return the keys (texts, n-grams) of the word n-grams, and whether each lies inside its text."""
    ids = texts.ids
    keys = [hash_step(0, ids)]
    for _ in range(1, order):
        ids = _following(ids)
        keys.append(hash_step(keys[-1], ids))
    masks = [texts.positions < texts.lengths - step for step in range(order)]
    if edges:
        first = texts.ids[:, :1]
        last = node("GatherElements", keys[0], (texts.lengths - 1).at_least(0), axis=1)
        keys += [hash_step(hash_step(EDGE, first * 0), first), hash_step(EDGE, last)]
        masks += [texts.lengths > 0] * 2
    return concat(keys, 1), concat(masks, 1)


class Batch:
    """A padded batch, as `tokens` with any byte fallback, and as `words` with one id for each."""

    def __init__(self, tokens: Padded, encoder: Encoder) -> None:
        self.tokens = self.words = tokens
        self._starts = tokens.mask.integers()  # 1 for each token that opens a word
        if encoder.first_byte is not None:
            byte = tokens.ids - encoder.first_byte
            is_byte = (byte > -1) & (byte < 256)
            continues = byte.equals(SPACE) | previous(byte).equals(SPACE) | _is_continuation(byte)
            continuations = self._starts * (continues & (tokens.positions > 0)).integers()
            self._starts -= continuations
            self._hashed_values = is_byte.where(byte, tokens.ids + 256)
            is_word = ~is_byte & _following(continuations).equals(0)
            self.words = Padded.compact(is_word.where(tokens.ids, max(encoder.unknown, 0)), self._starts)
        self.is_oov = self.words.mask & self.words.ids.equals(encoder.unknown)  # (texts, length)
        self.known = (self.words.mask & ~self.is_oov).floats()  # which is most channels' coverage

    def hash_oov_words(self) -> Padded:
        """Return the `words` with a hash of its bytes for each OOV word. The tokenizer must have byte fallback."""
        tokens = self.tokens
        blank = self.words.ids * 0
        owners = (self._starts.cumsum(1) - 1).at_least(0)  # each token's word
        firsts = blank.scatter_add(owners, self._starts * tokens.positions, axis=1)
        places = tokens.positions - node("GatherElements", firsts, owners, axis=1)
        roots = hash_step(hash_step(0, places), self._hashed_values)
        keys = blank.scatter_add(owners, roots * roots % PRIME * tokens.mask.integers(), axis=1) % MODULUS
        return Padded(self.is_oov.where(keys, self.words.ids), self.words.lengths)

    def char_ngrams(self, spellings: Spellings) -> tuple[Ngrams, Value]:
        """Return the character n-grams, and the flat index of each one's word among the padded `words`."""
        ids = self.tokens.ids
        bounds = ids.graph.value(spellings.letter_starts)
        starts = bounds[ids] + 1 - self._starts
        _, places = expand_ranges(starts.flat(), ((bounds[ids + 1] - starts) * self.tokens.mask.integers()).flat())
        data = codes = byte = node("Gather", spellings.letters, places)
        continues = ~data.equals(SPACE)
        for _ in range(3):  # a character's number is its first byte, and then six bits of each other
            byte = concat([byte, [0]])[1:]
            continues &= _is_continuation(byte)
            codes = continues.where(codes * 64 + byte % 64, codes)
        codes = last = codes.select(~_is_continuation(data))

        is_space = codes.equals(SPACE)  # each word opens with one, which also closes the word before it
        keys = [hash_step(CHAR_SEED, codes)]
        masks = [~is_space]
        is_open = codes > -1  # the n-gram has not yet passed the end of its word
        for _ in range(1, spellings.longest):
            last = concat([last, [SPACE]])[1:]
            keys.append(hash_step(keys[-1], last))
            masks.append(is_open)
            is_open &= ~last.equals(SPACE)
        del keys[: spellings.shortest - 1], masks[: spellings.shortest - 1]

        word_cells = self.words.ids.indices().select(self.words.mask.flat())
        cells = concat([word_cells[is_space.integers().cumsum(0) - 1]] * len(keys))
        return Ngrams(concat(keys), concat(masks).integers(), cells // self.words.ids.shape(start=1)), cells
