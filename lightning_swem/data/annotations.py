"""The exports of annotation tools, as ordinary tables: a column for each text field, and one for each question.

Only what annotators submitted counts. Where they disagree, the commonest answer does. No row is dropped here, since
each gets a prediction: a row that is no example has a `LeftOut` for its label.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import is_missing
from lightning_swem.data.label_cells import one_or_list
from lightning_swem.data.tables import LeftOut, Rows, Table, simplified
from lightning_swem.tasks.labels import literal

Record = dict[str, Any]
Unwrapper = Callable[[Record], tuple[Record, Record]]  # gives a row's fields, and by question its answers

_UNANSWERED = LeftOut("has no submitted annotation")
_DISPUTED = LeftOut("has annotations that disagree, with no majority")
_VERDICTS = {"accept": None, "reject": LeftOut("was rejected"), "ignore": LeftOut("was ignored")}
_NO_VERDICT = LeftOut("has an answer other than accept, reject or ignore")
_ARGILLA_1_OWN = ("annotation", "annotation_agent", "multi_label", "status")


def unwrapped(table: Table) -> Table:
    """The table itself, unless it has the marks of a tool's export."""
    has = set(table.columns).issuperset
    if table.questions is not None:
        return table
    if has({"data"}) and (has({"annotations"}) or has({"completions"})) and _holds_mappings(table, "data"):
        return _through(table, _label_studio)
    if has({"answer"}) and (has({"label"}) or has({"accept"})) and _holds_verdicts(table):
        return _through(table, _prodigy)
    if has({"fields", "responses"}) and _holds_mappings(table, "fields"):
        return _through(table, _argilla)
    if any(name.endswith(".responses") for name in table.columns):
        return _through(table, _argilla_flat)
    if has(_ARGILLA_1_OWN):
        return _through(table, _argilla_1)
    if has({"id", "label", "Comments"}):
        return _through(table, _doccano)
    return replace(table, questions=["cats"]) if has({"cats"}) and not table.named("label") else table


def _holds_mappings(table: Table, column: str) -> bool:
    return any(isinstance(value, Mapping) for value in table.sample[column])


def _holds_verdicts(table: Table) -> bool:
    verdicts = [simplified(value) for value in table.sample["answer"] if value]
    return sum(verdict in _VERDICTS for verdict in verdicts) > len(verdicts) / 2


def _through(table: Table, unwrap: Unwrapper) -> Table:
    names = list(dict.fromkeys(table.columns))

    def parts(number: int, values: Any) -> tuple[Record, Record]:
        try:
            return unwrap(dict(zip(names, values, strict=True)))
        except (TypeError, KeyError, AttributeError, ValueError) as error:
            raise InputError(f"{table.notices.place(number)} has annotations in a form that is not known.") from error

    fields, questions = dict[str, None](), dict[str, None]()
    for number, values in table.select(names):  # all rows, since the annotated ones may come late
        for known, part in zip((fields, questions), parts(number, values), strict=True):
            known.update(dict.fromkeys(part))

    def select(columns: list[str]) -> Rows:
        for number, values in table.select(names):
            row, answers = parts(number, values)
            unanswered = None if answers else _UNANSWERED  # beside other answers, a skipped question is a blank
            yield number, [answers.get(name, unanswered) if name in questions else row.get(name) for name in columns]

    return replace(table, columns=list(fields | questions), read=select, questions=list(questions), in_memory=False)


def _agreed(answers: list[Any]) -> Any:
    """A list is a set of labels, whose order does not count."""
    forms = [repr(sorted(map(str, answer)) if isinstance(answer, list) else answer) for answer in answers]
    (form, votes), *others = Counter(forms).most_common(2)
    answer = answers[forms.index(form)]
    return _DISPUTED if others and others[0][1] == votes else answer


def _listed(cell: Any) -> list[Any]:
    """A CSV file holds a list as its text."""
    cell = literal(cell) if isinstance(cell, str) else cell
    return [] if is_missing(cell) else list(cell)


def _label_studio(task: Record) -> tuple[Record, Record]:
    made = _listed(task.get("annotations") or task.get("completions"))
    kept = [annotation for annotation in made if not (annotation.get("was_cancelled") or annotation.get("skipped"))]
    answers: dict[str, list[Any]] = {}
    for annotation in [annotation for annotation in kept if annotation.get("ground_truth")] or kept:
        for result in annotation.get("result") or ():
            value = result.get("value") or {}
            paths = value.get("taxonomy") and [" > ".join(path) for path in value["taxonomy"]]
            labels, number = value.get("choices") or paths, value.get("rating", value.get("number"))
            if (labels or number is not None) and "start" not in value:  # which would be about a span
                answers.setdefault(result.get("from_name", "label"), []).append(one_or_list(labels or [number]))
    return {"id": task.get("id"), **(task["data"] or {})}, {name: _agreed(its) for name, its in answers.items()}


def _prodigy(task: Record) -> tuple[Record, Record]:
    """`answer` stays a column, so that `--label answer` learns accept against reject."""
    chosen = task.get("accept")
    label = task.get("label") if is_missing(chosen) or chosen == "" else one_or_list(_listed(chosen)) or None
    verdict = _VERDICTS.get(answer := simplified(task["answer"] or "accept"), _NO_VERDICT)
    return task | {"answer": answer if answer in ("accept", "reject") else verdict}, {"label": verdict or label}


def _argilla(record: Record) -> tuple[Record, Record]:
    responses = {name: _submitted(its or ()) for name, its in (record["responses"] or {}).items()}
    fields = {"id": record.get("id"), **(record.get("metadata") or {}), **(record["fields"] or {})}
    return fields, {name: _agreed(values) for name, values in responses.items() if values}


def _argilla_flat(record: Record) -> tuple[Record, Record]:
    answers = {}
    for name in (name for name in record if name.endswith(".responses")):
        values, states = _listed(record[name]), _listed(record.get(f"{name}.status"))
        responses = zip(values, states or [None] * len(values), strict=True)
        if submitted := _submitted({"value": value, "status": state} for value, state in responses):
            answers[name.removesuffix(".responses")] = _agreed(submitted)
    return record, answers


def _submitted(responses: Any) -> list[Any]:
    return [response["value"] for response in responses if response.get("status") in (None, "submitted")]


def _argilla_1(record: Record) -> tuple[Record, Record]:
    label = record["annotation"] if record["status"] == "Validated" else _UNANSWERED
    return {**(inputs if isinstance(inputs := record.get("inputs"), dict) else {}), **record}, {"annotation": label}


def _doccano(row: Record) -> tuple[Record, Record]:
    """Its CSV joins labels with #, and "C#" is still one."""
    label = row["label"]
    if isinstance(label, str) and label:
        label = re.split("#(?!#|$)", label)
    return row, {"label": (one_or_list(label) or None) if isinstance(label, list) else label}
