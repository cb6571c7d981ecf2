"""The model folder: its files, and reading its config without `transformers`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_swem.base.errors import InputError, listing
from lightning_swem.modeling.sentence_files import SENTENCE_FILES

CONFIG_FILE, WEIGHTS_FILE, METRICS_FILE, CARD_FILE = "config.json", "model.safetensors", "metrics.json", "README.md"
TOKENIZER_FILES, ONNX_FILE = ("tokenizer.json", "tokenizer_config.json"), "model.onnx"
MODEL_TYPE, FORMAT_VERSION = "swem", 1  # as in `modeling/configuration_swem.py`, which imports transformers
UNFINISHED_TYPE = "unfinished-swem"  # stands in the config while the other files are replaced

CODE_FILES = sorted(path for path in (Path(__file__).parents[1] / "modeling").glob("*.py") if path.stem != "__init__")
SERVING_FILES = (CONFIG_FILE, WEIGHTS_FILE, *TOKENIZER_FILES)
DERIVED_FILES = (METRICS_FILE, ONNX_FILE)  # a new model may lack them, and an earlier model's would then mislead
OWN_FILES = [*SERVING_FILES, *DERIVED_FILES, CARD_FILE, *SENTENCE_FILES]
OWN_FILES += [path.name for path in CODE_FILES]

# All of them, whichever class is saved: `save_pretrained` would list that one alone, and `AutoModel` would then fail.
AUTO_MAP = {
    "AutoConfig": "configuration_swem.SWEMConfig",
    "AutoModel": "modeling_swem.SWEMModel",
    "AutoModelForSequenceClassification": "modeling_swem.SWEMForSequenceClassification",
}

# What `transformers` calls each task. Its pipeline goes by this, and takes None for a softmax.
PROBLEM_TYPES: dict[str, Any] = {
    "classification": None,
    "multi-label": "multi_label_classification",
    "regression": "regression",
}

Label = str | int | float | bool


class UnfinishedModelError(InputError):
    """The folder is being saved to, or a save was cut short."""


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{folder} is not a model folder: it has no readable {CONFIG_FILE}.") from error
    kind = config.get("model_type") if isinstance(config, dict) else None
    if kind == UNFINISHED_TYPE:
        raise UnfinishedModelError(f"The last save to {folder} has not finished; if it was killed, save again.")
    if kind != MODEL_TYPE:
        raise InputError(f"{folder} does not hold a lightning-swem model.")
    if (version := config.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder} has the newer format {version}; upgrade lightning-swem.")
    return config


def is_embedder(config: dict[str, Any]) -> bool:
    """Whether the folder holds an encoder without a head."""
    return config.get("architectures") == ["SWEMModel"]


def task_of(config: Mapping[str, Any]) -> str:
    return next((task for task, kind in PROBLEM_TYPES.items() if kind == config.get("problem_type")), "classification")


def encoder_prefix(config: dict[str, Any]) -> str:
    """What the names of the encoder's weights start with."""
    return "" if is_embedder(config) else "swem."


def labels_to_config(labels: list[Label]) -> dict[str, Any]:
    """The config's keys for these labels, which are of one type."""
    return {
        "id2label": {index: str(label) for index, label in enumerate(labels)},
        "label2id": {str(label): index for index, label in enumerate(labels)},
        "label_type": type(labels[0]).__name__,
    }


def labels_from_config(config: dict[str, Any]) -> list[Label]:
    """The labels as they were given, in the order of the logits."""
    # `transformers` does not write its default, which is these two.
    id2label = config.get("id2label", {0: "LABEL_0", 1: "LABEL_1"})
    names = [id2label[index] for index in sorted(id2label, key=int)]
    parsers: dict[str, Any] = {"int": int, "float": float, "bool": {"True": True, "False": False}.__getitem__}
    try:
        return [parsers[config["label_type"]](name) for name in names]
    except (KeyError, ValueError):  # strings, or renamed through `transformers` since
        return names


def label_index(label: Label, labels: Sequence[Label], what: str = "label") -> int:
    """Its place among the labels, which match as text."""
    names = list(map(str, labels))
    if str(label) not in names:
        raise InputError(f"The {what} {label!r} is not one of {listing(labels)}.")
    return names.index(str(label))


def positive_index(positive_label: Label | None, labels: Sequence[Label]) -> int | None:
    return None if positive_label is None else label_index(positive_label, labels, "positive label")
