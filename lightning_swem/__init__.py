"""A fast word-embedding text classifier for PyTorch Lightning and Hugging Face.

The names in `__all__` are the public interface. Each is imported on first use, so that `Predictor` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from lightning_swem.artifact.remote_code import register_with_transformers
from lightning_swem.core.environment import advise_on_missing_libraries
from lightning_swem.core.errors import InputError

if TYPE_CHECKING:
    from lightning_swem.cli.run import Recipe
    from lightning_swem.cli.train import train
    from lightning_swem.distillation.chat import ChatTeacher
    from lightning_swem.inference.cascade import Cascade
    from lightning_swem.inference.predictor import Predictor
    from lightning_swem.modules.callbacks import PushToHub
    from lightning_swem.modules.data_module import TextDataModule
    from lightning_swem.modules.encoders import CNNModule, LSTMModule, SWEMModule, VLAEModule
    from lightning_swem.modules.matching import PairMatchingModule
    from lightning_swem.runs.estimator import SWEMClassifier
    from lightning_swem.studies.study import study

__version__ = "0.1.0"
_HOMES = {
    "CNNModule": "modules.encoders",
    "Cascade": "inference.cascade",
    "ChatTeacher": "distillation.chat",
    "LSTMModule": "modules.encoders",
    "PairMatchingModule": "modules.matching",
    "Predictor": "inference.predictor",
    "PushToHub": "modules.callbacks",
    "Recipe": "cli.run",
    "SWEMClassifier": "runs.estimator",
    "SWEMModule": "modules.encoders",
    "TextDataModule": "modules.data_module",
    "VLAEModule": "modules.encoders",
    "study": "studies.study",
    "train": "cli.train",
}
__all__ = ["InputError", *_HOMES]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


advise_on_missing_libraries()
register_with_transformers()
