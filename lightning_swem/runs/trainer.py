"""Training one model of a run on Lightning's Trainer."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from lightning_swem.core.environment import launched_layout
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.modeling.modeling_swem import new_pretrained_model
from lightning_swem.modules.base import UNSAVED_ARGUMENTS
from lightning_swem.modules.callbacks import KeepBest, is_fitting
from lightning_swem.modules.data_module import TextDataModule
from lightning_swem.modules.distributed import all_gather
from lightning_swem.modules.encoders import MODULES
from lightning_swem.modules.matching import PairMatchingModule
from lightning_swem.runs.checkpoints import CheckpointFile
from lightning_swem.runs.fit import Fit
from lightning_swem.training.internals import trains_in_child_processes

_STEPS_BETWEEN_POLLS = 8  # with several ranks, asking the first one's clock costs a message


class TrainerFit(Fit):
    """Its module gets the settings as arguments, for loggers and checkpoints, and then trains the run's own state."""

    callbacks: Sequence[Callback] = ()  # more of them, for a study or a search

    def _train(self) -> None:
        settings = self.settings
        options = {name: value for name, value in vars(settings).items() if value is not None}
        options = {name: value for name, value in options.items() if name not in UNSAVED_ARGUMENTS}
        module_class = PairMatchingModule if self.corpus.is_paired else MODULES[settings.encoder]
        self.module = module_class.from_options(options, given={})
        self.state = self._new_state(new_pretrained_model)
        self.module.wrap(self.state)
        self.data = TextDataModule(self.corpus, batch_size=settings.batch_size, seed=settings.seed)
        best = KeepBest()
        control = _Control(self)
        with self._blaming_options():
            self.trainer = trainer = self._new_trainer([best, *self.callbacks, control])
            trainer.fit(self.module, self.data, ckpt_path=control.find_checkpoint(trainer), weights_only=True)
        if not trainer.global_step:
            raise InputError("The Trainer's options left no step to take, so there is no model to save.")
        trainer.limit_val_batches = trainer.limit_test_batches = 1.0  # what is reported covers every row
        self.plan = self.module.plan
        self.is_first_rank = trainer.is_global_zero
        self.epochs = trainer.current_epoch
        self.best_epoch = best.epoch or self.epochs

    def _score(self, split: str, recorded_as: str) -> None:
        score = self.trainer.validate if recorded_as == "validation" else self.trainer.test
        score(self.module, self.data.split_dataloader(split), verbose=False)

    def release(self) -> None:
        super().release()
        del self.module, self.trainer, self.data

    def _new_trainer(self, callbacks: list[Callback]) -> Trainer:
        arguments: dict[str, Any] = {
            **launched_layout(),
            "max_epochs": self.plan.schedule.epochs,
            "num_sanity_val_steps": 0,
            "logger": False,
            "enable_checkpointing": False,
            "enable_model_summary": False,
            "enable_progress_bar": sys.stdout.isatty(),
            **self.settings.trainer,
            "accelerator": self.settings.accelerator(),
        }
        given = arguments.pop("callbacks", None) or []
        trainer = Trainer(callbacks=callbacks + (given if isinstance(given, list) else [given]), **arguments)
        if trains_in_child_processes(trainer, arguments.get("strategy")):  # the scores would stay in its processes
            raise InputError("A run cannot spawn or fork its processes; leave out --trainer.strategy, or choose ddp.")
        return trainer

    @contextmanager
    def _blaming_options(self) -> Iterator[None]:
        """Lightning checks some options only once it has the data. An error from anywhere else keeps its traceback."""
        try:
            yield
        except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError, ArithmeticError) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if self.settings.trainer and frame.f_globals["__name__"].startswith("lightning."):
                raise InputError(f"The Trainer refused its options: {first_line(error)}.") from error
            raise


class _Control(Callback):
    """Stops the Trainer when the `Fit` says so, and saves the run's checkpoint where Lightning resumes exactly.

    From just before a validation Lightning would skip that validation, and from an epoch's end it would repeat it,
    which would change when training stops and which epoch is kept.
    """

    def __init__(self, fit: TrainerFit) -> None:
        self._fit = fit
        self._monitor = f"val_{fit.plan.schedule.metric}"
        self._batches_done = 0  # in this epoch; 0 until this process has had one

    def find_checkpoint(self, trainer: Trainer) -> str | None:
        self._file = CheckpointFile(self._fit, writer=trainer.world_size)
        return str(self._file.path) if self._file.exists() else None

    def state_dict(self) -> dict[str, list[float]]:
        return {"scores": self._fit.validation_scores}

    def load_state_dict(self, state_dict: dict[str, list[float]]) -> None:
        self._fit.validation_scores = state_dict["scores"]

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and len(set(all_gather(self._file.exists(), trainer.world_size))) > 1:
            raise InputError(
                f"Only some nodes see the checkpoint in {self._file.folder}; "
                "put --output on a disk that they share, or delete that folder to start over."
            )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._fit.resumed_step = trainer.global_step
        self._file.start_clock()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: object, batch: object, batch_idx: int
    ) -> None:
        self._batches_done = batch_idx + 1
        is_polled = trainer.world_size == 1 or batch_idx // trainer.accumulate_grad_batches % _STEPS_BETWEEN_POLLS == 0
        if is_polled and not self._is_validation_next(trainer):
            self._save_if_due(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not is_fitting(trainer):
            return
        if self._monitor in trainer.callback_metrics:
            self._fit.validation_scores.append(float(trainer.callback_metrics[self._monitor]))
        trainer.should_stop |= self._fit.should_stop(trainer.current_epoch)
        self._save_if_due(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self._fit.should_stop(trainer.current_epoch + 1)

    def _is_validation_next(self, trainer: Trainer) -> bool:
        earlier = 0 if trainer.check_val_every_n_epoch else trainer.current_epoch * trainer.num_training_batches
        interval = trainer.val_check_batch  # which is None if a clock decides
        return interval is not None and (earlier + self._batches_done) % interval == 0

    def _save_if_due(self, trainer: Trainer) -> None:
        done = self._batches_done
        # Half-accumulated gradients are not saved, and a checkpoint would forget that training is over.
        is_between_steps = 0 < done < trainer.num_training_batches and done % trainer.accumulate_grad_batches == 0
        is_over = trainer.should_stop or trainer.global_step == trainer.max_steps
        if (
            self._file.is_enabled
            and is_between_steps
            and not is_over
            and trainer.strategy.broadcast(self._file.is_due())
        ):
            self._file.save(partial(trainer.save_checkpoint, weights_only=False), trainer.is_global_zero)
