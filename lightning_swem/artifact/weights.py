"""Reads a saved model's weights in NumPy, decodes any quantised tables, and checks the shapes against the config."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from mmap import mmap

import numpy as np

from lightning_swem.artifact.config import Config
from lightning_swem.modeling.model_config import CENTRES

Layer = tuple[np.ndarray, np.ndarray]  # weight (units, inputs) and bias (units,)
Tensors = dict[str, np.ndarray]

_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4", "U8": "u1"}
_MAX_TABLE_SIZE = 1 << 31  # numbers; a damaged config must not ask for all memory


def header_of(content: bytes | mmap) -> tuple[dict, int]:
    """Return the header of a safetensors file, and the offset at which its data starts."""
    start = 8 + int.from_bytes(content[:8], "little")
    if start > len(content):
        raise ValueError("it is not a whole safetensors file")
    return json.loads(content[8:start]), start


def arrays_in(content: bytes | mmap) -> Tensors:
    """Return views of the tensors in a safetensors file. The library's own readers for NumPy copy them."""
    header, start = header_of(content)
    arrays = {}
    for name, spec in header.items():
        if name == "__metadata__":
            continue
        if spec["dtype"] not in _DTYPES:
            raise ValueError(f"{name} has the unknown type {spec['dtype']!r}")
        dtype = np.dtype(_DTYPES[spec["dtype"]])
        count = math.prod(spec["shape"])
        first, last = spec["data_offsets"]
        if not 0 <= first <= last <= len(content) - start or last - first != count * dtype.itemsize:
            raise ValueError(f"it is cut short or damaged at {name}")
        array = np.frombuffer(content, dtype, count, start + first)
        if spec["dtype"] == "BF16":  # the upper half of a float32
            array = (array.astype(np.uint32) << 16).view(np.float32)
        arrays[name] = array.reshape(spec["shape"])
    return arrays


def table_names(config: Config) -> dict[str, str]:
    """Map each key of the config's `compression` to the name of its `QuantisedTable`."""
    return {"words": f"{config.encoder_prefix}embed_tokens", "ngrams": "ngrams.packed", "overlap": "overlap.packed"}


def weight_name(table_name: str) -> str:
    """Return the name of a table's tensor in a model that is not compressed."""
    return table_name.removesuffix(".packed") + ".weight"


def dequantise(config: Config, arrays: Mapping[str, np.ndarray]) -> Tensors:
    """Return the arrays with each `QuantisedTable` decoded. Raise KeyError or ValueError if one does not fit."""
    result = dict(arrays)
    for key, (rows, width, kept_rows, groups) in (config.compression or {}).items():
        name = table_names(config)[key]
        kept, codes, centres = (result.pop(f"{name}.{part}") for part in ("kept", "codes", "centres"))
        group_width = math.ceil(width / max(groups, 1))
        shapes = (math.ceil(rows / 8),), (kept_rows, groups), (groups, CENTRES, group_width)
        is_bytes = kept.dtype == codes.dtype == np.uint8
        if (kept.shape, codes.shape, centres.shape) != shapes or not is_bytes or rows * width > _MAX_TABLE_SIZE:
            raise ValueError(f"{name} is not compressed as its config says")
        is_kept = np.unpackbits(kept, count=rows, bitorder="little").view(bool)
        table = np.zeros((rows, width), np.float32)
        table[is_kept] = centres[np.arange(groups), codes].reshape(kept_rows, groups * group_width)[:, :width]
        result[weight_name(name)] = table
    return result


@dataclass
class Weights:
    """Hands out the arrays under a `prefix`, for kernels. Those check no bounds, so a wrong shape raises ValueError."""

    arrays: Mapping[str, np.ndarray]
    prefix: str = ""

    def under(self, prefix: str) -> "Weights":
        return Weights(self.arrays, self.prefix + prefix)

    def array(self, name: str, *shape: int, dtype: type = np.float32) -> np.ndarray:
        array = self.arrays[self.prefix + name]
        if array.shape != shape or 0 in shape:
            raise ValueError(f"{self.prefix}{name} has the shape {array.shape}, not {shape}")
        return np.require(array, dtype, ["C", "A"])

    def layer(self, name: str, inputs: int, units: int) -> Layer:
        return self.array(f"{name}.weight", units, inputs), self.array(f"{name}.bias", units)
