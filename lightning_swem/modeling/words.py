"""Words, from the ids of a tokenizer that spells out those that it does not know.

It has 256 ids that, from the config's `first_byte_id` on, stand for bytes. An unknown word comes as its characters,
with the byte of a space, the *glue*, between them. Each character is its UTF-8 bytes, but the first may be a word of
one letter.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .model_config import ModelConfig

SPACE = 0x20


def is_trailing(byte: Tensor) -> Tensor:
    """Whether it continues a character."""
    return (byte >= 0x80) & (byte < 0xC0)


def word_starts(config: ModelConfig, ids: Tensor, offsets: Tensor) -> Tensor:
    """(tokens,) bool: whether each id opens a word."""
    if config.first_byte_id is None:
        return torch.ones_like(ids, dtype=torch.bool)
    byte = ids - config.first_byte_id
    continues = (byte == SPACE) | is_trailing(byte) | (functional.pad(byte, (1, 0))[:-1] == SPACE)
    opens_text = functional.pad(torch.zeros_like(continues), (0, 1)).index_fill(0, offsets, 1)
    return ~continues | opens_text[:-1]


def whole_words(config: ModelConfig, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """The ragged batch with one id for each word, which for a spelled one is the unknown id."""
    if config.first_byte_id is None:
        return ids, offsets
    starts = word_starts(config, ids, offsets)
    is_byte = (ids >= config.first_byte_id) & (ids < config.first_byte_id + 256)
    is_known = ~is_byte & functional.pad(starts, (0, 1), value=True)[1:]
    return ids.masked_fill(~is_known, config.unknown_id or 0)[starts], offsets_after(starts, offsets)


def offsets_after(counts: Tensor, offsets: Tensor) -> Tensor:
    """The `offsets` of a ragged batch once each of its items has become so many."""
    return functional.pad(counts.cumsum(0), (1, 0))[offsets]


def trust(config: ModelConfig, familiarity: Tensor, offsets: Tensor) -> Tensor:
    """(rows, 1) from each word's `familiarity` (words,), of 0 to 1. It is 1 for a row that is half familiar or more."""
    bounds = offsets[:: 2 if config.pair_features else 1]
    sums = functional.embedding_bag(
        torch.arange(familiarity.shape[0], device=offsets.device),
        functional.pad(familiarity.float(), (0, 1))[:, None],
        bounds,
        mode="mean",
        include_last_offset=True,
    )
    return (2 * sums).clamp(max=1).square()
