"""The one base class of the public modules. It connects Lightning's hooks to the collaborators that do the work."""

import inspect
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import Any, Self

import lightning
import torch
from lightning.pytorch.callbacks import BaseFinetuning, BatchSizeFinder, LearningRateFinder, WeightAveraging
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor
from torch.nn.utils.prune import is_pruned
from torch.optim import Optimizer

from lightning_swem.artifact.config import Config
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import RunReport, Speed
from lightning_swem.artifact.saving import write_model
from lightning_swem.artifact.upload import Destination
from lightning_swem.config.options import Options
from lightning_swem.config.plan import Plan
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.options import ENCODER_OPTIONS, check_options, plain
from lightning_swem.data.sources import name_of
from lightning_swem.modeling.losses import ChannelLoss, channel_loss
from lightning_swem.modeling.modeling_swem import new_pretrained_model
from lightning_swem.modeling.pooling import is_recording
from lightning_swem.modules import callbacks, restoring
from lightning_swem.modules.continuing import Continuation, saved_arguments
from lightning_swem.modules.data_module import TextDataModule, corpus_of, data_of
from lightning_swem.modules.stages import Stages, has_codebook
from lightning_swem.tasks import task_of
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import devices, fused, inputs, learners, pruning, publishing, steps
from lightning_swem.training.builder import Builder, classifier_of, encoder_of, has_head
from lightning_swem.training.decay import decay_of
from lightning_swem.training.journal import Circumstances, Journal, construction
from lightning_swem.training.optimizer import RowOptimizer, clip_gradients
from lightning_swem.training.ranks import (
    attached_trainer,
    callbacks_of,
    is_first_rank,
    is_pseudo_labelled,
    running,
    scored_loader,
)
from lightning_swem.training.scorekeeper import Scorekeeper

# A checkpoint holds the tokenizer, table and codebook themselves, so that it opens where their sources are gone.
UNSAVED_ARGUMENTS = ("tokenizer", "vectors", "codebook")
_NEEDLESS_FOR_ONNX = ("dynamo", "dynamic_axes", "dynamic_shapes", "export_params", "verbose")
_ACTIVATIONS: dict[str, Any] = {"Softmax": partial(torch.softmax, dim=1), "Sigmoid": torch.sigmoid}


class TextModule(lightning.LightningModule):
    """Takes padded `input_ids` and `attention_mask` (texts, length), or flat `input_ids` with `offsets`."""

    is_paired = False

    def __init__(self, encoder: str, arguments: Mapping[str, Any], lent: Any = None) -> None:
        """From the `arguments` of an encoder's module. `lent` is a bare encoder whose weights to start from."""
        super().__init__()
        given = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        check_options(given | {"encoder": encoder})
        sources = {name: given.pop(name) for name in UNSAVED_ARGUMENTS if name in given}
        self.encoder_name, self._arguments = encoder, {name: plain(value) for name, value in given.items()}
        sizes = {name: given.pop(name) for name in ("vocab_size", "labels", "num_labels")}
        self.builder = Builder(new_pretrained_model, Options(encoder=encoder, **plain(given), **sources), **sizes)
        self.model: Any = self.builder.start(lent)  # the PreTrainedModel; None until the vocabulary is known
        self.learning_rate = self.plan.learning.learning_rate  # Lightning's Tuner sets this
        self._journal = Journal()
        self._continuation: Continuation | None = None
        self._scorekeeper: Scorekeeper | None = None  # during a pass
        self._goals = steps.Goals()
        self._random_states: list[dict[str, Tensor]] = []  # each rank's, from a checkpoint
        self._sets_epochs = self._is_tuning = False

    def __getattr__(self, name: str) -> Any:
        if name == "backbone" and name not in self._modules:  # for `BackboneFinetuning`; a subclass may have its own
            return getattr(self.model, "base_model", None)
        return super().__getattr__(name)

    @property
    def tokenizer(self) -> Tokenizer | None:
        return self.builder.tokenizer

    @tokenizer.setter
    def tokenizer(self, tokenizer: Tokenizer | None) -> None:
        self.builder.tokenizer = tokenizer

    @property
    def labels(self) -> list[Label] | None:
        """The classes, in the order of the logits."""
        return self.builder.labels

    @labels.setter
    def labels(self, labels: list[Label] | None) -> None:
        self.builder.labels = labels

    @property
    def vector_coverage(self) -> dict[str, float] | None:
        return self.builder.vector_coverage

    @property
    def plan(self) -> Plan:
        """Every choice of its training, as far as it has seen the data. Print it."""
        return self.builder.plan(self.model)

    @property
    def is_embedder(self) -> bool:
        return self.builder.is_embedder(self.model)

    @property
    def feature_dim(self) -> int:
        """Numbers in a text's vector."""
        return int(encoder_of(self.model).config.pooled_dim)

    # Coming by a model: from the data, a checkpoint or a saved model.

    @lightning.LightningModule.trainer.setter  # type: ignore[attr-defined]
    def trainer(self, trainer: lightning.Trainer | None) -> None:
        """No hook runs this early: before any callback's `setup`, and before a missing `max_epochs` becomes 1000."""
        lightning.LightningModule.trainer.fset(self, trainer)  # type: ignore[attr-defined]
        is_run = trainer is not None and trainer.lightning_module is self and data_of(trainer) is not None
        self._sets_epochs = is_run and callbacks.attach(self.trainer)

    def setup(self, stage: str) -> None:
        self._scorekeeper = None  # an interrupted pass must not count towards the next
        finders = callbacks_of(attached_trainer(self), BatchSizeFinder | LearningRateFinder)
        self._is_tuning = stage == "fit" and bool(finders)
        if data := data_of(attached_trainer(self)):
            self.bind_data(data, stage)

    def bind_data(self, data: TextDataModule, stage: str) -> None:
        """Take from the data what we lack, and have it use our ids and labels: others would be misread unnoticed."""
        builder, trainer = self.builder, self.trainer
        corpus = data.read_for(builder.expectation(self.model), labels_unlabeled=not builder.reads_unlabeled)
        if corpus.is_paired != self.is_paired:
            raise InputError(
                f"The data has pairs of texts, which {type(self).__name__} cannot read; use PairMatchingModule."
                if corpus.is_paired
                else "The data has no pairs; name the column of the second texts with --text-pair (text_pair=)."
            )
        if stage != "predict":
            builder.take_task(self.model, corpus)
        if stage == "fit":
            if self._continuation:
                self.model = self._continuation.grow(builder, self.model, corpus)
            self.model = builder.for_training(self.model, corpus, trainer)
            callbacks.settle_schedule(trainer, builder, data.batch_size, self._sets_epochs)
        elif self.model is not None:
            builder.for_scoring(self.model, corpus, needs_labels=stage != "predict")
        data.serve(self.tokenizer, self.labels, self.plan.schedule, self.is_embedder)

    def on_fit_start(self) -> None:
        self._trained_model()  # by now the data or a checkpoint has brought the sizes, or this names what is missing
        if self._is_tuning:  # the finders have just run, on an optimizer for the earlier rate and number of steps
            self._is_tuning, trainer = False, self.trainer
            if data := data_of(trainer):
                callbacks.settle_schedule(trainer, self.builder, data.batch_size, self._sets_epochs)
                rank_zero_info(str(self.plan))
            if all(isinstance(optimizer, RowOptimizer) for optimizer in trainer.optimizers):
                trainer.strategy.setup_optimizers(trainer)

    def get_extra_state(self) -> Tensor:
        """It travels in the state dict, so it also comes back from a spawned process or inside another module's."""
        return restoring.packed_state(self.builder, self.model)

    def set_extra_state(self, state: Tensor) -> None:
        if (model := restoring.restored(self.builder, self.model, state)) is None:
            return
        if model is not self.model:
            self.model = model.to(self.device).train(self.training)
        self.hparams.update(restoring.restored_arguments(self.hparams, model))
        if data := data_of(attached_trainer(self)):
            data.corpus.adopt(self.tokenizer, self.labels)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A subclass's own `save_hyperparameters` brings back the objects that would stop a weights-only load.
        arguments = checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY, {})
        kept = {name: plain(value) for name, value in arguments.items() if name not in UNSAVED_ARGUMENTS}
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = kept
        self._journal.save_to(checkpoint, self.current_epoch + 1)
        if "optimizer_states" in checkpoint:
            checkpoint[restoring.RANDOM_STATES] = restoring.random_states(attached_trainer(self), self.device)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._journal.load_from(checkpoint)
        self._scorekeeper = None  # the batch size finder's last trial may have run out of memory halfway
        self._random_states = checkpoint.get(restoring.RANDOM_STATES, [])

    @classmethod
    def from_pretrained(
        cls, model: str | os.PathLike[str], *, revision: str | None = None, token: str | None = None, **options: Any
    ) -> Self:
        """A module with a saved model's weights, to train on. `fit` adds a `TextDataModule`'s new words and labels.

        Args:
            model: A model folder, or its Hub id with any `revision` and `token`.
            **options: Arguments of the module that leave its shape as it is, such as the rates. `vectors` serve the
                new words.
        """
        saved = Artifact.open(model, revision, token)
        if bool(saved.config.pair_features) != cls.is_paired:
            raise InputError(f"{model} holds a model for {'single texts' if cls.is_paired else 'pairs'}.")
        module = cls._like(saved.config, options)
        module.model, module._continuation = Continuation.open(module.builder, saved, name_of(model)), Continuation()
        return module

    @classmethod
    def _like(cls, config: Config, options: dict[str, Any]) -> Self:
        """A module of this shape, without weights."""
        names = inspect.signature(cls).parameters
        if foreign := [name for name in ENCODER_OPTIONS.get(config.encoder, ())[:1] if name not in names]:
            raise InputError(f"The saved model is a {config.encoder} model, and {cls.__name__} has no {foreign[0]}.")
        return cls(**saved_arguments(config, names, options))

    # The forward pass.

    def encode(self, input_ids: Tensor, attention_mask: Tensor | None = None, offsets: Tensor | None = None) -> Tensor:
        """The texts' vectors (texts, feature_dim)."""
        ids, offsets = inputs.to_ragged(input_ids, attention_mask, offsets, encoder_of(self.model).config.vocab_size)
        return fused.encode(self._fitted_encoder(), ids, offsets, self._ready_tables())

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, offsets: Tensor | None = None) -> Tensor:
        """Logits (texts, labels)."""
        return self._logits({"input_ids": input_ids, "attention_mask": attention_mask, "offsets": offsets})

    def _logits(self, texts: Mapping[str, Any]) -> Tensor:
        model, ragged = classifier_of(self.model), self._ragged(texts)
        self._fitted_encoder()
        return steps.logits(model, *ragged, self._ready_tables())

    def _ready_tables(self) -> bool:
        """Returns whether their gradients are to be sparse."""
        return not pruning.apply_masks(self.model) and callbacks.wants_row_gradients(self)

    def _ragged(self, texts: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        return steps.ragged(self.builder, self.model, texts)

    @torch.compiler.disable
    def _unpack(self, batch: Any) -> tuple[dict[str, Any], Tensor | None]:
        return inputs.unpack(batch, self.tokenizer, self.labels, self.is_paired)

    def _fitted_encoder(self) -> Any:
        encoder = encoder_of(self.model)
        # Lightning's sanity check comes before the codebook, and gets zeros.
        is_unfitted = self.encoder_name == "vlae" and not is_recording() and not has_codebook(encoder)
        if is_unfitted and not getattr(attached_trainer(self), "sanity_checking", False):
            raise InputError("VLAE has no codebook yet; train this module with Trainer.fit first.")
        return encoder

    def _trained_model(self) -> Any:
        return encoder_of(self.model) if self.is_embedder else classifier_of(self.model)

    @property
    def _has_own_forward(self) -> bool:
        return not type(self).forward.__module__.startswith("lightning_swem.")

    # Training.

    def configure_callbacks(self) -> list[lightning.Callback]:
        if self.trainer.state.fn != "fit":
            return []
        stages = [Stages(self.builder)] if self.encoder_name == "vlae" else []
        kinds = (callbacks.TableExchange, callbacks.ThawedExchange, callbacks.WithoutWaiting)
        exchange = [kind() for kind in kinds if kind.suits(self.trainer)]
        averaging = [callbacks.AverageOnlyWeights()] if callbacks_of(self.trainer, WeightAveraging) else []
        return [*([] if self._has_own_forward else [callbacks.OwnThreads()]), *exchange, *stages, *averaging]

    def configure_optimizers(self) -> Any:
        if any(parameter.dtype == torch.float16 for parameter in self.parameters()):
            raise InputError("The optimizer's sums underflow in float16 weights; use precision 16-mixed or bf16-true.")
        trainer = running(attached_trainer(self))
        learning = replace(self.plan.learning, learning_rate=self.learning_rate)
        corpus = None if self._continuation else corpus_of(trainer)  # new rows may be few, or lack classes
        adds_later = callbacks_of(trainer, BaseFinetuning)  # what it has frozen, at rates of its own
        parameters = [weight for weight in self.parameters() if weight.requires_grad or not adds_later]
        optimizer = learners.make_optimizer(self._trained_model(), parameters, learning, corpus)
        if trainer is None:  # as under Fabric, which calls no `on_train_start`
            self._weigh_classes()
        schedule = decay_of(optimizer, learning, partial(callbacks.steps_of, trainer)) if trainer else None
        if schedule is None:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if gradient_clip_val and callbacks.wants_row_gradients(self):
            clip_gradients(self.parameters(), gradient_clip_val, gradient_clip_algorithm == "value")
        else:
            super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def _weigh_classes(self) -> None:
        self._goals.weigh_classes(self.builder, self._trained_model(), corpus_of(running(attached_trainer(self))))

    def on_train_start(self) -> None:
        trainer = self.trainer
        self._journal.start(self.builder, self.plan, corpus_of(trainer), _circumstances(trainer))
        self._weigh_classes()
        states, self._random_states = self._random_states, []
        if trainer.ckpt_path and len(states) == trainer.world_size:
            restoring.resume_random_state(states[self.global_rank], self.device)
        fused.keep_freed_memory()
        if self.encoder_name == "vlae" and not any(isinstance(its, Stages) for its in callbacks.of(trainer)):
            Stages(self.builder).run_at_once(trainer, self)  # the Tuner removes all callbacks

    @wraps(lightning.LightningModule.transfer_batch_to_device)  # or Lightning warns of it beside any data module
    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        batch = inputs.sent(batch, device) if self.training else batch
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        batch = batch if self._has_own_forward else inputs.on_host(batch)
        texts, labels = steps.labelled(self.builder, self.model, batch)
        config, weights = self.model.config, inputs.column(batch, "sample_weight")
        if self._continuation and (rehearsal := self._continuation.rehearsal):
            ids, offsets, labels, weights = rehearsal.extend(*self._ragged(texts), labels, weights)
            texts = {"input_ids": ids, "offsets": offsets}
        goal = devices.sent_goal(self._goals.of(labels, weights), next(self.model.parameters()).device)
        if self._has_own_forward:  # its logits are the ones to train, as one channel
            logits = self(**texts)
            logits = (logits - logits.new_tensor(config.target_offsets or 0)) / config.target_scale
            return self._checked_loss(channel_loss(config, [logits], [ChannelLoss()], goal), batch, len(labels))
        self._fitted_encoder()
        loss = steps.loss(self.model, *self._ragged(texts), goal, self._ready_tables())
        return self._checked_loss(loss, batch, len(labels))

    @torch.compiler.disable  # which cannot follow `log`
    def _checked_loss(self, loss: Tensor, batch: Any, rows: int) -> Tensor:
        is_checked_later = callbacks_of(attached_trainer(self), callbacks.WithoutWaiting)
        if not is_checked_later and not loss.isfinite() and not self._is_tuning:  # the rate finder goes that far
            raise steps.divergence(loss, self.global_step)
        # Logging costs a tenth of a step, so it is done only when the logger would take the value, or an epoch ends.
        interval = getattr(attached_trainer(self), "log_every_n_steps", 0)
        if interval and ((self.global_step + 1) % interval == 0 or self.trainer.is_last_batch):
            # Left on a device, it would be fetched for the progress bar at every later step.
            self.log("train_loss", loss.cpu(), prog_bar=True, batch_size=rows)
        return loss if (share := inputs.column(batch, "loss_weight")) is None else loss * share

    def on_train_epoch_end(self) -> None:
        self._journal.note_progress(self.current_epoch + 1)
        if is_pruned(self):  # perhaps since it was scored, and in other weights than those that the journal watches
            self._journal.forget_scores()

    def on_train_end(self) -> None:
        self._journal.note_progress(self.current_epoch, is_over=True)

    # Scoring.

    def on_validation_epoch_start(self) -> None:
        """Each validation within `fit` calibrates the model anew, so that every checkpoint is calibrated."""
        trainer, rehearses = attached_trainer(self), self._continuation and self._continuation.rehearsal
        is_fitting = trainer and trainer.state.fn == "fit" and not trainer.sanity_checking
        if is_fitting and has_head(self.model) and not self._has_own_forward and not rehearses:
            self._scorekeeper = self._new_pass(calibrates=not is_pseudo_labelled(scored_loader(trainer, 0)))

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val", "validation")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._score(batch, dataloader_idx)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Probabilities (texts, labels), or a numeric target's predictions (texts, 1)."""
        logits, activation = self(**self._unpack(batch)[0]).float(), task_of(self.model.config.problem_type).activation
        return _ACTIVATIONS[activation](logits) if activation else logits

    @torch.compiler.disable
    def _new_pass(self, calibrates: bool = False) -> Scorekeeper:
        if has_head(self.model) or self.is_embedder:
            self._journal.note_weights(self.model)
        return Scorekeeper(attached_trainer(self), encoder_of(self.model).config, self.labels, calibrates)

    def _this_pass(self) -> Scorekeeper:
        if self._scorekeeper is None:
            self._scorekeeper = self._new_pass()
        return self._scorekeeper

    def _score(self, batch: Any, dataloader: int) -> None:
        texts, labels = steps.labelled(self.builder, self.model, batch)
        weights, groups = inputs.column(batch, "sample_weight"), inputs.column(batch, "groups")
        self._this_pass().add(dataloader, self(**texts), labels, weights, groups)

    def _log_scores(self, prefix: str, split: str) -> None:
        figures, trainer, self._scorekeeper = self._this_pass().finish(), attached_trainer(self), None
        for dataloader, its in figures.items():
            suffix = f"/dataloader_idx_{dataloader}" if len(figures) > 1 else ""
            for name, value in {"loss": its.loss, **its.scores}.items():
                shown = name in ("accuracy", "map", "r2")
                self.log(f"{prefix}_{name}{suffix}", value, prog_bar=shown, sync_dist=True, add_dataloader_idx=False)
        if list(figures) == [0] and trainer and not trainer.sanity_checking:
            self._journal.note_scores(
                scored_loader(trainer, 0), split, figures[0], task_of(self.model.config.problem_type)
            )

    # Parting with the model.

    def run_report(self) -> RunReport:
        """Of its last `fit`, and of each score that was measured on the weights that it has now."""
        defaults = {name: its.default for name, its in inspect.signature(type(self)).parameters.items()}
        arguments = ({"encoder": self.encoder_name} if self.is_paired else {}) | self._arguments
        call = construction(type(self).__name__, defaults, arguments)
        return replace(self._journal.report(self.model), construction=call, is_embedder=self.is_embedder)

    def speed(self) -> Speed | None:
        """How fast a `Predictor` of it scored some of the data."""
        artifact = publishing.bare_artifact(pruning.without_masks(self._trained_model()), self.tokenizer)
        return self._journal.speed(artifact, corpus_of(attached_trainer(self)))

    def to_artifact(self, report: RunReport | None = None, *, timed: bool = True) -> Artifact:
        """The files of its model folder. If `timed`, the card tells how fast they scored some of the data."""
        self._fitted_encoder()
        if self._has_own_forward:
            name = type(self).__name__
            warnings.warn(f"A model folder holds only `model`, so it will not apply {name}.forward.", stacklevel=3)
        corpus = corpus_of(attached_trainer(self)) if timed and self.tokenizer else None
        return self._journal.publish(self._trained_model(), self.tokenizer, report or self.run_report(), corpus)

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a Hugging Face model folder. Under DDP, call it on every rank: the first one writes."""
        if is_first_rank(self):
            write_model(Path(folder), self.to_artifact().files)

    def to_onnx(self, file_path: Any = None, input_sample: Any = None, **options: Any) -> Any:
        """Write the graph of `lightning-swem export --onnx` to a path or a binary file. It needs no sample.

        torch's own exporter lacks most of our operators. It is used with `dynamo=False`, or for a subclass's `forward`.
        """
        if self._has_own_forward or options.get("dynamo") is False:
            return super().to_onnx(file_path, input_sample, **options)
        if fixed := [name for name in options if name not in _NEEDLESS_FOR_ONNX]:
            raise InputError(f"The module writes its own ONNX graph, in which {listing(fixed)} cannot be chosen.")
        if file_path is None:
            raise InputError("The module writes its own ONNX graph, and needs a file_path for it.")
        from lightning_swem.onnx.model import to_onnx  # its library is an extra

        self._fitted_encoder()
        model = pruning.without_masks(self._trained_model())
        graph = to_onnx(publishing.bare_artifact(model, Tokenizer.from_words([])))  # a graph holds no tokenizer
        file_path.write(graph) if hasattr(file_path, "write") else Path(file_path).write_bytes(graph)
        return None

    def to_torchscript(self, file_path: Any = None, method: str | None = "script", *others: Any, **named: Any) -> Any:
        if method == "script":
            raise InputError('TorchScript cannot compile a transformers model; use method="trace", or torch.export.')
        return super().to_torchscript(file_path, method, *others, **named)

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
        return publishing.push(self.to_artifact(), destination).url if is_first_rank(self) else None


def _circumstances(trainer: lightning.Trainer) -> Circumstances:
    return Circumstances(
        data_name=getattr(trainer.train_dataloader, "data_name", None),
        is_resumed=bool(trainer.ckpt_path),
        has_our_optimizer=all(isinstance(optimizer, RowOptimizer) for optimizer in trainer.optimizers),
        device=trainer.strategy.root_device,
        world_size=trainer.world_size,
        nodes=trainer.num_nodes,
        precision=trainer.precision,  # on a CPU, Lightning turns 16-mixed into bf16-mixed
    )
