"""The layout of a model folder, and reading its config without `transformers`."""

import json
import os
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_swem.artifact.remote_code import CODE_FILES, bundle_code
from lightning_swem.core.errors import InputError
from lightning_swem.core.files import cause_of
from lightning_swem.modeling.model_config import FORMAT_VERSION, SENTENCE_FILES

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
CARD_FILE = "README.md"
CARD_DATA_FILE = "card_data.json"  # the report that the card is rendered from
METRICS_FILE = "metrics.json"
PLAN_FILE = "plan.json"
ONNX_FILE = "model.onnx"
ONNX_CONFIG_FILE = "onnx_config.json"  # not `CONFIG_FILE`, since an export may lie in the model's own folder
MODULE_FILE = "swem.mjs"  # which reads an export in JavaScript
IMPORTED_FILE = "imported-fasttext.bin"  # fastText's own file, unchanged

SERVING_FILES = (CONFIG_FILE, WEIGHTS_FILE, *TOKENIZER_FILES)
_OPTIONAL_FILES = (CARD_DATA_FILE, METRICS_FILE, PLAN_FILE, ONNX_FILE, ONNX_CONFIG_FILE, MODULE_FILE, IMPORTED_FILE)
OWN_FILES = (*SERVING_FILES, *_OPTIONAL_FILES, CARD_FILE, *SENTENCE_FILES, *CODE_FILES)

# The values of a config's `model_type`. `transformers` and earlier releases refuse those that they do not know.
MODEL_TYPE = "swem"  # as in `modeling/configuration_swem.py`, which imports transformers
IMPORTED_TYPE = "imported-fasttext"
UNFINISHED_TYPE = "unfinished-swem"  # stands in the config while a save replaces the other files

# The folders in a save's stage that hold both models whole.
NEW = "new"
EARLIER = "earlier"

FASTTEXT_MAGIC = b"\xba\x16\x4f\x2f"
_ZIP_MAGIC = b"PK\x03\x04"
_CHECKSUM_LINE = b"\n[lightning-swem-checksum]: #%08x\n"  # a link definition, which Markdown shows as nothing


class UnfinishedModelError(InputError):
    """The folder is being saved to, or a save was cut short."""


def fixed_files() -> dict[str, bytes]:
    """Return the files that are the same for every model: the code, and what sentence-transformers needs."""
    return bundle_code() | SENTENCE_FILES


def json_file(value: object) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def with_checksum(card: str) -> bytes:
    """Encode a generated card, and end it in the line by which `is_edited` knows it."""
    content = card.encode(errors="replace")  # a label may hold half an emoji
    return content + _CHECKSUM_LINE % zlib.crc32(content)


def is_edited(card: bytes) -> bool:
    content = card[: -len(_CHECKSUM_LINE % 0)]
    return card != content + _CHECKSUM_LINE % zlib.crc32(content)


def outdated_by(names: Collection[str]) -> set[str]:
    """Return the names of an earlier model's files that would mislead beside a new model with these files."""
    return set(OWN_FILES if IMPORTED_FILE in names else _OPTIONAL_FILES).difference(names)


def config_value(folder: Path, key: str) -> str | None:
    """Return a string in the folder's config, which is "" if that lacks the key, or None if it cannot be read."""
    with suppress(OSError, ValueError, RecursionError, AttributeError):
        return json.loads((folder / CONFIG_FILE).read_bytes()).get(key) or ""
    return None


def holds_model(folder: Path) -> bool:
    """Return whether it is a model folder of ours, of any format and even unfinished, or an ONNX export."""
    model_type = config_value(folder, "model_type")
    if model_type is None:
        return os.path.isfile(folder / ONNX_FILE)  # noqa: PTH113, which takes a name of any length
    return model_type in (MODEL_TYPE, UNFINISHED_TYPE, IMPORTED_TYPE)


def is_imported(path: Path) -> bool:
    """Return whether a file or folder holds a fastText model. Refuse a file that holds no model at all."""
    if not path.is_file():
        return config_value(path, "model_type") == IMPORTED_TYPE
    with path.open("rb") as file:
        magic = file.read(4)
    if magic not in (FASTTEXT_MAGIC, _ZIP_MAGIC):
        raise InputError(f"{path} is no model folder, nor a file that fastText or save_model wrote.")
    return magic == FASTTEXT_MAGIC


def refuse_imported(source: object, feature: str = "this") -> InputError:
    return InputError(
        f"{source} is a fastText model, which can only score texts; {feature} needs a model trained here."
    )


def read_config(folder: Path, *, may_be_imported: bool = False) -> dict[str, Any]:
    """Return the config of a model that this release can open, and refuse any other folder."""
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        problem = f"{folder} is not a model folder: it has no readable {CONFIG_FILE}"
        raise InputError(f"{problem} ({cause_of(error)}).") from error
    check_config(config, folder, may_be_imported)
    return config


def check_config(config: object, folder: Path, may_be_imported: bool = False) -> None:
    """Refuse the config of an unfinished save, of another kind of model, or of a newer format."""
    values = config if isinstance(config, dict) else {}
    model_type = values.get("model_type")
    if model_type == UNFINISHED_TYPE:
        stage = folder / str(values.get("stage"))
        places = [f"the {name} model is in {stage / name}" for name in (NEW, EARLIER) if holds_model(stage / name)]
        advice = " and ".join(places) or "save again"
        raise UnfinishedModelError(f"The last save to {folder} has not finished; if it was stopped, {advice}.")
    if model_type == IMPORTED_TYPE and not may_be_imported:
        raise refuse_imported(folder)
    if model_type not in (MODEL_TYPE, IMPORTED_TYPE):
        raise InputError(f"{folder} does not hold a lightning-swem model: its {CONFIG_FILE} is of another type.")
    version = values.get("format_version", 1)
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder} has the newer format {version}; upgrade lightning-swem.")
