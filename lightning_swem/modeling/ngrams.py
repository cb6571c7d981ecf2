"""Hashes word and character n-grams, and defines the hashed n-gram channel, which sees phrases such as "not good"."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from .channel import Channel
from .encoder import Encoder, QuantisedTable
from .model_config import ModelConfig
from .pooling import bag, expand_ranges, indices_of, to_offsets
from .words import SPACE, distinct_values, is_continuation, whole_words, word_starts

# Fibonacci hashing in 31 bits: the multiplier is 2**31 over the golden ratio, and no product overflows an int64.
# Saved weights depend on all these numbers.
_MULTIPLIER = 1_327_217_885
MODULUS = 2**31
PRIME = 2**31 - 1
EDGE = 2**30  # the id that stands for either end of a text
_CHAR_SEED = 2**29 + 12_345  # the state from which a character n-gram is hashed


def hash_step(state: Tensor | int, ids: Tensor) -> Tensor:
    """Extend the hashes of n-grams by one token. The two arguments commute."""
    return (ids + state + 1) * _MULTIPLIER % MODULUS


def word_ngrams(ids: Tensor, offsets: Tensor, order: int, edges: bool) -> tuple[Tensor, Tensor]:
    """Return the keys of all n-grams of 1 to `order` tokens, and each text's offset in them.

    With `edges`, two more bigrams join a text's first and last tokens to its ends.
    """
    lengths = offsets.diff()
    positions = indices_of(ids)
    remaining = offsets[1:].repeat_interleave(lengths) - positions  # tokens to the end of the text
    padded = functional.pad(ids, (0, order))
    keys = [hash_step(0, ids)]
    for step in range(1, order):
        keys.append(hash_step(keys[-1], padded[step : step + ids.shape[0]]))
    masks = [step < remaining for step in range(order)]
    if edges:
        keys += [hash_step(hash_step(EDGE, torch.zeros_like(ids)), ids), hash_step(EDGE, keys[0])]
        masks += [positions == offsets[:-1].repeat_interleave(lengths), remaining == 1]
    return select_keys(keys, masks, offsets)


def char_ngrams(
    letters: Tensor, letter_starts: Tensor, sizes: Sequence[int], ids: Tensor, starts: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the keys of the words' character n-grams, and each word's offset in them. A space ends a word either side.

    Args:
        letters: (bytes,): for each id of the vocabulary, a space and then its UTF-8.
        letter_starts: (vocab_size + 1,): each id's offset in `letters`.
        sizes: The shortest and the longest length.
        ids: (tokens,), with byte fallback.
        starts: (tokens,): whether each id opens a word.
    """
    shortest, longest = sizes
    _, places = expand_ranges(letter_starts[ids] + (~starts).long(), letter_starts[ids + 1].long())
    codes = _decode_characters(letters[places].long())
    padded = functional.pad(codes, (0, longest), value=SPACE)
    is_space = codes == SPACE  # each word opens with one, which also closes the word before it
    keys = [hash_step(_CHAR_SEED, codes)]
    masks = [~is_space]
    is_open = torch.ones_like(is_space)  # the n-gram has not yet passed the end of its word
    for step in range(1, longest):
        last = padded[step : step + codes.shape[0]]
        keys.append(hash_step(keys[-1], last))
        masks.append(is_open)
        is_open = is_open & (last != SPACE)
    # The end is joined on afterwards, so that `torch.export` sees that there is one.
    offsets = torch.cat([is_space.nonzero()[:, 0], torch.ones_like(codes).sum()[None]])
    return select_keys(keys[shortest - 1 :], masks[shortest - 1 :], offsets)


def select_keys(keys: list[Tensor], masks: list[Tensor], offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Keep those of the keys at each position that their masks allow, and move the positions' `offsets` to match."""
    mask = torch.stack(masks, dim=1)
    return torch.stack(keys, dim=1)[mask], to_offsets(mask.sum(1))[offsets]


def _decode_characters(data: Tensor) -> Tensor:
    """Give each character of UTF-8 bytes a number: its first byte, and then six bits of each other."""
    codes = data
    continues = data != SPACE
    padded = functional.pad(data, (0, 3))
    for step in range(1, 4):
        byte = padded[step : step + data.shape[0]]
        continues = continues & is_continuation(byte)
        codes = torch.where(continues, codes * 64 + byte % 64, codes)
    return codes[~is_continuation(data)]


def hash_oov_words(config: ModelConfig, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return `whole_words`, but with a hash of its bytes for each OOV word if the config has `hashed_words`.

    So a word can have weights of its own without being in the vocabulary.
    """
    words, word_offsets = whole_words(config, ids, offsets)
    if not config.hashed_words or config.first_byte_id is None:
        return words, word_offsets
    starts = word_starts(config, ids, offsets)
    owners = starts.cumsum(0) - 1
    positions = indices_of(ids)
    byte = ids - config.first_byte_id
    values = byte.where((byte >= 0) & (byte < 256), ids + 256)  # the same wherever the bytes' ids lie
    roots = hash_step(hash_step(0, positions - positions[starts][owners]), values)
    keys = torch.zeros_like(words).index_add(0, owners, roots.square() % PRIME)  # squared, so that order counts
    return torch.where(words == (config.unknown_id or 0), keys % MODULUS, words), word_offsets


def scale_bags(sums: Tensor, counts: Tensor) -> Tensor:
    """Divide `sums` (bags, width) by the square roots of their `counts` (bags,)."""
    return sums * counts.clamp(min=1).rsqrt().to(sums.dtype)[:, None]


class HashedChannel(Channel):
    """A channel with a hashed table of logits: `weight` (buckets, ngram_sides * labels), or `packed` if compressed."""

    def __init__(self, config: ModelConfig, name: str, buckets: int) -> None:
        super().__init__(config)
        self.packed = QuantisedTable(*config.compression[name]) if config.compression else None
        if self.packed is None:
            self.weight = nn.Parameter(torch.zeros(buckets, self.labels * config.ngram_sides))

    def sum_rows(self, keys: Tensor, offsets: Tensor) -> Tensor:
        """Sum the rows of each text's keys, divided by the square root of their number."""
        table = self.weight if self.packed is None else self.packed.weight
        rows = keys * table.shape[0] // MODULUS
        if self.config.distinct_ngrams:
            rows, offsets = distinct_values(rows, offsets)
        return scale_bags(bag(table, rows, offsets, "sum"), offsets.diff())


class NgramChannel(HashedChannel):
    """A linear classifier over hashed word n-grams, as in fastText."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config, "ngrams", config.ngram_buckets)
        self.margin = config.ngram_margin

    def logits(self, encoder: Encoder, ids: Tensor, offsets: Tensor) -> Tensor:
        return self.add_sides(self(ids, offsets))

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """Return (texts, ngram_sides * labels) for ragged ids (tokens,) and offsets (texts + 1,)."""
        return self.sum_rows(*word_ngrams(ids, offsets, self.config.ngram_order, self.config.ngram_edges))
