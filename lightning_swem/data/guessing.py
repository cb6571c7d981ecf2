"""Which columns hold the texts and the labels, where the user has not said. A guess is made only if it is clear."""

import shlex
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from lightning_swem.base.errors import InputError, listing
from lightning_swem.base.notices import notice
from lightning_swem.data.label_cells import as_mark
from lightning_swem.data.names import BOOKKEEPING_NAMES, LABEL_NAMES, TEXT_NAMES
from lightning_swem.data.tables import SAMPLE_ROWS, Column, Columns, Table, flag_for, is_missing, simplified
from lightning_swem.tasks import Task
from lightning_swem.tasks.labels import as_number

Remembered = Mapping[str, list[str]]  # by role, the columns that the training rows had
_CLEARLY_LONGER = 2


def text_columns(
    table: Table, columns: Columns, remembered: Remembered, role: str = "text", taken: Sequence[str] = ()
) -> list[str]:
    """Those whose values, joined, are a row's text or, with the role "text_pair", its second text."""
    given: Column | None = getattr(columns, role)
    if given is not None:
        return table.require_all(given, role)
    known = [table.named(name) for name in remembered.get(role, ())]
    if known and None not in known:
        return [table.require(str(name), role) for name in known]
    if table.named(role) or role != "text":
        return [table.require(role, role)]
    others = {*taken, *(table.questions or ()), *map(table.find, columns.given().values())}
    others |= {table.named(name) for name in ("label", "text_pair", *remembered.get("label", ()))}
    return [_guessed(table, "text", _text_candidates(table, [name for name in table.columns if name not in others]))]


def label_columns(
    table: Table, columns: Columns, remembered: Remembered, taken: list[str], task: Task | None
) -> list[str]:
    """The one that holds the labels or else, for each label, one of zeros and ones."""
    if columns.label is not None:
        return table.require_all(columns.label, "label")
    known, questions = remembered.get("label", []), table.questions or []
    for names in (known, questions if len(questions) == 1 else [], ["label"]):
        if any(map(table.named, names)):
            return table.require_all(names, "label")
    free = [name for name in questions or table.columns if name not in taken]
    free = [name for name in free if simplified(name) not in BOOKKEEPING_NAMES] or free
    if known:  # beside named columns, another would hold something else
        free = [name for name in free if name.isdecimal() or simplified(name) in LABEL_NAMES or len(free) == 1]
    candidates = questions or _label_candidates(table, free, task is not None and not task.has_classes)
    marks = [name for name in free if _holds_marks(table, name)]
    if len(marks) > 1 and (len(candidates) != 1 or candidates[0] in marks) and not _is_familiar(candidates):
        listed = ",".join(str(table.columns.index(name)) if "," in name else name for name in marks)
        choices = f"pass --label {shlex.quote(listed)} if each is a label, or else choose one of {listing(free)}"
        raise InputError(f"{table.name} has no column 'label', but several of zeros and ones; {choices} with --label.")
    return [_guessed(table, "label", candidates)]


def _guessed(table: Table, role: str, candidates: list[str]) -> str:
    if len(candidates) > 1:
        choices = f"any of {listing(candidates)}; choose with {flag_for(role)}"
        raise InputError(f"{table.name} has no column {role!r}, and the {role} could be {choices}.")
    name = table.require(candidates[0] if candidates else role, role)
    notice(f"The {role} of {table.name} is taken from its column {name!r}; --{role} names another.")
    return name


def _is_familiar(candidates: list[str]) -> bool:
    return len(candidates) == 1 and simplified(candidates[0]) in LABEL_NAMES


def _holds_marks(table: Table, name: str) -> bool:
    marks = set(map(as_mark, table.sample[name]))
    may_vary = len(marks) == 2 or (not _is_whole(table) and bool(_values(table, name)))
    return may_vary and None not in marks and name.isprintable()


def _is_whole(table: Table) -> bool:
    """Whether the sample has every row. If not, a column may be sorted, and vary only later."""
    return all(len(values) < SAMPLE_ROWS for values in table.sample.values())


def _values(table: Table, name: str) -> list[Any]:
    return [its for its in table.sample[name] if not is_missing(its) and not (isinstance(its, str) and not its)]


def _text_candidates(table: Table, names: list[str]) -> list[str]:
    if len(names) == 1 and len(table.columns) == 1:
        return names
    sizes = {}
    for name in names:
        texts = [value for value in _values(table, name) if isinstance(value, str) and as_number(value) is None]
        if len(texts) > len(_values(table, name)) / 2:
            sizes[name] = fmean(map(_words_in, texts))
    if varied := [name for name in sizes if len(set(map(str, _values(table, name)))) > len(table.sample[name]) / 20]:
        sizes = {name: sizes[name] for name in varied}
    longest = [name for name, size in sizes.items() if size * _CLEARLY_LONGER > max(sizes.values())]
    familiar = [name for name in longest if simplified(name) in TEXT_NAMES]
    unlike_labels = [name for name in longest if simplified(name) not in LABEL_NAMES and not _repeats(table, name)]
    return familiar if len(familiar) == 1 and len(unlike_labels) <= 1 else unlike_labels or longest


def _words_in(text: str) -> float:
    """Roughly, so that a long id or address counts for one, and a script without spaces for many."""
    return len(text.split()) + sum(character >= "\u0e00" for character in text[:200]) / 2


def _repeats(table: Table, name: str) -> bool:
    values = _values(table, name)
    return len(set(map(str, values))) <= len(values) / 2


def _label_candidates(table: Table, names: list[str], is_numeric: bool) -> list[str]:
    names = [name for name in names if _values(table, name)]
    if is_numeric:
        names = [name for name in names if all(as_number(value) is not None for value in _values(table, name))]
    if familiar := [name for name in names if simplified(name) in LABEL_NAMES]:
        return familiar
    if is_numeric:
        return [name for name in names if not simplified(name).endswith("id")]
    varied = [name for name in names if not _is_whole(table) or len(set(map(str, _values(table, name)))) > 1]
    return [name for name in varied if _repeats(table, name) or _is_only_partner(table, name)]


def _is_only_partner(table: Table, name: str) -> bool:
    """Beside the text, a column of lists, or one in which any value recurs."""
    values = _values(table, name)
    return len(table.columns) == 2 and (len(set(map(str, values))) < len(values) or isinstance(values[0], list))
