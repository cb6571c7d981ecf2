"""What a teacher has answered, kept on disk text by text. A killed run goes on, and a later one asks only the rest."""

import atexit
import hashlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lightning_swem.core.cache import cache_folder

_TABLE = "CREATE TABLE IF NOT EXISTS answers (key BLOB PRIMARY KEY, numbers BLOB, seconds REAL, is_cut INTEGER)"
_SELECT = "SELECT numbers, seconds, is_cut FROM answers WHERE key = ?"
_UNUSABLE = (OSError, sqlite3.Error)  # a cache that cannot be used costs only time


class Answer(NamedTuple):
    numbers: np.ndarray  # (outputs,) float32
    seconds: float  # its share of its batch's
    is_cut: bool


def key_of(question: object) -> bytes:
    return hashlib.blake2b(ascii(question).encode(), digest_size=16).digest()


class AnswerCache:
    """One file for each `teacher`, which is all that decides its answers."""

    def __init__(self, teacher: object) -> None:
        try:
            self._create(cache_folder() / "teachers" / f"{key_of(teacher).hex()}.sqlite")
        except _UNUSABLE:  # a run asks for some answers several times
            atexit.register(shutil.rmtree, scratch := tempfile.mkdtemp(prefix="lightning-swem-"), ignore_errors=True)
            self._create(Path(scratch, "answers.sqlite"))

    def _create(self, path: Path) -> None:
        self._path = path
        if not path.exists():  # a text can be guessed from its vector, so only their owner may read them
            path.parent.mkdir(parents=True, exist_ok=True)
            path.parent.chmod(0o700)  # which covers the files of earlier releases
            path.touch(0o600)
        with self._opened() as file:
            file.execute(_TABLE)

    def _opened(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self._path, timeout=60))

    def found(self, keys: Iterable[bytes]) -> Iterator[tuple[bytes, Answer]]:
        with suppress(*_UNUSABLE), self._opened() as file:
            for key in keys:
                for numbers, seconds, is_cut in file.execute(_SELECT, (key,)):
                    yield key, Answer(np.frombuffer(numbers, np.float32), seconds, bool(is_cut))

    def store(self, answers: dict[bytes, Answer]) -> None:
        rows = [(key, its.numbers.tobytes(), its.seconds, its.is_cut) for key, its in answers.items()]
        with suppress(*_UNUSABLE), self._opened() as file, file:
            file.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)", rows)
