"""Defines the sparse n-gram channel, saved as `lexicon`: a linear classifier over the training rows' n-grams.

An n-gram has weights only for the labels that it occurred with, so the channel's size and work follow what was learned.
"""

from collections.abc import Callable
from operator import getitem

import torch
from torch import Tensor, nn
from torch.nn import functional

from .channel import Channel, init
from .encoder import Encoder
from .model_config import MAX_CHAR_NGRAMS, UNLISTED_ODDS, ModelConfig
from .ngrams import EDGE, MODULUS, char_ngrams, hash_oov_words, hash_step, scale_bags, select_keys, word_ngrams
from .pooling import bag, expand_ranges, reduce_segments, to_offsets
from .words import distinct_values, field_numbers, is_first, split_fields, word_starts

_CHANCE_COVERAGE = 1 / 3  # of the character n-grams of a random string, up to this share has a row


class SparseNgramChannel(Channel):
    """Sums the rows of the word n-grams and those of the character n-grams, each divided by the root of their number.

    The table is a CSR matrix. Row `i` belongs to the n-gram whose hash is `keys[i]`, and has the values
    `weight[starts[i]:starts[i + 1]]` in those `columns`. The last key is the largest possible, and its row is empty.

    The config's `ancestors` have columns after those of the labels, also in `logits`, and a loss of their own.
    """

    reads_bytes = True
    is_hinged = True
    margin = 4.0

    keys: Tensor  # (rows,) int32, ascending
    starts: Tensor  # (rows + 1,) int32
    columns: Tensor  # (weights,) int32: labels, ascending within a row; a pair's second text may have its own
    letters: Tensor  # these two as `char_ngrams` takes them
    letter_starts: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        rows, weights, letters = config.lexicon_size
        sizes = {"keys": rows, "starts": rows + 1, "columns": weights, "letter_starts": config.vocab_size + 1}
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.int32))
        self.register_buffer("letters", torch.zeros(letters, dtype=torch.uint8))
        self.weight = nn.Parameter(torch.zeros(weights, 1))
        self.bias = nn.Parameter(torch.zeros(1 if config.shortlist else self.labels))

    @property
    def width(self) -> int:
        return self.labels * self.config.ngram_sides + self.config.num_ancestors

    def initialise(self) -> None:
        super().initialise()
        init.constant_(self.keys, MODULUS - 1)

    def logits(self, encoder: Encoder, ids: Tensor, offsets: Tensor) -> Tensor:
        if not self.config.field_ids:
            return self.add_bias(self._sums(ids, offsets))
        part_offsets, text_offsets = split_fields(self.config, ids, offsets)
        fields = field_numbers(self.config, functional.pad(ids, (0, 1))[part_offsets[:-1]])
        sums = self._sums(ids, part_offsets, fields)
        sums = sums * sums.new_tensor([1.0, *(self.config.field_weights or ())])[fields, None]
        return self.add_bias(reduce_segments(sums, text_offsets, "sum"))

    def add_bias(self, sums: Tensor) -> Tensor:
        """Turn each text's `sums` (texts, width) into `logits`."""
        return self.add_sides(sums) + functional.pad(self.bias, (0, self.config.num_ancestors))

    def _sums(self, ids: Tensor, offsets: Tensor, fields: Tensor | None = None) -> Tensor:
        """Return (texts, width). A record's fields come as texts, so that a long one does not drown a short one."""
        config = self.config
        words, word_offsets = hash_oov_words(config, ids, offsets)
        sums = []
        if config.sparse_ngrams:
            keys, key_offsets = word_ngrams(words, word_offsets, config.ngram_order, config.ngram_edges)
            if config.distinct_ngrams:
                keys, key_offsets = distinct_values(keys, key_offsets)
            if fields is not None:
                keys, key_offsets = _with_field_keys(keys, key_offsets, fields)
            sums.append(scale_bags(self._sum_rows(keys, key_offsets), key_offsets.diff()))
        if config.char_ngrams:  # by word first, which rounds less in a long text
            starts = word_starts(config, ids, offsets)
            keys, key_offsets = char_ngrams(self.letters, self.letter_starts, config.char_ngrams, ids, starts)
            is_counted = is_first(words, word_offsets) if config.distinct_ngrams else words >= 0
            by_text = reduce_segments(self._sum_rows(keys, key_offsets) * is_counted[:, None], word_offsets, "sum")
            counts = to_offsets(key_offsets.diff() * is_counted)[word_offsets].diff()
            sums.append(self.scale_char_ngrams(by_text, counts))
        return sum(sums[1:], start=sums[0])

    def shortlisted(self, logits: Tensor) -> Tensor:
        """Turn `logits` (rows, labels) into log-odds that fall to nothing at the first label off the row's shortlist.

        A cut would let rounding decide between a small probability and none. Labels that no n-gram lists stay off.
        """
        cutoff = logits.topk(self.config.shortlist + 1).values[:, -1:].maximum(self.bias)
        leads = (logits - cutoff).relu().float()
        return leads + (leads + UNLISTED_ODDS).log()

    def scale_char_ngrams(self, sums: Tensor, counts: Tensor) -> Tensor:
        """Scale the `sums` (texts, width) of so many character n-grams.

        Different words share the short ones, so in a long text most are repeats. The divisor then grows with their
        number, as the norm of their counts does, rather than with its root.
        """
        if self.config.distinct_ngrams:
            counts = counts * (1 + counts / MAX_CHAR_NGRAMS)
        return scale_bags(sums, counts) * (1 if self.training else self.config.char_ngram_weight)

    def coverage(self, ids: Tensor, offsets: Tensor, is_known: Tensor) -> Tensor:
        """Cover an OOV word by the share of its character n-grams that have a row, beyond what chance would give."""
        config = self.config
        missing = self.keys.shape[0] - 1
        if not config.char_ngrams:  # its only n-gram is then its hashed unigram
            unigrams = hash_step(0, hash_oov_words(config, ids, offsets)[0])
            return is_known | ((self._find_rows(unigrams) < missing) & config.hashes_words)
        is_oov = ~is_known
        starts = word_starts(config, ids, offsets)
        in_oov = is_oov[starts.cumsum(0) - 1]  # (tokens,)
        sizes = config.char_ngrams
        keys, key_offsets = char_ngrams(self.letters, self.letter_starts, sizes, ids[in_oov], starts[in_oov])
        hits = to_offsets(self._find_rows(keys) < missing)[key_offsets].diff()
        shares = (hits / key_offsets.diff().clamp(min=1) - _CHANCE_COVERAGE).relu() / (1 - _CHANCE_COVERAGE)
        return functional.pad(shares, (1, 0), value=1.0)[is_oov.cumsum(0) * is_oov]

    def dense_rows(self, rows: Tensor, weights: int | None = None, gather: Callable = getitem) -> Tensor:
        """Return these rows, and one of zeros, as (rows + 1, width). A known number of `weights` saves a GPU sync."""
        owners, places = expand_ranges(self.starts[rows].long(), self.starts[rows + 1].long(), weights)
        cells = owners * self.width + self.columns[places]
        table = self.weight.new_zeros((rows.shape[0] + 1) * self.width)
        return table.index_add(0, cells, gather(self.weight, places)[:, 0]).view(-1, self.width)

    def _find_rows(self, keys: Tensor) -> Tensor:
        """Return each key's row, or the empty last row if it has none."""
        known = self.keys.long()
        rows = torch.searchsorted(known, keys)
        return rows.where(known[rows] == keys, known.shape[0] - 1)

    def _sum_rows(self, keys: Tensor, offsets: Tensor) -> Tensor:
        rows = self._find_rows(keys)
        if self.config.shortlist:  # whose dense rows would be too large
            owners, places = expand_ranges(self.starts[rows].long(), self.starts[rows + 1].long())
            cells = torch.repeat_interleave(offsets.diff())[owners], self.columns[places].long()
            sums = self.weight.new_zeros(offsets.shape[0] - 1, self.width)
            return sums.index_put(cells, self.weight[places, 0], accumulate=True)
        rows, slots = torch.unique(rows, return_inverse=True)
        return bag(self.dense_rows(rows), slots, offsets, "sum")


def _with_field_keys(keys: Tensor, offsets: Tensor, fields: Tensor) -> tuple[Tensor, Tensor]:
    """Follow each key by one for the same n-gram within its field. `fields` (texts,) is 0 for a text that is none."""
    fields = fields.repeat_interleave(offsets.diff())
    return select_keys([keys, hash_step(keys, EDGE + fields)], [fields >= 0, fields > 0], offsets)
