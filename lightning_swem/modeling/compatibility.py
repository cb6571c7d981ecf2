"""What differs in `transformers` 4. The package needs 5, but a model folder may be loaded by either."""

from typing import Any

try:
    from transformers import PreTrainedConfig
    from transformers import initialization as init
except ImportError:
    # 4 does not initialise a module that it has loaded, so torch's own functions will do.
    from torch.nn import init  # type: ignore[no-redef]
    from transformers import PretrainedConfig

    class PreTrainedConfig(PretrainedConfig):  # type: ignore[no-redef]
        def __init__(self, **settings: Any) -> None:
            # Without this, an older `pipeline` takes it that the model has no tokenizer.
            settings.setdefault("tokenizer_class", "PreTrainedTokenizerFast")
            super().__init__(**settings)


__all__ = ["PreTrainedConfig", "init"]
