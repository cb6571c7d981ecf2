"""From the user's rows and a teacher, the rows that our model learns from."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from lightning_swem.artifact.folder import MODEL_TYPE
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.notices import notice
from lightning_swem.core.options import class_names
from lightning_swem.data.repeats import first_equals
from lightning_swem.data.splits import Split
from lightning_swem.distillation.teachers import Borrowed, Entailment, Scorer, Teacher, teacher_for
from lightning_swem.distillation.transformer import Transformer
from lightning_swem.pretrained.vector_models import model_vectors
from lightning_swem.tasks import Task
from lightning_swem.tasks.labels import ClassIndex
from lightning_swem.text.rules import DEFAULT_RULES
from lightning_swem.text.vectors import WordVectors

_WORD_STARTS, _WIDTH = ("Ġ", "▁"), 128  # the principal components after those add nothing
_MOST_ROWS_A_CLASS, _LEAST_TEXTS_A_ROW = 100, 2
_FEWEST_TEXTS, _TEXTS_COUNTED = 500, 50_000
_LOGITS_AT_ONCE, _FEWEST_ROWS_AT_ONCE = 1 << 17, 2048


@dataclass
class PseudoLabeller:
    teacher: Teacher
    texts: Split | None  # those to label after any of the user's rows; None if they are labelled already

    @property
    def model(self) -> Transformer | None:
        return self.teacher.model if isinstance(self.teacher, Borrowed) else None

    @property
    def name(self) -> str | None:
        return self.model.name if self.model else None

    def rows_after(self, rows: Split) -> Split:
        if not self.texts:
            return rows
        taught = self.labelled(self.texts, self.scorer_after(rows))
        return rows + (taught if rows.groups is None else replace(taught, groups=[""] * len(taught)))

    def vectors(self) -> WordVectors | None:
        """Those of its whole words. Our own tokenizer is faster than the teacher's, and spells the others out."""
        if self.model is None or self.model.config.model_type == MODEL_TYPE or isinstance(self.teacher, Entailment):
            return None  # these make little of a lone word
        try:
            vectors = model_vectors(self.model.folder, self.name)
        except InputError:  # nobody asked for them, and they need more than teaching does, such as a fast tokenizer
            notice(f"{self.name} cannot be distilled into word vectors, so the student starts without them.")
            return None
        # Of a word's two tokens, the one that follows a space counts.
        rows = sorted(range(len(vectors.words)), key=lambda row: not vectors.words[row].startswith(_WORD_STARTS))
        words = [vectors.words[row].lstrip("".join(_WORD_STARTS)) for row in rows]
        return WordVectors(words, vectors.table[rows, :_WIDTH])

    def scorer_after(self, rows: Split) -> Scorer:
        return self.teacher.knowing(None if self.texts is None else rows)

    def labelled(self, texts: Split, scorer: Scorer) -> Split:
        task, classes = self.teacher.task, self.teacher.classes
        answers = (answer for part in self.parts(texts) for answer in task.from_teacher(scorer(part), classes))
        labels, soft_labels = map(list, zip(*answers, strict=True))
        columns = {**texts.columns, **({} if task.has_classes else {"label": list(map(str, classes))})}
        return replace(
            texts, labels=labels, soft_labels=soft_labels, task=task, declared_classes=classes, columns=columns
        )

    def parts(self, texts: Split) -> Iterator[Split]:
        """So that memory does not grow with the texts."""
        size = max(_FEWEST_ROWS_AT_ONCE, _LOGITS_AT_ONCE // max(len(self.teacher.classes), 4))
        return (texts.take(np.arange(start, min(start + size, len(texts)))) for start in range(0, len(texts), size))


def with_teacher(
    splits: dict[str, Split],
    source: str | os.PathLike[str],
    named: str | Sequence[Label] | None,
    task: Task | None,
    accelerator: Any = "cpu",
) -> tuple[dict[str, Split], PseudoLabeller]:
    """The labelled splits, and what adds to their training rows. If there are none, the teacher's take their place."""
    labelled = {name: split for name, split in splits.items() if split.labels is not None}
    own, first = labelled.get("train"), next(iter(labelled.values()), None)
    if "train" not in splits or (own is None and splits["train"].expects_labels):
        problem = splits["train"].why_unlabelled if "train" in splits else None
        raise InputError(problem or "The teacher has no texts to label; give them with --unlabeled (unlabeled=).")
    task, classes = first.task if first else task, _classes(first, class_names(named))
    piles = [splits["train"] if own is None else own.unlabelled, splits.get("unlabeled")]
    texts = _new_texts([pile for pile in piles if pile], list(labelled.values()), splits["train"])
    if own is None and not texts:
        raise InputError(f"The teacher has no texts to label: those of {texts.name} are empty, or have labels.")
    if not texts:
        notice("The teacher has no texts to label, so it gives only its word vectors; add some with --unlabeled.")
    seen = texts if own is None else _bare(own) + texts
    model = Transformer(source, accelerator)
    teacher = teacher_for(model, seen, task, classes, is_named=named is not None, has_rows=bool(own), labelled=first)
    if own is not None:
        return labelled | {"train": replace(own, declared_classes=teacher.classes)}, PseudoLabeller(teacher, texts)
    labeller = PseudoLabeller(teacher, None)
    taught = labeller.labelled(texts, teacher.knowing(None))
    if len(labels := set(taught.require_labels())) < 2:
        problem = f"{labeller.name} gives every text of {texts.name} the label {listing(labels)}"
        raise InputError(f"{problem}; there is nothing to learn.")
    return labelled | {"train": taught}, labeller


def without_teacher(splits: dict[str, Split]) -> tuple[dict[str, Split], PseudoLabeller | None]:
    """The same for the unlabeled split, by its words' counts, in the cases where that has been found to help."""
    labelled = {name: split for name, split in splits.items() if name != "unlabeled"}
    if (own := labelled.get("train")) is None or own.labels is None or "unlabeled" not in splits:
        return splits, None
    if not own.task.is_exclusive or own.pairs is not None:
        return _unused(labelled, "on single texts with one label each")
    if len(own) > _MOST_ROWS_A_CLASS * len(classes := own.classes()):
        return _unused(labelled, f"with up to {_MOST_ROWS_A_CLASS} labelled rows a class")
    texts = _new_texts([splits["unlabeled"]], [its for its in labelled.values() if its.pairs is None], own)
    if len(texts) < max(_LEAST_TEXTS_A_ROW * len(own), _FEWEST_TEXTS):
        return _unused(labelled, f"if they are {_FEWEST_TEXTS} or more, and {_LEAST_TEXTS_A_ROW} for each labelled row")
    from lightning_swem.distillation.counts import WordCounts  # scikit-learn is slow to import

    texts = texts.take(np.arange(0, len(texts), 1 + len(texts) // _TEXTS_COUNTED))
    return labelled, PseudoLabeller(WordCounts(own.task, classes, texts), texts)


def _unused(splits: dict[str, Split], condition: str) -> tuple[dict[str, Split], None]:
    notice(f"The unlabelled texts are not used: without --teacher, they help only {condition}.")
    return splits, None


def _classes(rows: Split | None, named: list[Label] | None) -> list[Label] | None:
    if rows is None or named is None:
        return named or (rows.classes() if rows else None)
    if not rows.task.has_classes:
        raise InputError(f"The labels of {rows.name} are numbers to predict, so there are no --classes to name.")
    index, found = ClassIndex(named), rows.classes(at_least=0)
    places = {index[label]: label for label in found}
    if index.unseen:
        ours, theirs = listing(named, len(named)), listing(found, len(found))
        raise InputError(f"--classes names {ours}, but the classes of {rows.name} are {theirs}.")
    return [places[place] for place in range(len(named))] if len(places) == len(named) else named


def _bare(rows: Split) -> Split:
    return Split(rows.name, rows.texts, None, rows.pairs, columns=rows.columns)


def _new_texts(piles: list[Split], labelled: list[Split], like: Split) -> Split:
    """Each once. One that a labelled row has too would be taught against its label, or make its score too good."""
    if not piles:
        return _bare(like).take([])
    texts = reduce(add, map(_bare, piles))
    every = reduce(add, [*map(_bare, labelled), texts])
    rows = np.arange(len(every) - len(texts), len(every))
    is_new = first_equals(every, DEFAULT_RULES)[rows] == rows
    is_new &= np.fromiter((bool(text.strip()) for text in texts.texts), bool, len(texts))
    if not is_new.all():
        counts = f"{len(texts) - is_new.sum():,} of the {len(texts):,} unlabelled texts"
        notice(f"{counts} are empty, or repeat each other or a labelled row, so they are left out.")
    return texts.take(np.flatnonzero(is_new))
