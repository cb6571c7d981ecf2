"""Going on from a saved model: opening it, and making room for new words and labels."""

import json
from collections.abc import Mapping
from statistics import median
from typing import Any

import torch

from lightning_swem.artifact.folder import CONFIG_FILE, Label, is_embedder, labels_to_config
from lightning_swem.base.errors import InputError
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.modeling_swem import SWEMForSequenceClassification, SWEMModel
from lightning_swem.serving.predictor import Predictor
from lightning_swem.serving.saved import SavedModel

_OF_THE_HEAD = ("head_width", "head_layers", "ngram_order", "ngram_buckets")
_MAY_CHANGE = ("embedding_dropout", "head_dropout", "positive_label")
_REFUSED = ("tokenizer", "vocab_size", "labels", "num_labels", "codebook")


def saved_arguments(config: Mapping[str, Any], names: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """A module's arguments, of these names, for a model with this config. Those that are `given` must agree with it."""
    free = (*_MAY_CHANGE, *(_OF_THE_HEAD if is_embedder(dict(config)) else ()))
    saved = {name: config[name] for name in names if name in config and name not in _REFUSED}
    saved["ngram_buckets"] = saved.get("ngram_buckets") or None
    for name, value in given.items():
        if name in _REFUSED or (name in saved and name not in free and _plain(value) != saved[name]):
            raise InputError(f"The saved model has its {name} already, so that can no longer be chosen.")
    return saved | dict(given)


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def open_model(saved: SavedModel) -> Any:
    Predictor(saved)  # which checks the config against the weights
    fields = json.loads(saved.files[CONFIG_FILE]) | {"compression": None}
    try:
        model = (SWEMModel if is_embedder(fields) else SWEMForSequenceClassification)(SWEMConfig(**fields))
        arrays = saved.arrays()
        model.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    except Exception as error:  # the config's own checks raise the bare class
        raise InputError(f"The model in {saved.folder} cannot be trained: {' '.join(str(error).split())}.") from error
    return model.train()


def grown(model: Any, vocab_size: int, labels: list[Label] | None) -> Any:
    """A model with these sizes, which gives the old logits for the old labels. N-grams keep their buckets."""
    old = model.config
    config = SWEMConfig(**old.to_dict() | {"vocab_size": max(vocab_size, old.vocab_size)})
    if labels and len(labels) > old.num_labels:
        config.update(labels_to_config(labels))
        config.precision_thresholds = None
        for name in ("target_offsets", "logit_bias", "thresholds"):
            if values := getattr(old, name):
                setattr(config, name, values + [median(values)] * (len(labels) - old.num_labels))
    larger = type(model)(config).train()
    weights = larger.state_dict()
    for name, weight in model.state_dict().items():
        target = weights[name]
        if name == "ngrams.weight":  # a pair's sides lie side by side
            target, weight = target.unflatten(1, (-1, config.num_labels)), weight.unflatten(1, (-1, old.num_labels))
        target[tuple(map(slice, weight.shape))] = weight
    return larger
