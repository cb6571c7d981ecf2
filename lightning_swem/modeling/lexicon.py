"""The spelling channel: a linear classifier over the runs of letters, and of words, that its training rows had.

A run has a weight only for the labels that it has met, so its size and work follow what was learned.
"""

from collections.abc import Callable
from operator import getitem

import torch
from torch import Tensor, nn
from torch.nn import functional

from .channel import Channel
from .compatibility import init
from .letters import letter_runs, spread
from .model_config import ModelConfig
from .ngrams import by_root, by_row, hashed, hashed_words, token_runs
from .pooling import bag
from .words import offsets_after, trust, whole_words, word_starts

_BY_CHANCE = 1 / 3  # of the runs of random letters, up to this share has a row


class Lexicon(Channel):
    """Sums the rows of each kind of run, and divides each sum by the root of its number of runs.

    A run of letters lies within a word, which has a space at either end. A run's key is its hash. Row `i` is that of
    `keys[i]`, and has `weight[starts[i]:starts[i + 1]]` in those `columns`. The last key is the largest possible, and
    its row is empty.
    """

    reads_letters = is_hinged = True
    margin = 4.0

    keys: Tensor  # (rows,) int32, ascending
    starts: Tensor  # (rows + 1,) int32
    columns: Tensor  # (weights,) int32: labels, ascending within a row; a pair's second text may have its own
    letters: Tensor  # these two as in `letters.py`
    letter_starts: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.config, self.labels = config, len(config.id2label or ())
        rows, weights, letters = config.lexicon_size
        sizes = {"keys": rows, "starts": rows + 1, "columns": weights, "letter_starts": config.vocab_size + 1}
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.int32))
        self.register_buffer("letters", torch.zeros(letters, dtype=torch.uint8))
        self.weight, self.bias = nn.Parameter(torch.zeros(weights, 1)), nn.Parameter(torch.zeros(self.labels))

    @staticmethod
    def is_wanted(config: ModelConfig) -> bool:
        return config.has_lexicon

    def initialise(self) -> None:
        init.zeros_(self.weight), init.zeros_(self.bias), init.constant_(self.keys, 2**31 - 1)
        for table in (self.starts, self.columns, self.letters, self.letter_starts):
            init.zeros_(table)

    def logits(self, encoder: nn.Module, ids: Tensor, offsets: Tensor) -> Tensor:
        config, (words, word_offsets), sums = self.config, whole_words(self.config, ids, offsets), []
        if config.sparse_ngrams:
            tokens = hashed_words(config, ids, offsets)
            keys, key_offsets = token_runs(tokens, word_offsets, config.ngram_order, config.ngram_edges)
            sums.append(by_root(self._sums(keys, key_offsets), key_offsets.diff()))
        if config.char_ngrams:  # by word first, which rounds less in a long text
            keys, key_offsets = letter_runs(self, config.char_ngrams, ids, word_starts(config, ids, offsets))
            by_word = functional.pad(self._sums(keys, key_offsets), (0, 0, 0, 1))
            by_text = bag(by_word, torch.arange(words.shape[0], device=ids.device), word_offsets, "sum")
            sums.append(by_root(by_text, key_offsets[word_offsets].diff()))
        return by_row(sum(sums[1:], start=sums[0]), self.labels, bool(config.pair_features)) + self.bias

    def trust(self, config: ModelConfig, ids: Tensor, offsets: Tensor) -> Tensor:
        """An unknown word is as familiar as the share of its runs that have a row, beyond what any letters would."""
        words, word_offsets = whole_words(config, ids, offsets)
        is_unknown = words == (config.unknown_id or 0)
        if not config.char_ngrams:  # its only run is then the word itself
            has_row = self._rows(hashed(hashed_words(config, ids, offsets), 0)) < self.keys.shape[0] - 1
            return trust(config, ~is_unknown | (has_row & config.hashes_words), word_offsets)
        starts = word_starts(config, ids, offsets)
        is_spelled = is_unknown[starts.cumsum(0) - 1]
        keys, key_offsets = letter_runs(self, config.char_ngrams, ids[is_spelled], starts[is_spelled])
        found = offsets_after(self._rows(keys) < self.keys.shape[0] - 1, key_offsets).diff()
        beyond_chance = (found / key_offsets.diff().clamp(min=1) - _BY_CHANCE).relu() / (1 - _BY_CHANCE)
        shares = functional.pad(beyond_chance, (1, 0), value=1.0)
        return trust(config, shares[is_unknown.cumsum(0) * is_unknown], word_offsets)

    def _rows(self, keys: Tensor) -> Tensor:
        known = self.keys.long()
        rows = torch.searchsorted(known, keys)
        return rows.where(known[rows] == keys, known.shape[0] - 1)

    def _sums(self, keys: Tensor, offsets: Tensor) -> Tensor:
        """(bags, width), by way of a dense table of the rows that the batch has."""
        rows, slots = torch.unique(self._rows(keys), return_inverse=True)
        return bag(self.table_of(rows), slots, offsets, "sum")

    def table_of(self, rows: Tensor, weights: int | None = None, gather: Callable[..., Tensor] = getitem) -> Tensor:
        """These rows, and one of zeros (rows + 1, width). To be told how many `weights` they have saves a wait."""
        owners, places = spread(self.starts[rows].long(), self.starts[rows + 1].long(), weights)
        width = self.labels * self.config.ngram_sides
        cells, values = owners * width + self.columns[places], gather(self.weight, places)
        return self.weight.new_zeros((rows.shape[0] + 1) * width).index_add(0, cells, values[:, 0]).view(-1, width)
