"""What a module holds, and its forward pass. The other hooks are in this class's subclasses, up to `TextModule`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import lightning
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor, nn
from torchmetrics import Metric

from lightning_swem.config.options import Options
from lightning_swem.config.plan import Plan
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.core.options import check_options, plain
from lightning_swem.modeling.modeling_swem import new_pretrained_model
from lightning_swem.modeling.networks import Encoder
from lightning_swem.modeling.pooling import is_recording
from lightning_swem.modules.data_module import callbacks_of
from lightning_swem.modules.distributed import TableExchange
from lightning_swem.modules.metrics import ModuleEvaluator
from lightning_swem.modules.stages import Stages
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import fused, inputs, pruning
from lightning_swem.training.builder import Builder
from lightning_swem.training.optimizer import RowOptimizer
from lightning_swem.training.state import TrainingState

# A checkpoint holds the tokenizer, table and codebook themselves, so that it opens where their sources are gone.
UNSAVED_ARGUMENTS = ("tokenizer", "vectors", "codebook", "metrics")
_BUILDER_ARGUMENTS = ("tokenizer", "vectors", "vocab_size", "labels", "num_labels")


class BaseModule(lightning.LightningModule):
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


def _checked_metrics(metrics: object) -> nn.ModuleDict:
    named = dict(metrics.items()) if isinstance(metrics, Mapping | nn.ModuleDict) else None
    if named is None or not all(isinstance(metric, Metric) for metric in named.values()):
        raise InputError('metrics must be a dict of torchmetrics metrics, as in {"auroc": AUROC(task="binary")}.')
    return nn.ModuleDict(named)
