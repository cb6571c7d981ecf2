"""Spends a budget of a paid teacher's answers: first on a random sample, and then in rounds on the hardest texts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import mode
from typing import Any

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label
from lightning_swem.core.notices import notice
from lightning_swem.data.splits import CHOSEN, Split
from lightning_swem.distillation.cache import cache_key
from lightning_swem.distillation.choosing import count_candidates, most_diverse, uncertainty
from lightning_swem.distillation.paid import PaidTeacher, as_items
from lightning_swem.distillation.pseudo_labels import Splits, labelled_and_texts, resolve_classes
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL, TASKS, Task
from lightning_swem.tasks.answers import AnswerReader

_RANDOM_SHARE = 0.4  # of the budget
# The part that `Corpus` holds rows out of. No student learns from it, since the texts that it would then not need
# would be missing from the model that is validated.
_SAMPLE_SHARE = 0.22
_ROUNDS = 4
_TEXTS_PER_ANSWER = 50  # no more are considered, so that the work grows with the budget and not with the pile
_TRIAL_TEXTS = 40  # if none of so many gets a label, nothing more is spent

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
    budget = min(budget or len(texts), len(texts))
    # In the order of their hashes, so that neither a seed nor a few more texts make a run pay for another sample.
    texts = texts.take(np.argsort(list(map(cache_key, texts.sides_by_row())))[: _TEXTS_PER_ANSWER * budget])
    items = as_items(texts)
    cached = teacher.cached(items)
    trial = teacher(items[: min(budget, _TRIAL_TEXTS)])
    task = task or _guess_task(mode(map(type, trial)), classes)
    reader = AnswerReader(task, classes or (), is_open=not classes)
    if trial and not any(map(reader.read, trial)):
        raise InputError(f"None of the first answers of {teacher.name} is a label, so nothing more is asked.")
    texts = replace(texts, task=task)
    answers: dict[int, Any] = {}  # by row, with None for one that is no label

    def ask(rows: Sequence[int]) -> None:
        answers.update(zip(rows, map(reader.read, teacher([items[row] for row in rows])), strict=True))

    def answered(start: int = 0, stop: int = len(texts)) -> Split:
        rows = [row for row in range(start, stop) if answers.get(row)]
        labels, soft_labels = ([answers[row][part] for row in rows] for part in (0, 1))
        # A class need never be the most probable.
        declared = classes or sorted({label for soft_label in soft_labels for label, _ in soft_label}, key=str)
        return replace(texts.take(rows), labels=labels, soft_labels=soft_labels, declared_classes=declared)

    uses_rounds = fit_student and task.has_classes and budget < len(texts)
    drawn = round(_SAMPLE_SHARE * budget) if uses_rounds else budget
    random = max(_RANDOM_SHARE * budget, drawn, len(trial))
    ask([row for row, item in enumerate(items) if row < random or cache_key(item) in cached][:budget])
    known = [labelled[name] for name in ("train", CHOSEN) if name in labelled]
    for rounds_left in range(_ROUNDS, 0, -1):
        if fit_student and (count := (budget - len(answers)) // rounds_left):
            rows = np.delete(np.arange(len(texts)), list(answers))
            ask(rows[_choose(texts.take(rows), count, sum(known, answered(drawn)), fit_student)].tolist())

    if missing := list(answers.values()).count(None):
        notice(f"{missing:,} of the {budget:,} texts got no label from {teacher.name}, so they are left out.")
    if cached:
        notice(f"Answers of {teacher.name} are taken from the cache; if it has changed since, give it another name.")
    train = labelled.get("train", answered(0, 0))
    if train.is_user_labelled().any():  # then only those rows are held out
        drawn = 0
    else:
        train += answered(0, drawn)
    declared = sum(known, answered()).classes()
    chosen = replace(sum(known[1:], answered(drawn)), name=teacher.name)
    return labelled | {"train": replace(train, declared_classes=declared), CHOSEN: chosen}


def _guess_task(answer_type: type, classes: list[Label] | None) -> Task:
    if answer_type is list:
        return MULTI_LABEL
    return TASKS["regression"] if answer_type is float and not classes else CLASSIFICATION


def _choose(texts: Split, count: int, known: Split, fit_student: FitStudent) -> np.ndarray:
    """Return the indices of texts that a student of the `known` rows is unsure of."""
    try:
        student = fit_student(known)
    except InputError:  # as when it has seen only one class so far
        return np.arange(count)
    doubts = uncertainty(texts.task, student.logits(texts.texts, texts.pairs))
    hardest = np.argsort(-doubts)[: count_candidates(count, len(texts))]
    if len(hardest) == count:
        return hardest
    return hardest[most_diverse(student, list(texts.take(hardest).sides_by_row()), doubts[hardest], count, 0)]
