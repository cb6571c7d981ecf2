"""The checkpoints from which a command goes on, if it is killed and then run again."""

import hashlib
import json
import os
import zipfile
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer

from lightning_swem import __version__
from lightning_swem.artifact.model import Artifact
from lightning_swem.base.errors import InputError
from lightning_swem.base.files import move, naming
from lightning_swem.data.corpus import Corpus
from lightning_swem.text.vectors import WordVectors
from lightning_swem.training.ranks import gathered
from lightning_swem.training.runs.output import CHECKPOINTS
from lightning_swem.training.runs.settings import DELIVERY, Settings

_STEPS_BETWEEN_POLLS = 8  # with several ranks, asking the first one's clock costs a message
_WORK_PER_SAVE = 10  # a large model is saved less often, so that saving takes a tenth of the time at most


class Checkpoints(Callback):
    """Keeps one checkpoint in the output folder, named by all that decides the run, so no other run will take it.

    It saves only where Lightning resumes exactly. From just before a validation it would skip that validation, and from
    an epoch's end it would repeat it, which would change when training stops and which epoch is kept.
    """

    def __init__(self, settings: Settings, corpus: Corpus, vectors: Any) -> None:
        self.resumed_step = 0
        self._settings, self._corpus, self._vectors = settings, corpus, vectors
        self._folder = Path(settings.output or "", CHECKPOINTS)
        self._choices = _choices(settings)  # now, before training changes the callbacks among them
        self._world_size, self._due = 1, 0.0
        self._done = 0  # this epoch's batches; 0 until this process has had one

    def find(self, trainer: Trainer) -> Path | None:
        """The checkpoint that this very run has left, if any."""
        self._world_size = trainer.world_size
        return self._path if self._folder.is_dir() and zipfile.is_zipfile(self._path) else None

    @cached_property
    def _path(self) -> Path:
        given = self._corpus.given_tokenizer
        facts = [__version__, self._world_size, self._choices, given and given.definition]
        digest = hashlib.sha256(json.dumps(facts).encode())
        for name, split in sorted(self._corpus.splits.items()):
            digest.update(name.encode() + split.digest())
        if self._settings.from_model is not None:
            digest.update(repr(Artifact.open(self._settings.from_model).checksum).encode())
        if isinstance(self._vectors, WordVectors):
            digest.update(json.dumps(self._vectors.words).encode())
            digest.update(np.ascontiguousarray(self._vectors.table).data)
        return self._folder / f"{digest.hexdigest()[:24]}.ckpt"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.resumed_step, self._due = trainer.global_step, monotonic() + self._settings.checkpoint_seconds

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and len(set(gathered(trainer, self.find(trainer) is None))) > 1:
            advice = "put --output on a disk that they share, or delete that folder to start over"
            raise InputError(f"Only some nodes see the checkpoint in {self._folder}; {advice}.")

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._done = batch_idx + 1
        is_polled = trainer.world_size == 1 or batch_idx // trainer.accumulate_grad_batches % _STEPS_BETWEEN_POLLS == 0
        if is_polled and _is_between_steps(trainer, self._done) and not _validation_is_next(trainer, self._done):
            self._save_if_due(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and _is_between_steps(trainer, self._done):
            self._save_if_due(trainer)

    def _save_if_due(self, trainer: Trainer) -> None:
        is_over = trainer.should_stop or trainer.global_step == trainer.max_steps  # which a checkpoint would forget
        if is_over or not trainer.strategy.broadcast((start := monotonic()) >= self._due):
            return
        partial = self._folder / "partial"  # Lightning's own write is a copy, if the temporary folder is another disk's
        with naming(self._folder):
            trainer.save_checkpoint(partial, weights_only=False)
            if trainer.is_global_zero:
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


def _is_between_steps(trainer: Trainer, done: int) -> bool:
    """Within an epoch, and with no gradients half accumulated, since they are not saved."""
    return 0 < done < trainer.num_training_batches and done % trainer.accumulate_grad_batches == 0


def _validation_is_next(trainer: Trainer, done: int) -> bool:
    earlier = 0 if trainer.check_val_every_n_epoch else trainer.current_epoch * trainer.num_training_batches
    interval = trainer.val_check_batch  # which is None if a clock decides
    return interval is not None and (earlier + done) % interval == 0
