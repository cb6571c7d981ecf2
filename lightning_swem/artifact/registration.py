"""Teaching the Auto classes our model type, whether `transformers` is imported before us, after us or never."""

import sys
from functools import cache
from importlib import import_module
from types import ModuleType


class _Lookout:
    """A finder of modules that finds none. It spares those who never import `transformers` the import of `wrapt`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "transformers":
            _hook()


def register_with_transformers() -> None:
    if "transformers" in sys.modules:
        _hook()
    else:
        sys.meta_path.insert(0, _Lookout())


@cache
def _hook() -> None:
    import wrapt

    # Hooks on the two small modules, not on `transformers` itself, spare those who never load a model its 4 s import.
    wrapt.register_post_import_hook(_register_config, "transformers.models.auto.configuration_auto")
    wrapt.register_post_import_hook(_register_models, "transformers.models.auto.modeling_auto")


def _register_config(auto: ModuleType) -> None:
    config = import_module("lightning_swem.modeling.configuration_swem").SWEMConfig
    auto.AutoConfig.register(config.model_type, config, exist_ok=True)
    config.register_for_auto_class()


def _register_models(auto: ModuleType) -> None:
    models = import_module("lightning_swem.modeling.modeling_swem")
    auto.AutoModel.register(models.SWEMConfig, models.SWEMModel, exist_ok=True)
    classifier = models.SWEMForSequenceClassification
    auto.AutoModelForSequenceClassification.register(models.SWEMConfig, classifier, exist_ok=True)
    # So that a folder which `transformers` saves, after fine-tuning say, has the code too.
    models.SWEMModel.register_for_auto_class("AutoModel")
    classifier.register_for_auto_class("AutoModelForSequenceClassification")
