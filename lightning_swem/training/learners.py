"""Runs a model's learners together: for its logits, its optimizer, and making room for new words and labels."""

import math
from collections.abc import Iterable
from statistics import median
from typing import Any

import numpy as np
from torch import Tensor

from lightning_swem.artifact.config import labels_to_config
from lightning_swem.config.plan import Learning
from lightning_swem.core.labels import Label
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.networks import Classifier, Model, encoder_of
from lightning_swem.modeling.pooling import is_recording
from lightning_swem.tasks.taxonomy import ancestors_of
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import devices, fused, pruning
from lightning_swem.training.channels import (
    AlignmentLearner,
    HeadLearner,
    Learner,
    NgramLearner,
    OverlapLearner,
    Rule,
    Rules,
)
from lightning_swem.training.internals import uncompiled
from lightning_swem.training.optimizer import RowOptimizer
from lightning_swem.training.pretrained import new_word_scale
from lightning_swem.training.sparse_ngrams import SparseNgramLearner

# A channel that is not listed gets a plain `Learner`.
LEARNERS: dict[str, type[Learner]] = {
    "head": HeadLearner,
    "ngrams": NgramLearner,
    "lexicon": SparseNgramLearner,
    "overlap": OverlapLearner,
    "alignment": AlignmentLearner,
}


def _learners(model: Model) -> list[Learner]:
    if not isinstance(model, Classifier):
        return []
    return [LEARNERS.get(name, Learner)(model, name) for name in model.config.channel_names]


def table_names() -> list[str]:
    """Return a LightningModule's names for the parameters, of any channel, whose gradients may be sparse."""
    return [f"model.{learner.table_name}" for learner in LEARNERS.values() if learner.table_name]


def buffer_names() -> list[str]:
    """Return a LightningModule's names for the buffers that DDP need not send at each step."""
    return [f"model.{channel}.{name}" for channel, learner in LEARNERS.items() for name in learner.buffer_names]


def channel_logits(model: Classifier, ids: Tensor, offsets: Tensor, row_gradients: bool) -> list[Tensor]:
    """Return what `model.channels` does, by the learners where they suit. The ids and offsets must have been checked.

    They may be on the host while the model is not. With `row_gradients`, that saves waiting for them.
    """
    table = model.swem.embed_tokens.weight
    has_sparse_tensors = table.is_cpu or table.device.type in devices.ACCELERATORS
    if fused.suits_kernels(table) or (row_gradients and has_sparse_tensors and not is_recording()):
        return _learners_logits(model, ids, offsets, row_gradients)
    return model.channels(ids.to(table.device), offsets.to(table.device))


def part_logits(model: Classifier, ids: Tensor, offsets: Tensor) -> list[Tensor]:
    """Return the `channel_logits` in eval mode. If word and character n-grams share a channel, the latter come last."""
    config = model.config
    if not (config.sparse_ngrams and config.char_ngrams):
        return channel_logits(model, ids, offsets, False)
    place = config.channel_names.index("lexicon")
    weight = config.char_ngram_weight
    try:
        config.char_ngram_weight = 1.0
        both = channel_logits(model, ids, offsets, False)[place]
        config.char_ngram_weight = 0.0
        parts = channel_logits(model, ids, offsets, False)
    finally:
        config.char_ngram_weight = weight
    return [*parts, both - parts[place]]


@uncompiled  # their kernels are compiled already
def _learners_logits(model: Classifier, ids: Tensor, offsets: Tensor, row_gradients: bool) -> list[Tensor]:
    tokens, words = fused.host_batch(model.config, ids, offsets)
    jobs = [
        learner.begin(tokens if learner.channel.reads_bytes else words, row_gradients) for learner in _learners(model)
    ]
    return [finish() for finish in jobs]


@uncompiled
def shortlist(
    model: Classifier, ids: Tensor, offsets: Tensor, true: np.ndarray, row_gradients: bool = False
) -> tuple[np.ndarray, Tensor]:
    """Call `SparseNgramLearner.shortlist`. The ids and offsets must have been checked."""
    tokens, _ = fused.host_batch(model.config, ids, offsets)
    return SparseNgramLearner(model, "lexicon").shortlist(tokens, true.astype(np.int32), row_gradients)


def fit_features(model: Model, tokenizer: Tokenizer, corpus: Corpus | None) -> None:
    """Make room in each channel for what it is to learn from this corpus or, without one, from any."""
    for learner in _learners(model):
        learner.fit_features(tokenizer, corpus)


def autoencoder_learning_rate(weight: Tensor, head_rate: float | None = None) -> float:
    """Return Adam's learning rate for the squared loss or, beside a head, for fine-tuning.

    A wider layer has smaller weights, and so takes smaller steps.
    """
    return (0.1 if head_rate is None else 5 * head_rate) / math.sqrt(weight.shape[1])


def make_optimizer(
    model: Model, parameters: Iterable[Tensor], learning: Learning, corpus: Corpus | None
) -> RowOptimizer:
    """Make the optimizer for the model's `parameters`, and any that a subclass has added.

    Checkpoints rely on the order of the groups: first all that have no rule, and then one for each other parameter.
    """
    learners = _learners(model)
    rules: Rules = {}
    for learner in learners:
        rules |= learner.rules(learning, corpus)
    weight = encoder_of(model).autoencoder_weight
    if weight is not None:
        rules[weight] = Rule("adam", autoencoder_learning_rate(weight, learning.learning_rate if learners else None))
    originals = pruning.original_parameters(model)
    rules = {originals.get(weight, weight): rule for weight, rule in rules.items()}

    groups: list[dict] = [{"params": [], "rule": "adam", "lr": learning.learning_rate}]
    for parameter in parameters:
        if rule := rules.get(parameter):
            groups.append({"params": [parameter], "rule": rule.name, "lr": rule.learning_rate, "floor": rule.floor})
        else:
            groups[0]["params"].append(parameter)
    return RowOptimizer(groups, {table: rule.step_sizes for table, rule in rules.items()})


def grow(model: Any, vocab_size: int, labels: list[Label] | None) -> Any:
    """Copy a `transformers` model into one with these sizes, which gives the old logits for the old labels."""
    old = model.config
    config = type(old)(**old.to_dict() | {"vocab_size": max(vocab_size, old.vocab_size)})
    if labels and len(labels) > old.num_labels:
        config.update(labels_to_config(labels))
        config.precision_thresholds = config.precision_rows = config.agreement_thresholds = None
        config.ancestors = ancestors_of(config)
        for name in ("target_offsets", "logit_bias", "thresholds", "tie_breaks"):
            if values := getattr(old, name):
                setattr(config, name, values + [median(values)] * (len(labels) - old.num_labels))
    larger = type(model)(config).train()
    encoder_of(larger).embed_tokens.weight.detach().mul_(new_word_scale(old.word_scale))
    weights = larger.state_dict()
    for name, weight in model.state_dict().items():
        weights[name][tuple(map(slice, weight.shape))] = weight
    for learner, old_learner in zip(_learners(larger), _learners(model), strict=True):
        learner.carry_over(old_learner)
    return larger
