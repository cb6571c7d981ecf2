"""Declares what a folder's config files hold, for every backend, so this file imports neither torch nor transformers.

The defaults say what a missing key means in an older model, so never change them.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

# 2 had no `hashed_words`, `distinct_ngrams`, fields, fitted weights or shortlist. 1 had no sparse n-grams, and no OOV
# shrinkage.
FORMAT_VERSION = 3
# What a head may see of a pair's two vectors, in any backend.
PAIR_FEATURES: dict[str, Callable] = {
    "u": lambda u, v: u,
    "v": lambda u, v: v,
    "difference": lambda u, v: u - v,
    "sum": lambda u, v: u + v,
    "product": lambda u, v: u * v,
    "distance": lambda u, v: abs(u - v),
}
OVERLAP_MEASURES = 24  # what the overlap channel's MLP sees of each text
OVERLAP_UNITS = 32  # its hidden units
ALIGNED_WORDS = 128  # the alignment channel reads so many of each text, since its work grows with their square
MAX_CHAR_NGRAMS = 500  # under `distinct_ngrams`, the sum of very many weighs as that of so many
UNLISTED_ODDS = 1e-30  # of a label that is not on a row's shortlist, before calibration
ANCESTOR_WEIGHT = 0.6  # the `ancestor_weight` until that is fitted
CENTRES = 256  # in each group of a quantised table, so that a code is one byte

# These files make sentence-transformers take `pooler_output`, not its own mean of `last_hidden_state`.
_SENTENCE_CONFIGS = {
    "modules.json": [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.base.modules.Transformer"}],
    "sentence_bert_config.json": {
        "transformer_task": "feature-extraction",
        "modality_config": {"text": {"method": "forward", "method_output_name": "pooler_output"}},
        "module_output_name": "sentence_embedding",
    },
}
SENTENCE_FILES = {name: json.dumps(content, indent=2).encode() + b"\n" for name, content in _SENTENCE_CONFIGS.items()}


@dataclass(kw_only=True)
class _Part:
    @classmethod
    def of(cls, config: "ModelConfig") -> Self:
        """Copy this part of a config."""
        return cls(**{spec.name: getattr(config, spec.name) for spec in fields(cls)})


@dataclass(kw_only=True)
class Shape(_Part):
    """The settings that are chosen before training."""

    vocab_size: int = 2
    embedding_dim: int = 300
    encoder: str = "swem"  # or "vlae", "cnn" or "lstm"
    pooling: str = "concat"  # each encoder has its own kinds, which its file explains
    window: int = 5  # words in a window, under "hier" pooling
    clusters: int = 0  # the centres in VLAE's codebook
    code_size: int = 0  # the width of VLAE's code, in word vectors; 0 leaves out the autoencoder
    cluster_distance: str = "cosine"  # or "euclidean": what made a centre a word's nearest
    filter_widths: list[int] | None = None  # words that the CNN's filters span
    filters: int = 0  # of each width
    state_dim: int = 0  # the dimensions of the LSTM's state, in each direction
    bidirectional: bool = False
    pair_features: list[str] | None = None  # what the head sees of a pair's two vectors; None for single texts
    embedding_mode: str = "finetune"  # "frozen" trains a ReLU layer over each word instead, or under VLAE nothing
    embedding_dropout: float = 0.0
    head_width: int = 300  # hidden units; 0 makes the head linear
    head_layers: int = 1
    head_dropout: float = 0.0  # after each hidden layer, or before a linear head
    standardised: bool = False  # the head first shifts and scales the text's vector
    ngram_order: int = 0  # the length of the longest word n-gram; 0 for none
    ngram_buckets: int = 0  # rows that the word n-grams are hashed into
    sparse_ngrams: bool = False  # they are in the sparse n-gram channel instead
    hashed_words: bool = False  # there, an out-of-vocabulary (OOV) word counts by a hash of its bytes
    char_ngrams: list[int] | None = None  # the shortest and longest character n-grams in that channel
    ngram_edges: bool = False  # a text's first and last tokens also count as such
    distinct_ngrams: bool = False  # a repeated word or word n-gram counts once, in the head too
    ngram_margin: float = 0.0  # by how much the hashed n-gram channel's loss asks the true class to lead
    naive_bayes_steps: bool = False  # our optimizer sizes each n-gram weight's steps by its naive-Bayes ratio
    shortlist: int = 0  # if not 0, only so many labels of a row have a probability, and there is no head
    overlap_buckets: int = 0  # rows in the table of a pair model's overlap channel; 0 leaves that out
    alignment_dim: int = 0  # the dimensions of a word in its alignment channel; likewise
    doubts: bool = False  # OOV shrinkage: outside training, a channel counts less in a text that is mostly new to it
    channel_weights: list[float] | None = None  # what each channel's logits count for until that is fitted; else 1

    @property
    def uses_codebook(self) -> bool:
        """Whether the encoder is VLAE, which clusters fixed word vectors, and marks a word without one by zeros."""
        return self.encoder == "vlae"

    @property
    def has_projection(self) -> bool:
        """Whether a ReLU layer over each word trains in place of the word vectors."""
        return self.embedding_mode == "frozen" and not self.uses_codebook

    @property
    def texts_per_row(self) -> int:
        return 2 if self.pair_features else 1

    @property
    def pooled_dim(self) -> int:
        """The dimensions of a text's vector."""
        if self.uses_codebook:
            return self.embedding_dim * (self.code_size or self.clusters)
        if self.encoder == "cnn":
            return self.filters * len(self.filter_widths or ())
        if self.encoder == "lstm":
            return self.state_dim * (2 if self.bidirectional else 1)
        return self.embedding_dim * (2 if self.pooling == "concat" else 1)

    @property
    def has_ngram_table(self) -> bool:
        """Whether the model has the hashed n-gram channel."""
        is_elsewhere = self.sparse_ngrams or (self.overlap_buckets and not self.ngram_buckets)
        return self.ngram_order > 0 and not is_elsewhere

    @property
    def has_sparse_ngrams(self) -> bool:
        """Whether the model has the sparse n-gram channel."""
        return bool(self.sparse_ngrams or self.char_ngrams)

    @property
    def pools_distinct_words(self) -> bool:
        """Whether the head pools each word once. Windows need the words as they stand."""
        return self.distinct_ngrams and self.pooling != "hier"

    @property
    def needs_byte_fallback(self) -> bool:
        """Whether the model's tokenizer should have byte fallback."""
        return bool(self.char_ngrams or self.hashed_words or self.overlap_buckets)

    @property
    def ngram_sides(self) -> int:
        """The sets of columns in an n-gram table: one for each text of a pair, if a feature tells them apart."""
        return 2 if {"u", "v", "difference"}.intersection(self.pair_features or ()) else 1

    @property
    def side_features(self) -> list[str]:
        """The `PAIR_FEATURES` that the overlap and alignment channels see of the two texts' summaries."""
        return ["u", "v"] if self.ngram_sides == 2 else ["sum", "distance"]


@dataclass(kw_only=True)
class Calibration(_Part):
    """The settings that are fitted on the validation rows, and applied outside training."""

    fitted_weights: list[float] | None = None  # in place of `channel_weights`
    char_ngram_weight: float = 1.0  # what character n-grams count for, beside the word n-grams of their channel
    ancestor_weight: float = ANCESTOR_WEIGHT  # likewise for the mean logit of a label's `ancestors`, beside its own
    logit_scale: float = 1.0  # the channels' sum is multiplied by this,
    logit_bias: list[float] | None = None  # and these are added, one for each label;
    logit_damping: float | None = None  # each row is then divided by 1 + this * (its largest logit - its mean)
    thresholds: list[float] | None = None  # under multi-label, the probability from which each is given; else one half
    precision_thresholds: dict[str, float] | None = None  # by precision, the lowest probability that promises it
    precision_rows: dict[str, int] | None = None  # for each other one within reach, about how many rows that needs
    agreement_thresholds: dict[str, float] | None = None  # likewise for a `Cascade`, whose teacher has the other rows


@dataclass(kw_only=True)
class ModelConfig(Shape, Calibration):
    """Every key that we read. `SWEMConfig` adds what `transformers` needs."""

    architectures: list[str] | None = None  # these four are keys of `transformers`
    id2label: dict[int, str] | None = None
    label2id: dict[str, int] | None = None
    problem_type: str | None = None
    extra_channels: list[str] | None = None  # the names of any beyond those of `channel_names`
    lexicon_size: tuple[int, ...] | list[int] = (1, 1, 1)  # the sparse n-gram channel's rows, weights and letter bytes
    overlap_letters: int = 1  # the overlap channel's bytes of letters; 1 if it knows words only by their ids
    unknown_id: int | None = None  # these two are the tokenizer's, if it has them; `words.py` explains the second
    first_byte_id: int | None = None
    tie_breaks: list[float] | None = None  # tiny logits, so that a text without evidence gets the commonest class
    word_scale: float = 1.0  # the size of the pretrained word vectors, in units of which our optimizer steps
    compression: dict[str, list[int]] | None = None  # the arguments of each `QuantisedTable`, such as "words"
    label_type: str = "str"  # or "int", "float" or "bool": the labels', before `id2label` made text of them
    positive_label: str | None = None  # the class that F1 and rankings are about
    target_offsets: list[float] | None = None  # added to logits in training: prior log-odds, or the mean target
    target_scale: float = 1.0  # the deviation of a numeric target, in units of which the channels learn it
    columns: dict[str, list[str]] | None = None  # by role, the training data's; other data is searched for them first
    label_separator: str | None = None  # what stood between a row's labels there
    template: dict | None = None  # how a record becomes a string, as `records.py` explains
    field_ids: list[int] | None = None  # the ids of the markers that open its fields
    field_weights: list[float] | None = None  # what each of those counts for in the sparse n-gram channel
    hierarchy: str | None = None  # what stands between the levels of a label, if each is a path
    ancestors: list[list[int]] | None = None  # each label's, which have columns in the sparse n-gram channel
    format_version: int = FORMAT_VERSION

    @property
    def num_labels(self) -> int:
        return len(self.id2label or ())

    @property
    def label_names(self) -> list[str]:
        names = self.id2label or {}
        return [names[index] for index in sorted(names, key=int)]

    @property
    def num_ancestors(self) -> int:
        return max(map(max, self.ancestors)) + 1 if self.ancestors else 0

    def update(self, values: Mapping[str, object]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def saved_values(self) -> dict:
        """Return the keys and values of `config.json`."""
        values = dict(vars(self))
        if self.problem_type is None:
            del values["problem_type"]  # as `transformers` does
        return values

    @property
    def channel_names(self) -> list[str]:
        """The model's channels, in the order of their logits. A channel's tensors are named after it."""
        has_channel = {
            "head": not self.shortlist,
            "ngrams": self.has_ngram_table,
            "lexicon": self.has_sparse_ngrams,
            "overlap": self.overlap_buckets > 0,
            "alignment": self.alignment_dim > 0,
        }
        return [name for name in has_channel if has_channel[name]] + list(self.extra_channels or ())

    @property
    def hashes_words(self) -> bool:
        """Whether `hashed_words` has an effect: a given tokenizer may lack byte fallback."""
        return self.hashed_words and self.first_byte_id is not None

    @property
    def default_factors(self) -> list[float]:
        """The `channel_weights`, padded with ones to a weight for each channel."""
        count = len(self.channel_names)
        return [*(self.channel_weights or ()), *[1.0] * count][:count]

    @property
    def channel_factors(self) -> list[float]:
        """What each channel's logits are multiplied by."""
        return self.fitted_weights or self.default_factors

    @property
    def uncalibrated(self) -> Calibration:
        """The calibration that only undoes the scaling of the targets. Any fitted weights stay."""
        return self.with_weights(Calibration(logit_scale=self.target_scale, logit_bias=self.target_offsets))

    def with_weights(self, calibration: Calibration) -> Calibration:
        """Return a calibration of this model's logits, with the weights that those were made with."""
        names = ("fitted_weights", "char_ngram_weight", "ancestor_weight")
        return replace(calibration, **{name: getattr(self, name) for name in names})
