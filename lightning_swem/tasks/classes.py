"""What the tasks with named classes share."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.options import plain
from lightning_swem.tasks.decisions import Decisions
from lightning_swem.tasks.labels import ClassIndex, Targets, classes_in, every_label
from lightning_swem.tasks.metrics import MetricState, ScoredRows, share
from lightning_swem.tasks.ranking import ranking_scores
from lightning_swem.tasks.soft_labels import SoftLabel, soft_labels_of
from lightning_swem.tasks.task import Task


class Verdicts(NamedTuple):
    """A batch's decisions: one for each row or, under multi-label, for each label of each row."""

    confidence: np.ndarray  # (decisions,)
    is_right: np.ndarray
    is_unseen: np.ndarray  # the true label is one that the model lacks
    wanted: int  # the true labels in all
    confusions: Iterable[tuple[int, int]]  # true and predicted class indices


class ClassTask(Task):
    def from_teacher(self, logits: np.ndarray, classes: Sequence[Label]) -> list[tuple[Any, SoftLabel]]:
        return list(map(self.from_soft_label, soft_labels_of(self.probabilities(logits), classes)))

    def outputs(self, labels: list[Any], source: str, column: str, at_least: int) -> list[Label]:
        if len(distinct := classes_in(labels, source)) < at_least:
            has = f"the label {listing(distinct)}" if distinct else "an empty list of labels"
            raise InputError(f"Every row of {source} has {has}; training needs two classes.")
        return distinct

    def checked_outputs(self, labels: Any, count: int | None) -> tuple[list[Label] | None, int | None]:
        if (count or 0) > limits.CLASSES:
            raise InputError(f"num_labels is {count:,}, but the limit is {limits.CLASSES:,}.")
        if count is not None and count < 2:
            raise InputError(f"num_labels is {count}, but a classifier needs two classes.")
        if labels is None:
            return None, count
        values = plain(list(labels))
        if isinstance(labels, str) or len(set(map(str, values))) != len(values) or len(values) < 2:
            raise InputError(f"labels must list two or more classes, each once, not {listing(values)}.")
        if count not in (None, len(values)):
            raise InputError(f"num_labels is {count}, but labels lists {len(values)}.")
        return values if len(set(map(type, values))) == 1 else list(map(str, values)), count

    def targets(self, labels: list[Any], classes: Sequence[Label]) -> Targets:
        index = ClassIndex(classes)
        places = np.fromiter(map(index.__getitem__, every_label(labels)), np.int64)
        return Targets(places, len(classes) + len(index.unseen), index.unseen)

    @abstractmethod
    def chosen(self, probabilities: np.ndarray, decisions: Decisions, threshold: float | None = None) -> np.ndarray:
        """What is decided for each row, in the form of a batch's labels."""

    @abstractmethod
    def verdicts(self, logits: np.ndarray, targets: np.ndarray, decisions: Decisions) -> Verdicts: ...

    @abstractmethod
    def judge(self, rows: ScoredRows, decisions: Decisions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A batch's `class_counts`, whether each row is right, and its loss, which is NaN if there can be none."""

    def metric_state(self, decisions: Decisions, positive: int | None = None) -> MetricState:
        return ClassMetricState(self, decisions, positive)


class ClassMetricState(MetricState):
    """Macro-F1 is over the classes that occur on either side."""

    def __init__(self, task: ClassTask, decisions: Decisions, positive: int | None) -> None:
        super().__init__(len(decisions.labels))
        self._task, self._decisions, self._positive = task, decisions, positive

    def add(self, rows: ScoredRows, groups: np.ndarray | None = None) -> Self:
        counts, is_right, losses = self._task.judge(rows, self._decisions)
        self._count(counts)
        logits, targets, weights = rows
        self.add_losses(losses[known := ~np.isnan(losses)], weights[known])
        self._sums[1] += weights[is_right].sum(), weights.sum()
        if groups is not None:
            if self._positive is None or "group" in self._task.unfit_options:
                raise InputError("To rank the rows of a group, the module needs a positive_label, and one label a row.")
            self._kept.append((self._task.evidence(logits, self._positive), targets == self._positive, groups))
        return self

    def scores(self) -> dict[str, float]:
        correct, mentions = self.class_counts[:, 0], self.class_counts[:, 1:].sum(1)
        f1 = 2 * correct / np.where(mentions, mentions, 1)
        scores = {"accuracy": share(*self._sums[1]), "macro_f1": share(f1.sum(), (mentions > 0).sum())}
        if not self._task.is_exclusive:  # or else it is the accuracy
            scores["micro_f1"] = share(2 * correct.sum(), mentions.sum())
        if self._positive is not None:
            scores["f1"] = float(f1[self._positive])
        return scores | (ranking_scores(*self._columns()) if self._kept else {})
