"""The figures of one pass over validation or test rows."""

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics import CatMetric, MeanMetric, Metric
from torchmetrics.classification import BinaryF1Score, MulticlassAccuracy, MulticlassF1Score

from lightning_swem.errors import InputError
from lightning_swem.serving.scores import log_odds, ranking_scores


class Scores:
    """Counts batch by batch, and sums over the ranks only in `compute`, so ranks may hold unequal numbers of rows."""

    def __init__(self, classes: int, positive: int | None, on: torch.device) -> None:
        self._positive, self._device = positive, on
        self._metrics: dict[str, Metric] = {
            "loss": MeanMetric(nan_strategy="disable").to(on),
            # Always name the average: torchmetrics' default differs between its entry points.
            "accuracy": MulticlassAccuracy(classes, average="micro", validate_args=False).to(on),
            "macro_f1": MulticlassF1Score(classes, average="macro", validate_args=False).to(on),
        }
        if positive is not None:
            self._metrics["f1"] = BinaryF1Score(validate_args=False).to(on)
        self._ranked: CatMetric | None = None

    def update(self, logits: Tensor, labels: Tensor, groups: Tensor | None = None) -> None:
        """Add `logits` (rows, classes), class indices (rows,) and, to rank the rows, their group numbers (rows,)."""
        if groups is not None:
            self._rank(logits, labels, groups)
        if not len(labels):  # a rank's share of a batch may be empty, which torchmetrics refuses
            return
        self._metrics["loss"].update(functional.cross_entropy(logits.float(), labels, reduction="none"))
        predictions = logits.argmax(1)
        self._metrics["accuracy"].update(predictions, labels)
        self._metrics["macro_f1"].update(predictions, labels)
        if self._positive is not None:
            self._metrics["f1"].update((predictions == self._positive).long(), (labels == self._positive).long())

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
        figures = {name: metric.compute() for name, metric in self._metrics.items()}
        if self._ranked is not None:
            scores, relevant, high, low = self._ranked.compute().cpu().reshape(-1, 4).T
            ranking = ranking_scores(scores.numpy(), relevant.bool().numpy(), (high.long() << 24 | low.long()).numpy())
            figures |= {name: torch.tensor(value, device=self._device) for name, value in ranking.items()}
        return figures
