"""The token ids of many texts, stored without padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from lightning_swem.kernels.ngrams import distinct_values
from lightning_swem.kernels.ragged import copy_texts

_COUNTED_AT_ONCE = 1 << 22  # ids; `bincount` copies its input to int64


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return (items + 1,) int64: where each item starts, and then where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths
    return offsets.cumsum()


@dataclass(frozen=True)
class Ragged:
    """Text `i` is `ids[offsets[i]:offsets[i + 1]]`. Both arrays are only read, so they may be memory maps."""

    ids: np.ndarray  # (tokens,) int32
    offsets: np.ndarray  # (texts + 1,) int64

    @classmethod
    def from_lists(cls, texts: Sequence[Sequence[int]]) -> Self:
        offsets = offsets_of(list(map(len, texts)))
        return cls(np.fromiter(chain.from_iterable(texts), np.int32, offsets[-1]), offsets)

    @classmethod
    def from_arrays(cls, texts: Sequence[np.ndarray]) -> Self:
        return cls(np.concatenate(texts), offsets_of(list(map(len, texts))))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        if len(parts) <= 1:
            return parts[0] if parts else cls.from_lists([])
        lengths = np.concatenate([np.diff(part.offsets) for part in parts])
        return cls(np.concatenate([part.ids for part in parts]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def distinct(self) -> "Ragged":
        """Leave out the repeats within each text."""
        return Ragged(*distinct_values(self.ids, self.offsets))

    def split_fields(self, markers: Sequence[int]) -> tuple["Ragged", np.ndarray, np.ndarray]:
        """Cut the texts before each of these ids, as `modeling/words.py` does.

        Return the parts, each one's field (parts,) from 1 or else 0, and each text's offset in them (texts + 1,).
        """
        if not len(markers):  # the rest would take longer than scoring a short text
            return self, np.zeros(len(self), np.int64), np.arange(len(self.offsets))
        cuts = np.flatnonzero(np.isin(self.ids, markers))
        parts = Ragged(self.ids, np.sort(np.append(self.offsets, cuts)))
        offsets = np.arange(len(self.offsets)) + np.searchsorted(cuts, self.offsets)
        fields = np.zeros(len(parts), np.int64)
        fields[np.delete(np.arange(len(parts)), offsets[:-1])] = (self.ids[cuts, None] == markers).argmax(1) + 1
        return parts, fields, offsets

    def counts(self, size: int) -> np.ndarray:
        """Count how often each id occurs, for at least `size` ids."""
        counts = np.zeros(max(size, int(self.ids.max(initial=-1)) + 1), np.int64)
        for start in range(0, len(self.ids), _COUNTED_AT_ONCE):
            counts += np.bincount(self.ids[start : start + _COUNTED_AT_ONCE], minlength=len(counts))
        return counts

    def take(self, texts: np.ndarray) -> "Ragged":
        """Copy the texts at these positions, in this order."""
        starts = self.offsets[texts]
        offsets = offsets_of(self.offsets[texts + 1] - starts)
        return Ragged(copy_texts(np.asarray(self.ids), starts, offsets), offsets)
