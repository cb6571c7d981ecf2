"""The figures of one pass over validation or test rows."""

from torch import Tensor, device
from torch.nn import functional
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score


class Scores:
    """Counts batch by batch, and sums over the ranks only in `compute`, so ranks may hold unequal numbers of rows."""

    def __init__(self, classes: int, on: device) -> None:
        self._loss = MeanMetric(nan_strategy="disable").to(on)
        # Always name the average: torchmetrics' default differs between its entry points.
        self._accuracy = MulticlassAccuracy(classes, average="micro", validate_args=False).to(on)
        self._macro_f1 = MulticlassF1Score(classes, average="macro", validate_args=False).to(on)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Add `logits` (texts, classes) and class indices (texts,)."""
        if not len(labels):  # a rank's share of a batch may be empty, which torchmetrics refuses
            return
        self._loss.update(functional.cross_entropy(logits.float(), labels, reduction="none"))
        predictions = logits.argmax(1)
        self._accuracy.update(predictions, labels)
        self._macro_f1.update(predictions, labels)

    def compute(self) -> dict[str, Tensor]:
        return {
            "loss": self._loss.compute(),
            "accuracy": self._accuracy.compute(),
            "macro_f1": self._macro_f1.compute(),
        }
