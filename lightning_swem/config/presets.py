"""What `--preset paper` chooses, by the flags' names."""

from collections.abc import Mapping
from typing import Any

from lightning_swem.core.options import ENCODER_OPTIONS, NOT_FOR_VLAE, POOLINGS

# The SWEM paper's model, and nothing that it does not describe. Where it searches a grid, these are points on it.
_PAPER: dict[str, Any] = {
    "vectors": "glove-840b",
    "head_width": 300,
    "embedding_dropout": 0.2,
    "head_dropout": 0.2,
    "ngram_order": 0,
    "learning_rate": 1e-3,
    "batch_size": 128,
    "epochs": 15,
    "patience": 3,
}
WITHOUT_VECTORS = {"embedding_dim": 300, "embedding_mode": "finetune"}  # there is nothing to freeze
# The VLAE paper's. Its k and m are those that did best on IMDb's validation rows; it is silent on the last five.
_VLAE_PAPER: dict[str, Any] = {
    "clusters": 4,
    "code_size": 3,
    "drop": "stop-words,user-names,urls",
    "pooling": "mean",
    "metric": "macro_f1",
    "head_dropout": 0.3,
    "learning_rate": 1e-3,
    "batch_size": 128,
    "epochs": 20,
    "patience": 5,
}
# What holds of a recipe's `paper` settings under the other paper's encoder.
_PROTOCOL = ("folds", "cut", "pair_features", "metric")


def paper_choices(encoder: str, recipe: Mapping[str, Any]) -> dict[str, Any]:
    """The paper's, with a recipe's changes to them."""
    is_vlae, chosen = encoder == "vlae", options_for(encoder, recipe)
    if is_vlae != (recipe.get("encoder") == "vlae"):
        chosen = {name: value for name, value in chosen.items() if name in _PROTOCOL}
    return (
        (_VLAE_PAPER if is_vlae else _PAPER)
        | {"class_weights": "none", "optimizer": "adam", "normalize": "none"}
        | chosen
    )


def options_for(encoder: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not meant for another encoder."""
    foreign = {name for owner, names in ENCODER_OPTIONS.items() if owner != encoder for name in names}
    foreign.update(NOT_FOR_VLAE if encoder == "vlae" else ())
    if options.get("pooling") not in POOLINGS[encoder]:
        foreign.add("pooling")
    return {name: value for name, value in options.items() if name not in foreign}
