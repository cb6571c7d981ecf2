"""The interface of a task, in the order of a run: read labels, train, calibrate, predict and score."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from lightning_swem.core.labels import Label
from lightning_swem.modeling.model_config import Calibration, ModelConfig
from lightning_swem.tasks.calibration import Decisions
from lightning_swem.tasks.labels import Answer, Cell, SoftLabel, Targets
from lightning_swem.tasks.metrics import MetricState, ScoredRows

if TYPE_CHECKING:
    from torch import Tensor


class UnfitLabelError(ValueError):
    """A cell is no label of the task. The arguments are its value, what was expected, and any advice."""


@dataclass(frozen=True)
class Task(ABC):
    """What the labels mean. The loss is in `modeling/losses.py`, because that has to travel with the model."""

    name: ClassVar[str]
    problem_type: ClassVar[str | None]  # what `transformers` calls it; its pipeline takes None for a softmax
    activation: ClassVar[str | None]  # from logits to probabilities, by its name in torch and ONNX
    labels_are: ClassVar[str | None] = None  # how to say that this task was guessed
    has_classes: ClassVar[bool] = True
    is_exclusive: ClassVar[bool] = False  # a row has exactly one class
    fits_thresholds: ClassVar[bool] = False  # so calibrating on some rows raises the scores on them
    fits_weights: ClassVar[bool] = True  # of the channels, on the validation rows
    metric: ClassVar[str]  # the validation score that picks the best epoch
    metric_for_many: ClassVar[str | None] = None  # in its place, under very many labels
    agreement: ClassVar[str]  # the score that says how well it agrees with a teacher
    unfit_options: ClassVar[tuple[str, ...]] = ()  # those that it refuses
    # What a plan takes, unless the encoder or the user has something else.
    head_width: ClassVar[int] = 256
    embedding_learning_rate: ClassVar[float] = 0.03
    ngram_learning_rate: ClassVar[float] = 0.5

    def recognises(self, distinct: Sequence[Cell]) -> bool:
        """Whether a column with these values is clearly meant for this task."""
        return False

    def separator_in(self, distinct: Sequence[Cell]) -> str | None:
        """Guess the separator between the labels of a row."""
        return None

    @abstractmethod
    def parse(self, value: Cell, separator: str | None) -> Cell:
        """Return a row's label from its cell, or None to leave the row out. May raise `UnfitLabelError`."""

    def parse_column(self, values: list[Cell], distinct: Sequence[Cell], separator: str | None) -> list[Cell]:
        return list(map({value: self.parse(value, separator) for value in distinct}.__getitem__, values))

    @abstractmethod
    def from_soft_label(self, soft_label: SoftLabel) -> tuple[Cell, SoftLabel]:
        """Return a row's hard label, and the soft label to train on. May raise `UnfitLabelError`."""

    @abstractmethod
    def from_teacher(self, logits: np.ndarray, classes: Sequence[Label]) -> list[tuple[Cell, SoftLabel]]:
        """Apply `from_soft_label` to each row of a teacher's logits (rows, labels)."""

    @abstractmethod
    def strata(self, labels: Sequence[Cell]) -> Sequence[Cell]:
        """Return each row's stratum, for stratified sampling."""

    @abstractmethod
    def outputs(self, labels: Sequence[Cell], source: str, column: str, at_least: int) -> list[Label]:
        """Return a name for each logit of a model of these rows."""

    @abstractmethod
    def checked_outputs(
        self, labels: Sequence[object] | None, count: int | None
    ) -> tuple[list[Label] | None, int | None]:
        """Return the logits' names and their number, as far as a module's `labels` and `num_labels` tell."""

    @abstractmethod
    def targets(self, labels: Sequence[Cell], classes: Sequence[Label]) -> Targets: ...

    @abstractmethod
    def checked_batch(self, labels: "Tensor | None", classes: int, unseen: int) -> "Tensor":
        """Check a batch's labels. So many `unseen` ones, which the model lacks, follow the classes."""

    def starting_point(self, targets: Targets) -> tuple[list[float] | None, float]:
        """Return `target_offsets` and `target_scale`, so that channels learn only what a text adds to the prior."""
        return None, 1.0

    def tie_breaks(self, targets: Targets) -> list[float] | None:
        """Return the config's `tie_breaks`, unless the prior already decides for a text without evidence."""
        return None

    def loss_weights(self, targets: Targets) -> np.ndarray | None:
        """Return the task's own class weights (labels,). The user's multiply them."""
        return None

    @abstractmethod
    def calibrate(self, config: ModelConfig, rows: ScoredRows) -> tuple[Calibration, np.ndarray]:
        """Fit a calibration to uncalibrated logits, whose weights average 1. Also return the calibrated logits."""

    def cross_fitted(self, rows: ScoredRows, decisions: Decisions) -> Decisions:
        """Return the decisions by which to score the rows that calibrated a model: each by the others' thresholds."""
        return decisions

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    def listed_probabilities(self, logits: np.ndarray, decisions: Decisions) -> np.ndarray:
        """Return the `probabilities` of logits that may be only those of `decisions.columns`."""
        return self.probabilities(logits)

    @abstractmethod
    def answers(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[Answer]:
        """Return what `Predictor.predict` gives for each row."""

    @abstractmethod
    def records(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[dict[str, object]]:
        """Return the "label" and "score" that `predict` prints for each row."""

    def evidence(self, logits: np.ndarray, index: int) -> np.ndarray:
        """Return the score (rows,) for one output that explanations and rankings go by."""
        return logits[:, index]

    @abstractmethod
    def metric_state(self, decisions: Decisions, positive: int | None = None) -> MetricState: ...
