"""A model's learners together: its logits, its optimizer, and making room for new words and labels."""

import math
from collections.abc import Iterable
from functools import cache
from statistics import median
from typing import Any

from torch import Tensor

from lightning_swem.artifact.config import labels_to_config
from lightning_swem.config.plan import Learning
from lightning_swem.core.labels import Label
from lightning_swem.core.routes import channel_file
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.networks import CHANNELS, encoder_of
from lightning_swem.modeling.pooling import is_recording
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training import devices, fused, pruning
from lightning_swem.training.eager import uncompiled
from lightning_swem.training.learner import Learner, Model, Rule
from lightning_swem.training.optimizer import RowOptimizer
from lightning_swem.training.pretrained import magnitude


@cache
def _learner(channel: str) -> Learner:
    file = channel_file("lightning_swem.training.channels", channel)
    return Learner(channel) if file is None else file.LEARNER


def _learners(model: Any) -> list[Learner]:
    """A bare encoder has none."""
    return list(map(_learner, model.config.channel_names)) if isinstance(model, Model) else []


def table_names() -> list[str]:
    """A module's names for the parameters, of any channel, whose gradients may be sparse."""
    return [f"model.{name}" for channel in CHANNELS for name in _learner(channel).tables]


def fixed_names() -> list[str]:
    """Likewise for the buffers that DDP need not send at each step."""
    return [f"model.{name}" for channel in CHANNELS for name in _learner(channel).fixed]


def channel_logits(model: Model, ids: Tensor, offsets: Tensor, row_gradients: bool) -> list[Tensor]:
    """What `model.channels` gives, by the kernels if they suit. The ids and offsets must have been checked.

    They may be on the host while the model is not. With `row_gradients`, that saves waiting for them.
    """
    table = model.swem.embed_tokens.weight
    if fused.suits_kernels(table):
        return _by_learners(model, ids, offsets, row_gradients)
    if row_gradients and devices.has_sparse_tensors(table) and not is_recording():
        return _on_device(model, ids.cpu(), offsets.cpu())
    return model.channels(ids.to(table.device).long(), offsets.to(table.device).long())


@uncompiled  # their kernels are compiled already
def _by_learners(model: Model, ids: Tensor, offsets: Tensor, row_gradients: bool) -> list[Tensor]:
    words, begun = fused.whole_words(model.config, ids, offsets), []
    for learner in _learners(model):
        texts = (ids, offsets) if getattr(model, learner.channel).reads_letters else words
        begun.append(learner.begin(model, *texts, row_gradients))
    return [finish() for finish in begun]


@uncompiled
def _on_device(model: Model, ids: Tensor, offsets: Tensor) -> list[Tensor]:
    letters, words = fused.arrays_of(ids, offsets), fused.arrays_of(*fused.whole_words(model.config, ids, offsets))
    return [
        learner.on_device(model, *(letters if getattr(model, learner.channel).reads_letters else words))
        for learner in _learners(model)
    ]


def fit_features(model: Any, tokenizer: Tokenizer, corpus: Corpus | None) -> None:
    for learner in _learners(model):
        learner.fit_features(model, tokenizer, corpus)


def autoencoder_rate(weight: Tensor, head_rate: float | None = None) -> float:
    """Adam's for the squared loss or, beside a head, for fine-tuning. A wider layer has smaller weights."""
    return (0.1 if head_rate is None else 5 * head_rate) / math.sqrt(weight.shape[1])


def make_optimizer(model: Any, parameters: Iterable[Tensor], learning: Learning, corpus: Corpus | None) -> RowOptimizer:
    """`parameters` are the model's, and any that a subclass has added. Checkpoints rely on the order of the groups."""
    learners, parameters = _learners(model), list(parameters)
    rules = {weight: rule for learner in learners for weight, rule in learner.rules(model, learning, corpus).items()}
    if (weight := encoder_of(model).autoencoder_weight) is not None:
        rules[weight] = Rule("adam", autoencoder_rate(weight, learning.learning_rate if learners else None))
    behind = pruning.parameters_behind(model)
    rules = {behind.get(weight, weight): rule for weight, rule in rules.items()}
    dense = {"params": [its for its in parameters if its not in rules], "rule": "adam", "lr": learning.learning_rate}
    groups = [
        {"params": [its], "rule": rules[its].name, "lr": rules[its].rate, "floor": rules[its].floor}
        for its in parameters
        if its in rules
    ]
    sizes = {weight: rule.step_sizes for weight, rule in rules.items() if rule.step_sizes is not None}
    return RowOptimizer([dense, *groups], sizes)


def grown(model: Any, vocab_size: int, labels: list[Label] | None) -> Any:
    """A model with these sizes, which gives the old logits for the old labels."""
    old = model.config
    config = type(old)(**old.to_dict() | {"vocab_size": max(vocab_size, old.vocab_size)})
    if labels and len(labels) > old.num_labels:
        config.update(labels_to_config(labels))
        config.precision_thresholds = None
        for name in ("target_offsets", "logit_bias", "thresholds", "tie_breaks"):
            if values := getattr(old, name):
                setattr(config, name, values + [median(values)] * (len(labels) - old.num_labels))
    larger = type(model)(config).train()
    encoder_of(larger).embed_tokens.weight.detach().mul_(magnitude(old.word_scale))
    weights = larger.state_dict()
    for name, weight in model.state_dict().items():
        weights[name][tuple(map(slice, weight.shape))] = weight
    for learner in _learners(model):
        learner.carry_over(model, larger)
    return larger
