"""A saved model's weights, checked against the shapes that its config implies."""

from collections.abc import Mapping

import numpy as np

Layer = tuple[np.ndarray, np.ndarray]  # weight (units, inputs) and bias (units,)


class Weights:
    """Raises KeyError or ValueError for a weight that does not fit, because the kernels would read past its end."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays

    def array(self, name: str, *shape: int) -> np.ndarray:
        if self._arrays[name].shape != shape or 0 in shape:
            raise ValueError(f"{name} has the shape {self._arrays[name].shape}, not {shape}")
        return np.ascontiguousarray(self._arrays[name], np.float32)

    def layer(self, name: str, inputs: int, units: int) -> Layer:
        return self.array(f"{name}.weight", units, inputs), self.array(f"{name}.bias", units)
