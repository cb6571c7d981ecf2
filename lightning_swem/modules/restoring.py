"""What a checkpoint holds beside the weights, and rebuilding a model from that."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from lightning_swem.artifact.config import Config
from lightning_swem.core.errors import InputError
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.modeling.model_config import FORMAT_VERSION, Calibration, Shape
from lightning_swem.modeling.modeling_swem import SWEMForSequenceClassification, SWEMModel
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training.builder import Builder, Model, has_head
from lightning_swem.training.ranks import gathered

RANDOM_STATES = "lightning_swem_random_states"  # a checkpoint's key
DROPOUTS = ("embedding_dropout", "head_dropout")  # a module's own override those of the weights that it loads


def packed_state(builder: Builder, model: Model | None) -> Tensor:
    """What it takes to rebuild the model, as JSON bytes."""
    state = {
        "config": model.config.saved_values() if model else None,
        "has_head": has_head(model),
        "has_labels": builder.labels is not None,
        "tokenizer": builder.tokenizer.to_dict() if builder.tokenizer else None,
    }
    return torch.frombuffer(bytearray(json.dumps(state), "ascii"), dtype=torch.uint8)


def restored(builder: Builder, model: Model | None, state: Tensor) -> Model | None:
    """A model that the weights beside this `packed_state` fit: `model` itself, if it has their shape."""
    saved = json.loads(state.cpu().numpy().tobytes())
    if saved["config"] is None:
        return model
    if (version := saved["config"]["format_version"]) > FORMAT_VERSION:
        raise InputError(f"The checkpoint has the newer format {version}; upgrade lightning-swem.")
    ours, described = builder.plan(None).shape, Config.from_dict(saved["config"] | {"architectures": None})
    if (described.encoder, bool(described.pair_features)) != (ours.encoder, builder.is_paired):
        kind = f"{described.encoder} model for {'pairs' if described.pair_features else 'single texts'}"
        raise InputError(f"The checkpoint holds a {kind}, which this module is not.")
    config = SWEMConfig(**saved["config"] | {name: getattr(ours, name) for name in DROPOUTS})
    config.positive_label = builder.positive_label or config.positive_label
    builder.tokenizer = Tokenizer.from_dict(saved["tokenizer"]) if saved["tokenizer"] else builder.tokenizer
    builder.labels, builder.vectors = described.labels if saved["has_labels"] else None, None
    builder.task = described.task if saved["has_head"] else builder.task
    if model is not None:
        model.config.update(vars(Calibration.of(config)))  # it changes with every validation, and needs no new model
        if has_head(model) == saved["has_head"] and model.config.saved_values() == config.to_diff_dict():
            return model
    new = (SWEMForSequenceClassification if saved["has_head"] else SWEMModel)(config)
    # An optimizer may already hold the parameters, so those that still fit stay the same objects.
    shapes = {name: parameter.shape for name, parameter in new.named_parameters()}
    for name, parameter in model.named_parameters() if model else ():
        if shapes.get(name) == parameter.shape:
            owner, _, attribute = name.rpartition(".")
            setattr(new.get_submodule(owner), attribute, parameter)
    return builder.prepared(new)


def restored_arguments(arguments: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The model's values for those of a module's hyperparameters that state a shape."""
    saved = {name: value for name, value in vars(Shape.of(model.config)).items() if arguments.get(name) is not None}
    free = ("vocab_size", "char_ngrams", *DROPOUTS, *["ngram_buckets"] * (not model.config.ngram_buckets))
    return {name: value for name, value in saved.items() if name not in free}


def random_states(trainer: Trainer | None, device: torch.device) -> list[dict[str, Tensor]]:
    """Each rank's. Lightning leaves these out, so dropout would not resume where it was."""
    on_gpu = {"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return gathered(trainer, {"cpu": torch.get_rng_state(), **on_gpu})


def resume_random_state(state: Mapping[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["cpu"].cpu())
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"].cpu(), device)
