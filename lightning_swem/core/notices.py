"""What the user is told while work goes on: guesses, rows that were mended or left out, and progress."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING

from lightning_swem.core.environment import is_first_process

if TYPE_CHECKING:
    from tqdm import tqdm

LOGGER = logging.getLogger("lightning_swem")
_ROWS_NAMED = 3
_recordings: ContextVar[tuple[list[str], ...]] = ContextVar("recordings", default=())


def notice(message: str) -> None:
    """Log one sentence, from only one process of a run."""
    for messages in _recordings.get():
        messages.append(message)
    if is_first_process():
        LOGGER.warning(message)


@contextmanager
def recorded_notices() -> Iterator[list[str]]:
    """Yield a list that collects this thread's notices, even those that are not shown."""
    messages: list[str] = []
    token = _recordings.set((*_recordings.get(), messages))
    try:
        yield messages
    finally:
        _recordings.reset(token)


@contextmanager
def without_notices() -> Iterator[None]:
    """Silence work that would only repeat what was said."""

    def silence(record: object) -> bool:
        return False

    LOGGER.addFilter(silence)
    try:
        yield
    finally:
        LOGGER.removeFilter(silence)


class _NoBar:
    """A progress bar whose methods do nothing. It spares a short command the import of tqdm."""

    n = 0

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda *arguments, **named: None


def progress(title: str | None, total: int | None = None) -> "tqdm":
    """Return a bar that counts rows. It shows only on a terminal and with a title, once the work has taken a second."""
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
        self.name = name
        self._unit = unit
        self._counts: Counter[str] = Counter()
        self._last_row: dict[str, int] = {}

    def place(self, number: int) -> str:
        return f"{self._unit} {number:,} of {self.name}"

    def add(self, number: int, fault: str) -> None:
        """Report a row. `fault` continues a sentence about it, as in "has no label, so it is left out"."""
        if number > self._last_row.get(fault, -1):
            self._last_row[fault] = number
            self._counts[fault] += 1
            if self._counts[fault] <= _ROWS_NAMED:
                notice(f"{self.place(number)} {fault}.")

    def add_once(self, number: int, fault: str) -> None:
        """Report a fault of the whole source, at the first row that shows it."""
        if fault not in self._last_row:
            self.add(number, fault)

    def sum_up(self) -> None:
        """Report the totals of the faults that had more rows than were named."""
        for fault, count in self._counts.items():
            if count > _ROWS_NAMED:
                notice(f"Each of {count:,} rows of {self.name} {fault}.")
        self._counts.clear()
