"""Functions that check users' texts, encode them as UTF-8 and cut them into chunks."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import numpy as np

from lightning_swem.core.errors import InputError, listing

# The size of a chunk, whose working arrays should stay in the processor's cache.
_CHUNK_CHARACTERS = 1 << 17
_CHUNK_TEXTS = 1024


def as_texts(texts: Iterable) -> list[str]:
    """Make a list of any iterable of strings, Arrow arrays included, and refuse anything else."""
    if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
        raise InputError(f"Expected a list of texts but got {listing([texts])}; put a single text in a list.")
    if hasattr(texts, "keys") and not hasattr(texts, "dtype"):  # a mapping or DataFrame would yield its column names
        raise InputError(f"Expected a list of texts but got a {type(texts).__name__}; pass its text column.")
    values = texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)
    if set(map(type, values)) != {str}:  # this test is much faster than the loop
        for row, text in enumerate(values):
            if not isinstance(text, str):
                raise InputError(f"The text at index {row} is {listing([text])}, not a string.")
    return values


def interleave(texts: list[str], pairs: list[str]) -> list[str]:
    """Put each text before its pair, which is how ragged batches hold pairs."""
    if len(texts) != len(pairs):
        raise InputError(f"There are {len(texts):,} texts but {len(pairs):,} pairs; each text needs one.")
    return [side for row in zip(texts, pairs, strict=True) for side in row]


def to_utf8(text: str) -> bytes:
    """Encode a text, with U+FFFD for each lone surrogate (half an emoji, usually), which UTF-8 cannot hold."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def joined_utf8(texts: Sequence[str], fallback: Callable[[str], bytes] = to_utf8) -> tuple[np.ndarray, np.ndarray]:
    """Return the texts' bytes (bytes,) and offsets (texts + 1,). `fallback` encodes them if any has a surrogate."""
    try:
        encoded = list(map(str.encode, texts))
    except UnicodeEncodeError:
        encoded = list(map(fallback, texts))
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64, len(texts) + 1)
    return np.frombuffer(b"".join(encoded), np.uint8), offsets


def chunks(texts: list[str], sides: int = 1) -> list[list[str]]:
    """Cut the texts into chunks of work for one thread. A row of `sides` texts stays in one chunk."""
    ends = list(accumulate(map(len, texts), initial=0))
    parts = []
    start = 0
    while start < len(texts):
        stop = min(bisect_left(ends, ends[start] + _CHUNK_CHARACTERS), start + _CHUNK_TEXTS)
        stop += -stop % sides
        parts.append(texts[start:stop])
        start = stop
    return parts
