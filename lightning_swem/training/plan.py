"""VLAE's options, settled before there is a model."""

from dataclasses import dataclass, fields
from typing import Any

from lightning_swem.base.errors import InputError
from lightning_swem.base.options import check_options
from lightning_swem.learning.codebook import SavedCodebook

_CLUSTERS, _CODE_SIZE = 16, 3


def settled_shape(options: dict[str, Any], codebook: SavedCodebook | None) -> dict[str, Any]:
    """`clusters`, `code_size` and `cluster_distance`: as given, or as the codebook has them, or the defaults."""
    shape: dict[str, Any] = {"clusters": _CLUSTERS, "cluster_distance": "cosine"}
    if codebook is not None:
        shape = {"clusters": len(codebook.centres), "cluster_distance": codebook.distance}
        for name, its in shape.items():
            if options[name] not in (None, its):
                raise InputError(f"{name} is {options[name]}, but the codebook of {codebook.name} has {its}.")
    shape |= {name: options[name] for name in shape if options[name] is not None}
    size = options["code_size"]
    shape["code_size"] = min(_CODE_SIZE, max(1, shape["clusters"] - 1)) if size is None else size
    check_options({"encoder": "vlae", **shape})
    return shape


@dataclass(frozen=True)
class Plan:
    """The options that say how VLAE is trained, and so are not part of the model's config."""

    clustering: str
    codebook: SavedCodebook | None
    codebook_words: int
    autoencoder_steps: int
    finetune_encoder: bool

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "Plan":
        """Remove them from `options`, and settle the shape there."""
        own = {spec.name: options.pop(spec.name) for spec in fields(cls)}
        if own["codebook"] is not None:
            own["codebook"] = SavedCodebook.load(own["codebook"])
        options |= settled_shape(options, own["codebook"])
        return cls(**own)
