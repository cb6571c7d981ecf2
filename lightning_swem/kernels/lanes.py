"""Declares the operations that Numba lacks: SIMD vectors ("lanes") that stay in registers, prefetching and bit counts.

These NumPy definitions serve interpreted kernels. Compiled ones get those of the same names in `intrinsics.py`.
Arrays must be C-contiguous.
"""

from types import SimpleNamespace
from typing import SupportsInt, cast

import numpy as np

from lightning_swem.kernels.runtime import Function, Item, Kernel

LANES = 32  # numbers in a vector


def _intrinsic(function: Function) -> Function:
    operation = Kernel(function, "intrinsic")
    operation.numpy_version = function
    return cast(Function, operation)


@_intrinsic
def load(array: np.ndarray, row: int, column: int) -> np.ndarray:
    return array[row, column:][:LANES].copy()


@_intrinsic
def store(array: np.ndarray, row: int, column: int, lanes: np.ndarray) -> None:
    array[row, column:][:LANES] = lanes


@_intrinsic
def broadcast(value: np.generic) -> np.ndarray:
    """Put a float32 or an int32 in every lane."""
    return np.full(LANES, value)


@_intrinsic
def add(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left + right


@_intrinsic
def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left * right


@_intrinsic
def where_greater(left: np.ndarray, right: np.ndarray, then: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    return np.where(left > right, then, otherwise)


@_intrinsic
def prefetch(array: np.ndarray, index: SupportsInt) -> None:
    """Start `array.flat[index]` on its way to the cache. Nothing is read, so any index is safe."""


@_intrinsic
def count_ones(bits: SupportsInt) -> int:
    return int(bits).bit_count()


@_intrinsic
def lowest_bit(bits: int) -> int:
    """Return the position of the lowest bit that is set. There must be one."""
    return (bits & -bits).bit_length() - 1


@_intrinsic
def load_cells(array: np.ndarray, at: int) -> np.ndarray:
    """Load lanes of uint16 ("cells") from a flat array of uint16 or uint8."""
    return array[at:][:LANES].astype(np.uint16)


@_intrinsic
def store_cells(array: np.ndarray, at: int, cells: np.ndarray) -> None:
    array[at:][:LANES] = cells


@_intrinsic
def add_in_range(cells: np.ndarray, first: int, last: int, amount: int) -> np.ndarray:
    """Add `amount` to the cells whose value lies from `first` to `last`."""
    return np.where((cells >= first) & (cells <= last), cells + amount, cells)


@_intrinsic
def at_least(cells: np.ndarray, least: int) -> int:
    """Return a bit mask of the cells whose value is at least `least`."""
    return int.from_bytes(np.packbits(cells >= least, bitorder="little").tobytes(), "little")


@_intrinsic
def eight_bytes(array: np.ndarray, at: int) -> int:
    """Pack the lowest bytes of eight numbers into one int64."""
    return int(array[at:][:8].astype(np.uint8).view("<i8")[0])


@_intrinsic
def borrow(value: Item) -> Item:
    """Stop counting references to an array, or to those in a tuple. For a short text, that counting costs the most.

    Python must hold the arrays while the kernel runs, and the kernel must not return them.
    """
    return value


@_intrinsic
def box(value: object) -> SimpleNamespace:
    """Hold a `value` behind one pointer. Numba would otherwise convert each of its arrays at every call from Python."""
    return SimpleNamespace(value=value)
