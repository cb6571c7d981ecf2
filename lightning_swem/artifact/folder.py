"""The model folder: its files, and reading its config without `transformers`."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_swem.core.errors import InputError, first_line
from lightning_swem.modeling.model_config import FORMAT_VERSION
from lightning_swem.modeling.sentence_files import SENTENCE_FILES

CONFIG_FILE, WEIGHTS_FILE, METRICS_FILE, CARD_FILE = "config.json", "model.safetensors", "metrics.json", "README.md"
TOKENIZER_FILES, ONNX_FILE, PLAN_FILE = ("tokenizer.json", "tokenizer_config.json"), "model.onnx", "plan.json"
MODEL_TYPE = "swem"  # as in `modeling/configuration_swem.py`, which imports transformers
UNFINISHED_TYPE = "unfinished-swem"  # stands in the config while the other files are replaced
# An imported folder has fastText's file as it was. Its type makes transformers and earlier releases refuse it.
IMPORTED_TYPE, IMPORTED_FILE = "imported-fasttext", "imported-fasttext.bin"
FASTTEXT_MAGIC, ARCHIVE_MAGIC = (793712314).to_bytes(4, "little"), b"PK\x03\x04"
NEW, EARLIER = "new", "earlier"  # the folders of a save's stage, which hold both models whole meanwhile

_CODE = sorted(path for path in (Path(__file__).parents[1] / "modeling").glob("*.py") if path.stem != "__init__")
SERVING_FILES = (CONFIG_FILE, WEIGHTS_FILE, *TOKENIZER_FILES)
_OPTIONAL_FILES = (METRICS_FILE, PLAN_FILE, ONNX_FILE, IMPORTED_FILE)
OWN_FILES = [*SERVING_FILES, *_OPTIONAL_FILES, CARD_FILE, *SENTENCE_FILES, *(path.name for path in _CODE)]

# All of them, whichever class is saved: `save_pretrained` would list that one alone, and `AutoModel` would then fail.
AUTO_MAP = {
    "AutoConfig": "configuration_swem.SWEMConfig",
    "AutoModel": "modeling_swem.SWEMModel",
    "AutoModelForSequenceClassification": "modeling_swem.SWEMForSequenceClassification",
}


class UnfinishedModelError(InputError):
    """The folder is being saved to, or a save was cut short."""


def fixed_files() -> dict[str, bytes]:
    """Those that are the same for every model: its code, and what sentence-transformers needs."""
    return {path.name: path.read_bytes() for path in _CODE} | SENTENCE_FILES


def outdated_by(names: Collection[str]) -> list[str]:
    """The files of an earlier model that would mislead beside a new one of these files."""
    return [name for name in (OWN_FILES if IMPORTED_FILE in names else _OPTIONAL_FILES) if name not in names]


def _type_in(folder: Path) -> Any:
    with suppress(OSError, ValueError, RecursionError, AttributeError):
        return json.loads((folder / CONFIG_FILE).read_bytes()).get("model_type") or ""
    return None


def holds_model(folder: Path) -> bool:
    """Whether it is a model folder of ours, of any format and even unfinished, or an ONNX export."""
    if (kind := _type_in(folder)) is not None:
        return kind in (MODEL_TYPE, UNFINISHED_TYPE, IMPORTED_TYPE)
    return os.path.isfile(folder / ONNX_FILE)  # noqa: PTH113, which takes a name of any length


def magic_of(path: Path) -> bytes:
    """The first bytes of a model in one file, which is fastText's or our archive. Its name may be any."""
    with path.open("rb") as file:
        magic = file.read(len(FASTTEXT_MAGIC))
    if magic not in (FASTTEXT_MAGIC, ARCHIVE_MAGIC):
        raise InputError(f"{path} is no model folder, nor a file that fastText or save_model wrote.")
    return magic


def is_imported(path: Path) -> bool:
    """Whether this file or folder holds a model of fastText's."""
    return magic_of(path) == FASTTEXT_MAGIC if path.is_file() else _type_in(path) == IMPORTED_TYPE


def refuse_imported(source: object, route: str = "this") -> InputError:
    return InputError(f"{source} is a fastText model, which can only score texts; {route} needs a model trained here.")


def read_config(folder: Path, *, may_be_imported: bool = False) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{folder} is not a model folder: it has no readable {CONFIG_FILE} ({cause}).") from error
    return checked_config(config, folder, may_be_imported=may_be_imported)


def checked_config(config: Any, folder: Path, *, may_be_imported: bool = False) -> dict[str, Any]:
    kind = config.get("model_type") if isinstance(config, dict) else None
    if kind == UNFINISHED_TYPE:
        stage = folder / str(config.get("stage"))
        whole = [f"the {name} model is in {stage / name}" for name in (NEW, EARLIER) if holds_model(stage / name)]
        advice = " and ".join(whole) or "save again"
        raise UnfinishedModelError(f"The last save to {folder} has not finished; if it was stopped, {advice}.")
    if kind == IMPORTED_TYPE and not may_be_imported:
        raise refuse_imported(folder)
    if kind not in (MODEL_TYPE, IMPORTED_TYPE):
        raise InputError(f"{folder} does not hold a lightning-swem model: its {CONFIG_FILE} is of another type.")
    if (version := config.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder} has the newer format {version}; upgrade lightning-swem.")
    return config
