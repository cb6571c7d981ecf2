"""Ctrl-C and lack of memory, which libraries hand on inside errors of their own."""

import errno
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# As torch on a CPU and a GPU, C++, Python's threads and the loader of libraries put it.
_NO_MEMORY = re.compile(
    "can't allocate memory|not enough memory|out of memory|bad_alloc|can't start new thread|failed to map segment"
)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


def is_lack_of_memory(error: BaseException) -> bool:
    return any(
        isinstance(its, MemoryError)
        or (isinstance(its, OSError) and its.errno == errno.ENOMEM)
        or (isinstance(its, RuntimeError | ImportError | OSError) and _NO_MEMORY.search(str(its)))
        for its in _chain(error)
    )


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C leaves this as a KeyboardInterrupt. Lightning makes `sys.exit(1)` of it, and may then ignore the next."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except (SystemExit, SystemError) as error:  # the second is Numba's
        if not (interrupt := next((its for its in _chain(error) if isinstance(its, KeyboardInterrupt)), None)):
            raise
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
        raise interrupt from None
