"""All that a plan may know of the data. It never knows the data's name."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from lightning_swem.core.labels import Label
from lightning_swem.data.corpus import Corpus
from lightning_swem.tasks import CLASSIFICATION, Task
from lightning_swem.tasks.labels import every_label

VectorKind = Literal["none", "pretrained", "trained"]  # the last on the user's own texts


@dataclass(frozen=True, kw_only=True)
class Statistics:
    """The defaults stand for a module that has no `TextDataModule`, or none yet."""

    task: Task = CLASSIFICATION
    rows: int = 0  # these four are of the training split
    characters: float = 0
    is_unspaced: bool = False
    class_rows: Mapping[Label, int] = field(default_factory=dict)  # if a row has exactly one class
    validation_rows: int = 0
    has_taught_validation: bool = False
    has_held_out: bool = False  # the validation rows were taken from the training rows
    spare_rows: int = 0  # those from which they may be taken: the user's own, and none if they gave a validation split
    is_paired: bool = False
    is_unlabelled: bool = False
    is_pseudo_labelled: bool = False  # a teacher has labelled most rows
    has_groups: bool = False
    has_weights: bool = False
    vectors: VectorKind = "none"
    vector_width: int | None = None
    vocab_size: int = 0  # this sizes the n-gram table, and nothing else depends on it
    outputs: int = 1

    @classmethod
    def of(cls, corpus: Corpus) -> "Statistics":
        train = corpus.split("train")
        return cls(
            task=train.task,
            rows=len(train),
            characters=corpus.characters,
            is_unspaced=corpus.is_unspaced,
            class_rows=Counter(train.labels or ()) if train.task.is_exclusive else {},
            validation_rows=len(corpus.splits["validation"]) if corpus.has_labels("validation") else 0,
            has_taught_validation=corpus.has_labels("validation") and corpus.splits["validation"].is_pseudo_labelled,
            has_held_out=corpus.has_held_out,
            spare_rows=corpus.spare_rows,
            is_paired=corpus.is_paired,
            is_unlabelled=corpus.is_unlabelled,
            is_pseudo_labelled=bool(train.soft_labels) and train.is_own().mean() < 0.5,
            has_groups=bool(train.groups),
            has_weights=bool(train.weights),
            outputs=len(set(every_label(train.labels))) if train.labels and train.task.has_classes else 1,
        )
