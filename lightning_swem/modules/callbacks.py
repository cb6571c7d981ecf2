"""The callbacks that our modules add to the stock Trainer, and `PushToHub`."""

# Only our modules get these callbacks, so their hooks take a narrower type than Lightning's.
# mypy: disable-error-code="override, assignment"

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from lightning_swem.artifact.hub import Destination
from lightning_swem.artifact.saving import check_destination
from lightning_swem.core.errors import InputError
from lightning_swem.modules.data_module import data_of
from lightning_swem.modules.distributed import ScopedCallback, on_first_rank, tables_of
from lightning_swem.training import devices
from lightning_swem.training.evaluation import BestEpoch
from lightning_swem.training.state import check_finite
from lightning_swem.training.threads import lend_threads

if TYPE_CHECKING:
    from lightning_swem.modules.module import TextModule

_BATCHES_BETWEEN_CHECKS = 50


class BindData(Callback):
    """Has the module take its data now. Its own `setup` is too late for callbacks that copy it, as averaging does."""

    def setup(self, trainer: Trainer, pl_module: "TextModule", stage: str) -> None:
        data = data_of(trainer)
        if data and hasattr(pl_module, "bind_data"):
            pl_module.bind_data(data, stage)
            if stage == "fit":
                rank_zero_info(str(pl_module.plan))


class KeepBest(BestEpoch, Callback):
    """Ends training with the weights and calibration of the epoch that the plan's metric finds best."""

    def on_validation_end(self, trainer: Trainer, pl_module: "TextModule") -> None:
        schedule = pl_module.plan.schedule
        score = trainer.callback_metrics.get(f"val_{schedule.metric}")  # a subclass may log others
        if score is not None and is_fitting(trainer):
            epoch = trainer.current_epoch + 1
            is_last = trainer.is_last_batch and epoch == trainer.max_epochs
            self.update(pl_module, pl_module.model.config, epoch, float(score), schedule.slack, is_last)

    def on_train_end(self, trainer: Trainer, pl_module: "TextModule") -> None:
        self.restore(pl_module, pl_module.model.config)


class LendThreads(ScopedCallback):
    """While a model with a small head trains, the kernels have the threads and torch has one."""

    def on_train_start(self, trainer: Trainer, pl_module: "TextModule") -> None:
        if pl_module.wants_sparse_gradients() and pl_module.training_state.can_lend_threads(pl_module):
            self._stack.enter_context(lend_threads())

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stack.close()


class WithoutWaiting(ScopedCallback):
    """On an accelerator, looks for divergence only now and then, and keeps accumulation from causing a wait."""

    _losses: Tensor | None = None  # their sum since the last check

    @staticmethod
    def suits(trainer: Trainer) -> bool:
        return trainer.strategy.root_device.type != "cpu"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """By now `TableExchange` has added its hooks, so these get the gradient of all ranks."""
        self._losses = None
        for table in tables_of(pl_module):
            if table.requires_grad:
                self._stack.enter_context(table.register_hook(partial(devices.make_room, table)))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: object, batch_idx: int
    ) -> None:
        loss = (outputs or {}).get("loss")
        if loss is not None:
            self._losses = loss.float() if self._losses is None else self._losses + loss
        if (batch_idx + 1) % _BATCHES_BETWEEN_CHECKS == 0:
            self._check(trainer, pl_module)

    def _check(self, trainer: Trainer, pl_module: LightningModule, checkpoint: object = None) -> None:
        losses = self._losses
        self._losses = None
        if losses is not None:
            check_finite(losses, trainer.global_step)

    on_validation_start = on_train_epoch_end = on_save_checkpoint = _check


class AverageOnlyWeights(Callback):
    """Puts back what `WeightAveraging`, which runs before it, takes from its own early copy of the module.

    That copy lacks the calibration, and an average of our buffers would round words into their neighbours' clusters.
    """

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}

    def _remember(self, trainer: Trainer, pl_module: "TextModule") -> None:
        self._buffers = {name: buffer.clone() for name, buffer in pl_module.model.named_buffers()}

    def _put_back(self, trainer: Trainer, pl_module: "TextModule") -> None:
        pl_module.model.load_state_dict(self._buffers, strict=False)

    on_validation_start = on_train_epoch_end = _remember
    on_validation_epoch_start = on_train_end = _put_back

    def on_save_checkpoint(self, trainer: Trainer, pl_module: "TextModule", checkpoint: dict[str, Any]) -> None:
        current = checkpoint.get("current_model_state")
        if current:
            names = ["_extra_state", *(name for name, _ in pl_module.model.named_buffers("model"))]
            checkpoint["state_dict"] |= {name: current[name] for name in names if name in current}


class PushToHub(Callback):
    """Checks before `fit` that it may write to the repository, and afterwards pushes the module's final weights.

    The token comes from `HF_TOKEN` or `hf auth login`. It is no argument, because LightningCLI saves those.

    Args:
        repo_id: The repository, which is created if need be.
        folder: Where to save the model too.
        private: A new repository is private, unless this is False. True refuses one that exists and is public.
        revision: The branch, which is created if need be.

    Attributes:
        url: The commit's, on the first rank, once it is made.
    """

    def __init__(
        self,
        repo_id: str,
        *,
        folder: str | os.PathLike[str] | None = None,
        private: bool | None = None,
        revision: str | None = None,
    ) -> None:
        self.url: str | None = None
        self._destination = Destination(repo_id, private, revision)
        self._folder = None if folder is None else Path(folder)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not hasattr(pl_module, "bind_data"):
            name = type(pl_module).__name__
            raise InputError(f"PushToHub cannot push a {name}; call push_to_hub on the module of ours that it holds.")
        if stage == "fit" and not getattr(trainer, "fast_dev_run", False):
            on_first_rank(trainer, self._check)

    def _check(self) -> None:
        if self._folder is not None:
            check_destination(self._folder)
        self._destination.check()

    def on_fit_end(self, trainer: Trainer, pl_module: "TextModule") -> None:
        if not trainer.is_global_zero or getattr(trainer, "fast_dev_run", False):
            return
        target = self._destination
        if self._folder is None:
            self.url = pl_module.push_to_hub(target.repo_id, private=target.private, revision=target.revision)
        else:
            pl_module.save_pretrained(self._folder)
            self.url = target.upload(self._folder).url


def is_fitting(trainer: Trainer) -> bool:
    """Whether the Trainer is within `fit`, and past its sanity check."""
    return trainer.state.fn == "fit" and not trainer.sanity_checking
