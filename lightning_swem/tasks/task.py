"""What every task does, in the order of a run: read labels, train, calibrate, decide and score."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lightning_swem.core.labels import Label
from lightning_swem.modeling.model_config import Calibration, ModelConfig
from lightning_swem.tasks.decisions import Decisions
from lightning_swem.tasks.labels import Targets
from lightning_swem.tasks.metrics import MetricState, ScoredRows
from lightning_swem.tasks.soft_labels import SoftLabel

Tensor = Any  # a batch's labels, or None; scoring imports no torch


class UnfitLabelError(ValueError):
    """Its arguments are the value, what should be in its place, and any advice. The file's reader knows the row."""


@dataclass(frozen=True)
class Task(ABC):
    """Its loss is in `modeling/losses.py`, because that has to travel with the model."""

    name: ClassVar[str]
    problem_type: ClassVar[str | None]  # what `transformers` calls it; its pipeline takes None for a softmax
    activation: ClassVar[str | None]  # from logits to probabilities, by its name in torch and ONNX
    labels_are: ClassVar[str | None] = None  # how to say that this task was guessed
    has_classes: ClassVar[bool] = True
    is_exclusive: ClassVar[bool] = False  # a row has exactly one class
    metric: ClassVar[str]  # what the best epoch has the most of
    metric_for_many: ClassVar[str | None] = None  # in its place, under very many labels
    agreement: ClassVar[str]  # the score that says how well it agrees with a teacher
    unfit_options: ClassVar[tuple[str, ...]] = ()
    # What a plan takes, unless the encoder or the user has something else.
    head_width: ClassVar[int] = 256
    embedding_learning_rate: ClassVar[float] = 0.03
    ngram_learning_rate: ClassVar[float] = 0.5

    def recognises(self, distinct: Sequence[Any]) -> bool:
        """Whether a column with these values is clearly meant for this task."""
        return False

    def separator_in(self, distinct: Sequence[Any]) -> str | None:
        """What seems to stand between the labels of a row."""
        return None

    @abstractmethod
    def parse(self, value: Any, separator: str | None) -> Any:
        """A row's label from its cell, which is None if blank. None leaves the row out. May raise `UnfitLabelError`."""

    def parse_column(self, values: list[Any], distinct: Sequence[Any], separator: str | None) -> list[Any]:
        return list(map({value: self.parse(value, separator) for value in distinct}.__getitem__, values))

    @abstractmethod
    def from_soft_label(self, soft_labels: SoftLabel) -> tuple[Any, SoftLabel]:
        """The label that a row's probabilities come to, and those to train on. May raise `UnfitLabelError`."""

    @abstractmethod
    def from_teacher(self, logits: np.ndarray, classes: Sequence[Label]) -> list[tuple[Any, SoftLabel]]:
        """The same for each row of a teacher's logits (rows, labels)."""

    @abstractmethod
    def strata(self, labels: list[Any]) -> list[Any]:
        """For each row, the kind that should keep its share when rows are drawn."""

    @abstractmethod
    def outputs(self, labels: list[Any], source: str, column: str, at_least: int) -> list[Label]:
        """A name for each logit of a model of these rows."""

    @abstractmethod
    def checked_outputs(self, labels: Any, count: int | None) -> tuple[list[Label] | None, int | None]:
        """The same, and their number, as far as a module's `labels` and `num_labels` tell."""

    @abstractmethod
    def targets(self, labels: list[Any], classes: Sequence[Label]) -> Targets: ...

    @abstractmethod
    def checked_batch(self, labels: Tensor, classes: int, unseen: int) -> Tensor:
        """A batch's labels. So many `unseen` ones, which the model lacks, follow the classes."""

    def starting_point(self, targets: Targets) -> tuple[list[float] | None, float]:
        """The `target_offsets` and `target_scale` that leave a channel to learn only what a text adds to the prior."""
        return None, 1.0

    def tie_breaks(self, targets: Targets) -> list[float] | None:
        """The config's, if the `starting_point` does not already answer for a text without evidence."""
        return None

    def loss_weights(self, targets: Targets) -> np.ndarray | None:
        """(labels,): the task's own class weights. The user's multiply them."""
        return None

    @abstractmethod
    def calibrate(self, config: ModelConfig, rows: ScoredRows) -> tuple[Calibration, np.ndarray]:
        """From `uncalibrated` logits, and weights that average 1. Also gives the new logits."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def answers(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[Any]:
        """For each row, what `Predictor.predict` gives."""

    @abstractmethod
    def records(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[dict[str, Any]]:
        """For each row, the "label" and "score" that `predict` prints."""

    def evidence(self, logits: np.ndarray, index: int) -> np.ndarray:
        """(rows,): what an explanation of this output measures."""
        return logits[:, index]

    @abstractmethod
    def metric_state(self, decisions: Decisions, positive: int | None = None) -> MetricState: ...
