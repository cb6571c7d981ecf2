"""The channel of pooled words: from the encoder's vector to logits."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .channel import Channel
from .compatibility import init
from .model_config import ModelConfig
from .pairs import match


def dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout from uniform draws, which on a CPU take a third of the time of torch's Bernoulli draws."""
    if not 0 < rate < 1:
        return functional.dropout(values, rate)
    return values * torch.rand_like(values, dtype=torch.float32).ge_(rate).div_(1 - rate).to(values.dtype)


class _Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input


class ClassifierHead(Channel):
    """An MLP with `head_layers` hidden layers of `head_width` ReLU units or, with a width of 0, a linear layer.

    If `standardised`, it first shifts and scales its features by fixed numbers. Batch norm would tie a text to its
    batch mates, and layer norm cost validation accuracy.
    """

    shift: Tensor | None  # (features,)
    scale: Tensor | None

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.pair_features = config.pair_features
        features, width = config.pooled_dim * len(config.pair_features or ["text"]), config.head_width
        self.register_buffer("shift", torch.zeros(features) if config.standardised else None)
        self.register_buffer("scale", torch.ones(features) if config.standardised else None)
        self.hidden = nn.Linear(features, width) if width else None
        self.deeper = nn.ModuleList(nn.Linear(width, width) for _ in range(config.head_layers - 1 if width else 0))
        self.dropout = _Dropout(config.head_dropout)
        self.output = nn.Linear(width or features, len(config.id2label or ()))

    def initialise(self) -> None:
        if self.shift is not None and self.scale is not None:
            init.zeros_(self.shift), init.ones_(self.scale)

    def logits(self, encoder: Any, ids: Tensor, offsets: Tensor) -> Tensor:
        return self(match(encoder.encode(ids, offsets), self.pair_features))

    def forward(self, features: Tensor) -> Tensor:
        """(texts, labels) from (texts, features)."""
        if self.shift is not None and self.scale is not None:
            features = (features - self.shift) * self.scale
        if self.hidden is not None:
            features = functional.relu(self.hidden(features))
        for layer in self.deeper:
            features = functional.relu(layer(self.dropout(features)))
        return self.output(self.dropout(features))
