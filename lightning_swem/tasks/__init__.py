"""What the labels mean: one class a row, several labels, or a number. Only a task's own file knows which it is."""

from collections.abc import Sequence

from lightning_swem.core.errors import InputError
from lightning_swem.tasks.classification import Classification
from lightning_swem.tasks.labels import Cell
from lightning_swem.tasks.multi_label import MultiLabel
from lightning_swem.tasks.regression import Regression
from lightning_swem.tasks.task import Task

CLASSIFICATION = Classification()
MULTI_LABEL = MultiLabel()
TASKS: dict[str, Task] = {task.name: task for task in (CLASSIFICATION, MULTI_LABEL, Regression())}
_BY_PROBLEM_TYPE = {task.problem_type: task for task in TASKS.values()}


def task_of(problem_type: str | None) -> Task:
    """Return the task of a config's `problem_type`."""
    return _BY_PROBLEM_TYPE.get(problem_type, CLASSIFICATION)


def chosen_task(name: str | None, label_separator: str | None = None) -> Task | None:
    """Return the task that the user has named or implied, if any."""
    if label_separator is None:
        return None if name is None else TASKS[name]
    if name not in (None, MULTI_LABEL.name):
        raise InputError(f"label_separator gives a row several labels, but the task is {name}.")
    return MULTI_LABEL


def guess_task(distinct: Sequence[Cell]) -> Task:
    """Guess the task from a label column's distinct values."""
    return next((task for task in TASKS.values() if task.recognises(distinct)), CLASSIFICATION)
