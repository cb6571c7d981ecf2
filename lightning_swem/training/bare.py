"""The models of `modeling/networks.py` without `transformers`, for a run that only trains and saves one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple

from torch import nn

from lightning_swem.artifact.folder import MODEL_TYPE
from lightning_swem.modeling.description import Description
from lightning_swem.modeling.networks import Classifier, Encoder, initialise


class Kinds(NamedTuple):
    """The classes that a model is built from."""

    config: type[Any]
    encoder: type[Encoder]
    classifier: type[Classifier]


@dataclass(kw_only=True)
class BareConfig(Description):
    """As much of `SWEMConfig` as training uses. It is saved as the same JSON."""

    id2label: dict[int, str] | None = None
    label2id: dict[str, int] | None = None
    problem_type: str | None = None

    @property
    def num_labels(self) -> int:
        return len(self.id2label or ())

    def update(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def to_json_string(self) -> str:
        stamp = {"model_type": MODEL_TYPE, "transformers_version": version("transformers")}
        saved = {name: value for name, value in vars(self).items() if name != "problem_type" or value is not None}
        return json.dumps(saved | stamp, sort_keys=True)


class _Bare(nn.Module):
    """As much of `PreTrainedModel` as training uses. From one seed, it starts with the same weights."""

    def __init__(self, config: BareConfig) -> None:
        super().__init__()
        self.config = config

    def post_init(self) -> None:
        for part in self.children():
            if not isinstance(part, _Bare):  # which has initialised itself
                part.apply(lambda module: initialise(self.config, module))
        initialise(self.config, self)

    @property
    def base_model(self) -> Any:
        return getattr(self, "swem", self)

    def get_input_embeddings(self) -> nn.Module:
        return self.base_model.embed_tokens


class BareEncoder(Encoder, _Bare):
    pass


class BareClassifier(Classifier, _Bare):
    encoder_class = BareEncoder


BARE = Kinds(BareConfig, BareEncoder, BareClassifier)
