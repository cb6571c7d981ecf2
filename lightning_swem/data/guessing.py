"""Which columns hold the texts and the labels, where the user has not said. A guess is made only if it is clear."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from lightning_swem.base.errors import InputError, listing
from lightning_swem.base.notices import notice
from lightning_swem.data.names import LABEL_NAMES, TEXT_NAMES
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
        parts = [given] if table.find(given) or not isinstance(given, str) else given.split(",")
        return [table.require(part, role) for part in parts]
    known = [table.named(name) for name in remembered.get(role, ())]
    if known and None not in known:
        return [table.require(str(name), role) for name in known]
    if table.named(role) or role != "text":
        return [table.require(role, role)]
    others = {*taken, *map(table.find, columns.given().values())}
    others |= {table.named(name) for name in ("label", "text_pair", *remembered.get("label", ()))}
    return [_guessed(table, "text", _text_candidates(table, [name for name in table.columns if name not in others]))]


def label_column(table: Table, columns: Columns, remembered: Remembered, taken: list[str], task: Task | None) -> str:
    if columns.label is not None:
        return table.require(columns.label, "label")
    for name in (*remembered.get("label", ()), "label"):
        if table.named(name):
            return table.require(name, "label")
    free = [name for name in table.columns if name not in taken]
    if remembered.get("label"):  # beside named columns, another would hold something else
        free = [name for name in free if name.isdecimal() or simplified(name) in LABEL_NAMES or len(free) == 1]
    return _guessed(table, "label", _label_candidates(table, free, task is not None and not task.has_classes))


def _guessed(table: Table, role: str, candidates: list[str]) -> str:
    if len(candidates) > 1:
        choices = f"any of {listing(candidates)}; choose with {flag_for(role)}"
        raise InputError(f"{table.name} has no column {role!r}, and the {role} could be {choices}.")
    name = table.require(candidates[0] if candidates else role, role)
    notice(f"The {role} of {table.name} is taken from its column {name!r}; --{role} names another.")
    return name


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
    is_whole = all(len(values) < SAMPLE_ROWS for values in table.sample.values())  # or else it may be sorted by label
    varied = [name for name in names if not is_whole or len(set(map(str, _values(table, name)))) > 1]
    return [name for name in varied if _repeats(table, name) or _is_only_partner(table, name)]


def _is_only_partner(table: Table, name: str) -> bool:
    """Beside the text, a column of lists, or one in which any value recurs."""
    values = _values(table, name)
    return len(table.columns) == 2 and (len(set(map(str, values))) < len(values) or isinstance(values[0], list))
