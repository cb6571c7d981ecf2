"""From a text's vector to logits."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def dropout(values: Tensor, rate: float) -> Tensor:
    """Dropout from uniform draws, which on a CPU take a third of the time of torch's Bernoulli draws."""
    if not 0 < rate < 1:
        return functional.dropout(values, rate)
    return values * torch.rand_like(values, dtype=torch.float32).ge_(rate).div_(1 - rate).to(values.dtype)


class _Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input


class ClassifierHead(nn.Module):
    """An MLP with `layers` hidden layers of `width` ReLU units or, with a width of 0, a linear layer.

    If `standardised`, it first shifts and scales its features by fixed numbers. Batch norm would tie a text to its
    batch mates, and layer norm cost validation accuracy.
    """

    shift: Tensor | None  # (features,)
    scale: Tensor | None

    def __init__(
        self, features: int, width: int, layers: int, num_labels: int, dropout: float, standardised: bool = False
    ) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(features) if standardised else None)
        self.register_buffer("scale", torch.ones(features) if standardised else None)
        self.hidden = nn.Linear(features, width) if width else None
        self.deeper = nn.ModuleList(nn.Linear(width, width) for _ in range(layers - 1 if width else 0))
        self.dropout = _Dropout(dropout)
        self.output = nn.Linear(width or features, num_labels)

    def forward(self, features: Tensor) -> Tensor:
        """(texts, labels) from (texts, features)."""
        if self.shift is not None and self.scale is not None:
            features = (features - self.shift) * self.scale
        if self.hidden is not None:
            features = functional.relu(self.hidden(features))
        for layer in self.deeper:
            features = functional.relu(layer(self.dropout(features)))
        return self.output(self.dropout(features))
