"""fastText's models, and its Python calls for classification: `import lightning_swem.fasttext as fasttext`.

`Predictor` is built on `format`, `artifact` and `engine`. The calls in `FastText` are built on `Predictor` and training
in turn, so they are imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lightning_swem.fasttext import FastText
    from lightning_swem.fasttext.FastText import (
        BOW,
        EOS,
        EOW,
        load_model,
        tokenize,
        train_supervised,
        train_unsupervised,
    )

__all__ = ["BOW", "EOS", "EOW", "FastText", "load_model", "tokenize", "train_supervised", "train_unsupervised"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.FastText")
    return module if name == "FastText" else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
