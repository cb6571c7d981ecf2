"""The callbacks that a run adds to the Trainer."""

from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lightning_swem.core.errors import InputError
from lightning_swem.data.corpus import Corpus
from lightning_swem.runs.resuming import CheckpointFile
from lightning_swem.runs.settings import Settings
from lightning_swem.training.ranks import gathered

_STEPS_BETWEEN_POLLS = 8  # with several ranks, asking the first one's clock costs a message


class StopAfter(Callback):
    def __init__(self, epochs: int) -> None:
        self._epochs = epochs

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= trainer.current_epoch + 1 >= self._epochs


class Checkpoints(Callback):
    """Saves the run's `CheckpointFile`, but only where Lightning resumes exactly.

    From just before a validation it would skip that validation, and from an epoch's end it would repeat it, which would
    change when training stops and which epoch is kept.
    """

    def __init__(self, settings: Settings, corpus: Corpus, vectors: Any) -> None:
        self.resumed_step = 0
        self._file = CheckpointFile(settings, corpus, vectors)
        self._done = 0  # this epoch's batches; 0 until this process has had one

    def find(self, trainer: Trainer) -> Path | None:
        return self._file.find(writer=trainer.world_size)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.resumed_step = trainer.global_step
        self._file.start_clock()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and len(set(gathered(trainer, self.find(trainer) is None))) > 1:
            advice = "put --output on a disk that they share, or delete that folder to start over"
            raise InputError(f"Only some nodes see the checkpoint in {self._file.folder}; {advice}.")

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
        if not is_over and trainer.strategy.broadcast(self._file.is_due()):
            self._file.save(lambda path: trainer.save_checkpoint(path, weights_only=False), trainer.is_global_zero)


def _is_between_steps(trainer: Trainer, done: int) -> bool:
    """Within an epoch, and with no gradients half accumulated, since they are not saved."""
    return 0 < done < trainer.num_training_batches and done % trainer.accumulate_grad_batches == 0


def _validation_is_next(trainer: Trainer, done: int) -> bool:
    earlier = 0 if trainer.check_val_every_n_epoch else trainer.current_epoch * trainer.num_training_batches
    interval = trainer.val_check_batch  # which is None if a clock decides
    return interval is not None and (earlier + done) % interval == 0
