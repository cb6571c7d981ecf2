"""Finds the words and n-grams of a padded batch in ONNX, as `modeling/words.py` and `modeling/ngrams.py` do."""

from typing import NamedTuple

import numpy as np

from lightning_swem.inference.encoders import Encoder
from lightning_swem.kernels.ngrams import EDGE, MODULUS, MULTIPLIER, PRIME
from lightning_swem.kernels.words import CHAR_SEED, SPACE, Spellings
from lightning_swem.onnx.graph import Value, concat, expand_ranges, node, nodes


class Padded:
    """Each text's ids at the start of its row, and zeros after them. There is always one column of zeros at least."""

    def __init__(self, ids: Value, lengths: Value) -> None:
        self.ids = ids  # (texts, length)
        self.lengths = lengths  # (texts, 1)
        self.positions = node("Range", 0, node("Gather", ids.shape(), 1), 1)  # (length,)
        self.mask = self.positions < lengths  # (texts, length) bool
        self.texts = ids.indices().reshape(ids.shape()) // ids.shape(start=1)  # (texts, length): each cell's row

    @classmethod
    def compact(cls, ids: Value, keep: Value) -> "Padded":
        """Move the `ids` (texts, length) that have a 1 in `keep` to the start of their rows."""
        ids = ids.pad([0, 0, 0, 1])
        keep = keep.pad([0, 0, 0, 1])
        targets = keep.cumsum(1) * keep - 1  # a kept id goes to its rank; the others become zero, and go last
        return cls(node("ScatterElements", ids * 0, targets, ids * keep, axis=1), keep.sum([1], keepdims=1))

    def is_first(self, bags: Value) -> Value:
        """Return 1 for each id that occurs for the first time in its bag, as (texts, length)."""
        return Ngrams.from_padded(self.ids, self.mask, bags).distinct().mask.reshape(self.ids.shape())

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
    mask: Value  # 1 for those that count
    bags: Value  # the number of each one's text, or of its field

    @classmethod
    def from_padded(cls, keys: Value, mask: Value, bags: Value) -> "Ngrams":
        return cls(keys.flat(), mask.integers().flat(), bags.flat())

    def distinct(self) -> "Ngrams":
        """Mask the repeats within each bag."""
        tagged = concat([(self.bags * MODULUS + self.keys + 1) * self.mask, [0]])  # `Unique` takes no empty input
        _, firsts = nodes(2, "Unique", tagged)
        return self._replace(mask=self.mask * (tagged * 0).scatter_add(firsts, firsts * 0 + 1)[:-1])

    def counted(self) -> "Ngrams":
        """Leave out those that are masked."""
        is_counted = self.mask > 0
        return Ngrams(*(values.select(is_counted) for values in self))

    def bag_sizes(self, words: Padded) -> Value:
        """Return the number of n-grams in each one's bag, or 1 if that is more. No bag's number exceeds the cells'."""
        return words.sum_into_cells(self.bags, self.mask).flat()[self.bags].at_least(1).floats()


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


def word_ngrams(texts: Padded, bags: Value, order: int, edges: bool) -> Ngrams:
    """Return the word n-grams. `bags` (texts, length) numbers each word's text or field, which no n-gram leaves."""
    ids = texts.ids
    tags = ends = (bags + 1) * texts.mask.integers()  # 0 past a text's end
    keys = [hash_step(0, ids)]
    masks = [texts.mask]
    for _ in range(1, order):
        ids = _following(ids)
        ends = _following(ends)
        keys.append(hash_step(keys[-1], ids))
        masks.append(ends.equals(bags + 1))
    if edges:
        keys += [hash_step(hash_step(EDGE, ids * 0), texts.ids), hash_step(EDGE, keys[0])]
        masks += [texts.mask & ~neighbours.equals(tags) for neighbours in (previous(tags), _following(tags))]
    return Ngrams.from_padded(concat(keys), concat(masks), concat([bags] * len(keys))).counted()


class Batch:
    """A padded batch, as `tokens` with any byte fallback, and as `words` with one id for each."""

    def __init__(self, tokens: Padded, encoder: Encoder) -> None:
        self.tokens = tokens
        words = tokens.ids
        self._starts = tokens.mask.integers()  # 1 for each token that opens a word
        if encoder.first_byte is not None:
            byte = tokens.ids - encoder.first_byte
            is_byte = (byte > -1) & (byte < 256)
            continues = byte.equals(SPACE) | previous(byte).equals(SPACE) | _is_continuation(byte)
            continuations = self._starts * (continues & (tokens.positions > 0)).integers()
            self._starts -= continuations
            self._hashed_values = is_byte.where(byte, tokens.ids + 256)
            is_word = ~is_byte & _following(continuations).equals(0)
            words = is_word.where(words, max(encoder.unknown, 0))
        self.words = Padded.compact(words, self._starts)
        self.is_oov = self.words.mask & self.words.ids.equals(encoder.unknown)  # (texts, length)
        self.known = (self.words.mask & ~self.is_oov).floats()  # which is most channels' coverage

    def field_numbers(self, markers: list[int]) -> Value:
        """Return (texts, length): for a word that is a field's marker its number from 1, and 0 for any other."""
        numbers = self.tokens.ids.column().equals(markers).integers() * range(1, len(markers) + 1)
        return Padded.compact(numbers.sum([2]), self._starts).ids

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
        ids = self.tokens.ids.flat()
        bounds = ids.graph.value(spellings.letter_starts)
        starts = bounds[ids] + 1 - self._starts.flat()
        _, places = expand_ranges(starts, (bounds[ids + 1] - starts) * self.tokens.mask.integers().flat())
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
