"""The model folder: its files, reading its config without `transformers`, and replacing it safely."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning_swem.errors import InputError, listing

CONFIG_FILE, WEIGHTS_FILE, METRICS_FILE, CARD_FILE = "config.json", "model.safetensors", "metrics.json", "README.md"
MODEL_TYPE, FORMAT_VERSION = "swem", 1  # as in `modeling/configuration_swem.py`, which imports transformers

CODE_FILES = sorted(path for path in (Path(__file__).parents[1] / "modeling").glob("*.py") if path.stem != "__init__")
_OWN_FILES = [CONFIG_FILE, WEIGHTS_FILE, METRICS_FILE, CARD_FILE, "tokenizer.json", "tokenizer_config.json"]
_OWN_FILES += [path.name for path in CODE_FILES]

Label = str | int | float | bool


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} is not a model folder: it has no readable {CONFIG_FILE}.") from error
    if not isinstance(config, dict) or config.get("model_type") != MODEL_TYPE:
        raise InputError(f"{folder} does not hold a lightning-swem model.")
    if (version := config.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder} has the newer format {version}; upgrade lightning-swem.")
    return config


def is_embedder(config: dict[str, Any]) -> bool:
    """Whether the folder holds an encoder without a head."""
    return config.get("architectures") == ["SWEMModel"]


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


def positive_index(positive_label: Label | None, labels: Sequence[Label]) -> int | None:
    """Its place among the labels, which match as text."""
    names = list(map(str, labels))
    if positive_label is not None and str(positive_label) not in names:
        raise InputError(f"The positive label {positive_label!r} is not one of {listing(labels)}.")
    return None if positive_label is None else names.index(str(positive_label))


def check_destination(folder: Path, names: Sequence[str] = _OWN_FILES) -> None:
    """Refuse a path where saving a model would fail, or would overwrite anything but an earlier model."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"The model cannot be saved to {folder}, because {existing} is a file.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"The model cannot be saved to {folder}, because {existing} is not writable.")
    if clashes := [name for name in names if (folder / name).exists()]:
        try:
            read_config(folder)
        except InputError as error:
            message = f"Saving would overwrite {folder / clashes[0]}, which is not part of a model that we can replace"
            raise InputError(f"{message}; choose another folder.") from error


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to write a model into. Only if that succeeds do its files replace the model in `folder`.

    Files move one by one, rather than the folder as a whole, so that the user's other files and mount points stay.
    """
    check_destination(folder, names=())
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as temporary:
        stage = Path(temporary)
        yield stage
        # The config first: from then on, a later save knows the folder as ours.
        names = sorted((path.name for path in stage.iterdir()), key=lambda name: name != CONFIG_FILE)
        check_destination(folder, names)
        if METRICS_FILE not in names and (folder / CONFIG_FILE).exists():
            (folder / METRICS_FILE).unlink(missing_ok=True)  # the earlier model's
        for name in names:
            (stage / name).replace(folder / name)
