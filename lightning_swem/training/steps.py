"""What a step of training or scoring does with a batch, under Lightning's Trainer or a run's own loop."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from lightning_swem.core.errors import InputError
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.losses import LossTargets
from lightning_swem.tasks import task_of
from lightning_swem.tasks.class_weights import loss_weights
from lightning_swem.training import fused, inputs, learners
from lightning_swem.training.builder import Builder, Model, classifier_of, encoder_of, has_head
from lightning_swem.training.eager import uncompiled

_SMALL_HEAD = 200_000  # weights


@uncompiled
def labelled(builder: Builder, model: Model, batch: Any) -> tuple[dict[str, Any], Tensor]:
    """A batch's texts, and its labels, checked."""
    texts, labels = inputs.unpack(batch, builder.tokenizer, builder.labels, builder.is_paired)
    config, unseen = classifier_of(model).config, inputs.column(batch, "unseen_labels") or 0
    return texts, task_of(config.problem_type).checked_batch(labels, config.num_labels, unseen)


def ragged(builder: Builder, model: Model, texts: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    return inputs.ragged(texts, builder.is_paired, encoder_of(model).config.vocab_size)


def logits(model: Any, ids: Tensor, offsets: Tensor, row_gradients: bool = False) -> Tensor:
    """(rows, labels), from what `ragged` gives."""
    return model.total_logits(learners.channel_logits(model, ids, offsets, row_gradients), ids, offsets)


def loss(model: Any, ids: Tensor, offsets: Tensor, goal: LossTargets, row_gradients: bool) -> Tensor:
    return model.loss_of(learners.channel_logits(model, ids, offsets, row_gradients), goal)


def divergence(loss: Tensor, step: int) -> InputError:
    return InputError(f"Training diverged: the loss is {loss} at step {step}; lower the learning rate.")


def can_lend_threads(model: Any, owner: nn.Module) -> bool:
    """Whether torch has so little to do that the kernels should have its threads. `owner` has all that is trained."""
    encoder, tables = encoder_of(model), {name.removeprefix("model.") for name in learners.table_names()}
    dense = sum(its.numel() for name, its in owner.named_parameters() if name.removeprefix("model.") not in tables)
    is_plain = encoder.composition is None and encoder.projection is None  # or torch would have products to make
    return is_plain and fused.suits_kernels(encoder.embed_tokens.weight) and dense <= _SMALL_HEAD


class Goals:
    """Makes each batch's `LossTargets`, with the weights of the classes."""

    def __init__(self) -> None:
        self._weights: list[Tensor | None] = [None, None]  # the user's, and the task's own

    def weigh_classes(self, builder: Builder, model: Model, corpus: Corpus | None) -> None:
        task = task_of(model.config.problem_type) if has_head(model) else None
        labels = builder.labels or range(model.config.num_labels)
        targets = corpus.targets("train") if corpus and task else None
        asked = loss_weights(task, builder.plan(model).learning.class_weights, labels, targets)
        kinds = (asked, task.loss_weights(targets) if task and targets else None)
        self._weights = [None if its is None else torch.tensor(its, dtype=torch.float32) for its in kinds]

    def of(self, labels: Tensor, row_weights: Tensor | None) -> LossTargets:
        return LossTargets(labels, row_weights, *self._weights)
