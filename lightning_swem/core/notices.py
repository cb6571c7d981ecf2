"""What the user is told while work goes on: guesses, rows that were not taken as they stand, and progress."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from lightning_swem.core.launch import is_first_process

LOGGER = logging.getLogger("lightning_swem")
_ROWS_NAMED = 3
_recordings: ContextVar[tuple[list[str], ...]] = ContextVar("recordings", default=())


def notice(message: str) -> None:
    """One sentence for standard error, from one process of a run."""
    for messages in _recordings.get():
        messages.append(message)
    if is_first_process():
        LOGGER.warning(message)


@contextmanager
def recorded_notices() -> Iterator[list[str]]:
    """Gives a list of all this thread's, even those that nobody is shown."""
    token = _recordings.set((*_recordings.get(), messages := list[str]()))
    try:
        yield messages
    finally:
        _recordings.reset(token)


@contextmanager
def without_notices() -> Iterator[None]:
    """For work that would only repeat what was said."""

    def refuse(record: logging.LogRecord) -> bool:
        return False

    LOGGER.addFilter(refuse)
    try:
        yield
    finally:
        LOGGER.removeFilter(refuse)


class _NoBar:
    """It spares a short command the import of tqdm. Each method does nothing."""

    n = 0

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments, **named: None


def progress(title: str | None, total: int | None = None) -> Any:
    """A bar that counts rows. It shows only on a terminal and with a title, once the work has taken a second."""
    if not (title and is_first_process() and sys.stderr and sys.stderr.isatty()):
        return nullcontext(_NoBar())
    from tqdm import tqdm

    return tqdm(desc=title, total=total, unit=" rows", unit_scale=True, delay=1, leave=False)


class RowNotices:
    """Names the first few rows that have each fault, and counts the rest. A row that is read again counts once.

    Args:
        name: What to call the source.
        unit: What a row's number counts.
    """

    def __init__(self, name: str, unit: str = "Line") -> None:
        self.name, self._unit = name, unit
        self._counts: Counter[str] = Counter()
        self._last: dict[str, int] = {}

    def place(self, number: int) -> str:
        return f"{self._unit} {number:,} of {self.name}"

    def add(self, number: int, fault: str) -> None:
        """`fault` continues a sentence about the row: "has no label, so it is left out"."""
        if number > self._last.get(fault, -1):
            self._last[fault] = number
            self._counts[fault] += 1
            if self._counts[fault] <= _ROWS_NAMED:
                notice(f"{self.place(number)} {fault}.")

    def add_once(self, number: int, fault: str) -> None:
        """For what holds of the whole source, and shows first at this row."""
        if fault not in self._last:
            self._last[fault] = number
            notice(f"{self.place(number)} {fault}.")

    def sum_up(self) -> None:
        for fault, count in self._counts.items():
            if count > _ROWS_NAMED:
                notice(f"Each of {count:,} rows of {self.name} {fault}.")
        self._counts.clear()
