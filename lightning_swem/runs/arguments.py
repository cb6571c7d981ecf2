"""The arguments of the module that a run's settings stand for."""

from collections.abc import Container
from typing import Any

from lightning_swem.config.defaults import SWEM
from lightning_swem.config.plan import Plan
from lightning_swem.runs.settings import Settings

# Those of `SWEMModule` that a run may set, for the loop, which cannot import that class to ask it.
SWEM_DEFAULTS = {
    name: getattr(SWEM, name, None)
    for name in (
        *("pooling", "positive_label", "class_weights", "embedding_dim", "embedding_mode", "embedding_dropout"),
        *("window", "head_width", "head_dropout", "ngram_order", "ngram_buckets", "char_ngrams", "optimizer"),
        *("learning_rate", "embedding_learning_rate", "ngram_learning_rate"),
    )
}
_MATERIALS = ("tokenizer", "task", "vectors")  # the run has read these already


def module_arguments(settings: Settings, plan: Plan, names: Container[str]) -> dict[str, Any]:
    """Those of these `names` that the settings choose."""
    given = {name: value for name, value in vars(settings).items() if name in names and value is not None}
    given = {name: value for name, value in given.items() if name not in _MATERIALS}
    # A module's own default is a fixed number.
    return given if settings.from_model is not None else given | {"ngram_order": plan.shape.ngram_order}
