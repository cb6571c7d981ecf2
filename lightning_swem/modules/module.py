"""The base class of the public modules. It connects Lightning's training hooks to a `TrainingState`."""

import math
from dataclasses import replace
from functools import partial, wraps
from typing import Any

import lightning
import torch
from lightning.pytorch import callbacks as stock
from lightning.pytorch.utilities import rank_zero_info
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn.utils.prune import is_pruned
from torch.optim import Optimizer

from lightning_swem.core.errors import InputError
from lightning_swem.modules import callbacks
from lightning_swem.modules.data_module import TextDataModule, callbacks_of, corpus_of, data_of, running
from lightning_swem.modules.distributed import TableExchange, UnfrozenExchange, on_first_rank
from lightning_swem.modules.saving import SavingModule
from lightning_swem.modules.scoring import ScoringModule
from lightning_swem.modules.stages import Stages
from lightning_swem.training import inputs, internals
from lightning_swem.training.history import Environment
from lightning_swem.training.optimizer import clip_gradients
from lightning_swem.training.state import check_finite, make_scheduler

_LIGHTNINGS_EPOCHS = 1000


class TextModule(ScoringModule, SavingModule):
    """Takes what it lacks from the data, and trains by the plan."""

    # Taking the data.

    @lightning.LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: Any) -> None:
        """No hook runs this early: before any callback's `setup`, and before a missing `max_epochs` becomes 1000."""
        lightning.LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        self._sets_epochs = False
        if trainer is None or trainer.lightning_module is not self or data_of(trainer) is None:
            return
        if not callbacks_of(trainer, callbacks.BindData):
            trainer.callbacks.insert(0, callbacks.BindData())
        limits = (trainer.max_epochs, trainer.min_epochs, trainer.min_steps, trainer.max_steps)
        has_limit = limits != (None, None, None, -1) or callbacks_of(trainer, stock.EarlyStopping | stock.Timer)
        if trainer.state.fn == "fit" and not has_limit:  # so the plan is to end it
            self._sets_epochs = True
            internals.set_max_epochs(trainer, _LIGHTNINGS_EPOCHS)  # until the data is read; Lightning warns of none
            trainer.callbacks.insert(1, callbacks.KeepBest())

    def setup(self, stage: str) -> None:
        self._evaluators = {}  # an interrupted pass must not count towards the next
        finders = callbacks_of(self._stock_trainer, stock.BatchSizeFinder | stock.LearningRateFinder)
        self._is_tuning = stage == "fit" and bool(finders)
        data = data_of(self._stock_trainer)
        if data:
            self.bind_data(data, stage)

    def bind_data(self, data: TextDataModule, stage: str) -> None:
        """Take from the data what we lack, and have it use our ids and labels: others would be misread unnoticed."""
        builder = self._builder
        corpus = data.read_for(builder.data_config(), labels_unlabeled=not builder.reads_unlabeled)
        if corpus.is_paired and not self.is_paired:
            raise InputError(
                f"The data has pairs of texts, which {type(self).__name__} cannot read; use PairMatchingModule."
            )
        if self.is_paired and not corpus.is_paired:
            raise InputError(
                "The data has no pairs; name the column of the second texts with --text-pair (text_pair=)."
            )
        if stage == "fit":
            builder.prepare_training(corpus, partial(on_first_rank, self.trainer))
            self.model = builder.model
            self._follow_trainer(data.batch_size)
        else:
            builder.prepare_scoring(corpus, needs_labels=stage != "predict")
        if self.model and self.model.config.shortlist and self._needs_all_logits:
            raise InputError(
                "This model scores only a shortlist of labels, so it takes no metrics, and no own forward."
            )
        data.serve(self.tokenizer, self.labels, self.plan.schedule, self.is_embedder)

    def _follow_trainer(self, batch_size: int | None) -> None:
        """Give the Trainer the plan's epochs if it has no limit, and note where it overrules the plan."""
        trainer = self.trainer
        if self._sets_epochs:
            internals.set_max_epochs(trainer, self._builder.plan.schedule.epochs)
        changes: dict[str, object] = {"epochs": trainer.max_epochs, "batch_size": batch_size}
        self._schedule_changes = {name: value for name, value in changes.items() if value is not None}
        sets_last_weights = callbacks_of(
            trainer, stock.ModelPruning | stock.StochasticWeightAveraging | stock.WeightAveraging
        )
        if sets_last_weights or not callbacks_of(trainer, callbacks.KeepBest):
            self._schedule_changes.update(metric=None, slack=0.0)
        self._batches_in_a_step = max(trainer.accumulate_grad_batches, 1) * (trainer.world_size if batch_size else 1)

    def on_fit_start(self) -> None:
        _ = self.training_state.model  # by now the data or a checkpoint has brought the sizes, or this names the lack
        if not self._is_tuning:
            return
        # The finders have just run, on an optimizer for the earlier learning rate and number of steps.
        self._is_tuning = False
        data = data_of(self.trainer)
        if data:
            self._follow_trainer(data.batch_size)
            rank_zero_info(str(self.plan))
        if self._has_our_optimizer():
            self.trainer.strategy.setup_optimizers(self.trainer)

    # Training.

    def configure_callbacks(self) -> list[lightning.Callback]:
        trainer = self.trainer
        if trainer.state.fn != "fit":
            return []
        added: list[lightning.Callback] = [] if self._has_own_forward else [callbacks.LendThreads()]
        added += [kind() for kind in (TableExchange, UnfrozenExchange, callbacks.WithoutWaiting) if kind.suits(trainer)]
        if self._builder.has_codebook:
            added.append(Stages())
        if callbacks_of(trainer, stock.WeightAveraging):
            added.append(callbacks.AverageOnlyWeights())
        return added

    def configure_optimizers(self) -> OptimizerLRScheduler:
        if any(parameter.dtype == torch.float16 for parameter in self.parameters()):
            raise InputError("The optimizer's sums underflow in float16 weights; use precision 16-mixed or bf16-true.")
        trainer = running(self._stock_trainer)
        learning = replace(self.plan.learning, learning_rate=self.learning_rate)
        adds_frozen_later = callbacks_of(trainer, stock.BaseFinetuning)  # at learning rates of its own
        parameters = [weight for weight in self.parameters() if weight.requires_grad or not adds_frozen_later]
        optimizer = self.training_state.make_optimizer(parameters, learning, corpus_of(trainer))
        if trainer is None:  # as under Fabric, which calls no `on_train_start`
            self.training_state.weigh_classes(None)
            return optimizer
        scheduler = make_scheduler(optimizer, learning, partial(_count_steps, trainer))
        if scheduler is None:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if gradient_clip_val and self.wants_sparse_gradients():
            clip_gradients(self.parameters(), gradient_clip_val, gradient_clip_algorithm == "value")
        else:
            super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def on_train_start(self) -> None:
        trainer = self.trainer
        environment = Environment(
            data_name=getattr(trainer.train_dataloader, "data_name", None),
            is_resumed=bool(trainer.ckpt_path),
            has_our_optimizer=self._has_our_optimizer(),
            device=trainer.strategy.root_device,
            world_size=trainer.world_size,
            nodes=trainer.num_nodes,
            precision=trainer.precision,  # on a CPU, Lightning turns 16-mixed into bf16-mixed
        )
        self.training_state.start(self.plan, corpus_of(trainer), environment)
        if trainer.ckpt_path and len(self._random_states) == trainer.world_size:
            states = self._random_states[self.global_rank]
            torch.set_rng_state(states["cpu"].cpu())
            if self.device.type == "cuda" and "cuda" in states:
                torch.cuda.set_rng_state(states["cuda"].cpu(), self.device)
        self._random_states = []
        if self._builder.has_codebook and not callbacks_of(trainer, Stages):  # the Tuner removes all callbacks
            Stages().run_at_once(trainer, self)

    @wraps(lightning.LightningModule.transfer_batch_to_device)  # or Lightning warns of it beside any data module
    def transfer_batch_to_device(self, batch: object, device: torch.device, dataloader_idx: int) -> object:
        if self.training:
            batch = inputs.to_device(batch, device)
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def training_step(self, batch: object, batch_idx: int) -> Tensor:
        if self._has_own_forward:
            return self._finish_step(self.training_state.step(batch, False, forward=self), batch)
        self._ready_encoder()
        batch = inputs.on_host(batch)
        return self._finish_step(self.training_state.step(batch, self._prepare_tables()), batch)

    @torch.compiler.disable  # which cannot follow `log`
    def _finish_step(self, loss: Tensor, batch: object) -> Tensor:
        """Check and log the loss, and weigh it by this rank's share of the batch."""
        trainer = self._stock_trainer
        if not self._is_tuning and not callbacks_of(trainer, callbacks.WithoutWaiting):  # the rate finder diverges
            check_finite(loss, getattr(trainer, "global_step", 0))
        # Logging costs a tenth of a step, so it is done only when the logger would take the value, or an epoch ends.
        interval = getattr(trainer, "log_every_n_steps", 0)
        if interval and ((self.global_step + 1) % interval == 0 or self.trainer.is_last_batch):
            # Left on a device, it would be fetched for the progress bar at every later step.
            self.log("train_loss", loss.cpu(), prog_bar=True, batch_size=1)
        share = inputs.column(batch, "loss_weight")
        return loss if share is None else loss * share

    def on_train_epoch_end(self) -> None:
        self.training_state.history.record_progress(self.current_epoch + 1)
        if is_pruned(self):  # perhaps since it was scored, and in other weights than the checksum covers
            self.training_state.history.evaluations.clear()

    def on_train_end(self) -> None:
        self.training_state.history.record_progress(self.current_epoch, is_over=True)


def _count_steps(trainer: lightning.Trainer) -> float:
    """Count the optimizer's steps in this `fit`. Lightning's estimate overlooks accumulation that changes by epoch."""
    steps = trainer.estimated_stepping_batches
    batches = trainer.num_training_batches
    epochs = range(trainer.max_epochs or 0)
    for scheduler in callbacks_of(trainer, stock.GradientAccumulationScheduler):
        if epochs and batches < math.inf:
            steps = sum(math.ceil(batches / scheduler.get_accumulate_grad_batches(epoch)) for epoch in epochs)
    return steps if trainer.max_steps < 0 else min(steps, trainer.max_steps)
