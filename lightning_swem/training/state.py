"""The training state, which the plain loop calls and the LightningModules wrap. It knows nothing of Lightning."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lightning_swem.artifact.card import with_report
from lightning_swem.artifact.model import Artifact
from lightning_swem.artifact.report import Evaluation, RunReport
from lightning_swem.config.defaults import DEFAULTS
from lightning_swem.config.plan import Learning, Plan
from lightning_swem.core.errors import InputError
from lightning_swem.core.options import plain
from lightning_swem.data.corpus import Corpus
from lightning_swem.data.related import row_keys
from lightning_swem.modeling.losses import ChannelLoss, LossTargets, channel_loss
from lightning_swem.modeling.model_config import Calibration
from lightning_swem.modeling.networks import Classifier, Encoder, Model, encoder_of
from lightning_swem.tasks import Task, task_of
from lightning_swem.tasks.classes import resolve_class_weights
from lightning_swem.tasks.metrics import PassScores, ScoredRows
from lightning_swem.tasks.shortlists import scored_rows, to_shortlists
from lightning_swem.training import devices, fused, inputs, learners, publishing
from lightning_swem.training.batches import Batches
from lightning_swem.training.builder import Builder
from lightning_swem.training.evaluation import Evaluator
from lightning_swem.training.history import Environment, History, weights_checksum
from lightning_swem.training.internals import uncompiled
from lightning_swem.training.optimizer import RowOptimizer
from lightning_swem.training.pruning import without_masks

_MAX_DENSE_WEIGHTS = 200_000  # below it, torch has so little to do that the kernels are better off with its threads
_SHOWN_OPTIONS = {"positive_label", "task", "class_weights", "embedding_dim", "ngram_buckets", "char_ngrams"}


class TrainingState:
    """A model in training: it gives a batch's loss, scores a split, and is checkpointed and published."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.history = History()
        self._class_weights: Tensor | None = None  # the user's, or the plan's
        self._task_weights: Tensor | None = None

    @property
    def encoder(self) -> Encoder:
        if self.builder.model is None:
            raise InputError(
                "The module has no vocabulary; fit it on a TextDataModule, or pass vocab_size or tokenizer."
            )
        return encoder_of(self.builder.model)

    @property
    def classifier(self) -> Classifier:
        model = self.builder.model or self.encoder
        if not isinstance(model, Classifier):
            raise InputError("The module has no head; pass num_labels or labels, or use encode() for features.")
        return model

    @property
    def model(self) -> Model:
        """The model that is trained and saved."""
        return self.encoder if self.builder.is_embedder else self.classifier

    @property
    def task(self) -> Task:
        return task_of(self.encoder.config.problem_type)

    # Batches.

    @uncompiled
    def unpack(self, batch: object) -> tuple[inputs.Texts, Tensor | None]:
        """Return a batch's arguments for `forward`, and any labels."""
        return inputs.unpack(batch, self.builder.tokenizer, self.builder.labels, self.builder.is_paired)

    @uncompiled
    def unpack_labelled(self, batch: object) -> tuple[inputs.Texts, Tensor]:
        """Return a batch's texts and labels. Under a shortlist, those are as `Targets.as_indices` gives them."""
        texts, labels = self.unpack(batch)
        config = self.classifier.config
        if config.shortlist and (indices := inputs.column(batch, "label_ids")) is not None:
            if not (indices < config.num_labels).all() and self.classifier.training:
                raise InputError(f"The batch's label_ids must be class indices below {config.num_labels:,}.")
            return texts, indices
        unseen = inputs.column(batch, "unseen_labels") or 0
        labels = self.task.checked_batch(labels, config.num_labels, unseen)
        if config.shortlist and labels.dim() == 2:
            is_true = labels == labels.amax(1, keepdim=True) if self.task.is_exclusive else labels > 0.5
            return texts, torch.arange(labels.shape[1], device=labels.device).where(is_true, -1)
        return texts, labels[:, None] if config.shortlist else labels

    def ragged(self, texts: inputs.Texts) -> tuple[Tensor, Tensor]:
        """Return checked ids (tokens,) and offsets (texts + 1,)."""
        return inputs.ragged(texts, self.builder.is_paired, self.encoder.config.vocab_size)

    def logits(self, texts: inputs.Texts, sparse_gradients: bool = False) -> Tensor:
        """Return (rows, labels)."""
        model = self.classifier
        ids, offsets = self.ragged(texts)
        return model.total_logits(learners.channel_logits(model, ids, offsets, sparse_gradients), ids, offsets)

    def part_logits(self, **texts: Tensor | None) -> Tensor:
        """Return (rows, labels, parts): each channel's logits before its weight, and then any character n-grams'.

        Last come the mean logits of any ancestors, from the word n-grams and from the character n-grams.
        """
        model = self.classifier
        config = model.config
        ids, offsets = self.ragged(texts)
        parts = learners.part_logits(model, ids, offsets)
        if config.doubts:
            factors = dict(zip(config.channel_names, model.shrinkage(ids, offsets), strict=True))
            parts = [part * factors[name] for name, part in zip([*factors, "lexicon"], parts, strict=False)]
        parts += [model.ancestor_means(part) for part in parts if part.shape[1] > config.num_labels]
        return torch.stack([part[:, : config.num_labels].float() for part in parts], dim=2)

    def shortlists(self, texts: inputs.Texts, calibration: Calibration) -> np.ndarray:
        """Return what `tasks/shortlists.py` describes."""
        ids, offsets = self.ragged(texts)
        labels, sums = learners.shortlist(self.classifier, ids, offsets, np.empty((len(offsets) - 1, 0)))
        return to_shortlists(labels, to_numpy(sums), calibration.logit_scale, (calibration.logit_bias or [0])[0])

    # Training.

    def make_optimizer(self, parameters: Iterable[Tensor], learning: Learning, corpus: Corpus | None) -> RowOptimizer:
        if self.builder.options.from_model:
            corpus = None  # its rows may be few, or lack classes, so they must not size the steps
        return learners.make_optimizer(self.model, parameters, learning, corpus)

    def start(self, plan: Plan, corpus: Corpus | None, environment: Environment) -> None:
        self.history.start(self.builder, plan, corpus, environment)
        seen = self.builder.seen_rows
        if not self.builder.is_embedder:  # which learns no label
            self.builder.seen_rows = seen.with_rows(row_keys(corpus.splits["train"])) if seen and corpus else None
        self.weigh_classes(corpus)
        fused.keep_freed_memory()

    def weigh_classes(self, corpus: Corpus | None) -> None:
        self._class_weights = self._task_weights = None
        choice = self.builder.plan.learning.class_weights
        if self.builder.is_embedder or not self.task.has_classes:
            if choice is not None:
                raise InputError("There are no classes to weigh; weigh the rows with --weight (weight=).")
            return
        targets = corpus.targets("train") if corpus else None
        if choice is not None:
            labels = self.builder.labels or range(self.classifier.config.num_labels)
            weights = resolve_class_weights(choice, labels, targets.counts() if targets else None)
            self._class_weights = torch.tensor(weights, dtype=torch.float32)
        task_weights = self.task.loss_weights(targets) if targets else None
        if task_weights is not None:
            self._task_weights = torch.tensor(task_weights, dtype=torch.float32)

    def step(self, batch: object, sparse_gradients: bool, forward: Callable[..., Tensor] | None = None) -> Tensor:
        """Return a training batch's loss. A subclass's own `forward` is trained as one channel."""
        model = self.classifier
        texts, labels = self.unpack_labelled(batch)
        weights = inputs.column(batch, "sample_weight")
        if model.config.shortlist:
            return self._shortlist_loss(texts, to_numpy(labels), weights, sparse_gradients)
        if self.builder.rehearsal:
            ids, offsets, labels, weights = self.builder.rehearsal.extend(*self.ragged(texts), labels, weights)
            texts = {"input_ids": ids, "offsets": offsets}
        targets = LossTargets(labels, weights, self._class_weights, self._task_weights)
        targets = devices.send_targets(targets, model.swem.embed_tokens.weight.device)
        if forward is None:
            return model.loss_of(learners.channel_logits(model, *self.ragged(texts), sparse_gradients), targets)
        logits = forward(**texts)
        logits = (logits - logits.new_tensor(model.config.target_offsets or 0)) / model.config.target_scale
        return channel_loss(model.config, [logits], [ChannelLoss()], targets)

    def _shortlist_loss(
        self, texts: inputs.Texts, true: np.ndarray, weights: Tensor | None, sparse_gradients: bool
    ) -> Tensor:
        """Return the loss over each row's true labels and hardest negatives. The other labels have little or none."""
        model = self.classifier
        labels, sums = learners.shortlist(model, *self.ragged(texts), true.clip(min=-1), sparse_gradients)
        marks = np.pad(true >= 0, ((0, 0), (0, labels.shape[1] - true.shape[1])))
        counts = torch.from_numpy(marks).to(sums.device) | (sums > 0)
        class_weights = None if self._class_weights is None else self._class_weights[labels]
        targets = devices.send_targets(
            LossTargets(torch.from_numpy(marks).float(), weights, class_weights), sums.device
        )
        return model.loss_of([(sums + model.lexicon.bias).where(counts, -model.lexicon.margin)], targets)

    def can_lend_threads(self, owner: nn.Module) -> bool:
        """Whether the kernels should have torch's threads. `owner` holds all the weights that are trained."""
        encoder = self.encoder
        if encoder.composition is not None or encoder.projection is not None:  # torch has matrix products to make
            return False
        tables = {name.removeprefix("model.") for name in learners.table_names()}
        dense = [weight for name, weight in owner.named_parameters() if name.removeprefix("model.") not in tables]
        return fused.suits_kernels(encoder.embed_tokens.weight) and sum(map(torch.numel, dense)) <= _MAX_DENSE_WEIGHTS

    # Scoring.

    def score_batch(
        self, batch: object, forward: Callable[..., Tensor] | None, batch_index: int = 0
    ) -> tuple[ScoredRows, np.ndarray | None]:
        """Return a labelled batch's scored rows, and any groups. Without units or groups, the rows are numbered.

        Without `forward`, the logits are those that a calibration starts from.
        """
        texts, labels = self.unpack_labelled(batch)
        weights, groups, units = (inputs.column(batch, name) for name in ("sample_weight", "groups", "units"))
        weights = np.ones(len(labels)) if weights is None else to_numpy(weights).astype(float)
        if units is None:
            units = batch_index * len(labels) + torch.arange(len(labels)) if groups is None else groups
        columns = to_numpy(labels), weights, to_numpy(units).astype(np.int64)
        config = self.classifier.config
        if config.shortlist:
            rows = scored_rows(self.task, self.shortlists(texts, config if forward else config.uncalibrated), *columns)
        else:
            rows = ScoredRows(to_numpy((forward or self.part_logits)(**texts)), *columns)
        return rows, None if groups is None else to_numpy(groups)

    def calibrates_on(self, loader: object) -> bool:
        """Whether training calibrates the model on these validation rows."""
        return self.builder.has_head and not self.builder.rehearsal and getattr(loader, "calibrates", True) is not None

    @torch.no_grad()
    def evaluate(self, batches: Batches, split: str, is_training: bool = False) -> PassScores:
        """Score these batches in this process. During training, validation calibrates the model anew."""
        model = self.classifier.eval()
        calibrates = self.calibrates_on(batches)
        evaluator = Evaluator(model.config, self.builder.labels, calibrates and is_training, calibrates)
        forward = None if evaluator.calibrates else lambda **texts: self.logits(texts)
        for batch in batches:
            evaluator.update(*self.score_batch(batch, forward))
        result = evaluator.compute()
        self.record(split, batches, result, weights_checksum(model))
        return result

    def record(self, split: str, loader: object, result: PassScores, checksum: int) -> None:
        """Note a pass's scores for the card."""
        evaluation = as_evaluation(result, getattr(loader, "data_name", None))
        if getattr(loader, "is_pseudo_labelled", False):
            evaluation = evaluation.as_agreement(self.task.agreement)
        if getattr(loader, "is_clean", True):
            self.history.evaluations[split] = checksum, evaluation

    # Saving.

    def state_dict(self) -> dict[str, Any]:
        """A module's checkpoint holds the same three parts, under the keys that Lightning gives them."""
        return {
            "builder": self.builder.to_json(),
            "weights": self.model.state_dict(),
            "history": self.history.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.builder.load_json(state["builder"])
        self.model.load_state_dict(state["weights"])
        self.history.load_state_dict(state["history"])

    def report(self, module_name: str | None = None) -> RunReport:
        """Return the report of the last training, with the scores of the weights that the model has now."""
        report = self.history.report(self.builder.model or self.encoder)
        return replace(report, construction=self._construction(module_name), is_embedder=self.builder.is_embedder)

    def to_artifact(self, report: RunReport, timed_on: Corpus | None = None) -> Artifact:
        """Return the files of the model's folder. The card tells how fast they scored some rows of `timed_on`."""
        artifact = publishing.model_files(without_masks(self.model), self.builder.tokenizer, self.builder.seen_rows)
        if timed_on and self.history.speed is None:
            self.history.speed = publishing.scoring_speed(artifact, timed_on)
        parameters = sum(map(torch.numel, self.model.parameters()))
        return with_report(artifact, parameters, replace(report, speed=self.history.speed))

    def _construction(self, module_name: str | None) -> str:
        """Return the call that makes such a module, without its default arguments."""
        options = self.builder.options
        defaults = plain(vars(DEFAULTS[options.encoder]))
        shown = _SHOWN_OPTIONS | defaults.keys()
        arguments = {name: plain(value) for name, value in vars(options).items() if name in shown and value is not None}
        arguments = {name: value for name, value in arguments.items() if value != defaults.get(name)}
        name = f"{options.encoder.upper()}Module"
        if self.builder.is_paired:
            name = "PairMatchingModule"
            arguments = {"encoder": options.encoder, "features": self.encoder.config.pair_features} | arguments
        return f"{module_name or name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


class LinearDecay(LambdaLR):
    """Lowers the learning rates to zero over so many steps. A group that joins later keeps its own rate."""

    def __init__(self, optimizer: Optimizer, steps: float) -> None:
        # Checkpoints leave `steps` out, so a run that is resumed with more epochs decays to its new end.
        super().__init__(optimizer, partial(_remaining_share, steps))

    def get_lr(self) -> list[float | Tensor]:
        rates = super().get_lr()
        return [*rates, *(group["lr"] for group in self.optimizer.param_groups[len(rates) :])]


def make_scheduler(optimizer: Optimizer, learning: Learning, count_steps: Callable[[], float]) -> LinearDecay | None:
    """Under the papers' optimizer, or with no end in sight, the learning rates stay constant."""
    steps = count_steps() if learning.optimizer == "adagrad" else math.inf
    return LinearDecay(optimizer, steps) if 0 < steps < math.inf else None


def as_evaluation(result: PassScores, data_name: str | None = None) -> Evaluation:
    scores = result.scores or {"reconstruction_loss": result.loss}
    return Evaluation(data_name, result.rows, scores, result.class_counts.tolist(), result.intervals)


def check_finite(loss: Tensor, step: int) -> None:
    if not loss.isfinite():
        raise InputError(f"Training diverged: the loss is {loss} by step {step}; lower the learning rate.")


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Floats become float32, since NumPy has no bfloat16."""
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().cpu().numpy()


def _remaining_share(steps: float, step: int) -> float:
    return max(0.0, 1 - step / steps)
