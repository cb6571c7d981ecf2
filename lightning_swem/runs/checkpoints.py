"""The checkpoints from which a command resumes, if it is killed and then run again."""

import hashlib
import json
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from time import monotonic

import numpy as np

from lightning_swem import __version__
from lightning_swem.artifact.model import Artifact
from lightning_swem.core.files import OWNER_ONLY, make_private_folder, move, name_in_errors
from lightning_swem.runs.fit import Fit
from lightning_swem.runs.settings import CHECKPOINTS, DELIVERY, Settings
from lightning_swem.text.vectors import WordVectors

_WORK_PER_SAVE = 10  # a large model is saved less often, so that saving takes a tenth of the time at most


class CheckpointFile:
    """One checkpoint in the output folder, named by all that decides the run, so no other run will take it."""

    def __init__(self, fit: Fit, writer: int | str) -> None:
        """The `writer` is the number of a Trainer's ranks, or a name."""
        self._fit = fit
        self._settings = settings = fit.settings
        self._identity = [__version__, writer, _choices(settings)]  # now, before training changes the callbacks in them
        self._due = 0.0
        self.folder = Path(settings.output or "", CHECKPOINTS)
        # A search ends by the clock, so it would not resume to the same result.
        self.is_enabled = bool(settings.output) and not settings.search

    def exists(self) -> bool:
        # The name takes a pass over the data, so it waits until there is any checkpoint.
        return self.is_enabled and any(self.folder.glob("*.ckpt")) and zipfile.is_zipfile(self.path)

    @cached_property
    def path(self) -> Path:
        corpus = self._fit.corpus
        vectors = self._fit.vectors
        tokenizer = corpus.given_tokenizer
        digest = hashlib.sha256(json.dumps([*self._identity, tokenizer and tokenizer.definition]).encode())
        for name, split in sorted(corpus.splits.items()):
            digest.update(name.encode() + split.digest())
        if self._settings.from_model is not None:
            digest.update(repr(Artifact.open(self._settings.from_model).checksum).encode())
        if isinstance(vectors, WordVectors):
            digest.update(json.dumps(vectors.words).encode())
            digest.update(np.ascontiguousarray(vectors.table).data)
        return self.folder / f"{digest.hexdigest()[:24]}.ckpt"

    def start_clock(self) -> None:
        self._due = monotonic() + self._settings.checkpoint_seconds

    def is_due(self) -> bool:
        return self.is_enabled and monotonic() >= self._due

    def save(self, write: Callable[[Path], object], is_first_rank: bool = True) -> None:
        start = monotonic()
        partial = self.folder / "partial"  # a killed write must not spoil the last checkpoint
        with name_in_errors(self.folder):
            if is_first_rank:
                make_private_folder(self.folder)
            write(partial)
            if is_first_rank:
                with suppress(OSError):  # not every file system has modes
                    partial.chmod(OWNER_ONLY)
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
                move(partial, self.path)
        seconds = self._settings.checkpoint_seconds
        now = monotonic()
        self._due = now + (seconds and max(seconds, _WORK_PER_SAVE * (now - start)))


def _choices(settings: Settings) -> str:
    """Return the settings that decide what is learned, as JSON."""

    def describe(value: object) -> object:
        facts = getattr(value, "__dict__", {}).items()
        return [type(value).__name__, {name: fact for name, fact in facts if isinstance(fact, str | int | float)}]

    # A teacher acts only through the rows and vectors, which are hashed too.
    ignored = (*DELIVERY, "teacher", "teacher_url", "concurrency")
    choices = {name: value for name, value in vars(settings).items() if name not in ignored}
    choices["trainer"] = {name: value for name, value in settings.trainer.items() if name != "logger"}
    return json.dumps(choices, sort_keys=True, default=describe)
