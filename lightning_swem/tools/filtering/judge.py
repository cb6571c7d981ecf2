"""What is done with each row, whatever its format: which text is scored, what is added, and whether it is kept."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, count
from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.labels import label_index
from lightning_swem.inference.predictor import NO_LABELS, Predictor
from lightning_swem.kernels.runtime import compile_from_now_on

_MOST_LOGITS = 1 << 21  # at a time
_PREFIX = "__label__"


@dataclass(frozen=True)
class Rule:
    """The options that decide what is written."""

    keep: tuple[str, ...] = ()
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
        kept_labels: The indices of the labels whose probability is the score, if any were named.
    """

    def __init__(self, predictor: Predictor, rule: Rule) -> None:
        if not predictor.labels:
            raise InputError(NO_LABELS)
        self.predictor, self.rule, self._task = predictor, rule, predictor.artifact.config.task
        if rule.text_pair is not None and not predictor.takes_pairs:
            raise InputError("This model classifies single texts, so it takes no --text-pair.")
        if rule.keep and not self._task.has_classes:
            raise InputError("This model predicts a number, so it takes no --keep; --min-score applies to that number.")
        if rule.min_score is not None and self._task.has_classes and not 0 <= rule.min_score <= 1:
            raise InputError(f"--min-score must be a probability, from 0 to 1, not {rule.min_score:g}.")
        self.kept_labels = sorted({index for given in rule.keep for index in _indices_of(given, predictor)})
        self.fields = ("label", "score") if self._task.has_classes and not rule.keep else ("score",)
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
        added: dict[str, list[Any]] = {field: [] for field in self.fields}
        step = max(1, _MOST_LOGITS // len(self.predictor.labels))
        for start in range(0, len(rows), step):
            self._score_into(added, faults, texts, rows[start : start + step])
        rows = [row for row in rows if row not in faults]
        if (least := self.rule.min_score) is not None:
            is_list = "label" in added and not self._task.is_exclusive
            passes = [(max(score, default=0) if is_list else score) >= least for score in added["score"]]
            rows, added = list(compress(rows, passes)), {key: list(compress(its, passes)) for key, its in added.items()}
        return Verdicts(rows, added, dict(sorted(faults.items())))

    def _score_into(
        self, added: dict[str, list[Any]], faults: dict[int, str], texts: list[list[str]], rows: list[int]
    ) -> None:
        """If the rows cannot be scored together, bisection finds those at fault."""
        try:
            scored = self._scored(*([side[row] for row in rows] for side in texts))
        except InputError:  # the model is damaged
            raise
        except Exception as error:  # such as a lack of memory, or a text that the model's tokenizer refuses
            cause = first_line(error)
        else:
            for field, values in zip(added, scored, strict=True):
                added[field] += values
            return
        if len(rows) == 1:
            faults[rows[0]] = f"cannot be scored: {cause}"
        else:
            self._score_into(added, faults, texts, rows[: len(rows) // 2])
            self._score_into(added, faults, texts, rows[len(rows) // 2 :])

    def _scored(self, texts: list[str], pairs: list[str] | None = None) -> list[list[Any]]:
        """The values of each field, as `predict` prints them."""
        if self.kept_labels:
            kept = self.predictor.predict_proba(texts, pairs)[:, self.kept_labels].astype(float)
            scores = kept.sum(1) if self._task.is_exclusive else kept.max(1)
            return [scores.round(6).tolist()]
        records = self._task.records(self.predictor.logits(texts, pairs), self.predictor.decisions, None)
        labels = [record["label"] for record in records]
        return [labels, [record["score"] for record in records]] if self._task.has_classes else [labels]

    def example(self) -> dict[str, Any]:
        """A value of each field, of the type that they all have."""
        values = {"label": self.predictor.labels[0], "score": 0.5}
        is_list = "label" in self.fields and not self._task.is_exclusive
        return {field: [values[field]] if is_list else values[field] for field in self.fields}


def _indices_of(given: str, predictor: Predictor) -> list[int]:
    """Of one label, or of several with commas. fastText's users are used to writing its prefix."""
    known = set(map(str, predictor.labels))
    names = [given] if known & {given, given.removeprefix(_PREFIX)} else given.split(",")
    names = [name if name in known else name.removeprefix(_PREFIX) for name in names]
    return [label_index(name, predictor.labels, "label to keep") for name in names]


def _joined(*cells: Any) -> Any:
    """As in training. A cell that is no text is given back, for `_fault_of` to name."""
    present = []
    for cell in cells:
        if isinstance(cell, bytes):
            return cell
        try:
            if cell is not None:
                present.append(str(cell))
        except RecursionError:
            return cell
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
