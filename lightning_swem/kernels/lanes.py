"""What Numba lacks: vectors that stay in registers across a loop, prefetching, and bit counts.

These definitions serve a `small_job`. A compiled kernel gets those of the same names in `intrinsics.py`.
Arrays must be C-contiguous.
"""

from typing import Any, cast

import numpy as np

from lightning_swem.kernels.runtime import Function, Kernel, twin_of
from lightning_swem.kernels.widths import LANES


def _operation(function: Function) -> Function:
    twin_of(operation := Kernel(function, "operation"))(function)
    return cast(Function, operation)


@_operation
def load(array: np.ndarray, row: Any, column: Any) -> Any:
    return array[row, column:][:LANES].copy()


@_operation
def store(array: np.ndarray, row: Any, column: Any, lanes: Any) -> None:
    array[row, column:][:LANES] = lanes


@_operation
def filled(value: Any) -> Any:
    """This float32 or int32 in every lane."""
    return np.full(LANES, value)


@_operation
def plus(one: Any, other: Any) -> Any:
    return one + other


@_operation
def times(one: Any, other: Any) -> Any:
    return one * other


@_operation
def if_greater(one: Any, other: Any, then: Any, otherwise: Any) -> Any:
    return np.where(one > other, then, otherwise)


@_operation
def prefetch(array: np.ndarray, place: Any) -> Any:
    """Start `array.flat[place]` on its way to the cache. It reads nothing, so any place is safe."""


@_operation
def count_ones(bits: Any) -> int:
    return int(bits).bit_count()


@_operation
def lowest_bit(bits: int) -> int:
    """The place of the lowest that is set. One must be."""
    return (bits & -bits).bit_length() - 1


@_operation
def load_cells(array: np.ndarray, at: Any) -> Any:
    """Lanes of uint16, from a flat array of those or of uint8."""
    return array[at:][:LANES].astype(np.uint16)


@_operation
def store_cells(array: np.ndarray, at: Any, cells: Any) -> None:
    array[at:][:LANES] = cells


@_operation
def raised(cells: Any, first: int, last: int, amount: int) -> Any:
    """With `amount` added to those from `first` to `last`."""
    return np.where((cells >= first) & (cells <= last), cells + amount, cells)


@_operation
def at_least(cells: Any, least: int) -> int:
    """A bit for each lane."""
    return int.from_bytes(np.packbits(cells >= least, bitorder="little").tobytes(), "little")


@_operation
def eight_bytes(array: np.ndarray, at: Any) -> int:
    """The lowest bytes of eight numbers, as one int64."""
    return int(array[at:][:8].astype(np.uint8).view("<i8")[0])


@_operation
def borrowed(value: Any) -> Any:
    """An array, or a tuple with arrays, whose references are no longer counted. For a short text, that costs the most.

    Python must hold them while the kernel runs, and the kernel must not return them.
    """
    return value
