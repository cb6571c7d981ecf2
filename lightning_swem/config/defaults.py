"""What each encoder takes where the user has chosen nothing. The modules' signatures show these values."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """None leaves the choice to the data. `SWEMModule` and its siblings explain each."""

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
    # Those of one encoder.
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
    # These are no options.
    fewest_epochs: int = 3
    evaluation_batch_size: int = 128  # there are some thousand numbers for each token of a batch, or each cluster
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
    fewest_epochs=8,  # a head alone learns more slowly
)
CNN = Defaults(pooling="max", filter_widths=(3, 4, 5), filters=100)
# It takes as many steps as a batch's longest text has words.
LSTM = Defaults(pooling="mean", state_dim=150, learning_rate=0.005, embedding_learning_rate=0.1, batches_by_length=True)
DEFAULTS = {"swem": SWEM, "vlae": VLAE, "cnn": CNN, "lstm": LSTM}
