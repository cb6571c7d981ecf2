"""What is done with each row, whatever its format: which text is scored, what is added, and whether it is kept."""

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, count
from typing import Any

from lightning_swem.base import limits
from lightning_swem.base.errors import InputError
from lightning_swem.base.labels import label_index
from lightning_swem.kernels.runtime import compile_from_now_on
from lightning_swem.serving.predictor import NO_LABELS, Predictor

_MOST_LOGITS = 1 << 21  # at a time


@dataclass(frozen=True)
class Rule:
    """The options that decide what is written."""

    keep: str | None = None
    min_score: float | None = None
    text: str | None = None
    text_pair: str | None = None
    prefix: str = ""


@dataclass(frozen=True)
class Verdicts:
    kept: list[int]  # rows, by their places in the batch
    added: dict[str, list[Any]]  # "label" and "score", for each row that is kept
    faults: dict[int, str]  # for each row that was not scored, what continues a sentence about it


class Judge:
    """It may be shared between threads.

    Attributes:
        fields: What it adds to a row.
        kept_label: The index of the label whose probability is the score, if one was named.
    """

    def __init__(self, predictor: Predictor, rule: Rule) -> None:
        if not predictor.labels:
            raise InputError(NO_LABELS)
        self.predictor, self.rule, self._task = predictor, rule, predictor.artifact.config.task
        if rule.text_pair is not None and not predictor.takes_pairs:
            raise InputError("This model classifies single texts, so it takes no --text-pair.")
        if rule.keep is not None and not self._task.has_classes:
            raise InputError("This model predicts a number, so it takes no --keep; --min-score applies to that number.")
        if rule.min_score is not None and self._task.has_classes and not 0 <= rule.min_score <= 1:
            raise InputError(f"--min-score must be a probability, from 0 to 1, not {rule.min_score:g}.")
        self.kept_label = None if rule.keep is None else _index_of(rule.keep, predictor)
        self.fields = ("label", "score") if self._task.has_classes and rule.keep is None else ("score",)
        compile_from_now_on()
        self._scored(*[["A first text loads the kernels, once for all workers."] * 2] * (1 + predictor.takes_pairs))

    def __call__(self, sides: list[list[list[Any]]], faults: dict[int, str]) -> Verdicts:
        """Judge a batch.

        Args:
            sides: For the text and any pair, the cells of each of its columns.
            faults: Those of the rows that could not be read. Their cells are None.
        """
        texts: list[list[Any]] = [side[0] if len(side) == 1 else list(map(_joined, *side)) for side in sides]
        for side in texts:
            if set(map(type, side)) != {str} or max(map(len, side)) > limits.TEXT_CHARACTERS:
                faults = {row: fault for row, text in enumerate(side) if (fault := _fault_of(text))} | faults
        rows = [row for row in range(len(texts[0])) if row not in faults]
        if faults:
            texts = [[side[row] for row in rows] for side in texts]

        added: dict[str, list[Any]] = {field: [] for field in self.fields}
        step = max(1, _MOST_LOGITS // len(self.predictor.labels))
        for start in range(0, len(rows), step):
            for field, values in zip(added, self._scored(*(side[start : start + step] for side in texts)), strict=True):
                added[field] += values
        if (least := self.rule.min_score) is not None:
            is_list = "label" in added and not self._task.is_exclusive
            passes = [(max(score, default=0) if is_list else score) >= least for score in added["score"]]
            rows, added = list(compress(rows, passes)), {key: list(compress(its, passes)) for key, its in added.items()}
        return Verdicts(rows, added, dict(sorted(faults.items())))

    def _scored(self, texts: list[str], pairs: list[str] | None = None) -> list[list[Any]]:
        """The values of each field, as `predict` prints them."""
        if self.kept_label is not None:
            return [self.predictor.predict_proba(texts, pairs)[:, self.kept_label].astype(float).round(6).tolist()]
        records = self._task.records(self.predictor.logits(texts, pairs), self.predictor.decisions, None)
        labels = [record["label"] for record in records]
        return [labels, [record["score"] for record in records]] if self._task.has_classes else [labels]

    def example(self) -> dict[str, Any]:
        """A value of each field, of the type that they all have."""
        values = {"label": self.predictor.labels[0], "score": 0.5}
        is_list = "label" in self.fields and not self._task.is_exclusive
        return {field: [values[field]] if is_list else values[field] for field in self.fields}


def _index_of(label: str, predictor: Predictor) -> int:
    """fastText's users are used to writing its prefix."""
    is_exact = label in map(str, predictor.labels)
    return label_index(label if is_exact else re.sub("^__label__", "", label), predictor.labels, "label to keep")


def _joined(*cells: Any) -> str | None:
    """As in training."""
    present = [str(cell) for cell in cells if cell is not None]
    return "\n".join(present) if present else None


def _fault_of(text: Any) -> str | None:
    if isinstance(text, str):
        return f"has over {limits.TEXT_CHARACTERS:,} characters" if len(text) > limits.TEXT_CHARACTERS else None
    if isinstance(text, bytes):
        return "is not UTF-8"
    return "has no text" if text is None else f"has a value of type {type(text).__name__} for its text"


@dataclass(frozen=True)
class Layout:
    sides: list[list[str]]  # for the text and any pair, its columns
    names: list[str]  # of the columns that are added, one for each of the judge's fields


def free_names(wanted: Sequence[str], taken: Iterable[str]) -> list[str]:
    """Each as it is or, if that is taken, as predicted_NAME, predicted_NAME_2 and so on. Spark ignores their case."""
    lowered = set(map(str.lower, taken))
    return [_free_name(name, lowered) for name in wanted]


def _free_name(name: str, taken: Container[str]) -> str:
    if name.lower() not in taken:
        return name
    others = (f"predicted_{name}{f'_{number}' * (number > 1)}" for number in count(1))
    return next(other for other in others if other.lower() not in taken)
