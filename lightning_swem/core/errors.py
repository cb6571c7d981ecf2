"""The error that bad input raises, and helpers for reporting other errors."""

import errno
import re
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

# The wording of torch on a CPU and a GPU, of C++, of Python's threads and of the dynamic loader.
_NO_MEMORY = (
    "can't allocate memory|not enough memory|out of memory|bad_alloc|can't start new thread|failed to map segment"
)


class InputError(ValueError):
    """Something that the user can mend. The message is one sentence, which the commands print without a traceback."""


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message, on one line however long or odd they are."""
    quoted = [text if len(text) <= 60 else f"{text[:57]}..." for text in map(repr, islice(values, most + 1))]
    if len(quoted) > most:
        quoted[most] = "..."
    return ", ".join(quoted)


def first_line(error: BaseException) -> str:
    """Return the gist of a library's error, to go inside one of our sentences."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


def _error_chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and then those that led to it. Libraries often wrap the one that matters."""
    while error is not None:
        yield error
        error = error.__context__


def is_lack_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(cause, MemoryError)
        or getattr(cause, "errno", None) == errno.ENOMEM
        or (isinstance(cause, RuntimeError | ImportError | OSError) and re.search(_NO_MEMORY, str(cause)))
        for cause in _error_chain(error)
    )


@contextmanager
def interruptible() -> Iterator[None]:
    """Make Ctrl-C leave the block as a KeyboardInterrupt, with the signal's handler restored.

    Lightning turns it into a SystemExit and may then ignore the next one. Numba turns it into a SystemError.
    """
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except (SystemExit, SystemError) as error:
        for cause in _error_chain(error):
            if isinstance(cause, KeyboardInterrupt):
                if handler is not None and threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGINT, handler)
                raise cause from None
        raise
