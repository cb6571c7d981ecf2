"""Remembers which rows a model has trained on, so that they are not scored as new ones.

It keeps Bloom filters of keys that leave out a row's numbers, links and addresses. One new row in 500 passes for a seen
one, on purpose: whoever tries guesses cannot tell a training row from those.
"""

import base64
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

_BITS_PER_ROW = 13
_HASHES = 9
_FALSE_POSITIVE_RATE = 0.002
_MIN_BYTES = 8
_MAX_BYTES = 1 << 25  # 20 million rows; the header of a safetensors file has a limit


@dataclass(frozen=True)
class SeenRows:
    filters: tuple[bytes, ...] = ()  # one for each training

    @classmethod
    def from_text(cls, text: str | None) -> Self | None:
        """Undo `str`. None stands for a model of which this is not known."""
        return None if text is None else cls(tuple(map(base64.b64decode, text.split())))

    def __str__(self) -> str:
        return " ".join(base64.b64encode(bits).decode() for bits in self.filters)

    def with_rows(self, keys: np.ndarray) -> Self | None:
        """Add the rows that have these keys (rows,) uint64. Return None if there are too many to remember."""
        keys = np.unique(keys)
        if self.contains(keys).all():
            return self
        size = max(_MIN_BYTES, len(keys) * _BITS_PER_ROW // 8)
        if size + sum(map(len, self.filters)) > _MAX_BYTES:
            return None
        bits = np.zeros(8 * size, bool)
        for places in _places(keys, len(bits)):
            bits[places] = True
        return type(self)((*self.filters, np.packbits(bits, bitorder="little").tobytes()))

    def contains(self, keys: np.ndarray) -> np.ndarray:
        is_found = np.zeros(len(keys), bool)
        for packed in self.filters:
            bits = np.frombuffer(packed, np.uint8)
            is_found |= np.all([bits[places // 8] >> places % 8 & 1 for places in _places(keys, 8 * len(bits))], axis=0)
        return is_found

    def count_repeats(self, found: int, rows: int) -> int:
        """Estimate how many of these rows were seen if `contains` has `found` more than chance would, or else 0."""
        rate = 1 - (1 - _FALSE_POSITIVE_RATE) ** len(self.filters)
        if found <= rate * rows + 3 * math.sqrt(rate * rows) + 1 and found < rows:
            return 0
        return round((found - rate * rows) / (1 - rate))


def _places(keys: np.ndarray, size: int) -> Iterator[np.ndarray]:
    for _ in range(_HASHES):
        keys = (keys ^ keys >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(1)
        yield (keys >> np.uint64(16)) % np.uint64(size)
