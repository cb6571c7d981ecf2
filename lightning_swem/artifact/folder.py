"""The model folder: its files, and reading its config without `transformers`."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning_swem.base.errors import InputError, first_line
from lightning_swem.modeling.description import FORMAT_VERSION
from lightning_swem.modeling.sentence_files import SENTENCE_FILES

CONFIG_FILE, WEIGHTS_FILE, METRICS_FILE, CARD_FILE = "config.json", "model.safetensors", "metrics.json", "README.md"
TOKENIZER_FILES, ONNX_FILE, PLAN_FILE = ("tokenizer.json", "tokenizer_config.json"), "model.onnx", "plan.json"
MODEL_TYPE = "swem"  # as in `modeling/configuration_swem.py`, which imports transformers
UNFINISHED_TYPE = "unfinished-swem"  # stands in the config while the other files are replaced
NEW, EARLIER = "new", "earlier"  # the folders of a save's stage, which hold both models whole meanwhile

_CODE = sorted(path for path in (Path(__file__).parents[1] / "modeling").glob("*.py") if path.stem != "__init__")
SERVING_FILES = (CONFIG_FILE, WEIGHTS_FILE, *TOKENIZER_FILES)
DERIVED_FILES = (METRICS_FILE, PLAN_FILE, ONNX_FILE)  # a new model may lack them; an earlier one's would mislead
OWN_FILES = [*SERVING_FILES, *DERIVED_FILES, CARD_FILE, *SENTENCE_FILES, *(path.name for path in _CODE)]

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


def holds_model(folder: Path) -> bool:
    """Whether it is a model folder of ours, of any format and even unfinished, or an ONNX export."""
    with suppress(OSError, ValueError, RecursionError, AttributeError):
        return json.loads((folder / CONFIG_FILE).read_bytes()).get("model_type") in (MODEL_TYPE, UNFINISHED_TYPE)
    return os.path.isfile(folder / ONNX_FILE)  # noqa: PTH113, which takes a name of any length


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG_FILE).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{folder} is not a model folder: it has no readable {CONFIG_FILE} ({cause}).") from error
    kind = config.get("model_type") if isinstance(config, dict) else None
    if kind == UNFINISHED_TYPE:
        stage = folder / str(config.get("stage"))
        whole = [f"the {name} model is in {stage / name}" for name in (NEW, EARLIER) if holds_model(stage / name)]
        advice = " and ".join(whole) or "save again"
        raise UnfinishedModelError(f"The last save to {folder} has not finished; if it was stopped, {advice}.")
    if kind != MODEL_TYPE:
        raise InputError(f"{folder} does not hold a lightning-swem model: its {CONFIG_FILE} is of another type.")
    if (version := config.get("format_version", 1)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder} has the newer format {version}; upgrade lightning-swem.")
    return config
