"""Changes to the whole process that last for a run: logging, garbage collection, SIGTERM, and waiting for a rank."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_SIGTERM_STATUS = 128 + signal.SIGTERM


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's notes on hardware and its tips, which are for those who write the Trainer themselves."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.INFO))  # Lightning sets its loggers' levels when it is imported
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        logging.disable(before)


@contextmanager
def few_collections() -> Iterator[None]:
    """torch's import leaves a million objects and no garbage. Searching them, meanwhile and at exit, takes a second."""
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], _OBJECTS_BETWEEN_COLLECTIONS))
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Exit by an exception, which releases the folder, and with a failure's status. A program's own handler stays."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    is_ours = is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if is_ours:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(_SIGTERM_STATUS))
    try:
        yield
    except SystemExit as stop:
        if stop.code is None:  # Lightning's status would tell a scheduler that the model is there
            sys.exit(_SIGTERM_STATUS)
        raise
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def first_process_first() -> Iterator[None]:
    """Have a node's other processes wait until its first has downloaded and cached what they all read.

    Lightning starts them only after that. torchrun starts all at once, so they wait on its store.
    """
    environment = os.environ
    if environment.get("TORCHELASTIC_USE_AGENT_STORE") != "True" or environment["LOCAL_WORLD_SIZE"] == "1":
        yield
        return
    from torch.distributed import TCPStore

    store = TCPStore(environment["MASTER_ADDR"], int(environment["MASTER_PORT"]))
    key = f"lightning-swem/read/{environment['TORCHELASTIC_RESTART_COUNT']}/{environment['GROUP_RANK']}"
    if environment["LOCAL_RANK"] != "0":
        store.wait([key], timedelta(days=1))  # if the first one fails, torchrun ends the others
    yield
    store.set(key, "done")
