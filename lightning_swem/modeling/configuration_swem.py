"""The config, as `transformers` wants it."""

from typing import Any

from .compatibility import PreTrainedConfig
from .description import FORMAT_VERSION, Description


class SWEMConfig(PreTrainedConfig, Description):
    """A model's settings, whichever its encoder. `description.py` explains each."""

    model_type = "swem"

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"This model has the newer format {self.format_version}; upgrade lightning-swem.")

    @property
    def projection_dim(self) -> int:
        """`pooled_dim`, under the name that sentence-transformers asks for."""
        return self.pooled_dim
