"""Reading a supervised fastText `.bin` or `.ftz`. Every size is checked against the bytes left, before it is used."""

import math
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lightning_swem.artifact.folder import FASTTEXT_MAGIC
from lightning_swem.core import limits
from lightning_swem.kernels.fasttext_words import CENTRES, ENTRY_TAIL, LONGEST_RUN, decode, entry_starts

_VERSIONS = (11, 12)
_LOSSES = {1: "hs", 2: "ns", 3: "softmax", 4: "ova"}
_UNSUPERVISED, _SUPERVISED = {1: "cbow", 2: "skipgram"}, 3
_LARGEST_COUNT = 10**15  # fastText's own tree breaks beyond it


class Arguments(NamedTuple):
    """Those that fastText saves, by its names and in its order."""

    dim: int
    ws: int
    epoch: int
    minCount: int
    neg: int
    wordNgrams: int
    loss: str
    model: str
    bucket: int
    minn: int
    maxn: int
    lrUpdateRate: int
    t: float


class Quantised(NamedTuple):
    """A row is a centre for each of its parts, times its norm."""

    codes: np.ndarray  # (rows, parts) uint8
    centres: np.ndarray  # (width * 256,) float32
    part_width: int
    norms: np.ndarray  # (rows,) float32

    def dense(self) -> np.ndarray:
        dense = np.zeros((len(self.codes), len(self.centres) // CENTRES), np.float32)
        decode(*self, dense)
        return dense


@dataclass(frozen=True, eq=False)
class FastTextFile:
    arguments: Arguments
    letters: np.ndarray  # the dictionary's bytes: the words' entries, and then the labels'
    starts: np.ndarray  # (entries + 1,)
    counts: np.ndarray  # (entries,)
    words: int
    kept: np.ndarray | None  # if it is pruned, the (bucket, row) pairs that are left
    input: np.ndarray | Quantised  # the words' rows, and then the buckets'
    output: np.ndarray  # (labels, width)

    @classmethod
    def read(cls, content: Any) -> "FastTextFile":
        """From a writable buffer, of which a dense input matrix stays a view. A ValueError continues a sentence."""
        cursor = _Cursor(content)
        arguments = _arguments(cursor)
        letters, starts, counts, words, kept = _dictionary(cursor, arguments)
        cursor.part = "input matrix"
        is_quantised, rows = cursor.switch(), words + (arguments.bucket if kept is None else len(kept))
        inputs = _matrix(cursor, is_quantised, rows, arguments.dim)
        cursor.part = "output matrix"
        # fastText saves its option for this even if it has quantised nothing.
        output = _matrix(cursor, bool(cursor.numbers("B")[0]) and is_quantised, len(counts) - words, arguments.dim)
        if isinstance(output, Quantised):
            cursor.require(4 * len(output.codes) * arguments.dim <= limits.unpacked_bytes(len(content)))
            output = output.dense()
        cursor.require(cursor.left == 0 and np.isfinite(output).all())
        return cls(arguments, letters, starts, counts, words, kept, inputs, np.require(output, requirements="A"))

    @property
    def is_quantised(self) -> bool:
        return isinstance(self.input, Quantised)

    def names(self, entries: slice, errors: str = "backslashreplace") -> list[str]:
        """Those of these entries, which need not be UTF-8."""
        letters, starts = self.letters.data, self.starts
        spans = zip(starts[:-1][entries].tolist(), (starts[1:][entries] - ENTRY_TAIL).tolist(), strict=True)
        return [str(letters[start:stop], "utf-8", errors) for start, stop in spans]


class _Cursor:
    def __init__(self, content: Any) -> None:
        self.rest, self.part = np.frombuffer(content, np.uint8), "header"

    @property
    def left(self) -> int:
        return len(self.rest)

    def require(self, is_sound: Any) -> None:
        if not is_sound:
            raise ValueError(f"its {self.part} is damaged")

    def expect(self, size: int) -> None:
        if size > self.left:
            raise ValueError(f"it ends within its {self.part}, so it is cut short or damaged")

    def array(self, dtype: str, *shape: int) -> np.ndarray:
        self.expect(size := math.prod(shape) * np.dtype(dtype).itemsize)
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken.view(dtype).reshape(shape)

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.array("u1", struct.calcsize(f"<{layout}")).tobytes())

    def switch(self) -> bool:
        (byte,) = self.numbers("B")
        self.require(byte <= 1)
        return bool(byte)


def _arguments(cursor: _Cursor) -> Arguments:
    magic, version = cursor.numbers("4si")
    cursor.require(magic == FASTTEXT_MAGIC)
    if version not in _VERSIONS:
        raise ValueError(f"it has version {version} of fastText's format, and only 11 and 12 can be read")
    saved: Any = Arguments(*cursor.numbers("12id"))
    if saved.model in _UNSUPERVISED:
        raise ValueError(f"it holds unsupervised word vectors ({_UNSUPERVISED[saved.model]}), and is no classifier")
    cursor.require(saved.model == _SUPERVISED and saved.loss in _LOSSES and saved.dim > 0)
    saved = saved._replace(loss=_LOSSES[saved.loss], model="supervised", maxn=saved.maxn if version > 11 else 0)
    has_runs = saved.wordNgrams > 1 or saved.maxn >= max(saved.minn, 1)
    cursor.require(min(saved.minn, saved.maxn) >= 0 and saved.bucket >= has_runs)
    if max(saved.maxn, saved.wordNgrams) > LONGEST_RUN:
        raise ValueError(f"its maxn or wordNgrams is over the limit of {LONGEST_RUN}")
    return saved


def _dictionary(cursor: _Cursor, arguments: Arguments) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, Any]:
    cursor.part = "dictionary"
    entries, words, labels, _, pruned = cursor.numbers("3i2q")
    cursor.require(words >= 0 and labels >= 0 and entries == words + labels and pruned >= -1)
    if not labels:
        raise ValueError("it has no labels")
    cursor.expect(entries * ENTRY_TAIL)
    starts = entry_starts(cursor.rest, entries)
    letters = np.frombuffer(cursor.array("u1", starts[-1] if len(starts) else cursor.left + 1).tobytes(), np.uint8)
    tails = np.lib.stride_tricks.sliding_window_view(letters, ENTRY_TAIL - 1)[starts[1:] - ENTRY_TAIL + 1]
    counts = np.ascontiguousarray(tails[:, :-1]).view("<i8")[:, 0]
    cursor.require(np.array_equal(tails[:, -1], np.arange(entries) >= words))
    cursor.require(counts.min() >= 0 and counts[words:].sum(dtype=float) < _LARGEST_COUNT)
    kept = None if pruned < 0 else cursor.array("<i4", pruned, 2).copy()
    cursor.require(kept is None or ((kept >= 0) & (kept < (arguments.bucket, pruned))).all())
    return letters, starts, counts, words, kept


def _matrix(cursor: _Cursor, is_quantised: bool, rows: int, width: int) -> np.ndarray | Quantised:
    has_norms = is_quantised and cursor.switch()
    cursor.require(cursor.numbers("2q") == (rows, width))
    if not is_quantised:
        return cursor.array("<f4", rows, width)
    (size,) = cursor.numbers("i")
    cursor.require(size >= 0)
    codes, (centres, parts, part_width) = cursor.array("u1", size), _quantiser(cursor, width)
    cursor.require(size == rows * parts)
    norm_codes = cursor.array("u1", rows) if has_norms else None
    norms = np.ones(rows, np.float32) if norm_codes is None else _quantiser(cursor, 1)[0][norm_codes]
    return Quantised(codes.reshape(rows, parts), centres, part_width, norms)


def _quantiser(cursor: _Cursor, width: int) -> tuple[np.ndarray, int, int]:
    """Its centres, its number of parts, and their width."""
    saved_width, parts, part_width, last_width = cursor.numbers("4i")
    cursor.require(parts > 0 and 0 < last_width <= part_width)
    cursor.require(saved_width == width == (parts - 1) * part_width + last_width)
    return cursor.array("<f4", width * CENTRES).copy(), parts, part_width
