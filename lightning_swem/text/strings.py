"""Checking and encoding users' texts."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from lightning_swem.core.errors import InputError, listing

_CHUNK_CHARACTERS = 1 << 17  # a chunk's working arrays stay in the processor's cache
_CHUNK_TEXTS = 1024


def as_texts(texts: Iterable[Any]) -> list[str]:
    """A list of strings from any iterable of them, Arrow arrays included."""
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(f"Expected a list of texts but got {listing([texts])}; put a single text in a list.")
    if hasattr(texts, "keys") and not hasattr(texts, "dtype"):  # a mapping or DataFrame would yield its column names
        raise InputError(f"Expected a list of texts but got a {type(texts).__name__}; pass its text column.")
    values = texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)
    for row, text in () if set(map(type, values)) == {str} else enumerate(values):
        if not isinstance(text, str):
            raise InputError(f"The text at index {row} is {listing([text])}, not a string.")
    return values


def interleave(texts: list[str], pairs: list[str]) -> list[str]:
    """Each text followed by its pair, which is how ragged batches hold pairs."""
    if len(texts) != len(pairs):
        raise InputError(f"There are {len(texts):,} texts but {len(pairs):,} pairs; each text needs one.")
    return [side for row in zip(texts, pairs, strict=True) for side in row]


def to_utf8(text: str) -> bytes:
    """UTF-8, with U+FFFD for each lone surrogate (half an emoji, usually), which UTF-8 cannot hold."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def joined_utf8(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The texts' bytes (bytes,) uint8, and their offsets (texts + 1,)."""
    try:
        encoded = list(map(str.encode, texts))
    except UnicodeEncodeError:
        encoded = list(map(to_utf8, texts))
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64, len(texts) + 1)
    return np.frombuffer(b"".join(encoded), np.uint8), offsets


def chunks(texts: list[str], sides: int = 1) -> Iterator[list[str]]:
    """Runs of whole rows of `sides` texts, each a fair piece of work for one thread."""
    ends, start = list(accumulate(map(len, texts), initial=0)), 0
    while start < len(texts):
        stop = min(bisect_left(ends, ends[start] + _CHUNK_CHARACTERS), start + _CHUNK_TEXTS)
        stop += -stop % sides
        yield texts[start:stop]
        start = stop
