"""Everything that decides a run. The commands' flags are made from these fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lightning_swem.errors import InputError
from lightning_swem.hub.folder import check_destination
from lightning_swem.options import check_options

# The SWEM paper's model, and nothing that it does not describe. Where it searches a grid, these are points on it.
_PAPER: dict[str, Any] = {
    "vectors": "glove-840b",
    "head_width": 300,
    "embedding_dropout": 0.2,
    "head_dropout": 0.2,
    "ngram_order": 0,
    "learning_rate": 1e-3,
    "batch_size": 128,
    "epochs": 10,
}
_PAPER_EMBEDDING_DIM = 300


def _option(kind: type, text: str, default: Any = None, *, module: bool = False) -> Any:
    return field(default=default, metadata={"type": kind, "help": text, "module": module})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves a choice to the preset, and then to the module and the data."""

    output: str | None = None
    trainer: Mapping[str, Any] = field(default_factory=dict)  # arguments for `lightning.Trainer`

    text: str | None = _option(str, "the text column: a name, or a position from 0 (default: text)")
    label: str | None = _option(str, "the label column (default: label)")
    preset: str = _option(str, "paper turns off all that the SWEM paper does not describe, and uses GloVe", "default")
    seed: int = _option(int, "seeds the weights, the shuffling and the validation rows (default: 0)", 0)
    vectors: str | None = _option(
        str, "none (default); a GloVe, word2vec or fastText file; or an alias like glove-840b"
    )
    tokenizer: str | None = _option(str, "a Hugging Face tokenizer's path or Hub id (default: learn one)")
    epochs: int | None = _option(int, "passes over the data; the best on validation is kept (default: by its size)")
    batch_size: int | None = _option(int, "rows in a step on each device (default: by the data's size)")
    validation_fraction: float = _option(float, "held out if there is no validation split (default: 0.1)", 0.1)

    encoder: str = _option(str, "what turns words into a text's vector", "swem")
    pooling: str | None = _option(str, "how word vectors are combined (default: concat)", module=True)
    window: int | None = _option(int, "words in a run under hier pooling", module=True)
    embedding_dim: int | None = _option(int, "numbers in a word vector (default: as in --vectors)", module=True)
    embedding_mode: str | None = _option(str, "train the word vectors, or a layer over frozen ones", module=True)
    embedding_dropout: float | None = _option(float, "dropout on the word vectors", module=True)
    head_width: int | None = _option(int, "hidden units in the head; 0 makes it linear", module=True)
    head_dropout: float | None = _option(float, "dropout in the head", module=True)
    ngram_order: int | None = _option(int, "the longest n-gram; 0 turns that channel off", module=True)
    learning_rate: float | None = _option(float, "Adam's rate: for the head, or under paper for all", module=True)

    def __post_init__(self) -> None:
        check_options(vars(self))
        if self.trainer.get("barebones"):
            raise InputError("--trainer.barebones turns off the metrics that a run needs; leave it out.")
        if self.output is not None:
            check_destination(Path(self.output))

    def with_preset(self) -> "Settings":
        """These settings, with the preset's choices where they have none."""
        preset = _PAPER if self.preset == "paper" else {}
        settings = replace(self, **{name: value for name, value in preset.items() if getattr(self, name) is None})
        if settings.vectors is not None and settings.vectors.lower() != "none":
            return settings
        width = settings.embedding_dim or (_PAPER_EMBEDDING_DIM if preset else None)
        return replace(settings, vectors="none", embedding_dim=width)

    def module_options(self) -> dict[str, Any]:
        names = [name for name, spec in self.__dataclass_fields__.items() if spec.metadata.get("module")]
        options = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return options | ({"optimizer": "adam"} if self.preset == "paper" else {})
