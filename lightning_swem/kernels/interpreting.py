"""Runs a kernel's source in plain Python, with the integer arithmetic that Numba would give.

NumPy's scalars keep their width, so a product of two int32 overflows, where Numba widens them first. Here they are
read as Python's ints, and wrap around only when they are stored or cast. A uint64 stays NumPy's, and wraps as it
should. So a kernel that lets an int64 overflow must mask, cast or store it before it compares or divides.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_WIDENED = frozenset((np.int8, np.int16, np.int32, np.int64, np.longlong, np.uint8, np.uint16, np.uint32))
_steps_left = 300_000  # reads, writes and NumPy calls in a process; they take about as long as importing Numba


class OutOfStepsError(BaseException):
    """The budget for interpreting is spent. It is no `Exception`, so that nothing blames a model's file for it."""


def _count_step() -> None:
    global _steps_left
    _steps_left -= 1
    if _steps_left < 0:
        raise OutOfStepsError


def _wrap_around(number: int, dtype: np.dtype) -> np.generic:
    return np.uint64(int(number) % 2**64).astype(dtype)


class _Array(np.ndarray):
    """An array whose integers are widened when they are read, and wrap around when they are stored."""

    def __getitem__(self, index: Any) -> Any:
        _count_step()
        value = super().__getitem__(index)
        return int(value) if type(value) in _WIDENED else value

    def __setitem__(self, index: Any, value: Any) -> None:
        _count_step()
        try:
            super().__setitem__(index, value)
        except OverflowError:
            super().__setitem__(index, _wrap_around(value, self.dtype))

    def __iter__(self) -> Iterator:
        return map(self.__getitem__, range(len(self)))


class _IntegerType:
    """Stands for a type such as `np.int32`, both as a cast and as a dtype."""

    def __init__(self, kind: type) -> None:
        self.dtype: np.dtype = np.dtype(kind)

    def __call__(self, number: int) -> object:
        return wrap(_wrap_around(number, self.dtype))


class _NumPy:
    """Stands for the `numpy` module inside a kernel, and wraps what its functions return."""

    def __getattr__(self, name: str) -> object:
        value = getattr(np, name)
        if isinstance(value, type):
            return _IntegerType(value) if issubclass(value, np.integer) else value
        if callable(value):
            return lambda *arguments, **keywords: wrap(value(*arguments, **keywords))
        return value


def wrap(value: Any) -> Any:
    """Convert a value to the form in which an interpreted kernel sees it."""
    if isinstance(value, np.ndarray):
        return value.view(_Array)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(wrap, value))
    if type(value) is float:
        return np.float64(value)  # Python's own would give way to a float32
    if value is np:
        return _NumPy()
    return int(value) if type(value) in _WIDENED else value


def unwrap(value: object) -> object:
    """Convert an interpreted kernel's arrays, alone or in tuples, back to plain ones."""
    if type(value) is tuple:
        return tuple(map(unwrap, value))
    return np.asarray(value) if type(value) is _Array else value


def wrap_function(function: Callable) -> Callable:
    """Make ordinary NumPy code callable from an interpreted kernel."""

    def call(*arguments: object) -> object:
        _count_step()
        return wrap(function(*map(unwrap, arguments)))

    return call
