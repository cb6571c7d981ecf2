"""Reads a model's `config.json` as a typed value, without `transformers`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

from lightning_swem.core.labels import Label
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.tasks import Task, task_of

_PARSERS: dict[str, Callable] = {"int": int, "float": float, "bool": {"True": True, "False": False}.__getitem__}


@dataclass(kw_only=True)
class Config(ModelConfig):
    """A saved model's config, which does not change."""

    @classmethod
    def from_dict(cls, saved: Mapping) -> Self:
        """Take the keys that we read. One that an earlier release did not write gets its default."""
        return cls(**{spec.name: saved[spec.name] for spec in fields(cls) if spec.name in saved})

    @property
    def task(self) -> Task:
        return task_of(self.problem_type)

    @property
    def is_embedder(self) -> bool:
        """Whether the model is an encoder without a head."""
        return self.architectures == ["SWEMModel"]

    @property
    def encoder_prefix(self) -> str:
        """The prefix of the encoder's tensor names."""
        return "" if self.is_embedder else "swem."

    @cached_property
    def labels(self) -> list[Label]:
        """The labels with the type that the user gave them, in the order of the logits."""
        if self.is_embedder:
            return []
        names = self.label_names or ["LABEL_0", "LABEL_1"]  # `transformers` does not write this default
        try:
            return list(map(_PARSERS[self.label_type], names))
        except (KeyError, ValueError):  # strings, or renamed through `transformers` since
            return [*names]


def labels_to_config(labels: list[Label]) -> dict:
    """Return the config's keys for these labels, which are of one type."""
    return {
        "id2label": {index: str(label) for index, label in enumerate(labels)},
        "label2id": {str(label): index for index, label in enumerate(labels)},
        "label_type": type(labels[0]).__name__,
    }
