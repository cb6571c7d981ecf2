"""Chooses the texts for a teacher to pseudo-label, and adds them to the user's labelled rows."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from lightning_swem.artifact.folder import MODEL_TYPE
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.notices import notice
from lightning_swem.core.options import class_names
from lightning_swem.data.corpus import with_added_rows
from lightning_swem.data.related import first_occurrences
from lightning_swem.data.splits import CHOSEN, Split
from lightning_swem.distillation.teachers import (
    EntailmentTeacher,
    NaiveBayesTeacher,
    Teacher,
    choose_teacher,
    subsample,
)
from lightning_swem.distillation.transformer import Transformer
from lightning_swem.pretrained.models import model_vectors
from lightning_swem.tasks import Task
from lightning_swem.tasks.labels import ClassIndex
from lightning_swem.text.vectors import WordVectors

Splits = dict[str, Split]

NO_TEXTS = "The teacher has no texts to label"
_WORD_START_MARKS = ("Ġ", "▁")  # byte-level BPE's and SentencePiece's
_VECTOR_WIDTH = 128  # later principal components add nothing
_BATCH_LOGITS = 1 << 17
_MIN_BATCH_ROWS = 2048
# Self-training without a transformer has been found to help only within these limits.
_MAX_ROWS_PER_CLASS = 100
_MIN_TEXTS_PER_ROW = 2
_MIN_TEXTS = 500
_MAX_TEXTS = 50_000  # any more are left out


@dataclass
class PseudoLabeller:
    """A teacher, and the texts that it pseudo-labels once it has been fitted to the training rows."""

    teacher: Teacher
    texts: Split | None  # None if the user has no labelled training rows, so that all are pseudo-labelled already
    model: Transformer | None = None  # None under self-training

    @property
    def name(self) -> str | None:
        return self.model.name if self.model else None

    def add_pseudo_labels(self, rows: Split) -> Split:
        """Return these labelled rows, followed by the texts as a teacher fitted to only these rows labels them."""
        if not self.texts:
            return rows
        return with_added_rows(rows, self.pseudo_label(self.texts, rows))

    def fit_teacher(self, rows: Split) -> Callable[[Split], np.ndarray]:
        """Fit the teacher to these training rows, unless it labelled them itself, and return its `predict_logits`."""
        return self.teacher.fit(None if self.texts is None else rows).predict_logits

    def pseudo_label(self, texts: Split, training_rows: Split) -> Split:
        task = self.teacher.task
        classes = self.teacher.classes
        predict_logits = self.fit_teacher(training_rows)
        results = (
            result for batch in self.batches(texts) for result in task.from_teacher(predict_logits(batch), classes)
        )
        labels, soft_labels = map(list, zip(*results, strict=True))
        if not task.has_classes:  # a regression's output is named after its label column
            texts = replace(texts, columns={**texts.columns, "label": list(map(str, classes))})
        return replace(texts, labels=labels, soft_labels=soft_labels, task=task, declared_classes=classes)

    def batches(self, texts: Split) -> Iterator[Split]:
        """Yield the texts in batches, so that memory does not grow with their number."""
        size = max(_MIN_BATCH_ROWS, _BATCH_LOGITS // max(len(self.teacher.classes), 4))
        rows = range(len(texts))
        return (texts.take(rows[start : start + size]) for start in rows[::size])

    def word_vectors(self) -> WordVectors | None:
        """Distil the teacher into vectors of whole words, for a student that keeps our own, faster tokenizer."""
        if not self.model or self.model.config.model_type == MODEL_TYPE or isinstance(self.teacher, EntailmentTeacher):
            return None  # these make little of a lone word
        try:
            vectors = model_vectors(self.model.folder, self.name)
        except InputError:  # nobody asked for them, and they need more than labelling does, such as a fast tokenizer
            notice(f"{self.name} cannot be distilled into word vectors, so the student starts without them.")
            return None
        # A word may have two tokens. The one that follows a space comes first, and so wins.
        rows = np.argsort([not word.startswith(_WORD_START_MARKS) for word in vectors.words], kind="stable")
        words = [vectors.words[row].lstrip("".join(_WORD_START_MARKS)) for row in rows]
        return WordVectors(words, vectors.table[rows, :_VECTOR_WIDTH])


def prepare_distillation(
    splits: Splits,
    source: str | os.PathLike[str],
    named_classes: str | Sequence[Label] | None,
    task: Task | None,
    accelerator: object = "cpu",
) -> tuple[Splits, PseudoLabeller]:
    """Load the teacher at `source`. Return the labelled splits, and the labeller that adds to their training rows.

    If the user has no labelled training rows, the teacher's pseudo-labelled ones take their place at once.
    """
    labelled, texts = labelled_and_texts(splits)
    train = splits["train"]
    has_rows = "train" in labelled
    first = next(iter(labelled.values()), None)
    classes = resolve_classes(first, class_names(named_classes))
    if not texts:
        notice(f"{NO_TEXTS}, so it gives only its word vectors; add some with --unlabeled.")
    model = Transformer(source, accelerator)
    teacher = choose_teacher(
        model,
        texts,
        first.task if first else task,
        classes,
        has_named_classes=named_classes is not None,
        has_training_rows=bool(labelled.get("train")),
        labelled=first,
    )
    if has_rows:
        labelled["train"] = replace(train, declared_classes=teacher.classes)
        return labelled, PseudoLabeller(teacher, texts, model)
    labeller = PseudoLabeller(teacher, None, model)
    labelled["train"] = labeller.pseudo_label(texts, train)
    labels = set(labelled["train"].require_labels())
    if len(labels) < 2:
        raise InputError(
            f"{model.name} gives every text of {texts.name} the label {listing(labels)}; there is nothing to learn."
        )
    return labelled, labeller


def labelled_and_texts(splits: Splits) -> tuple[Splits, Split]:
    """Return the labelled splits, and the texts for a teacher. There may be none only beside labelled training rows."""
    train = splits.get("train")
    if train is None or (train.labels is None and train.expects_labels):
        problem = None if train is None else train.why_unlabelled
        raise InputError(problem or f"{NO_TEXTS}; give them with --unlabeled (unlabeled=).")
    labelled = {name: split for name, split in splits.items() if split.labels is not None}
    sources = filter(None, [train.unlabelled if "train" in labelled else train, splits.get("unlabeled")])
    texts = _new_texts(list(sources) or [train.take([])], list(labelled.values()))
    if not texts and "train" not in labelled:
        raise InputError(f"{NO_TEXTS}: those of {texts.name} are empty, or have labels.")
    return labelled, texts


def prepare_self_training(splits: Splits) -> tuple[Splits, PseudoLabeller | None]:
    """Return the labelled splits and, where that is known to help, a naive-Bayes labeller of the unlabeled one."""
    train = splits.get("train")
    if train is None or train.labels is None or "unlabeled" not in splits:
        return splits, None
    labelled = dict(splits)
    unlabelled = labelled.pop("unlabeled")
    if not train.task.is_exclusive or train.pairs is not None:
        condition = "on single texts with one label each"
    elif train.is_pseudo_labelled or CHOSEN in splits:
        condition = "beside labels of your own"
    elif len(train) > _MAX_ROWS_PER_CLASS * len(train.classes()):
        condition = f"with up to {_MAX_ROWS_PER_CLASS} labelled rows a class"
    else:
        texts = _new_texts([unlabelled], [split for split in labelled.values() if split.pairs is None])
        if len(texts) >= max(_MIN_TEXTS_PER_ROW * len(train), _MIN_TEXTS):
            texts = subsample(texts, _MAX_TEXTS)
            return labelled, PseudoLabeller(NaiveBayesTeacher(train.task, train.classes(), texts), texts)
        condition = f"if they are {_MIN_TEXTS} or more, and {_MIN_TEXTS_PER_ROW} for each labelled row"
    notice(f"The unlabelled texts are not used: without --teacher, they help only {condition}.")
    return labelled, None


def resolve_classes(rows: Split | None, named: list[Label] | None) -> list[Label] | None:
    """Return the classes in the order that the user named them, and spelled as in the rows if those have them all."""
    if rows is None or named is None:
        return rows.classes() if rows else named
    if not rows.task.has_classes:
        raise InputError(f"The labels of {rows.name} are numbers to predict, so there are no --classes to name.")
    index = ClassIndex(named)
    found = rows.classes(at_least=0)
    spellings = {index[label]: label for label in found}
    if index.unseen:
        raise InputError(
            f"--classes names {listing(named, len(named))}, "
            f"but the classes of {rows.name} are {listing(found, len(found))}."
        )
    return [spellings[place] for place in sorted(spellings)] if len(spellings) == len(named) else named


def _new_texts(unlabelled: list[Split], labelled: list[Split]) -> Split:
    """Join the unlabelled texts, leaving out blanks, repeats, and any that a labelled row has too.

    A pseudo-label for such a row could contradict its real label, or make its score too good.
    """
    texts = reduce(add, map(Split.without_labels, unlabelled))
    if not texts:
        return texts
    combined = reduce(add, [*map(Split.without_labels, labelled), texts])
    rows = np.arange(len(combined) - len(texts), len(combined))
    is_new = first_occurrences(combined)[rows] == rows
    is_new &= [bool(text.strip()) for text in texts.texts]
    kept = texts.take(np.flatnonzero(is_new))
    if len(kept) < len(texts):
        notice(
            f"{len(texts) - len(kept):,} of the {len(texts):,} unlabelled texts are empty, "
            "or repeat each other or a labelled row, so they are left out."
        )
    return kept
