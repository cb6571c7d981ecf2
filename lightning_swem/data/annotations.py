"""Turns the exports of annotation tools into ordinary tables, with a column for each text field and each question.

Only what annotators submitted counts, and where they disagree the majority wins. No row is dropped here, since each
gets a prediction: a row that is no example has a `LeftOut` for its label.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import is_missing
from lightning_swem.data.labels import one_or_list
from lightning_swem.data.tables import Cells, LeftOut, Record, Rows, Table, normalise_name
from lightning_swem.tasks.labels import literal

Annotated = tuple[Record, Record]  # a row's fields, and its answers by question

_UNANSWERED = LeftOut("has no submitted annotation")
_DISPUTED = LeftOut("has annotations that disagree, with no majority")
_VERDICTS = {"accept": None, "reject": LeftOut("was rejected"), "ignore": LeftOut("was ignored")}
_UNKNOWN_VERDICT = LeftOut("has an answer other than accept, reject or ignore")


def unwrap_annotations(table: Table) -> Table:
    """Return the table itself, unless its columns are those of a tool's export."""
    if table.questions is not None:
        return table
    if parse := _find_parser(table):
        return _unwrap(table, parse)
    is_spacy = "cats" in table.columns and not table.find_name("label")
    return replace(table, questions=["cats"]) if is_spacy else table


def _find_parser(table: Table) -> Callable[[Record], Annotated] | None:
    names = set(table.columns)

    def holds_mappings(column: str) -> bool:
        return column in names and any(isinstance(value, Mapping) for value in table.sample[column])

    if names & {"annotations", "completions"} and holds_mappings("data"):
        return _parse_label_studio
    if "answer" in names and names & {"label", "accept"}:
        answers = [normalise_name(value) for value in table.sample["answer"] if value]
        if sum(answer in _VERDICTS for answer in answers) > len(answers) / 2:
            return _parse_prodigy
    if "responses" in names and holds_mappings("fields"):
        return _parse_argilla
    if any(name.endswith(".responses") for name in names):
        return _parse_flat_argilla
    if names >= {"annotation", "annotation_agent", "multi_label", "status"}:
        return _parse_argilla_1
    return _parse_doccano if names >= {"id", "label", "Comments"} else None


def _unwrap(table: Table, parse: Callable[[Record], Annotated]) -> Table:
    def annotated_rows() -> Iterator[tuple[int, Record, Record]]:
        for number, record in table.records():
            try:
                fields, answers = parse(record)
            except (TypeError, KeyError, AttributeError, ValueError) as error:
                place = table.notices.place(number)
                raise InputError(f"{place} has annotations in a form that is not known.") from error
            yield number, fields, answers

    all_fields: Record = {}
    questions: Record = {}
    for _, fields, answers in annotated_rows():  # all rows, since the annotated ones may come late
        all_fields |= fields
        questions |= answers

    def read(columns: list[str]) -> Rows:
        for number, fields, answers in annotated_rows():
            unanswered = None if answers else _UNANSWERED  # beside other answers, a skipped question is a blank
            yield number, [answers.get(name, unanswered) if name in questions else fields.get(name) for name in columns]

    return replace(table, columns=list(all_fields | questions), read=read, questions=list(questions), in_memory=False)


def _majority(answers: Cells) -> object:
    """Return the commonest answer. A list is a set of labels, whose order does not count."""
    forms = [repr(sorted(map(str, answer)) if isinstance(answer, list) else answer) for answer in answers]
    (winner, votes), *runner_up = Counter(forms).most_common(2)
    return _DISPUTED if runner_up and runner_up[0][1] == votes else answers[forms.index(winner)]


def _majorities(answers: Mapping[str, Cells]) -> Record:
    return {question: _majority(values) for question, values in answers.items() if values}


def _as_list(cell: Iterable[object] | None) -> Cells:
    """Return a cell's items. A CSV file holds a list as text."""
    items = literal(cell) if isinstance(cell, str) else cell
    return [] if items is None or is_missing(items) else list(items)


def _parse_label_studio(task: Record) -> Annotated:
    annotations = _as_list(task.get("annotations") or task.get("completions"))
    annotations = [item for item in annotations if not (item.get("was_cancelled") or item.get("skipped"))]
    ground_truths = [item for item in annotations if item.get("ground_truth")]
    answers: dict[str, Cells] = {}
    for annotation in ground_truths or annotations:
        for result in annotation.get("result") or ():
            value = result.get("value") or {}
            labels = value.get("choices") or [" > ".join(path) for path in value.get("taxonomy") or ()]
            number = value.get("rating", value.get("number"))
            if (labels or number is not None) and "start" not in value:  # which would be about a span
                answers.setdefault(result.get("from_name", "label"), []).append(one_or_list(labels or [number]))
    return {"id": task.get("id"), **(task["data"] or {})}, _majorities(answers)


def _parse_prodigy(task: Record) -> Annotated:
    """Keep `answer` as a column, so that `--label answer` learns accept against reject."""
    choices = task.get("accept")
    label = task.get("label") if is_missing(choices) or choices == "" else one_or_list(_as_list(choices)) or None
    answer = normalise_name(task["answer"] or "accept")
    left_out = _VERDICTS.get(answer, _UNKNOWN_VERDICT)
    return task | {"answer": answer if answer in ("accept", "reject") else left_out}, {"label": left_out or label}


def _parse_argilla(record: Record) -> Annotated:
    answers = {
        question: [item["value"] for item in responses or () if item.get("status") in (None, "submitted")]
        for question, responses in (record["responses"] or {}).items()
    }
    return {"id": record.get("id"), **(record.get("metadata") or {}), **(record["fields"] or {})}, _majorities(answers)


def _parse_flat_argilla(record: Record) -> Annotated:
    answers = {}
    for name in record:
        if name.endswith(".responses"):
            values = _as_list(record[name])
            if statuses := _as_list(record.get(f"{name}.status")):
                responses = zip(values, statuses, strict=True)
                values = [value for value, status in responses if status in (None, "submitted")]
            answers[name.removesuffix(".responses")] = values
    return record, _majorities(answers)


def _parse_argilla_1(record: Record) -> Annotated:
    label = record["annotation"] if record["status"] == "Validated" else _UNANSWERED
    inputs = record.get("inputs")
    return inputs | record if isinstance(inputs, dict) else record, {"annotation": label}


def _parse_doccano(row: Record) -> Annotated:
    label = row["label"]
    if isinstance(label, str) and label:
        label = re.split("#(?!#|$)", label)  # its CSV joins labels with #, and "C#" is still one
    return row, {"label": (one_or_list(label) or None) if isinstance(label, list) else label}
