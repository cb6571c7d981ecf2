"""Defines VLAE (Amiri and Mohtarami 2019): a text's words, averaged in each cluster of a codebook, then autoencoded."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .pooling import bag, to_offsets


def aggregate(
    table: Tensor, ids: Tensor, offsets: Tensor, word_clusters: Tensor, codebook: Tensor, pooling: str
) -> tuple[Tensor, Tensor]:
    """Return the paper's equation 3 (texts, clusters, width), and the number of words in each row (texts, clusters).

    A row is the "mean" of the text's words in that cluster, or the "residual" of that mean from the cluster's centre.
    "weighted", which is not in the paper, scales the mean by the root of the cluster's share of the text, so that a
    mean of few words counts for less. With no words a row is zero. A word whose entry in `word_clusters` (rows,) is
    negative has no vector, and is skipped.
    """
    texts = offsets.shape[0] - 1
    clusters, width = codebook.shape
    token_clusters = word_clusters[ids]
    has_vector = token_clusters >= 0
    slots = (torch.repeat_interleave(offsets.diff()) * clusters + token_clusters)[has_vector]
    # `bincount` exports wrongly.
    counts = slots.new_zeros(texts * clusters).scatter_add(0, slots, torch.ones_like(slots))
    means = bag(table, ids[has_vector][slots.argsort(stable=True)], to_offsets(counts), "mean")
    means = means.view(texts, clusters, width)
    counts = counts.view(texts, clusters)
    if pooling == "weighted":
        shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
        return means * shares.sqrt().to(means.dtype)[..., None], counts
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
    scale: Tensor  # about one over each feature's standard deviation, or zero if it never varied
    steps: Tensor  # how long it has been trained

    def __init__(self, features: int, code_width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))
        self.weight = nn.Parameter(torch.empty(code_width, features)) if code_width else None

    def forward(self, aggregates: Tensor, counts: Tensor) -> Tensor:
        """Return the code (texts, code_width) for the results of `aggregate`. A text without words gets zeros."""
        features = self._standardise(aggregates, counts)
        return features if self.weight is None else functional.linear(features, self.weight)

    def reconstruction_loss(self, aggregates: Tensor, counts: Tensor) -> Tensor:
        """Return each text's mean squared error (texts,). Their mean is about the share of variance that is lost."""
        features = self._standardise(aggregates, counts)
        decoded = features if self.weight is None else functional.linear(features, self.weight) @ self.weight
        return (decoded - features).float().square().mean(1)

    def _standardise(self, aggregates: Tensor, counts: Tensor) -> Tensor:
        return (aggregates.flatten(1) - self.mean).mul_(self.scale).mul_(counts.any(1, keepdim=True))
