"""Defines the config in the form that `transformers` needs."""

from collections.abc import Mapping
from typing import Any

from .model_config import FORMAT_VERSION, ModelConfig
from .records import Template

try:
    from transformers import PreTrainedConfig
except ImportError:  # The package needs transformers 5, but a model folder may be loaded by 4.
    from transformers import PretrainedConfig

    class PreTrainedConfig(PretrainedConfig):  # type: ignore[no-redef]
        def __init__(self, **settings: Any) -> None:
            # Without this, an older `pipeline` takes it that the model has no tokenizer.
            settings.setdefault("tokenizer_class", "PreTrainedTokenizerFast")
            super().__init__(**settings)


class SWEMConfig(PreTrainedConfig, ModelConfig):  # type: ignore[misc]
    """A model's settings, whichever its encoder. `model_config.py` explains each."""

    model_type = "swem"

    def __post_init__(self, **kwargs: object) -> None:
        super().__post_init__(**kwargs)
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"This model has the newer format {self.format_version}; upgrade lightning-swem.")

    def saved_values(self) -> dict:
        return self.to_diff_dict()

    def render(self, record: Mapping) -> str:
        """Return the string to tokenize for a record, if the model was trained on several fields."""
        if self.template is None:
            raise ValueError("This model reads plain texts.")
        return Template(self.template).render_record(record)

    @property
    def projection_dim(self) -> int:
        """`pooled_dim`, under the name that sentence-transformers asks for."""
        return self.pooled_dim
