"""A teacher's outputs, cached on disk text by text, so that a killed or later run computes only the missing ones."""

import atexit
import hashlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_swem.core.cache import cache_folder
from lightning_swem.core.files import make_private_folder
from lightning_swem.core.notices import notice

_CREATE = "CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, numbers BLOB, seconds REAL, is_cut INTEGER)"
_SELECT = "SELECT numbers, seconds, is_cut FROM answers WHERE key = ?"
_INSERT = "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)"
_UNUSABLE = "The cache cannot be written, so a later run asks the teacher again; LIGHTNING_SWEM_CACHE names its folder."
_CACHE_ERRORS = (OSError, sqlite3.Error)


class Output(NamedTuple):
    """What a teacher gave for one text or pair."""

    values: np.ndarray  # (outputs,) float32, or the bytes of an answer's JSON
    seconds: float  # its share of the time that its batch took
    is_truncated: bool


def cache_key(value: object) -> bytes:
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).digest()


class OutputCache:
    """One SQLite file for each teacher. `identity` holds everything that determines the teacher's outputs."""

    def __init__(self, identity: object, dtype: type = np.float32) -> None:
        self._dtype = dtype
        self._warn_once = cache(lambda: notice(_UNUSABLE))
        try:
            self._create(cache_folder() / "teachers" / f"{cache_key(identity).hex()}.sqlite")
        except _CACHE_ERRORS:
            self._warn_once()
            # A single run needs some outputs several times, so it gets a temporary cache.
            folder = tempfile.mkdtemp(prefix="lightning-swem-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            self._create(Path(folder, "outputs.sqlite"))

    def _create(self, path: Path) -> None:
        self._path = path
        if not path.exists():  # a text can be guessed from its vector, so only the owner may read the file
            make_private_folder(path.parent)
            path.touch(0o600)
        with self._transaction() as database:
            database.execute(_CREATE)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
            yield database

    def load(self, keys: Iterable[bytes]) -> dict[bytes, Output]:
        """Return the outputs that are cached under any of these keys."""
        outputs = {}
        with suppress(*_CACHE_ERRORS), self._transaction() as database:
            for key in keys:
                for values, *details in database.execute(_SELECT, [key]):
                    outputs[key] = Output(np.frombuffer(values, self._dtype), *details)
        return outputs

    def store(self, outputs: dict[bytes, Output]) -> None:
        rows = [(key, values.tobytes(), *details) for key, (values, *details) in outputs.items()]
        try:
            with self._transaction() as database:
                database.executemany(_INSERT, rows)
        except _CACHE_ERRORS:
            self._warn_once()
