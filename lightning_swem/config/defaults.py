"""Each encoder's default options, and those of `--preset paper`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lightning_swem.core.options import ENCODER_OPTIONS, NOT_FOR_VLAE, POOLINGS


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The values that the modules' signatures show and explain. None leaves the choice to the data."""

    pooling: str
    window: int = 5
    embedding_mode: str | None = "finetune"
    embedding_dropout: float = 0.0
    head_width: int | None = 256
    head_layers: int = 1
    head_dropout: float = 0.3
    ngram_order: int = 0
    optimizer: str = "adagrad"
    learning_rate: float = 0.002
    embedding_learning_rate: float | None = 0.03
    ngram_learning_rate: float | None = 0.5
    # Each of these belongs to one encoder.
    filter_widths: Sequence[int] = ()
    filters: int = 0
    state_dim: int = 0
    bidirectional: bool = False
    clusters: int = 0
    code_size: int | None = 0
    cluster_distance: str = "cosine"
    clustering: str = "kmeans"
    codebook_words: int = 5000
    autoencoder_steps: int = 400
    finetune_encoder: bool = False
    # The user cannot set these.
    min_epochs: int = 3
    evaluation_batch_size: int = 128  # most encoders hold thousands of activations for each token or cluster
    batches_by_length: bool = False


SWEM = Defaults(
    pooling="concat",
    embedding_mode=None,
    head_width=None,
    ngram_order=2,
    embedding_learning_rate=None,
    ngram_learning_rate=None,
    evaluation_batch_size=512,
)
VLAE = Defaults(
    pooling="weighted",
    embedding_mode="frozen",
    head_width=300,
    head_layers=3,
    embedding_learning_rate=0.0,
    clusters=16,
    code_size=None,
    min_epochs=8,  # a head alone learns more slowly
)
CNN = Defaults(pooling="max", filter_widths=(3, 4, 5), filters=100)
# Its time on a batch follows the longest text, so texts of like length go together.
LSTM = Defaults(pooling="mean", state_dim=150, learning_rate=0.005, embedding_learning_rate=0.1, batches_by_length=True)
DEFAULTS = {"swem": SWEM, "vlae": VLAE, "cnn": CNN, "lstm": LSTM}

_BOTH_PAPERS = {
    "class_weights": "none",
    "optimizer": "adam",
    "normalize": "none",
    "learning_rate": 1e-3,
    "batch_size": 128,
}
# The SWEM paper's model. Where the paper searches a grid, these are points on it.
_SWEM_PAPER = {
    "vectors": "glove-840b",
    "head_width": 300,
    "embedding_dropout": 0.2,
    "head_dropout": 0.2,
    "ngram_order": 0,
    "epochs": 15,
    "patience": 3,
}
# The VLAE paper's. Its k and m did best on IMDb's validation rows; the paper is silent on dropout and the schedule.
_VLAE_PAPER = {
    "clusters": 4,
    "code_size": 3,
    "drop": "stop-words,user-names,urls",
    "pooling": "mean",
    "metric": "macro_f1",
    "head_dropout": 0.3,
    "epochs": 20,
    "patience": 5,
}
# The part of a recipe's `paper` settings that also holds under the other paper's encoder.
_PROTOCOL = ("folds", "cut", "pair_features", "metric")


def paper_preset(encoder: str, recipe: Mapping[str, object]) -> dict[str, Any]:
    """Return the options of the encoder's paper, with a recipe's changes to them."""
    is_vlae = encoder == "vlae"
    changes = options_for(encoder, recipe)
    if is_vlae != (recipe.get("encoder") == "vlae"):
        changes = {name: value for name, value in changes.items() if name in _PROTOCOL}
    return _BOTH_PAPERS | (_VLAE_PAPER if is_vlae else _SWEM_PAPER) | changes


def options_for(encoder: str, options: Mapping[str, object]) -> dict[str, Any]:
    """Leave out the options that only another encoder takes."""
    foreign = {name for owner, names in ENCODER_OPTIONS.items() if owner != encoder for name in names}
    if encoder == "vlae":
        foreign.update(NOT_FOR_VLAE)
    if options.get("pooling") not in POOLINGS[encoder]:
        foreign.add("pooling")
    return {name: value for name, value in options.items() if name not in foreign}
