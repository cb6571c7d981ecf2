"""Runs of letters within words, for the channels that read spelling.

Such a channel has `letters` (bytes,), with a space and then the UTF-8 of each id, and `letter_starts` (ids + 1,).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .ngrams import hashed
from .words import SPACE, is_trailing, offsets_after

_LETTERS = 2**29 + 12_345  # the state that a run of letters is hashed from. Saved weights depend on it


def letter_runs(channel: Any, sizes: Sequence[int], ids: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """The keys (runs,) of the shortest to the longest of these `sizes`, and where each word's start (words + 1,).

    A word has a space at either end. `starts` (tokens,) says which ids open one.
    """
    shortest, longest = sizes
    _, places = spread(channel.letter_starts[ids] + (~starts).long(), channel.letter_starts[ids + 1].long())
    codes = _characters(channel.letters[places].long())
    count, padded = codes.shape[0], functional.pad(codes, (0, longest), value=SPACE)
    is_space = codes == SPACE  # each word opens with one, which also closes the word before it
    state, is_open, states, counted = torch.full_like(codes, _LETTERS), torch.ones_like(is_space), [], []
    for step in range(longest):
        state = hashed(state, last := padded[step : step + count])
        if step + 1 >= shortest:
            states.append(state)
            counted.append(is_open if step else ~is_space)
        is_open = is_open & (last != SPACE) if step else is_open
    inside = torch.stack(counted, dim=1)
    # The end is joined on afterwards, so that `torch.export` sees that there is one.
    firsts = torch.cat([is_space.nonzero()[:, 0], torch.ones_like(codes).sum()[None]])
    return torch.stack(states, dim=1)[inside], offsets_after(inside.sum(1), firsts)


def spread(firsts: Tensor, lasts: Tensor, count: int | None = None) -> tuple[Tensor, Tensor]:
    """Every number of these ranges, after the index of the range that it is in. Their `count` saves a wait."""
    lengths = lasts - firsts
    owners = torch.repeat_interleave(lengths, output_size=count)
    return owners, torch.arange(owners.shape[0], device=owners.device) + (lasts - lengths.cumsum(0))[owners]


def _characters(data: Tensor) -> Tensor:
    """A number for each character of UTF-8 bytes: its first byte, and then six bits of each other."""
    codes, warm_start, padded = data, data != SPACE, functional.pad(data, (0, 3))
    for step in range(1, 4):
        warm_start = warm_start & is_trailing(byte := padded[step : step + data.shape[0]])
        codes = torch.where(warm_start, codes * 64 + byte % 64, codes)
    return codes[~is_trailing(data)]
