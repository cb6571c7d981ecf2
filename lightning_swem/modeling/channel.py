"""Defines a channel, which turns token ids into logits, and the channel that every classifier has: the head."""

import sys
from collections.abc import Callable

import torch
from torch import Tensor, nn

from .encoder import Encoder, uniform_dropout
from .model_config import ModelConfig
from .pairs import combine_pairs
from .words import distinct_values


class _Init:
    """Stands for `torch.nn.init`, or for the version in `transformers` 5, which leaves loaded tensors alone.

    `transformers` 4 does not initialise a module that it has loaded, so there torch's own will do.
    """

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        return getattr(sys.modules.get("transformers.initialization", nn.init), name)


init = _Init()


class Channel(nn.Module):
    """A part of a classifier with its own logits and loss. It is made from the config, and listed in `CHANNELS`."""

    margin = 0.0  # by how much its loss asks the true class to lead
    is_hinged = False  # its loss instead asks each label's logit to lie that far on the right side of zero
    reads_bytes = False  # it gets an OOV word's byte-fallback ids, rather than one unknown id

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.labels = config.num_labels

    @staticmethod
    def is_wanted(config: ModelConfig) -> bool:
        """Return whether a new model gets this channel, as one of its `extra_channels`."""
        return False

    def initialise(self) -> None:
        """Fill the channel's own tensors, through `init`. Its layers are filled separately."""
        for tensor in (*self.parameters(recurse=False), *self.buffers(recurse=False)):
            init.zeros_(tensor)

    def logits(self, encoder: Encoder, ids: Tensor, offsets: Tensor) -> Tensor:
        """Return (rows, labels) for ragged ids (tokens,) and offsets (texts + 1,). A row is one text, or a pair."""
        raise NotImplementedError

    def coverage(self, ids: Tensor, offsets: Tensor, is_known: Tensor) -> Tensor:
        """Return how well the channel knows each word (words,), from 0 to 1, for OOV shrinkage.

        `ids` are the tokenizer's, and `is_known` (words,) marks the words that are in the vocabulary.
        """
        return is_known

    def add_sides(self, sums: Tensor) -> Tensor:
        """Turn each text's `sums` (texts, ngram_sides * labels) into (rows, labels), by adding up a pair's texts."""
        if not self.config.pair_features:
            return sums
        return sums[0::2, : self.labels] + sums[1::2, -self.labels :]


class _UniformDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return uniform_dropout(input, self.p) if self.training else input


class ClassifierHead(Channel):
    """An MLP over the encoder's vector, with `head_layers` layers of `head_width` ReLU units, or linear if that is 0.

    If `standardised`, it first shifts and scales its features by fixed numbers. Batch norm would tie a text to its
    batch mates, and layer norm cost validation accuracy.
    """

    shift: Tensor  # (features,), or None unless `standardised`
    scale: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        features = config.pooled_dim * len(config.pair_features or ["text"])
        width = config.head_width
        self.register_buffer("shift", torch.zeros(features) if config.standardised else None)
        self.register_buffer("scale", torch.ones(features) if config.standardised else None)
        self.hidden = nn.Linear(features, width) if width else None
        self.deeper = nn.ModuleList(nn.Linear(width, width) for _ in range(config.head_layers - 1 if width else 0))
        self.dropout = _UniformDropout(config.head_dropout)
        self.output = nn.Linear(width or features, self.labels)

    def initialise(self) -> None:
        if self.scale is not None:
            init.zeros_(self.shift)
            init.ones_(self.scale)

    def logits(self, encoder: Encoder, ids: Tensor, offsets: Tensor) -> Tensor:
        if self.config.pools_distinct_words:
            ids, offsets = distinct_values(ids, offsets)
        return self(combine_pairs(encoder.encode(ids, offsets), self.config.pair_features))

    def forward(self, features: Tensor) -> Tensor:
        """Return (rows, labels) for (rows, features)."""
        if self.scale is not None:
            features = (features - self.shift) * self.scale
        if self.hidden is not None:
            features = self.hidden(features).relu()
        for layer in self.deeper:
            features = layer(self.dropout(features)).relu()
        return self.output(self.dropout(features))
