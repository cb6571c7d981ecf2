"""Running a kernel's source in plain Python, with the whole numbers that Numba would give.

NumPy's scalars keep their width, so a product of two int32 overflows, where Numba widens them first. Here they are
read as Python's ints, and wrap around only when they are stored or cast. A uint64 stays NumPy's, and wraps as it
should. So a kernel that lets an int64 overflow must mask, cast or store it before it compares or divides.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_WIDENED = frozenset((np.int8, np.int16, np.int32, np.int64, np.longlong, np.uint8, np.uint16, np.uint32))
_steps_left = 300_000  # reads, writes and calls of twins in a process; they take about as long as loading Numba


class OutOfStepsError(BaseException):
    """No Exception, so that nothing takes it for a fault of a model's file."""


def _step() -> None:
    global _steps_left
    _steps_left -= 1
    if _steps_left < 0:
        raise OutOfStepsError


def _wrapped(number: Any, kind: Any) -> Any:
    return np.uint64(int(number) % 2**64).astype(kind)


class _Array(np.ndarray):
    def __getitem__(self, place: Any) -> Any:
        _step()
        value = super().__getitem__(place)
        return int(value) if type(value) in _WIDENED else value

    def __setitem__(self, place: Any, value: Any) -> None:
        _step()
        try:
            super().__setitem__(place, value)
        except OverflowError:
            super().__setitem__(place, _wrapped(value, self.dtype))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


class _Cast:
    """Stands for a type of whole number, such as `np.int32`."""

    def __init__(self, kind: type) -> None:
        self.dtype: np.dtype = np.dtype(kind)

    def __call__(self, number: Any) -> Any:
        return seen(_wrapped(number, self.dtype))


class _NumPy:
    def __getattr__(self, name: str) -> Any:
        value = getattr(np, name)
        if isinstance(value, type):
            return _Cast(value) if issubclass(value, np.integer) else value
        return (lambda *arguments, **named: seen(value(*arguments, **named))) if callable(value) else value


def seen(value: Any) -> Any:
    """As a kernel is to see it."""
    if isinstance(value, np.ndarray):
        return value.view(_Array)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(seen, value))
    if type(value) is float:
        return np.float64(value)  # Python's own would give way to a float32
    return _NumPy() if value is np else int(value) if type(value) in _WIDENED else value


def _plain(value: Any) -> Any:
    return np.asarray(value) if type(value) is _Array else tuple(map(_plain, value)) if type(value) is tuple else value


def call(function: Callable[..., Any], arguments: tuple, named: dict[str, Any]) -> Any:
    """A kernel, from ordinary code."""
    return _plain(function(*seen(arguments), **{name: seen(value) for name, value in named.items()}))


def on_plain_arrays(twin: Callable[..., Any]) -> Callable[..., Any]:
    """Ordinary code, for a kernel to call."""

    def called(*arguments: Any, **named: Any) -> Any:
        _step()
        return seen(twin(*_plain(arguments), **{name: _plain(value) for name, value in named.items()}))

    return called
