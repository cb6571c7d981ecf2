"""Lightning's notes on hardware and its tips are for those who write the Trainer themselves."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_lightning() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(max(before, logging.INFO))  # Lightning sets its loggers' levels when it is imported
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            yield
    finally:
        logging.disable(before)
