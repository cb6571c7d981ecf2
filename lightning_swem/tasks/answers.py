"""Reads what a function or a language model has answered, and never guesses what it meant."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label, to_nfc, without_zero_decimals
from lightning_swem.tasks.labels import Cell, SoftLabel, every_label, plain_label
from lightning_swem.tasks.task import Task

Ask = Callable[[list[Any]], Iterable[object]]


def ask_once(ask: Ask, items: list[Any]) -> list[object]:
    """Call a teacher, and check that its answers can be matched to the items."""
    reply = ask(list(items))  # a copy, which it may change
    answers = list(reply) if isinstance(reply, Iterable) and not isinstance(reply, str | Mapping) else []
    if len(answers) != len(items):
        raise InputError(
            f"A teacher must return a list with an answer for each of {len(items):,} texts, not {listing([reply])}."
        )
    return answers


class AnswerReader:
    """Spells labels as the `classes` do. In a regression, those are the steps of a scale.

    Args:
        is_open: Whether a label may be none of the classes.
    """

    def __init__(self, task: Task, classes: Sequence[Label], is_open: bool = False) -> None:
        self._task = task
        self._classes = classes
        self._is_open = is_open
        self._spellings = {spell(label): label for spell in (_fold, str) for label in classes}

    def read(self, answer: object) -> tuple[Cell, SoftLabel] | None:
        """Return the hard and the soft label of a label, a list of them, a number or a mapping of probabilities."""
        with suppress(TypeError, ValueError, KeyError):
            if isinstance(answer, Mapping):
                soft_label = tuple((self._spell(label), float(answer[label])) for label in answer)
            elif (cell := plain_label(answer)) is None:
                return None
            elif self._task.has_classes:
                soft_label = tuple((self._spell(label), 1.0) for label in every_label([self._task.parse(cell, None)]))
            else:
                number: Any = self._task.parse(cell, None)
                scale = list(map(float, self._classes or [number]))
                return (number, ()) if min(scale) <= number <= max(scale) else None
            labels = self._task.from_soft_label(soft_label)
            if labels[0] is not None and all(0 <= probability <= 1 for _, probability in soft_label):
                return labels
        return None

    def _spell(self, label: Label) -> Label:
        if str(label) in self._spellings:
            return self._spellings[str(label)]
        return self._spellings.get(_fold(label), label) if self._is_open else self._spellings[_fold(label)]


def _fold(label: Label) -> str:
    return to_nfc(without_zero_decimals(label)).strip().casefold()
