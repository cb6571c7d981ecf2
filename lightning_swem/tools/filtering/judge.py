"""Decides for each row, whatever its format, which text is scored, what is added, and whether the row is kept."""

from collections.abc import Iterable
from itertools import chain, compress, count
from typing import NamedTuple

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.labels import label_index
from lightning_swem.data.readers.lines import LABEL_PREFIX
from lightning_swem.data.tables import Cells
from lightning_swem.inference.predictor import Predictor, listed_logits
from lightning_swem.kernels.runtime import compile_from_now_on
from lightning_swem.modeling.records import Template

_MAX_LOGITS = 1 << 21  # at a time


class Rule(NamedTuple):
    """The options that decide what is written."""

    keep: tuple[str, ...]
    min_score: float | None
    text: str | None
    text_pair: str | None
    prefix: str


class Layout(NamedTuple):
    """The names of the columns that are read and added."""

    sides: list[list[str]]  # the columns of the text, and those of any pair or features
    names: list[str]  # of the columns that are added


class Verdicts(NamedTuple):
    kept: list[int]  # rows, by their indices in the batch
    added: list[Cells]  # for each added column, a value for each row that is kept
    scored: int  # the number of rows that were kept or dropped
    faults: dict[int, str]  # for each row that was not scored, what continues a sentence about it


class Judge:
    """Scores batches of rows and applies the rule. Threads may share it.

    Attributes:
        names: What it would call the columns that it adds: "score", after any "label".
        example: A value of each of those columns, which shows its type.
        kept_labels: The indices of the labels whose probability is the score, if any were named.
    """

    def __init__(self, predictor: Predictor, rule: Rule) -> None:
        task = predictor.artifact.config.task
        if rule.min_score is not None and task.has_classes and not 0 <= rule.min_score <= 1:
            raise InputError(f"--min-score must be a probability, from 0 to 1, not {rule.min_score:g}.")
        self.predictor = predictor
        self.rule = rule
        self.kept_labels = sorted({index for given in rule.keep for index in _label_indices(given, predictor)})
        example = {"label": predictor.labels[0], "score": 0.5} if task.has_classes and not rule.keep else {"score": 0.5}
        self._task = task
        self._adds_lists = "label" in example and not task.is_exclusive
        self.names = [rule.prefix + name for name in example]
        self.example = [[value] if self._adds_lists else value for value in example.values()]
        compile_from_now_on()
        warm_up = ["A first batch loads the kernels, once for all workers."] * 2
        self._score(warm_up, warm_up if predictor.takes_pairs else None)

    def __call__(self, sides: list[list[Cells]]) -> Verdicts:
        """Judge a batch. `sides` has, for the text and any pair, the cells of each of its columns."""
        faults: dict[int, str] = {}
        template = self.predictor.renderer.template
        features = sides.pop() if template and len(sides) > 1 else []
        texts: list[Cells] = [
            columns[0] if len(columns) == 1 else list(map(_join_cells, *columns)) for columns in sides
        ]
        for side in texts:
            if set(map(type, side)) != {str} or max(map(len, side)) > limits.TEXT_CHARACTERS:
                faults = {row: fault for row, text in enumerate(side) if (fault := _fault_of(text))} | faults
        if template:
            texts = [
                ["" if row in faults else _render(template, sides[0], features, row) for row in range(len(texts[0]))]
            ]
        added: list[Cells] = [[] for _ in self.names]

        def score(rows: list[int]) -> None:
            """If the rows cannot be scored together, bisection finds those at fault."""
            try:
                results = self._score(*([side[row] for row in rows] for side in texts))
                for column, values in zip(added, results, strict=True):
                    column.extend(values)
                return
            except InputError:  # the model is damaged
                raise
            except Exception as error:  # such as a lack of memory, or a text that the model's tokenizer refuses
                cause = first_line(error)
            if len(rows) == 1:
                faults[rows[0]] = f"cannot be scored: {cause}"
            else:
                score(rows[: len(rows) // 2])
                score(rows[len(rows) // 2 :])

        rows = [row for row in range(len(texts[0])) if row not in faults]
        step = max(1, _MAX_LOGITS // len(self.predictor.labels))
        for start in range(0, len(rows), step):
            score(rows[start : start + step])
        rows = [row for row in rows if row not in faults]
        scored = len(rows)
        if self.rule.min_score is not None:
            scores = [max(values, default=0) for values in added[-1]] if self._adds_lists else added[-1]
            passes = [value >= self.rule.min_score for value in scores]
            rows = list(compress(rows, passes))
            added = [list(compress(column, passes)) for column in added]
        return Verdicts(rows, added, scored, dict(sorted(faults.items())))

    def _score(self, texts: list[str], pairs: list[str] | None = None) -> list[Cells]:
        """Return the values of each added column, as `predict` prints them."""
        if self.kept_labels:
            probabilities = self.predictor.predict_proba(texts, pairs)[:, self.kept_labels].astype(float)
            scores = probabilities.sum(1) if self._task.is_exclusive else probabilities.max(1)
            return [scores.round(6).tolist()]
        records = self._task.records(*listed_logits(self.predictor, texts, pairs), None)
        labels = [record["label"] for record in records]
        return [labels, [record["score"] for record in records]] if self._task.has_classes else [labels]


def free_names(wanted: list[str], taken: Iterable[str]) -> list[str]:
    """Keep each name or, if it is taken, gives predicted_NAME, predicted_NAME_2 and so on. Spark ignores case."""
    taken = set(map(str.lower, taken))

    def free_name(name: str) -> str:
        candidates = chain([name, f"predicted_{name}"], (f"predicted_{name}_{number}" for number in count(2)))
        return next(candidate for candidate in candidates if candidate.lower() not in taken)

    return list(map(free_name, wanted))


def _label_indices(given: str, predictor: Predictor) -> list[int]:
    """Find one label, or several with commas between them. fastText's users are used to writing its prefix."""
    known = set(map(str, predictor.labels))
    names = [given] if known & {given, given.removeprefix(LABEL_PREFIX)} else given.split(",")
    names = [name if name in known else name.removeprefix(LABEL_PREFIX) for name in names]
    return [label_index(name, predictor.labels, "label to keep") for name in names]


def _render(template: Template, texts: list[Cells], features: list[Cells], row: int) -> str:
    fields = ["" if column[row] is None else str(column[row]) for column in texts]
    return template.render_texts(fields) + template.render_features([column[row] for column in features])


def _join_cells(*cells: object) -> object:
    """Join them as training does. A cell that cannot be text is given back, for `_fault_of` to name."""
    texts = []
    for cell in cells:
        if isinstance(cell, bytes):
            return cell
        try:
            if cell is not None:
                texts.append(str(cell))
        except RecursionError:
            return cell
    return "\n".join(texts) if texts else None


def _fault_of(text: object) -> str | None:
    if isinstance(text, str):
        return f"has over {limits.TEXT_CHARACTERS:,} characters" if len(text) > limits.TEXT_CHARACTERS else None
    if isinstance(text, bytes):
        return "is not UTF-8"
    return "has no text" if text is None else f"has a value of type {type(text).__name__} for its text"
