"""VLAE (Amiri and Mohtarami 2019): a text's words, averaged within each cluster of a codebook, then compressed."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .pooling import bag


def aggregate(
    table: Tensor, ids: Tensor, offsets: Tensor, word_clusters: Tensor, codebook: Tensor, pooling: str
) -> tuple[Tensor, Tensor]:
    """The paper's equation 3 (texts, clusters, width), and the number of words behind each row (texts, clusters).

    A row is the "mean" of the text's words in that cluster, or the "residual" of that mean from the cluster's centre.
    "weighted", which is not in the paper, scales the mean by the root of the cluster's share of the text, so that a
    mean of few words counts for less. With no words a row is zero. A word whose entry in `word_clusters` (rows,) is
    negative has no vector, and is skipped.
    """
    texts, clusters = offsets.shape[0] - 1, codebook.shape[0]
    of_token = word_clusters[ids]
    known = of_token >= 0
    slots = (torch.repeat_interleave(offsets.diff()) * clusters + of_token)[known]
    counts = slots.new_zeros(texts * clusters).scatter_add(
        0, slots, torch.ones_like(slots)
    )  # `bincount` exports wrongly
    means = bag(table, ids[known][slots.argsort(stable=True)], functional.pad(counts.cumsum(0), (1, 0)), "mean")
    means, counts = means.view(texts, clusters, table.shape[1]), counts.view(texts, clusters)
    if pooling == "weighted":
        return means * (counts / counts.sum(1, keepdim=True).clamp(min=1)).sqrt().to(means.dtype)[..., None], counts
    if pooling == "residual":
        return means - codebook * (counts > 0)[..., None], counts
    if pooling == "mean":
        return means, counts
    raise ValueError(f"VLAE's pooling must be weighted, mean or residual, not {pooling!r}.")


class Autoencoder(nn.Module):
    """One linear hidden layer over standardised aggregates. The decoder is its transpose.

    Unstandardised, the squared loss would spend the code on rare clusters, whose means vary most. With a `code_width`
    of 0 there is no layer, and the standardised aggregates are the code.
    """

    mean: Tensor
    scale: Tensor  # about one over each number's standard deviation, or zero if it never varied
    steps: Tensor  # how long it has been trained

    def __init__(self, features: int, code_width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))
        self.weight = nn.Parameter(torch.empty(code_width, features)) if code_width else None

    def forward(self, aggregates: Tensor, counts: Tensor) -> Tensor:
        """The code (texts, code_width) for what `aggregate` gives. A text with no word in any cluster gets zeros."""
        features = self._standardised(aggregates, counts)
        return features if self.weight is None else functional.linear(features, self.weight)

    def reconstruction_loss(self, aggregates: Tensor, counts: Tensor) -> Tensor:
        """Each text's mean squared error (texts,). Their mean is about the share of the variance that is lost."""
        features = self._standardised(aggregates, counts)
        rebuilt = features if self.weight is None else functional.linear(features, self.weight) @ self.weight
        return (rebuilt - features).float().square().mean(1)

    def _standardised(self, aggregates: Tensor, counts: Tensor) -> Tensor:
        return (aggregates.flatten(1) - self.mean).mul_(self.scale).mul_(counts.any(1, keepdim=True))
