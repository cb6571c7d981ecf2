"""How `transformers` finds our model's classes: registered by this package, or in the code that a folder carries."""

import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

MODEL_CODE = "modeling_swem.py"
CODE_FILES = (MODEL_CODE, "configuration_swem.py", "model_config.py", "records.py")
# This lists every class. `save_pretrained` would list only the one that is saved, and `AutoModel` would then fail.
AUTO_MAP = {
    "AutoConfig": "configuration_swem.SWEMConfig",
    "AutoModel": "modeling_swem.SWEMModel",
    "AutoModelForSequenceClassification": "modeling_swem.SWEMForSequenceClassification",
}
_RELATIVE_IMPORT = r"(?m)^from \.(\w+) import"
_INLINED_IMPORT = r"(?m)^from \.(?!configuration_swem |model_config |records )\w+ import (\([^)]*\))?.*\n"


def read_code(folder: Path) -> dict[str, str]:
    """Return by name the sources of a folder's `modeling_swem.py` and all that it imports, each after its imports.

    This tells the code of any release from a user's own files beside it.
    """
    sources: dict[str, str] = {}

    def visit(name: str) -> None:
        if name not in sources:
            with suppress(OSError):
                sources[name] = (folder / name).read_text("utf-8", "replace")
                for module in re.findall(_RELATIVE_IMPORT, sources[name]):
                    visit(f"{module}.py")
                sources[name] = sources.pop(name)  # moves it behind its imports

    visit(MODEL_CODE)
    return sources


def bundle_code() -> dict[str, bytes]:
    """Return the `CODE_FILES` of a new folder. The other files of `modeling/` are inlined into the model's."""
    sources = read_code(Path(__file__).parents[1] / "modeling")
    files = {name: sources.pop(name).encode() for name in CODE_FILES if name != MODEL_CODE}
    files[MODEL_CODE] = re.sub(_INLINED_IMPORT, "", "\n\n".join(sources.values())).encode()
    return files


class _TransformersWatcher:
    """A module finder that finds nothing. It spares those who never import `transformers` the import of `wrapt`."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "transformers":
            _add_import_hooks()


def register_with_transformers() -> None:
    """Register our model type with the Auto classes, whether `transformers` is imported before us, later or never."""
    if "transformers" in sys.modules:
        _add_import_hooks()
    else:
        sys.meta_path.insert(0, _TransformersWatcher())


@cache
def _add_import_hooks() -> None:
    from wrapt import register_post_import_hook

    # Hooks on these two modules, and not on `transformers` itself, spare those who load no model an import of 4 s.
    register_post_import_hook(_register_config, "transformers.models.auto.configuration_auto")
    register_post_import_hook(_register_models, "transformers.models.auto.modeling_auto")


def _register_config(auto: ModuleType) -> None:
    config = import_module("lightning_swem.modeling.configuration_swem").SWEMConfig
    auto.AutoConfig.register(config.model_type, config, exist_ok=True)
    config.register_for_auto_class()


def _register_models(auto: ModuleType) -> None:
    models = import_module("lightning_swem.modeling.modeling_swem")
    for auto_class, model_class in (
        (auto.AutoModel, models.SWEMModel),
        (auto.AutoModelForSequenceClassification, models.SWEMForSequenceClassification),
    ):
        auto_class.register(models.SWEMConfig, model_class, exist_ok=True)
        model_class.register_for_auto_class(auto_class)  # so that a folder which `transformers` saves has the code too
