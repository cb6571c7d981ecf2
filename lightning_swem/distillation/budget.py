"""Spends a budget of a paid teacher's answers: first on a random sample, and then in rounds on the hardest texts."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.core.notices import notice
from lightning_swem.data.corpus import CHOSEN
from lightning_swem.data.splits import Split
from lightning_swem.distillation.cache import cache_key
from lightning_swem.distillation.choosing import count_candidates, most_diverse, uncertainty
from lightning_swem.distillation.paid import PaidTeacher, as_item
from lightning_swem.distillation.pseudo_labels import Splits, labelled_and_texts, resolve_classes
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL, TASKS, Task
from lightning_swem.tasks.answers import AnswerReader
from lightning_swem.tasks.labels import Cell, SoftLabel

_RANDOM_SHARE = 0.4  # of the budget; `Corpus` holds out half of it, and the rest trains the first round's student
_ROUNDS = 4
_TEXTS_PER_ANSWER = 50  # no more are considered, so that the work grows with the budget and not with the pile
_TRIAL_TEXTS = 40  # if none of so many gets a class, nothing more is spent

FitStudent = Callable[[Split], Predictor]


def spend_budget(
    splits: Splits,
    teacher: PaidTeacher,
    classes: list[Label] | None,
    task: Task | None,
    budget: int | None,
    fit_student: FitStudent | None = None,
) -> Splits:
    """Return the labelled splits, with the teacher's answers among the training rows and as the split `CHOSEN`.

    Answers from earlier runs come before new ones, and count towards the budget.

    Args:
        fit_student: Trains the model whose uncertainty chooses the texts. Without it, all are drawn at random.
    """
    labelled, texts = labelled_and_texts(splits)
    if first := next(iter(labelled.values()), None):
        task = first.task
        classes = resolve_classes(first, classes) if task.has_classes else classes
    # In the order of their hashes, so that neither a seed nor a few more texts make a run pay for another sample.
    keys = [cache_key(as_item(sides)) for sides in texts.sides_by_row()]
    budget = min(budget or len(texts), len(texts))
    order = sorted(range(len(texts)), key=keys.__getitem__)[: _TEXTS_PER_ANSWER * budget]
    pile = _Pile(texts.take(order), teacher, classes, task)
    cached = teacher.cached(pile.items)

    uses_rounds = fit_student and pile.task.has_classes and budget < len(texts)
    sample = range(max(round(_RANDOM_SHARE * budget), min(budget, _TRIAL_TEXTS)) if uses_rounds else budget)
    pile.ask(sample[:_TRIAL_TEXTS])
    if sample and not any(pile.answers.values()):
        raise InputError(f"None of the first answers of {teacher.name} is a label, so nothing more is asked.")
    pile.ask(sample)
    pile.ask([row for row in pile.unasked() if keys[order[row]] in cached][: budget - len(sample)])
    known = [labelled[name] for name in ("train", CHOSEN) if name in labelled]
    for rounds_left in range(_ROUNDS, 0, -1):
        if fit_student and (count := -(-(budget - len(pile.answers)) // rounds_left)):
            pile.ask(pile.choose(count, sum(known, pile.answered(sorted(pile.answers))), fit_student))

    rows = pile.answered(sorted(pile.answers))
    if len(rows) < budget:
        notice(
            f"{budget - len(rows):,} of the {budget:,} texts got no label from {teacher.name}, so they are left out."
        )
    if reused := sum(keys[order[row]] in cached for row in pile.answers):
        notice(f"{reused:,} answers are from the cache of {teacher.name}; if it has changed, give it another name.")
    if not known and len(set(rows.require_labels())) < 2:
        raise InputError(f"{teacher.name} gives every text the label {listing(rows.require_labels(), 1)}.")
    declared = sum(known, rows).classes()
    train = labelled.get("train")
    if train is None or train.is_pseudo_labelled or not train:  # or else the user's own labels are held out
        drawn = pile.answered(sample)
        train = drawn if train is None else train + drawn
        rows = rows.take(range(len(drawn), len(rows)))
    chosen = replace(sum(known[1:], rows), name=teacher.name)
    return labelled | {"train": replace(train, declared_classes=declared), CHOSEN: chosen}


class _Pile:
    """The texts that the teacher may be asked about, and its `answers` by row. None stands for one that is no label."""

    def __init__(self, texts: Split, teacher: PaidTeacher, classes: list[Label] | None, task: Task | None) -> None:
        self.items = list(map(as_item, texts.sides_by_row()))
        self.answers: dict[int, tuple[Cell, SoftLabel] | None] = {}
        self.task = task or _guess_task(teacher(self.items[:1]))
        self._teacher = teacher
        self._texts = replace(texts, task=self.task, declared_classes=classes if self.task.has_classes else None)
        self._reader = AnswerReader(self.task, classes or (), is_open=not classes)

    def unasked(self) -> list[int]:
        return [row for row in range(len(self.items)) if row not in self.answers]

    def ask(self, rows: Sequence[int]) -> None:
        rows = [row for row in rows if row not in self.answers]
        answers = self._teacher([self.items[row] for row in rows])
        self.answers.update(zip(rows, map(self._reader.read, answers), strict=True))

    def answered(self, rows: Sequence[int]) -> Split:
        """Return those of the rows that got a label."""
        answers = {row: answer for row in rows if (answer := self.answers[row])}
        labels = [label for label, _ in answers.values()]
        soft_labels: list[SoftLabel | None] = [soft_label for _, soft_label in answers.values()]
        return replace(self._texts.take(list(answers)), labels=labels, soft_labels=soft_labels)

    def choose(self, count: int, known: Split, fit_student: FitStudent) -> list[int]:
        """Return rows that a student of the `known` rows is unsure of."""
        rows = np.array(self.unasked())
        try:
            student = fit_student(known)
        except InputError:  # such as for having seen only one class so far
            return rows[:count].tolist()
        texts = self._texts.take(rows)
        doubts = uncertainty(self.task, student.logits(texts.texts, texts.pairs))
        hardest = np.argsort(-doubts, kind="stable")[: count_candidates(count, len(rows))]
        if len(hardest) > count:
            hardest = hardest[
                most_diverse(student, list(texts.take(hardest).sides_by_row()), doubts[hardest], count, 0)
            ]
        return rows[hardest].tolist()


def _guess_task(answers: list[object]) -> Task:
    kinds = set(map(type, answers))
    return MULTI_LABEL if list in kinds else TASKS["regression"] if float in kinds else CLASSIFICATION
