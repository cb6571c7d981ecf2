"""Whether a folder's files are of one model.

The weights' header records the tokenizer's vocabulary, and a fingerprint that the config has too. So the config may be
edited, and a folder that `transformers` saves again, which drops the records, is never refused for a stale one.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_swem.artifact.folder import CONFIG_FILE, TOKENIZER_FILES, WEIGHTS_FILE
from lightning_swem.artifact.weights import header_of
from lightning_swem.text.tokenizer import Tokenizer

_FINGERPRINT, _VOCABULARY = "weights_fingerprint", "vocabulary_fingerprint"
_UNTRAINED_SPREAD = 0.025  # a new table's numbers lie within ±0.01
_ROWS_SAMPLED = 1000
_TWO_CACHE_LINES = 128  # bytes, which processors fetch together


def add_fingerprint(config: Mapping[str, Any], weights: bytes, tokenizer: Tokenizer | None) -> dict[str, Any]:
    """The files of this config and these safetensors, with their records. The same model gets the same bytes."""
    header, start = header_of(weights)
    numbers = memoryview(weights)[start:]
    records = {_FINGERPRINT: f"{zlib.crc32(numbers):08x}"} | (
        {_VOCABULARY: _vocabulary(tokenizer)} if tokenizer else {}
    )
    # `safetensors` would write several records in a random order.
    text = json.dumps(header | {"__metadata__": {"format": "pt", **records}}, separators=(",", ":")).encode()
    # A word's row that starts on a line of the processor's cache touches fewer of them, and is pooled sooner.
    table = sum(its["data_offsets"][0] for name, its in header.items() if name.endswith("embed_tokens.weight"))
    table -= table % 8 if any(its.get("dtype", "").endswith("64") for its in header.values()) else 0  # those need 8
    text += b" " * (-(8 + len(text) + table) % _TWO_CACHE_LINES)
    return {
        CONFIG_FILE: json.dumps({**config, _FINGERPRINT: records[_FINGERPRINT]}, indent=2).encode() + b"\n",
        # Arrays over a bytearray are writable, like those that the kernels are already compiled for.
        WEIGHTS_FILE: bytearray().join([len(text).to_bytes(8, "little"), text, numbers]),
    }


def has_records(files: Mapping[str, Any]) -> bool:
    return _FINGERPRINT in _records(files)


def stray_file(files: Mapping[str, Any], tokenizer: Tokenizer | None) -> str | None:
    """The name of one that the weights record as another model's."""
    records = _records(files)
    if _FINGERPRINT in records and records[_FINGERPRINT] != json.loads(files[CONFIG_FILE]).get(_FINGERPRINT):
        return CONFIG_FILE
    if tokenizer and _VOCABULARY in records and records[_VOCABULARY] != _vocabulary(tokenizer):
        return TOKENIZER_FILES[0]
    return None


def has_trained(rows: np.ndarray) -> bool:
    """Of the word table's rows (rows, width) that a tokenizer has no ids for. A table may be padded with others."""
    return len(rows) > 1 and np.ptp(rows[:_ROWS_SAMPLED], axis=0).max() > _UNTRAINED_SPREAD


def _records(files: Mapping[str, Any]) -> dict[str, str]:
    return header_of(files[WEIGHTS_FILE])[0].get("__metadata__") or {}


def _vocabulary(tokenizer: Tokenizer) -> str:
    """Saved models hold this, so it must never change. It is the same however the file is laid out."""
    tokens = tokenizer.definition["model"]["vocab"]
    ordered = sorted(tokens, key=tokens.__getitem__) if isinstance(tokens, dict) else [token for token, _ in tokens]
    return f"{zlib.crc32(chr(0).join(ordered).encode(errors='surrogatepass')):08x}"
