"""A fast word-embedding text classifier for PyTorch Lightning and Hugging Face.

The names in `__all__` are the public interface. Each is imported on first use, so that `Predictor` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_swem.artifact.registration import register_with_transformers
from lightning_swem.base.errors import InputError
from lightning_swem.base.libraries import advise_on_missing_libraries

if TYPE_CHECKING:
    from lightning_swem.cli.recipe import Recipe
    from lightning_swem.cli.train import train
    from lightning_swem.serving.predictor import Predictor
    from lightning_swem.studies.study import study
    from lightning_swem.training.data_module import TextDataModule
    from lightning_swem.training.encoders import CNNModule, LSTMModule, SWEMModule
    from lightning_swem.training.estimator import SWEMClassifier
    from lightning_swem.training.matching import PairMatchingModule
    from lightning_swem.training.push import PushToHub
    from lightning_swem.training.vlae import VLAEModule

__version__ = "0.1.0"
_HOMES = {
    "CNNModule": "training.encoders",
    "LSTMModule": "training.encoders",
    "PairMatchingModule": "training.matching",
    "Predictor": "serving.predictor",
    "PushToHub": "training.push",
    "Recipe": "cli.recipe",
    "SWEMClassifier": "training.estimator",
    "SWEMModule": "training.encoders",
    "TextDataModule": "training.data_module",
    "VLAEModule": "training.vlae",
    "study": "studies.study",
    "train": "cli.train",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


advise_on_missing_libraries()
register_with_transformers()
