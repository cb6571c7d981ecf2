"""The callbacks that our modules and runs add to the stock Trainer."""

import math
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import (
    BaseFinetuning,
    EarlyStopping,
    GradientAccumulationScheduler,
    ModelPruning,
    StochasticWeightAveraging,
    Timer,
    WeightAveraging,
)
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, ParallelStrategy
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, distributed

from lightning_swem.core.errors import InputError
from lightning_swem.modules.data_module import data_of
from lightning_swem.training import devices, fused, internals
from lightning_swem.training.best import Best
from lightning_swem.training.builder import Builder
from lightning_swem.training.device_internals import sigterm_checked_only_if
from lightning_swem.training.learners import fixed_names, table_names
from lightning_swem.training.optimizer import RowOptimizer
from lightning_swem.training.ranks import attached_trainer, callbacks_of
from lightning_swem.training.steps import can_lend_threads
from lightning_swem.training.threads import lent_threads

_LIGHTNINGS_EPOCHS = 1000
_BATCHES_BETWEEN_CHECKS = 50


def of(trainer: Any) -> list[Callback]:
    """The Trainer's own list, which its type does not declare."""
    return trainer.callbacks


def attach(trainer: Trainer) -> bool:
    """Put `Binding` first. Returns whether nothing would end this `fit`, in which case the plan is to."""
    present = of(trainer)
    if not any(isinstance(callback, Binding) for callback in present):
        present.insert(0, Binding())
    limits = (trainer.max_epochs, trainer.min_epochs, trainer.min_steps, trainer.max_steps)
    has_stopper = any(isinstance(callback, EarlyStopping | Timer) for callback in present)
    if trainer.state.fn != "fit" or limits != (None, None, None, -1) or has_stopper:
        return False
    internals.set_max_epochs(trainer, _LIGHTNINGS_EPOCHS)  # until the data is read; Lightning would warn of none
    present.insert(1, KeepBest())
    return True


def settle_schedule(trainer: Trainer, builder: Builder, batch_size: int | None, sets_epochs: bool) -> None:
    """Give the Trainer the plan's epochs if it `sets_epochs`, and tell the plan what the Trainer will do."""
    batches = max(trainer.accumulate_grad_batches, 1) * (trainer.world_size if batch_size else 1)
    builder.options = replace(builder.options, batch_size=batch_size, batches_in_a_step=batches, trainer_epochs=None)
    if sets_epochs:
        internals.set_max_epochs(trainer, builder.plan(None).schedule.epochs)
    has_last_word = callbacks_of(trainer, ModelPruning | StochasticWeightAveraging | WeightAveraging)  # on the weights
    keeps_best = bool(callbacks_of(trainer, KeepBest)) and not has_last_word
    builder.options = replace(builder.options, trainer_epochs=trainer.max_epochs, keep_best=keeps_best)


def steps_of(trainer: Trainer) -> float:
    """The optimizer's in this `fit`. Lightning's own estimate overlooks accumulation that changes by the epoch."""
    steps, epochs = trainer.estimated_stepping_batches, range(trainer.max_epochs or 0)
    for scheduler in callbacks_of(trainer, GradientAccumulationScheduler):
        if epochs and (batches := trainer.num_training_batches) < math.inf:
            steps = sum(math.ceil(batches / scheduler.get_accumulate_grad_batches(epoch)) for epoch in epochs)
            steps = steps if trainer.max_steps < 0 else min(steps, trainer.max_steps)
    return steps


def wants_row_gradients(module: LightningModule) -> bool:
    """Only while our optimizer is training this very module: any other, and DDP itself, get dense gradients."""
    return (
        (trainer := attached_trainer(module)) is not None
        and trainer.training
        and trainer.lightning_module is module
        and {type(optimizer) for optimizer in trainer.optimizers} == {RowOptimizer}
        and (not isinstance(trainer.strategy, ParallelStrategy) or bool(callbacks_of(trainer, TableExchange)))
    )


class Binding(Callback):
    """Has the module take its data now. Its own `setup` is too late for callbacks that copy it, as averaging does."""

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if (data := data_of(trainer)) and hasattr(pl_module, "bind_data"):
            pl_module.bind_data(data, stage)
            if stage == "fit":
                rank_zero_info(str(pl_module.plan))


class _Undoing(Callback):
    """Whatever it changes is undone when `fit` ends, in any way."""

    def __init__(self) -> None:
        self._undo = ExitStack()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._undo.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._undo.close()


class OwnThreads(_Undoing):
    """While a model with a small head trains, the kernels have the threads and torch has one."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if wants_row_gradients(pl_module) and can_lend_threads(pl_module.model, pl_module):
            self._undo.enter_context(lent_threads())

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._undo.close()


class TableExchange(_Undoing):
    """Averages the tables' gradients over the ranks in DDP's place, so that only the touched rows travel.

    DDP must know when it wraps a module whether a gradient will be sparse, but that depends on the optimizer, which is
    made afterwards. So DDP is told to leave the tables alone, and a hook exchanges either kind of gradient.

    Whatever a host must know goes from host to host, since to read it from a device would be to wait.
    """

    @staticmethod
    def suits(trainer: Trainer) -> bool:
        is_ddp = isinstance(trainer.strategy, DDPStrategy) and not isinstance(trainer.strategy, DeepSpeedStrategy)
        has_sparse_tensors = trainer.strategy.root_device.type in ("cpu", *devices.ACCELERATORS)
        return is_ddp and has_sparse_tensors and internals.ddp_can_ignore()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self._undo.enter_context(internals.ignored_by_ddp(pl_module, [*table_names(), *fixed_names()]))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (hosts := _group_of_hosts(pl_module, self._undo)) is not None:
            self._undo.enter_context(sigterm_checked_only_if(trainer, partial(_first_had_sigterm, trainer, hosts)))
        for table in _tables_of(pl_module):
            distributed.broadcast(table.detach(), src=0)
            if table.requires_grad:
                self._undo.enter_context(table.register_hook(partial(_average_over_ranks, hosts=hosts)))


class ThawedExchange(_Undoing):
    """Averages the gradients of weights that fine-tuning unfreezes. DDP knows only those that trained at the start."""

    @staticmethod
    def suits(trainer: Trainer) -> bool:
        return isinstance(trainer.strategy, DDPStrategy) and bool(callbacks_of(trainer, BaseFinetuning))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        average = partial(_average_over_ranks, hosts=_group_of_hosts(pl_module, self._undo))
        for weight in pl_module.parameters():
            if not weight.requires_grad:  # torch takes a hook only while it does, but then keeps it
                self._undo.enter_context(weight.requires_grad_().register_hook(average))
                weight.requires_grad_(False)


def _tables_of(module: LightningModule) -> list[Tensor]:
    return [table for name, table in module.named_parameters() if name in table_names()]


def _group_of_hosts(module: LightningModule, undo: ExitStack) -> distributed.ProcessGroup | None:
    """None for the kernels, whose sparse gradients gloo itself reduces."""
    if all(map(fused.suits_kernels, _tables_of(module))):
        return None
    hosts = distributed.new_group(backend="gloo")
    undo.callback(distributed.destroy_process_group, hosts)
    return hosts


def _first_had_sigterm(trainer: Trainer, hosts: distributed.ProcessGroup) -> bool:
    distributed.broadcast(answer := torch.tensor([int(trainer.received_sigterm)]), src=0, group=hosts)
    return bool(answer)


def _average_over_ranks(gradient: Tensor, hosts: distributed.ProcessGroup | None) -> Tensor:
    if gradient.is_sparse and hosts is not None:
        return devices.mean_over_ranks(gradient, hosts)
    gradient = gradient / distributed.get_world_size()
    distributed.all_reduce(gradient)
    return gradient


class WithoutWaiting(_Undoing):
    """On an accelerator, looks for divergence only now and then, and keeps accumulation from causing a wait."""

    _losses: Tensor | None = None  # the sum of those since the last check

    @staticmethod
    def suits(trainer: Trainer) -> bool:
        return trainer.strategy.root_device.type != "cpu"

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """By now `TableExchange` has added its hooks, so these get the gradient of all ranks."""
        self._losses = None
        for table in _tables_of(pl_module):
            if table.requires_grad:
                self._undo.enter_context(table.register_hook(partial(devices.make_room, table)))

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if (loss := (outputs or {}).get("loss")) is not None:
            self._losses = loss.float() if self._losses is None else self._losses + loss
        if (batch_idx + 1) % _BATCHES_BETWEEN_CHECKS == 0:
            self._check(trainer, pl_module)

    def _check(self, trainer: Trainer, pl_module: LightningModule, checkpoint: Any = None) -> None:
        losses, self._losses = self._losses, None
        if losses is not None and not losses.isfinite():
            step = trainer.global_step
            raise InputError(f"Training diverged: the loss was {losses} by step {step}; lower the learning rate.")

    on_validation_start = on_train_epoch_end = on_save_checkpoint = _check


class AverageOnlyWeights(Callback):
    """Puts back what `WeightAveraging`, which runs before it, takes from its own early copy of the module.

    That copy lacks the calibration, and an average of our buffers would round words into their neighbours' clusters.
    """

    def __init__(self) -> None:
        self._buffers: dict[str, Tensor] = {}

    def _remember(self, trainer: Trainer, pl_module: Any) -> None:
        self._buffers = {name: buffer.clone() for name, buffer in pl_module.model.named_buffers()}

    def _put_back(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.model.load_state_dict(self._buffers, strict=False)

    on_validation_start = on_train_epoch_end = _remember
    on_validation_epoch_start = on_train_end = _put_back

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if current := checkpoint.get("current_model_state"):
            names = ["_extra_state", *(name for name, _ in pl_module.model.named_buffers("model"))]
            checkpoint["state_dict"] |= {name: current[name] for name in names if name in current}


class KeepBest(Best, Callback):
    """Ends training with the weights and calibration of the epoch that the plan's schedule finds best."""

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        schedule, epoch = pl_module.plan.schedule, trainer.current_epoch + 1
        if (score := trainer.callback_metrics.get(f"val_{schedule.metric}")) is not None:  # a subclass may log others
            is_over = trainer.is_last_batch and epoch == trainer.max_epochs
            self.consider(pl_module, pl_module.model.config, epoch, float(score), schedule.slack, is_over)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.restore(pl_module, pl_module.model.config)
