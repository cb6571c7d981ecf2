"""The figures of one pass over validation or test rows."""

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics import CatMetric, MeanMetric, Metric

from lightning_swem.errors import InputError
from lightning_swem.serving.scores import log_odds, ranking_scores


class ClassCounts(Metric):
    """(classes, 3): each class's correct, predicted and actual rows. torchmetrics' own counts take no weights."""

    full_state_update = False
    counts: Tensor

    def __init__(self, classes: int, on: torch.device) -> None:
        super().__init__()
        dtype = torch.float32 if on.type == "mps" else torch.float64  # float32 stops counting at 2**24
        self.add_state("counts", torch.zeros(classes, 3, dtype=dtype, device=on), dist_reduce_fx="sum")

    def update(self, predictions: Tensor, labels: Tensor, weights: Tensor) -> None:
        weights = weights.to(self.counts)
        parts = ((labels, weights * (predictions == labels)), (predictions, weights), (labels, weights))
        for column, (classes, amounts) in enumerate(parts):
            self.counts[:, column].index_add_(0, classes, amounts)

    def compute(self) -> Tensor:
        return self.counts


class Scores:
    """Counts batch by batch, and sums over the ranks only in `compute`, so ranks may hold unequal numbers of rows."""

    def __init__(self, classes: int, positive: int | None, on: torch.device) -> None:
        self._positive, self._device = positive, on
        self._loss, self._counts = MeanMetric(nan_strategy="disable").to(on), ClassCounts(classes, on)
        self._ranked: CatMetric | None = None

    def update(self, logits: Tensor, labels: Tensor, groups: Tensor | None, weights: Tensor | None) -> None:
        """Add `logits` (rows, classes) and class indices (rows,), with any group numbers and weights (rows,)."""
        if groups is not None:
            self._rank(logits, labels, groups)
        weights = torch.ones_like(labels, dtype=torch.float32) if weights is None else weights.float()
        self._counts.update(logits.argmax(1), labels, weights)
        if len(labels):  # a rank's share of a batch may be empty
            self._loss.update(functional.cross_entropy(logits.float(), labels, reduction="none"), weights)

    def _rank(self, logits: Tensor, labels: Tensor, groups: Tensor) -> None:
        if self._positive is None:
            raise InputError("To rank the rows of a group, the module needs a positive_label.")
        if self._ranked is None:
            self._ranked = CatMetric(nan_strategy="disable").to(self._device)
        scores = torch.from_numpy(log_odds(logits.detach().float().cpu().numpy(), self._positive)).to(self._device)
        # It stores float32, which is exact to 2**24, so a group's number travels in two halves.
        columns = (scores, labels == self._positive, groups >> 24, groups & 0xFFFFFF)
        self._ranked.update(torch.stack([column.float() for column in columns], dim=1).flatten())

    def compute(self) -> dict[str, Tensor]:
        """The scalar figures, and the `class_counts`. Macro-F1 is over the classes that occur on either side."""
        counts = self._counts.compute()
        correct, predicted, actual = counts.T
        f1 = 2 * correct / (predicted + actual)  # NaN for a class that does not occur
        figures = {"loss": self._loss.compute(), "accuracy": correct.sum() / actual.sum(), "macro_f1": f1.nanmean()}
        if self._positive is not None:
            figures["f1"] = f1[self._positive].nan_to_num()
        if self._ranked is not None:
            scores, relevant, high, low = self._ranked.compute().cpu().reshape(-1, 4).T
            ranking = ranking_scores(scores.numpy(), relevant.bool().numpy(), (high.long() << 24 | low.long()).numpy())
            figures |= {name: torch.tensor(value, device=self._device) for name, value in ranking.items()}
        return {name: value.float() for name, value in figures.items()} | {"class_counts": counts}
