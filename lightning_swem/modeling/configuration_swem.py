"""The settings that are saved as `config.json`."""

from typing import Any

from transformers import PreTrainedConfig

FORMAT_VERSION = 1


class SWEMConfig(PreTrainedConfig):
    """The shape of a SWEM model. The defaults say what a missing key means, so they must never change.

    Args:
        vocab_size: Rows in the word table.
        embedding_dim: Numbers in a word vector.
        pooling: "aver", "max", "concat" (both) or "hier" (the maximum over the means of short runs of words).
        window: Words in a run, under "hier".
        embedding_mode: "finetune" trains the word table; "frozen" trains a ReLU layer over each word instead.
        embedding_dropout: Dropout on the word vectors.
        head_width: Hidden units in the head; 0 makes it linear.
        head_dropout: Dropout before the head's last layer.
        ngram_order: The longest run of tokens in the n-gram channel; 0 turns the channel off.
        ngram_buckets: Rows that the n-grams are hashed into.
        label_type: The type ("str", "int", "float" or "bool") that the labels had before `id2label` made text of them.
        format_version: The layout of the model folder.
    """

    model_type = "swem"

    vocab_size: int = 2
    embedding_dim: int = 300
    pooling: str = "concat"
    window: int = 5
    embedding_mode: str = "finetune"
    embedding_dropout: float = 0.0
    head_width: int = 300
    head_dropout: float = 0.0
    ngram_order: int = 0
    ngram_buckets: int = 0
    label_type: str = "str"
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"This model has the newer format {self.format_version}; upgrade lightning-swem.")

    @property
    def pooled_dim(self) -> int:
        """Numbers in a text's vector."""
        return self.embedding_dim * (2 if self.pooling == "concat" else 1)
