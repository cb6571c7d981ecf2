"""The scores of a validation or test pass, over all dataloaders and ranks, and the calibration that it fits."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor

from lightning_swem.core.labels import Label, positive_index
from lightning_swem.tasks import task_of
from lightning_swem.tasks.calibration import FEWEST_ROWS, Sample
from lightning_swem.tasks.decisions import Decisions
from lightning_swem.tasks.metrics import MetricState, ScoredRows
from lightning_swem.training.eager import uncompiled
from lightning_swem.training.ranks import distinct_rows, gathered, scored_loader

if TYPE_CHECKING:
    from lightning import Trainer


class Figures(NamedTuple):
    rows: int
    loss: float
    scores: dict[str, float]
    class_counts: list[list[float]]


class Scorekeeper:
    """For one pass. If it `calibrates`, the config is uncalibrated until `finish` has fitted the first dataloader."""

    def __init__(
        self, trainer: "Trainer | None", config: Any, labels: Sequence[Label] | None, calibrates: bool = False
    ) -> None:
        self._trainer, self._config, self._task = trainer, config, task_of(config.problem_type)
        self._labels = list(labels or range(len(config.id2label or ())))  # or their indices
        self._tallies: dict[int, MetricState] = {}  # these two by dataloader
        self._rows: Counter[int] = Counter()
        self._sample = Sample() if calibrates else None
        if calibrates:
            config.update(vars(config.uncalibrated))

    @uncompiled
    def add(
        self, dataloader: int, logits: Tensor, labels: Tensor, weights: Tensor | None, groups: Tensor | None
    ) -> None:
        rows = self._counted(dataloader, len(labels))
        weighed = np.ones(rows) if weights is None else _array(weights, rows).astype(float)
        scored = ScoredRows(_array(logits, rows), _array(labels, rows), weighed)
        if dataloader not in self._tallies:
            self._tallies[dataloader] = self._new_tally()
        self._tallies[dataloader].add(scored, None if groups is None else _array(groups, rows))
        if self._sample is not None and dataloader == 0:
            self._sample.add(scored)

    @uncompiled
    def add_losses(self, dataloader: int, losses: Tensor) -> None:
        """An embedder's, one for each row."""
        rows = self._counted(dataloader, len(losses))
        self._tallies.setdefault(dataloader, MetricState()).add_losses(_array(losses, rows), np.ones(rows))

    def finish(self) -> dict[int, Figures]:
        """By dataloader. Every rank must call this."""
        ranks, figures = gathered(self._trainer, (self._tallies, self._rows, self._sample)), {}
        for index in sorted({index for tallies, _, _ in ranks for index in tallies}):
            parts = [tallies[index] for tallies, _, _ in ranks if index in tallies]
            metric_state = calibrated = reduce(lambda whole, part: whole.merge(part), parts)
            if index == 0 and (samples := [sample for _, _, sample in ranks if sample is not None]):
                calibrated = self._calibrate(Sample.rows(samples))
                metric_state = (
                    metric_state if self._task.is_exclusive else calibrated
                )  # a scale changes no single label
            rows = sum(counts[index] for _, counts, _ in ranks)
            figures[index] = Figures(rows, calibrated.loss(), metric_state.scores(), metric_state.class_counts.tolist())
        return figures

    def _calibrate(self, rows: ScoredRows) -> MetricState:
        logits, targets, weights = rows
        if len(logits) >= FEWEST_ROWS and np.isfinite(logits).all():
            fitted, logits = self._task.calibrate(self._config, ScoredRows(logits, targets, weights / weights.mean()))
            self._config.update(vars(fitted))
        return self._new_tally().add(ScoredRows(logits, targets, weights))

    def _new_tally(self) -> MetricState:
        positive = positive_index(self._config.positive_label, self._labels)
        return self._task.metric_state(Decisions.of(self._config, self._labels), positive)

    def _counted(self, dataloader: int, rows: int) -> int:
        """How many of this batch's rows are no other rank's too."""
        rows = min(rows, distinct_rows(scored_loader(self._trainer, dataloader)) - self._rows[dataloader])
        self._rows[dataloader] += rows
        return rows


def _array(column: Tensor, rows: int) -> Any:
    return (column.float() if column.is_floating_point() else column)[:rows].detach().cpu().numpy()
