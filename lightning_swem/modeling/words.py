"""Finds the words in the ids of a tokenizer with byte fallback.

Such a tokenizer has 256 ids that stand for bytes, from the config's `first_byte_id` on. An out-of-vocabulary (OOV) word
comes as its characters, joined by the byte of a space. Each character is its UTF-8 bytes, but the first may instead be
the id of a word of one letter.
"""

import torch
from torch import Tensor
from torch.nn import functional

from .model_config import ModelConfig
from .pooling import indices_of, to_offsets

SPACE = 0x20


def is_continuation(byte: Tensor) -> Tensor:
    """Return whether each UTF-8 byte continues a character."""
    return (byte >= 0x80) & (byte < 0xC0)


def word_starts(config: ModelConfig, ids: Tensor, offsets: Tensor) -> Tensor:
    """Return whether each id opens a word, as (tokens,) bool."""
    if config.first_byte_id is None:
        return torch.ones_like(ids, dtype=torch.bool)
    byte = ids - config.first_byte_id
    continues = (byte == SPACE) | is_continuation(byte) | (functional.pad(byte, (1, 0))[:-1] == SPACE)
    opens_text = functional.pad(torch.zeros_like(continues), (0, 1)).index_fill(0, offsets, 1)
    return ~continues | opens_text[:-1]


def is_first(values: Tensor, offsets: Tensor) -> Tensor:
    """Return whether each of the `values` (items,), which have 31 bits, occurs for the first time in its text."""
    tagged = torch.repeat_interleave(offsets.diff()) * 2**31 + values
    slots = torch.unique(tagged, return_inverse=True)[1]
    positions = indices_of(values)
    return positions.scatter_reduce(0, slots, positions, "amin", include_self=False)[slots] == positions


def distinct_values(values: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ragged batch without the repeats within each text."""
    is_kept = is_first(values, offsets)
    return values[is_kept], to_offsets(is_kept)[offsets]


def field_numbers(config: ModelConfig, ids: Tensor) -> Tensor:
    """Return (tokens,): for a field's marker its number from 1, and 0 for any other id."""
    markers = ids.new_tensor(config.field_ids)
    return ((ids[:, None] == markers) * (indices_of(markers) + 1)).sum(1)


def split_fields(config: ModelConfig, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Cut the texts before each marker. Return the parts' offsets in `ids`, and the texts' offsets in the parts."""
    is_marker = field_numbers(config, ids) > 0
    part_offsets = torch.cat([offsets, is_marker.nonzero()[:, 0]]).sort().values
    return part_offsets, indices_of(offsets) + to_offsets(is_marker)[offsets]


def whole_words(config: ModelConfig, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the ragged batch with one id for each word, which for an OOV word is the unknown id."""
    if config.first_byte_id is None:
        return ids, offsets
    starts = word_starts(config, ids, offsets)
    is_byte = (ids >= config.first_byte_id) & (ids < config.first_byte_id + 256)
    is_known = ~is_byte & functional.pad(starts, (0, 1), value=True)[1:]
    return ids.masked_fill(~is_known, config.unknown_id or 0)[starts], to_offsets(starts)[offsets]
