"""A saved model's weights, checked against the shapes that its config implies."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

Layer = tuple[np.ndarray, np.ndarray]  # weight (units, inputs) and bias (units,)

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4", "U8": "u1"}


def header_of(content: Any) -> tuple[dict[str, Any], int]:
    """That of the bytes of a safetensors file, and where its numbers start."""
    start = 8 + int.from_bytes(content[:8], "little")
    if start > len(content):
        raise ValueError("it is not a whole safetensors file")
    return json.loads(content[8:start]), start


def arrays_in(content: Any) -> dict[str, np.ndarray]:
    """Views of the tensors in the bytes of a safetensors file. The library's own readers for NumPy copy them."""
    (header, start), arrays = header_of(content), {}
    for name, spec in header.items():
        if name == "__metadata__":
            continue
        if spec["dtype"] not in _TYPES:
            raise ValueError(f"{name} has the unknown type {spec['dtype']!r}")
        dtype, count, (first, last) = np.dtype(_TYPES[spec["dtype"]]), math.prod(spec["shape"]), spec["data_offsets"]
        if not 0 <= first <= last <= len(content) - start or last - first != count * dtype.itemsize:
            raise ValueError(f"it is cut short or damaged at {name}")
        array = np.frombuffer(content, dtype, count, start + first)
        if spec["dtype"] == "BF16":  # the upper half of a float32
            array = (array.astype(np.uint32) << 16).view(np.float32)
        arrays[name] = array.reshape(spec["shape"])
    return arrays


class Weights:
    """Raises KeyError or ValueError for a weight that does not fit, because the kernels would read past its end."""

    def __init__(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
        self._arrays, self._prefix = arrays, prefix

    def under(self, prefix: str) -> "Weights":
        return Weights(self._arrays, self._prefix + prefix)

    def all(self) -> dict[str, np.ndarray]:
        """As they are, unchecked."""
        own = (name for name in self._arrays if name.startswith(self._prefix))
        return {name.removeprefix(self._prefix): self._arrays[name] for name in own}

    def array(self, name: str, *shape: int, dtype: type = np.float32) -> np.ndarray:
        name = self._prefix + name
        if self._arrays[name].shape != shape or 0 in shape:
            raise ValueError(f"{name} has the shape {self._arrays[name].shape}, not {shape}")
        return np.require(self._arrays[name], dtype, ["C", "A"])

    def layer(self, name: str, inputs: int, units: int) -> Layer:
        return self.array(f"{name}.weight", units, inputs), self.array(f"{name}.bias", units)
