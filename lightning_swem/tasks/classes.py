"""What the tasks with named classes share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.options import plain
from lightning_swem.tasks.calibration import Decisions
from lightning_swem.tasks.labels import (
    Cell,
    ClassIndex,
    SoftLabel,
    Targets,
    classes_in,
    every_label,
    soft_labels_of,
)
from lightning_swem.tasks.metrics import (
    ACCURACY,
    CLASSES,
    NODES,
    MetricState,
    ScoredRows,
    block_sums,
    ranking_sums,
    ratio,
)
from lightning_swem.tasks.task import Task


class Verdicts(NamedTuple):
    """A batch's decisions: one for each row or, under multi-label, for each label of each row."""

    confidence: np.ndarray  # (decisions,)
    is_right: np.ndarray
    is_unseen: np.ndarray  # the true label is one that the model lacks
    true_labels: int  # their number, over all rows
    confusions: Iterable[tuple[int, int]]  # true and predicted class indices


Cells = tuple[np.ndarray, ...]  # indices of rows and of their logits or targets, as `np.nonzero` gives them


class Judgement(NamedTuple):
    """What a batch adds to the scores."""

    correct: Cells
    predicted: Cells
    actual: Cells
    is_right: np.ndarray  # (rows,)
    losses: np.ndarray  # (rows,), with NaN for a label that the model lacks


class ClassTask(Task):
    def from_teacher(self, logits: np.ndarray, classes: Sequence[Label]) -> list[tuple[Cell, SoftLabel]]:
        return list(map(self.from_soft_label, soft_labels_of(self.probabilities(logits), classes)))

    def outputs(self, labels: Sequence[Cell], source: str, column: str, at_least: int) -> list[Label]:
        distinct = classes_in(labels, source)
        if len(distinct) < at_least:
            has = f"the label {listing(distinct)}" if distinct else "an empty list of labels"
            raise InputError(f"Every row of {source} has {has}; training needs two classes.")
        return distinct

    def checked_outputs(
        self, labels: Sequence[object] | None, count: int | None
    ) -> tuple[list[Label] | None, int | None]:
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

    def targets(self, labels: Sequence[Cell], classes: Sequence[Label]) -> Targets:
        index = ClassIndex(classes)
        places = np.fromiter(map(index.__getitem__, every_label(labels)), np.int64)
        return Targets(places, len(classes) + len(index.unseen), index.unseen)

    @abstractmethod
    def verdicts(self, rows: ScoredRows, decisions: Decisions) -> Verdicts: ...

    @abstractmethod
    def judge(self, rows: ScoredRows, decisions: Decisions) -> Judgement: ...

    def metric_state(self, decisions: Decisions, positive: int | None = None) -> MetricState:
        return ClassMetricState(self, decisions, positive)


class ClassMetricState(MetricState):
    """Macro-F1 is over the classes that occur on either side."""

    def __init__(self, task: ClassTask, decisions: Decisions, positive: int | None) -> None:
        super().__init__(len(decisions.labels))
        self._task = task
        self._decisions = decisions
        self._positive = positive

    def update(self, rows: ScoredRows, groups: np.ndarray | None = None) -> Self:
        """With a positive class and one label a row, the rows of each group are ranked."""
        judgement = self._task.judge(rows, self._decisions)
        blocks = rows.blocks
        lacking = CLASSES.start + rows.classes(*judgement.actual).max(initial=0) + 1 - self.totals.shape[1]
        if lacking > 0:  # labels that the model has never seen
            self.totals = np.pad(self.totals, ((0, 0), (0, lacking), (0, 0)))
        for column, (indices, places) in enumerate(judgement[:3]):
            classes = rows.classes(indices, places)
            np.add.at(self.totals[:, CLASSES, column], (blocks[indices], classes), rows.weights[indices])
        self.totals[:, ACCURACY, :2] += block_sums(blocks, rows.weights * judgement.is_right, rows.weights)
        self._add_losses(judgement.losses, rows)
        if taxonomy := self._decisions.taxonomy:
            given, true = (taxonomy.paths_of(classes) for _, classes in (judgement.predicted, judgement.actual))
            nodes = ((given == true) & (true >= 0), given >= 0, true >= 0)
            self.totals[:, NODES] += block_sums(blocks, *(rows.weights * mask.sum(1) for mask in nodes))
        if groups is not None and self._positive is not None and self._task.is_exclusive:
            scores = self._task.evidence(rows.logits, self._positive)
            self.kept_rows.append(np.column_stack([scores, rows.targets == self._positive, groups, blocks]))
        return self

    def _kept_sums(self) -> np.ndarray:
        return ranking_sums(*np.concatenate(self.kept_rows).T) if self.kept_rows else super()._kept_sums()

    def _scores(self, totals: np.ndarray, kept_sums: np.ndarray) -> dict[str, float]:
        correct, predicted, actual = totals[CLASSES].T
        mentions = predicted + actual
        f1 = 2 * correct / np.where(mentions, mentions, 1)
        scores = {"accuracy": ratio(*totals[ACCURACY, :2]), "macro_f1": ratio(f1.sum(), (mentions > 0).sum())}
        if not self._task.is_exclusive:  # or else it is the accuracy
            scores["micro_f1"] = ratio(2 * correct.sum(), mentions.sum())
        if self._positive is not None:
            scores["f1"] = float(f1[self._positive])
        if self._decisions.taxonomy:  # over each label's nodes (Kiritchenko et al. 2006)
            scores["hierarchical_f1"] = ratio(2 * totals[NODES, 0], totals[NODES, 1:].sum())
        if len(kept_sums):
            average_precision, reciprocal_rank, groups = kept_sums
            scores |= {"map": ratio(average_precision, groups), "mrr": ratio(reciprocal_rank, groups)}
        return scores


def resolve_class_weights(choice: object, labels: Sequence[Label], counts: np.ndarray | None) -> np.ndarray:
    """Return (labels,) from "balanced", a list in the labels' order, a dict, or "spam=2,ham=1". The default is 1."""
    if isinstance(choice, str) and choice == "balanced":
        if counts is None:
            raise InputError('class_weights="balanced" needs a TextDataModule to count the classes; give a list.')
        return counts[counts > 0].mean() / np.maximum(counts, 1)  # as in scikit-learn
    values = choice
    if isinstance(choice, str):
        choice = {name: weight for name, _, weight in (part.rpartition("=") for part in choice.split(","))}
    if isinstance(choice, Mapping):
        index = ClassIndex(labels)
        by_index = {index[name]: weight for name, weight in choice.items()}
        if index.unseen and not by_index.keys() >= set(range(len(labels))):  # a fold may lack a class
            raise InputError(f"class_weights names {listing(index.unseen)}, but the labels are {listing(labels)}.")
        values = [by_index.get(place, 1) for place in range(len(labels))]
    try:
        weights = np.array(values, float)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.shape != (len(labels),) or not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise InputError(
            f"class_weights must give each of {len(labels):,} labels a number of 0 or more, not {choice!r}."
        )
    return weights
