"""The keys of `config.json`, for every route: this file imports neither torch nor transformers.

The defaults say what a missing key means in an older model, so never change them.
"""

from dataclasses import dataclass, fields
from typing import Self

FORMAT_VERSION = 1


@dataclass(kw_only=True)
class _Part:
    @classmethod
    def of(cls, whole: "Description") -> Self:
        """A copy of this part of a config."""
        return cls(**{spec.name: getattr(whole, spec.name) for spec in fields(cls)})


@dataclass(kw_only=True)
class Shape(_Part):
    """What is chosen before training.

    Args:
        vocab_size: Rows in the word table.
        embedding_dim: Numbers in a word vector.
        encoder: "swem", "vlae", "cnn" or "lstm".
        pooling: For SWEM, "aver", "max", "concat" (both) or "hier" (the maximum over the means of short runs of words).
            For VLAE, "weighted", "mean" or "residual". For the LSTM, "last" or "mean". For the CNN, "max".
        window: Words in a run, under "hier".
        clusters: The centres in VLAE's codebook.
        code_size: The width of VLAE's code, in word vectors; 0 leaves out the autoencoder.
        cluster_distance: What made a centre a word's nearest: "cosine" or "euclidean".
        filter_widths: Words that the CNN's filters span.
        filters: The CNN's filters of each width.
        state_dim: Numbers in the LSTM's state, in each direction.
        bidirectional: Whether the LSTM also reads backwards.
        pair_features: What the head sees of a pair's two vectors (see `pairs.py`); None for single texts.
        embedding_mode: "finetune" trains the word table; "frozen" trains a ReLU layer over each word instead.
            VLAE's table is always frozen, and has no such layer.
        embedding_dropout: Dropout on the word vectors.
        head_width: Hidden units in the head; 0 makes it linear.
        head_layers: Hidden layers in the head.
        head_dropout: Dropout after each of them, or before a linear head.
        ngram_order: The longest run of tokens in the n-gram channel; 0 turns the channel off.
        ngram_buckets: Rows that the n-grams are hashed into.
        ngram_edges: Whether a text's first and last tokens also count as such.
        ngram_margin: By how much the n-gram channel's loss asks the true class to lead.
        naive_bayes_steps: Whether our optimizer sizes each n-gram weight's steps by its naive-Bayes ratio.
        channel_weights: What each channel's logits are multiplied by. One that is not listed has 1.
        standardised: Whether the head first shifts and scales the text's vector.
    """

    vocab_size: int = 2
    embedding_dim: int = 300
    encoder: str = "swem"
    pooling: str = "concat"
    window: int = 5
    clusters: int = 0
    code_size: int = 0
    cluster_distance: str = "cosine"
    filter_widths: list[int] | None = None
    filters: int = 0
    state_dim: int = 0
    bidirectional: bool = False
    pair_features: list[str] | None = None
    embedding_mode: str = "finetune"
    embedding_dropout: float = 0.0
    head_width: int = 300
    head_layers: int = 1
    head_dropout: float = 0.0
    ngram_order: int = 0
    ngram_buckets: int = 0
    ngram_edges: bool = False
    ngram_margin: float = 0.0
    naive_bayes_steps: bool = False
    channel_weights: list[float] | None = None
    standardised: bool = False

    @property
    def pooled_dim(self) -> int:
        """Numbers in a text's vector."""
        if self.encoder == "vlae":
            return self.embedding_dim * (self.code_size or self.clusters)
        if self.encoder == "cnn":
            return self.filters * len(self.filter_widths or ())
        if self.encoder == "lstm":
            return self.state_dim * (2 if self.bidirectional else 1)
        return self.embedding_dim * (2 if self.pooling == "concat" else 1)

    @property
    def ngram_sides(self) -> int:
        """A pair's texts have their own columns in the n-gram table, unless no feature tells them apart."""
        return 2 if {"u", "v", "difference"}.intersection(self.pair_features or ()) else 1


@dataclass(kw_only=True)
class Calibration(_Part):
    """What is fitted on the validation rows.

    Args:
        logit_scale: Outside training, the channels' sum is multiplied by this.
        logit_bias: And these are then added, one for each label.
        logit_damping: With one label a row, each row is then divided by 1 + this * (its largest logit - its mean).
        thresholds: Under multi-label, the probability from which each label is given; None stands for one half.
        precision_thresholds: By precision, the lowest probability that reached it on the validation rows.
    """

    logit_scale: float = 1.0
    logit_bias: list[float] | None = None
    logit_damping: float | None = None
    thresholds: list[float] | None = None
    precision_thresholds: dict[str, float] | None = None


@dataclass(kw_only=True)
class Description(Shape, Calibration):
    """All of it, but for the keys that `transformers` has: `id2label`, `problem_type` and `architectures`.

    Args:
        extra_channels: The names of any channels after the head and the n-grams.
        word_scale: The size of the pretrained word vectors, in units of which our optimizer steps.
        compression: In a compressed model, the arguments of the `PackedTable` of its "words" and "ngrams".
        label_type: The type ("str", "int", "float" or "bool") that the labels had before `id2label` made text of them.
        positive_label: The class that F1 and rankings are about, as text.
        target_offsets: What training adds to a channel's logits: each label's prior log-odds, or the mean target.
        target_scale: The deviation of a numeric target, in units of which the channels learn it.
        columns: By role, the columns of the training data, which are looked for first in other data.
        label_separator: What stood between a row's labels there.
        format_version: The layout of the model folder.
    """

    extra_channels: list[str] | None = None
    word_scale: float = 1.0
    compression: dict[str, list[int]] | None = None
    label_type: str = "str"
    positive_label: str | None = None
    target_offsets: list[float] | None = None
    target_scale: float = 1.0
    columns: dict[str, list[str]] | None = None
    label_separator: str | None = None
    format_version: int = FORMAT_VERSION

    @property
    def channel_names(self) -> list[str]:
        """In the order of their logits. A channel's tensors, and its file in each route, have its name."""
        return ["head", *["ngrams"] * bool(self.ngram_order), *(self.extra_channels or ())]

    @property
    def channel_factors(self) -> list[float]:
        """`channel_weights`, with a number for each channel."""
        count = len(self.channel_names)
        return [*(self.channel_weights or ()), *[1.0] * count][:count]

    @property
    def uncalibrated(self) -> Calibration:
        return Calibration(logit_scale=self.target_scale, logit_bias=self.target_offsets)
