"""The checkpoints from which a command goes on, if it is killed and then run again."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from lightning_swem import __version__
from lightning_swem.artifact.model import Artifact
from lightning_swem.core.files import OWNER_ONLY, make_private_folder, move, naming
from lightning_swem.data.corpus import Corpus
from lightning_swem.runs.output import CHECKPOINTS
from lightning_swem.runs.settings import DELIVERY, Settings
from lightning_swem.text.vectors import WordVectors

_WORK_PER_SAVE = 10  # a large model is saved less often, so that saving takes a tenth of the time at most


class CheckpointFile:
    """One checkpoint in the output folder, named by all that decides the run, so no other run will take it."""

    def __init__(self, settings: Settings, corpus: Corpus, vectors: Any) -> None:
        self._settings, self._corpus, self._vectors = settings, corpus, vectors
        self.folder = Path(settings.output or "", CHECKPOINTS)
        self._choices = _choices(settings)  # now, before training changes the callbacks among them
        self._writer: int | str = 1
        self._due = 0.0

    def find(self, writer: int | str) -> Path | None:
        """The checkpoint that this very run has left, if any. Its `writer` is so many ranks of a Trainer, or a name."""
        self._writer = writer
        return self._path if self.folder.is_dir() and zipfile.is_zipfile(self._path) else None

    @cached_property
    def _path(self) -> Path:
        given = self._corpus.given_tokenizer
        facts = [__version__, self._writer, self._choices, given and given.definition]
        digest = hashlib.sha256(json.dumps(facts).encode())
        for name, split in sorted(self._corpus.splits.items()):
            digest.update(name.encode() + split.digest())
        if self._settings.from_model is not None:
            digest.update(repr(Artifact.open(self._settings.from_model).checksum).encode())
        if isinstance(self._vectors, WordVectors):
            digest.update(json.dumps(self._vectors.words).encode())
            digest.update(np.ascontiguousarray(self._vectors.table).data)
        return self.folder / f"{digest.hexdigest()[:24]}.ckpt"

    def start_clock(self) -> None:
        self._due = monotonic() + self._settings.checkpoint_seconds

    def is_due(self) -> bool:
        return monotonic() >= self._due

    def save(self, write: Callable[[Path], object], is_first_rank: bool = True) -> None:
        start, partial = monotonic(), self.folder / "partial"  # a killed write must not spoil the last checkpoint
        with naming(self.folder):
            if is_first_rank:
                make_private_folder(self.folder)
            write(partial)
            if is_first_rank:
                with suppress(OSError):  # not every file system has modes
                    partial.chmod(OWNER_ONLY)
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
                move(partial, self._path)
        seconds, now = self._settings.checkpoint_seconds, monotonic()
        self._due = now + (seconds and max(seconds, _WORK_PER_SAVE * (now - start)))


def _choices(settings: Settings) -> str:
    def described(value: Any) -> Any:
        facts = getattr(value, "__dict__", {}).items()
        return [type(value).__name__, {name: fact for name, fact in facts if isinstance(fact, str | int | float)}]

    choices = {name: value for name, value in vars(settings).items() if name not in DELIVERY}
    choices["trainer"] = {name: value for name, value in settings.trainer.items() if name != "logger"}
    return json.dumps(choices, sort_keys=True, default=described)
