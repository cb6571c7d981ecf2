"""A saved model's weights, checked against the shapes that its config implies."""

from collections.abc import Mapping

import numpy as np

Layer = tuple[np.ndarray, np.ndarray]  # weight (units, inputs) and bias (units,)


class Weights:
    """Raises KeyError or ValueError for a weight that does not fit, because the kernels would read past its end."""

    def __init__(self, arrays: Mapping[str, np.ndarray], prefix: str = "") -> None:
        self._arrays, self._prefix = arrays, prefix

    def under(self, prefix: str) -> "Weights":
        return Weights(self._arrays, self._prefix + prefix)

    def array(self, name: str, *shape: int, dtype: type = np.float32) -> np.ndarray:
        name = self._prefix + name
        if self._arrays[name].shape != shape or 0 in shape:
            raise ValueError(f"{name} has the shape {self._arrays[name].shape}, not {shape}")
        return np.ascontiguousarray(self._arrays[name], dtype)

    def layer(self, name: str, inputs: int, units: int) -> Layer:
        return self.array(f"{name}.weight", units, inputs), self.array(f"{name}.bias", units)
