"""Writes the files beside the graph, with which JavaScript goes from a string or a record to labels."""

import json
from pathlib import Path

from lightning_swem.artifact.folder import MODULE_FILE, ONNX_CONFIG_FILE, json_file
from lightning_swem.artifact.model import Artifact

_CONFIG_KEYS = ("labels", "thresholds", "precision_thresholds", "hierarchy", "columns", "template")


def web_files(artifact: Artifact) -> dict[str, bytes]:
    """Return the ES module, and the config that it reads."""
    config = artifact.config
    values = {"task": config.task.name} | {key: getattr(config, key) for key in _CONFIG_KEYS}
    return {ONNX_CONFIG_FILE: json_file(values), MODULE_FILE: Path(__file__).with_name(MODULE_FILE).read_bytes()}


def exported_tokenizer(content: bytes) -> bytes:
    """Return a tokenizer's file without any `decoder`, which the graph has no use for.

    Hugging Face's JavaScript libraries then refuse it. They would give other ids than `tokenizers` does, in silence.
    """
    values = json.loads(content)
    values.pop("decoder", None)
    return json.dumps(values, ensure_ascii=False).encode()
