"""A linear classifier over hashed runs of token ids. It sees the short phrases ("not good") that pooling loses."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .channel import Channel
from .compatibility import init
from .compression import PackedTable
from .model_config import ModelConfig
from .pooling import bag
from .words import offsets_after, whole_words, word_starts

# Fibonacci hashing in 31 bits: the multiplier is 2**31 over the golden ratio, and no product overflows an int64.
# Saved weights depend on all these numbers.
_MULTIPLIER = 1_327_217_885
MODULUS, PRIME = 2**31, 2**31 - 1
EDGE = 2**30  # the id that stands for either end of a text


def hashed(state: Tensor, ids: Tensor | int) -> Tensor:
    return (state + ids + 1) * _MULTIPLIER % MODULUS


def hashed_words(config: ModelConfig, ids: Tensor, offsets: Tensor) -> Tensor:
    """(words,): each word's id or, if it is spelled out, a hash of its spelling.

    So a word can have weights of its own without standing in the vocabulary.
    """
    words = whole_words(config, ids, offsets)[0]
    if not config.hashed_words or config.first_byte_id is None:
        return words
    starts = word_starts(config, ids, offsets)
    owners, places = starts.cumsum(0) - 1, torch.arange(ids.shape[0], device=ids.device)
    byte = ids - config.first_byte_id
    values = byte.where((byte >= 0) & (byte < 256), ids + 256)  # the same wherever the bytes' ids lie
    parts = hashed(hashed(places - places[starts][owners], 0), values).square() % PRIME  # squared, so that order counts
    keys = torch.zeros_like(words).index_add(0, owners, parts) % MODULUS
    return keys.where(words == (config.unknown_id or 0), words)


class NgramChannel(Channel):
    """Sums a row of logits for each run of 1 to `order` tokens, and divides by the root of the number of runs.

    With `edges`, two more runs join a text's first and last tokens to its ends.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.order, self.edges, self.margin = config.ngram_order, config.ngram_edges, config.ngram_margin
        self.labels, self.is_paired = len(config.id2label or ()), bool(config.pair_features)
        self.packed = PackedTable(*config.compression["ngrams"]) if config.compression else None
        if self.packed is None:
            self.weight = nn.Parameter(torch.zeros(config.ngram_buckets, self.labels * config.ngram_sides))

    @staticmethod
    def is_wanted(config: ModelConfig) -> bool:
        return config.has_ngram_table

    def initialise(self) -> None:
        if self.packed is None:
            init.zeros_(self.weight)

    def logits(self, encoder: nn.Module, ids: Tensor, offsets: Tensor) -> Tensor:
        return by_row(self(ids, offsets), self.labels, self.is_paired)

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """(texts, ngram_sides * labels) from ragged ids (tokens,) and offsets (texts + 1,)."""
        table = self.weight if self.packed is None else self.packed.weight
        keys, run_offsets = token_runs(ids, offsets, self.order, self.edges)
        sums = bag(table, keys * table.shape[0] // MODULUS, run_offsets, "sum")
        return by_root(sums, run_offsets.diff())


def token_runs(ids: Tensor, offsets: Tensor, order: int, edges: bool) -> tuple[Tensor, Tensor]:
    """The runs' hashes (runs,), and each text's offset."""
    tokens, lengths = ids.shape[0], offsets.diff()
    places = torch.arange(tokens, device=ids.device)
    room = offsets[1:].repeat_interleave(lengths) - places
    padded = functional.pad(ids, (0, order))
    state, states, counted = torch.zeros_like(ids), [], []
    for step in range(order):
        states.append(state := hashed(state, padded[step : step + tokens]))
        counted.append(step < room)  # the run ends within its text
    if edges:
        states += [hashed(hashed(torch.zeros_like(ids), EDGE), ids), hashed(states[0], EDGE)]
        counted += [places == offsets[:-1].repeat_interleave(lengths), room == 1]
    inside = torch.stack(counted, dim=1)
    return torch.stack(states, dim=1)[inside], offsets_after(inside.sum(1), offsets)


def by_root(sums: Tensor, runs: Tensor) -> Tensor:
    """`sums` (bags, width), each divided by the root of its number of `runs` (bags,)."""
    return sums * runs.clamp(min=1).rsqrt().to(sums.dtype)[:, None]


def by_row(sums: Tensor, labels: int, is_paired: bool) -> Tensor:
    """(rows, labels) from each text's `sums`: a pair's two texts are added up."""
    return sums[0::2, :labels] + sums[1::2, -labels:] if is_paired else sums
