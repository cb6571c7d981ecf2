"""The base class of the public modules. It connects Lightning's hooks to a `TrainingState`."""

import inspect
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, Self

import lightning
import numpy as np
import torch
from lightning.pytorch import callbacks as stock
from lightning.pytorch.strategies import ParallelStrategy
from lightning.pytorch.utilities import rank_zero_info
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn.utils.prune import is_pruned
from torch.optim import Optimizer
from torchmetrics import Metric

from lightning_swem.artifact.hub import Destination
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import RunReport
from lightning_swem.artifact.saving import write_model
from lightning_swem.config.options import Options, warm_start_options
from lightning_swem.config.plan import Plan
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.options import ENCODER_OPTIONS, check_options, plain
from lightning_swem.modeling.model_config import Shape
from lightning_swem.modeling.modeling_swem import new_pretrained_model
from lightning_swem.modeling.networks import Encoder
from lightning_swem.modeling.pooling import is_recording
from lightning_swem.modules import callbacks
from lightning_swem.modules.data_module import TextDataModule, callbacks_of, corpus_of, data_of, running
from lightning_swem.modules.distributed import TableExchange, UnfrozenExchange, all_gather, on_first_rank
from lightning_swem.modules.metrics import ModuleEvaluator
from lightning_swem.modules.stages import Stages
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import fused, inputs, internals, pruning, publishing
from lightning_swem.training.builder import DROPOUTS, Builder
from lightning_swem.training.history import Environment, weights_checksum
from lightning_swem.training.optimizer import RowOptimizer, clip_gradients
from lightning_swem.training.state import TrainingState, check_finite, make_scheduler
from lightning_swem.training.warm_start import WarmStartBuilder

# A checkpoint holds the tokenizer, table and codebook themselves, so that it opens where their sources are gone.
UNSAVED_ARGUMENTS = ("tokenizer", "vectors", "codebook", "metrics")
_BUILDER_ARGUMENTS = ("tokenizer", "vectors", "vocab_size", "labels", "num_labels")
_HISTORY_KEY = "lightning_swem_notes"  # these two are a checkpoint's
_RANDOM_STATES_KEY = "lightning_swem_random_states"
_LIGHTNINGS_EPOCHS = 1000
_NEEDLESS_FOR_ONNX = ("dynamo", "dynamic_axes", "dynamic_shapes", "export_params", "verbose")


class TextModule(lightning.LightningModule):
    """Takes padded `input_ids` and `attention_mask` (texts, length), or flat `input_ids` with `offsets`.

    Attributes:
        model: The `PreTrainedModel`. It is None until the vocabulary is known.
    """

    is_paired = False
    model: Any

    def __init__(self, encoder: str, arguments: Mapping[str, Any], base: Encoder | None = None) -> None:
        """Take the `arguments` of an encoder's module, and any `base` encoder whose weights to start from."""
        super().__init__()
        given = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        check_options(given | {"encoder": encoder})
        self._user_metrics = _checked_metrics(given.pop("metrics") or {})
        self._task_metrics = nn.ModuleDict()  # by dataloader
        self._arguments = {name: plain(value) for name, value in given.items() if name not in UNSAVED_ARGUMENTS}
        sources = {name: given.pop(name) for name in _BUILDER_ARGUMENTS}
        # The user's Trainer runs once, so there is no refit.
        options = Options(encoder=encoder, refit=False, needs_all_logits=self._needs_all_logits, **plain(given))
        builder = Builder(options, new_pretrained_model, **sources)
        builder.build_without_data(base)
        self.wrap(TrainingState(builder))
        self._evaluators: dict[int, ModuleEvaluator] = {}  # by dataloader, during a pass
        self._scored_checksum = 0  # of the weights when that pass began; by its end, averaging may have swapped them
        self._random_states: list[dict[str, Tensor]] = []  # each rank's, from a checkpoint
        self._sets_epochs = False
        self._is_tuning = False

    def wrap(self, state: TrainingState) -> None:
        """Train this state, in place of the one that the arguments made."""
        self.training_state = state
        self.model = state.builder.model
        self.learning_rate = state.builder.plan.learning.learning_rate  # Lightning's Tuner sets this
        self._schedule_changes: dict[str, object] = {}  # where the Trainer overrules the plan
        self._batches_in_a_step = 1

    def __getattr__(self, name: str) -> Any:
        if name == "backbone" and name not in self._modules:  # for `BackboneFinetuning`; a subclass may have its own
            return getattr(self.model, "base_model", None)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("model", "tokenizer", "labels"):
            setattr(self._builder, name, value)
        if name not in ("tokenizer", "labels"):
            super().__setattr__(name, value)

    @property
    def _builder(self) -> Builder:
        return self.training_state.builder

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self._builder.tokenizer

    @property
    def labels(self) -> list[Label] | None:
        """The classes, in the order of the logits."""
        return self._builder.labels

    @property
    def is_embedder(self) -> bool:
        return self._builder.is_embedder

    @property
    def feature_dim(self) -> int:
        """The dimensions of a text's vector."""
        return self.training_state.encoder.config.pooled_dim

    @property
    def plan(self) -> Plan:
        """Every choice of its training, as far as it has seen the data. Print it."""
        plan = self._builder.plan.with_schedule(**self._schedule_changes)
        rows = plan.schedule.batch_size * self._batches_in_a_step
        return replace(plan, learning=replace(plan.learning, rows_in_a_step=rows))

    @property
    def _stock_trainer(self) -> lightning.Trainer | None:
        """The attached Trainer, if any. Fabric attaches a stand-in."""
        try:
            trainer = self.trainer
        except RuntimeError:  # which is how Lightning says that there is none
            return None
        return trainer if isinstance(trainer, lightning.Trainer) else None

    @property
    def _world_size(self) -> int:
        return getattr(self._stock_trainer, "world_size", 1)

    @property
    def _has_own_forward(self) -> bool:
        return not type(self).forward.__module__.startswith("lightning_swem.")

    @property
    def _needs_all_logits(self) -> bool:
        return self._has_own_forward or bool(self._user_metrics)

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

    # Checkpoints and saved models.

    def get_extra_state(self) -> Tensor:
        """It travels in the state dict, so it also comes back from a spawned process or inside another module's."""
        return torch.frombuffer(bytearray(self._builder.to_json(), "ascii"), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self._builder.load_json(state.cpu().numpy().tobytes())
        model = self._builder.model
        if model is None:
            return
        if model is not self.model:
            self.model = model.to(self.device).train(self.training)
        # The hyperparameters that state a shape now state the loaded one.
        shape = vars(Shape.of(model.config)) | {"ngram_buckets": model.config.ngram_buckets or None}
        for name in shape.keys() - {"vocab_size", "char_ngrams", *DROPOUTS}:
            if self.hparams.get(name) is not None and shape[name] is not None:
                self.hparams[name] = shape[name]
        corpus = corpus_of(self._stock_trainer)
        if corpus:
            corpus.adopt(self.tokenizer, self.labels)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A subclass's own `save_hyperparameters` brings back the objects that would stop a weights-only load.
        arguments = checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY, {})
        kept = {name: plain(value) for name, value in arguments.items() if name not in UNSAVED_ARGUMENTS}
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = kept
        self.training_state.history.record_progress(self.current_epoch + 1)
        checkpoint[_HISTORY_KEY] = self.training_state.history.state_dict()
        if "optimizer_states" in checkpoint:  # Lightning leaves the random states out, so dropout would not resume
            states = {"cpu": torch.get_rng_state()}
            if self.device.type == "cuda":
                states["cuda"] = torch.cuda.get_rng_state(self.device)
            checkpoint[_RANDOM_STATES_KEY] = all_gather(states, self._world_size)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get(_HISTORY_KEY):
            self.training_state.history.load_state_dict(checkpoint[_HISTORY_KEY])
        self._evaluators = {}  # the batch size finder's last trial may have run out of memory halfway
        self._random_states = checkpoint.get(_RANDOM_STATES_KEY, [])

    @classmethod
    def from_pretrained(
        cls, model: str | os.PathLike[str], *, revision: str | None = None, token: str | None = None, **options: object
    ) -> Self:
        """Return a module with a saved model's weights. `fit` adds a `TextDataModule`'s new words and labels.

        Args:
            model: A model folder, or its Hub id with any `revision` and `token`.
            **options: Arguments of the module that leave its shape as it is, such as the learning rates. `vectors`
                serve the new words.
        """
        saved = Artifact.open(model, revision, token)
        if bool(saved.config.pair_features) != cls.is_paired:
            raise InputError(f"{model} holds a model for {'single texts' if cls.is_paired else 'pairs'}.")
        if "features" in options:
            options["pair_features"] = options.pop("features")
        module = cls.from_options(warm_start_options(saved.config, options), given=options)
        warm_options = replace(module._builder.options, from_model=os.fspath(model))
        builder = WarmStartBuilder(warm_options, new_pretrained_model, vectors=options.get("vectors"))
        builder.load_artifact(saved)
        module.wrap(TrainingState(builder))
        return module

    @classmethod
    def from_options(cls, options: Mapping[str, Any], given: Mapping[str, object]) -> Self:
        """Make a module from those `options` that it takes. It must take all that are `given`."""
        names = inspect.signature(cls).parameters
        needed = ENCODER_OPTIONS[options["encoder"]][0]
        if needed not in names:
            raise InputError(f"The saved model is a {options['encoder']} model, and {cls.__name__} has no {needed}.")
        return cls(**{name: value for name, value in options.items() if name in names or name in given})

    # The forward pass.

    def encode(self, input_ids: Tensor, attention_mask: Tensor | None = None, offsets: Tensor | None = None) -> Tensor:
        """Return the texts' vectors (texts, feature_dim)."""
        encoder = self._ready_encoder()
        texts = {"input_ids": input_ids, "attention_mask": attention_mask, "offsets": offsets}
        ids, offsets = inputs.ragged(texts, paired=False, vocab_size=encoder.config.vocab_size)
        return fused.encode(encoder, ids, offsets, self._prepare_tables())

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, offsets: Tensor | None = None) -> Tensor:
        """Return logits (texts, labels)."""
        return self._logits({"input_ids": input_ids, "attention_mask": attention_mask, "offsets": offsets})

    def _logits(self, texts: inputs.Texts) -> Tensor:
        self._ready_encoder()
        return self.training_state.logits(texts, self._prepare_tables())

    def _ready_encoder(self) -> Encoder:
        """Return the encoder, unless it lacks its codebook. Lightning's sanity check comes sooner, and gets zeros."""
        encoder = self.training_state.encoder
        is_unfitted = self._builder.has_codebook and not is_recording() and not Stages.has_codebook(encoder)
        if is_unfitted and not getattr(self._stock_trainer, "sanity_checking", False):
            raise InputError("VLAE has no codebook yet; train this module with Trainer.fit first.")
        return encoder

    def _prepare_tables(self) -> bool:
        """Apply any pruning masks, and return whether the tables' gradients are to be sparse."""
        return not pruning.apply_masks(self.model) and self.wants_sparse_gradients()

    def wants_sparse_gradients(self) -> bool:
        """Only while our optimizer is training this very module: any other, and DDP itself, get dense gradients."""
        trainer = self._stock_trainer
        if trainer is None or not trainer.training or trainer.lightning_module is not self:
            return False
        is_exchanged = not isinstance(trainer.strategy, ParallelStrategy) or bool(callbacks_of(trainer, TableExchange))
        return is_exchanged and self._has_our_optimizer()

    def _has_our_optimizer(self) -> bool:
        return set(map(type, self.trainer.optimizers)) == {RowOptimizer}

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

    # Scoring.

    def on_validation_epoch_start(self) -> None:
        """Each validation within `fit` calibrates the model anew, so that every checkpoint is calibrated."""
        trainer = self._stock_trainer
        if trainer and callbacks.is_fitting(trainer) and not self._has_own_forward:
            self._evaluators = {}
            if self.training_state.calibrates_on(self._loaders()[0]):
                self._evaluator(0, calibrates=True)

    def validation_step(self, batch: object, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._update_metrics(batch, batch_idx, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val", "validation")

    def test_step(self, batch: object, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._update_metrics(batch, batch_idx, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", "test")

    def predict_step(self, batch: object, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Return probabilities (texts, labels), or a numeric target's predictions (texts, 1)."""
        texts, _ = self.training_state.unpack(batch)
        logits = self(**texts).float()
        task = self.training_state.task
        if not task.has_classes:
            return logits
        return logits.softmax(1) if task.is_exclusive else logits.sigmoid()

    def _score_batch(self, batch: object, batch_idx: int, in_parts: bool) -> tuple[ScoredRows, np.ndarray | None]:
        state = self.training_state
        if in_parts or state.encoder.config.shortlist:
            self._prepare_tables()
        return state.score_batch(batch, None if in_parts else self, batch_idx)

    def _loaders(self) -> list[object]:
        """Return the validation or test dataloaders that are being read."""
        trainer = self._stock_trainer
        loaders = trainer and (trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)
        if isinstance(loaders, Mapping):
            return list(loaders.values())
        return list(loaders) if isinstance(loaders, list | tuple) and loaders else [loaders]

    @torch.compiler.disable
    def _update_metrics(self, batch: object, batch_idx: int, dataloader: int) -> None:
        evaluator = self._evaluator(dataloader)
        evaluator.update(*self._score_batch(batch, batch_idx, evaluator.calibrates))

    def _evaluator(self, dataloader: int, calibrates: bool = False) -> ModuleEvaluator:
        """Return this pass's evaluator for a dataloader, which the first call makes."""
        if dataloader not in self._evaluators:
            model = self.training_state.model
            loaders = self._loaders()
            loader = loaders[min(dataloader, len(loaders) - 1)]
            is_own_validation = getattr(loader, "calibrates", False) == self._builder.corpus_key
            evaluator = ModuleEvaluator(
                model.config,
                self.labels,
                self._user_metrics,
                loader,
                self._world_size,
                calibrates=calibrates,
                has_calibrated=is_own_validation and self.training_state.calibrates_on(loader),
                is_embedder=self.is_embedder,
            )
            self._evaluators[dataloader] = evaluator
            self._task_metrics[str(dataloader)] = evaluator.metric
            self._scored_checksum = weights_checksum(model)
        return self._evaluators[dataloader]

    def _log_scores(self, prefix: str, split: str) -> None:
        trainer = self._stock_trainer
        # A rank that has had no batch must still take part in each sync.
        dataloaders = sorted(set().union(*all_gather(set(self._evaluators), self._world_size)))
        for dataloader in dataloaders:
            evaluator = self._evaluator(dataloader)
            result = evaluator.compute()
            self._task_metrics[str(dataloader)] = evaluator.metric
            evaluator.metric.reset()
            if not result.rows:
                continue
            suffix = f"/dataloader_idx_{dataloader}" if len(dataloaders) > 1 else ""
            scores: dict[str, float | Tensor] = {"loss": result.loss, **result.scores, **evaluator.user_scores()}
            for name, value in scores.items():
                is_shown = name in ("accuracy", "map", "r2")
                self.log(f"{prefix}_{name}{suffix}", value, prog_bar=is_shown, sync_dist=True, add_dataloader_idx=False)
            if dataloaders == [0] and trainer and not trainer.sanity_checking:
                self.training_state.record(split, self._loaders()[0], result, self._scored_checksum)
        self._evaluators = {}

    # Exporting.

    def run_report(self) -> RunReport:
        """Return the report of its last `fit`, with each score that was measured on the weights that it has now."""
        return self.training_state.report(type(self).__name__)

    def to_artifact(self, *, timed: bool = True) -> Artifact:
        """Return the files of its model folder. If `timed`, the card tells how fast they scored some of the data."""
        self._ready_encoder()
        if self._has_own_forward:
            name = type(self).__name__
            warnings.warn(f"A model folder holds only `model`, so it will not apply {name}.forward.", stacklevel=3)
        corpus = corpus_of(self._stock_trainer) if timed and self.tokenizer else None
        return self.training_state.to_artifact(self.run_report(), corpus)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a Hugging Face model folder. Under DDP, call it on every rank: the first one writes."""
        if self._is_first_rank():
            write_model(Path(folder), self.to_artifact().files)

    def push_to_hub(
        self, repo_id: str, *, private: bool | None = None, revision: str | None = None, token: str | None = None
    ) -> str | None:
        """Upload what `save_pretrained` writes, in one commit. Returns its URL, or None on any rank but the first.

        If that fails, the model is kept in a temporary folder, and the error has the command that pushes it.

        Args:
            private: A new repository is private, unless this is False. True refuses one that exists and is public.
            revision: The branch, which is created if need be.
            token: By default `HF_TOKEN`, or that of `hf auth login`.
        """
        destination = Destination(repo_id, private, revision, token)
        return publishing.push(self.to_artifact(), destination).url if self._is_first_rank() else None

    def _is_first_rank(self) -> bool:
        return (self.fabric or self).global_rank == 0  # the module's own is always 0 under Fabric

    def to_onnx(self, file_path: Any = None, input_sample: object = None, **options: Any) -> Any:
        """Write the graph of `lightning-swem export --onnx` to a path or a binary file. It needs no sample.

        torch's own exporter lacks most of our operators. It is used with `dynamo=False`, or for a subclass's `forward`.
        """
        if self._has_own_forward or options.get("dynamo") is False:
            return super().to_onnx(file_path, input_sample, **options)
        fixed = [name for name in options if name not in _NEEDLESS_FOR_ONNX]
        if fixed:
            raise InputError(f"The module writes its own ONNX graph, in which {listing(fixed)} cannot be chosen.")
        if file_path is None:
            raise InputError("The module writes its own ONNX graph, and needs a file_path for it.")
        from lightning_swem.onnx.model import to_onnx  # its library is an extra

        self._ready_encoder()
        model = pruning.without_masks(self.training_state.model)
        graph = to_onnx(publishing.model_files(model, Tokenizer.from_words([])))  # a graph holds no tokenizer
        write = file_path.write if hasattr(file_path, "write") else Path(file_path).write_bytes
        write(graph)
        return None

    def to_torchscript(self, file_path: Any = None, method: str | None = "script", *others: Any, **named: Any) -> Any:
        if method == "script":
            raise InputError('TorchScript cannot compile a transformers model; use method="trace", or torch.export.')
        return super().to_torchscript(file_path, method, *others, **named)


def _checked_metrics(metrics: object) -> nn.ModuleDict:
    named = dict(metrics.items()) if isinstance(metrics, Mapping | nn.ModuleDict) else None
    if named is None or not all(isinstance(metric, Metric) for metric in named.values()):
        raise InputError('metrics must be a dict of torchmetrics metrics, as in {"auroc": AUROC(task="binary")}.')
    return nn.ModuleDict(named)


def _count_steps(trainer: lightning.Trainer) -> float:
    """Count the optimizer's steps in this `fit`. Lightning's estimate overlooks accumulation that changes by epoch."""
    steps = trainer.estimated_stepping_batches
    batches = trainer.num_training_batches
    epochs = range(trainer.max_epochs or 0)
    for scheduler in callbacks_of(trainer, stock.GradientAccumulationScheduler):
        if epochs and batches < math.inf:
            steps = sum(math.ceil(batches / scheduler.get_accumulate_grad_batches(epoch)) for epoch in epochs)
    return steps if trainer.max_steps < 0 else min(steps, trainer.max_steps)
