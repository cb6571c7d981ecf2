"""Which columns hold the texts and the labels, where the user has not said. A guess is made only if it is clear."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.notices import notice
from lightning_swem.data.label_cells import as_mark
from lightning_swem.data.names import BOOKKEEPING_NAMES, LABEL_NAMES, PAIR_NAMES, TEXT_NAMES
from lightning_swem.data.tables import SAMPLE_ROWS, Column, Columns, Table, flag_for, is_list, is_missing, simplified
from lightning_swem.tasks import Task
from lightning_swem.tasks.labels import as_number

Remembered = Mapping[str, list[str]]  # by role, the columns that the training rows had
_CLEARLY_LONGER, _PROSE_WORDS = 2, 2


def text_columns(
    table: Table,
    columns: Columns,
    remembered: Remembered,
    role: str = "text",
    taken: Sequence[str] = (),
    *,
    may_be_pairs: bool = False,
) -> list[str]:
    """Those whose values, joined, are a row's text or, with the role "text_pair", its second text.

    Args:
        may_be_pairs: Whether nothing has settled yet that a row has one text.
    """
    given: Column | None = getattr(columns, role)
    if given is not None:
        return table.require_all(given, role)
    known = remembered.get(role, []) if table.has_own_names else []
    missing = [name for name in known if table.named(name) is None]
    if known and not missing:
        return table.require_all(known, role)
    if table.named(role) and role not in map(simplified, known):  # or else it is only a part of the model's text
        if may_be_pairs and (second := _second_text(table, role, table.columns)):
            notice(f"The column {second!r} of {table.name} is not read; --text-pair makes it each row's second text.")
        return [table.require(role, role)]
    if role != "text" and missing in ([], [role]):
        return [table.require(role, role)]

    others = {*taken, *(table.questions or ()), *map(table.find, columns.given().values())}
    others |= {table.named(name) for name in ("label", "text_pair", *remembered.get("label", ()))}
    others |= {table.named(name) for name in remembered.get("text_pair", ())}
    free = [name for name in [*table.columns, *_familiar_fields(table, TEXT_NAMES)] if name not in others]
    prose = [name for name in free if _holds_prose(table, name)]
    absence = f"{table.name} has no column {listing(missing)}, which the model reads"
    has_named_text = known not in ([], ["text"])  # any other column might hold something else
    if has_named_text and (role != "text" or len(known) > 1 or len(prose) > 1):
        raise InputError(f"{absence}; {table.choices(role)}.")
    name = _guessed_text(table, free, prose if may_be_pairs else [])
    if has_named_text:
        notice(f"{absence}.")
    return [name]


def _guessed_text(table: Table, free: list[str], prose: list[str]) -> str:
    """`prose` has the columns that a pair might be made of."""
    for first in prose if len(table.columns) > 2 else ():
        if second := _second_text(table, first, prose):
            flags = shlex.join(["--text", first, "--text-pair", second])
            advice = f"pass {flags} (in Python, text= and text_pair=), or --text alone for one of them"
            raise InputError(f"{table.name} seems to hold pairs of texts; {advice}.")
    candidates = _text_candidates(table, free)
    if not any(_field_name(name) in TEXT_NAMES for name in candidates):
        # Beside lists of texts, a column of names or ids is not the text.
        most_words = max((_mean_words(_values(table, name)) for name in candidates), default=1)
        lists = [name for name in free if _field_name(name) not in LABEL_NAMES]
        candidates = [name for name in lists if _mean_words(_items(table, name)) > most_words][:1] or candidates
    return _guessed(table, "text", candidates, ", and --text-pair names a second text" if len(prose) > 1 else "")


def _second_text(table: Table, first: str, names: list[str]) -> str | None:
    """The column whose name makes a pair with this one's, as premise and hypothesis or question1 and question2 do."""

    def stem(name: str) -> str:
        return re.sub("([12ab]|left|right)$", "", simplified(name))

    def is_partner(name: str) -> bool:
        return stem(name) == stem(first) or {simplified(name), simplified(first)} <= PAIR_NAMES | {"text"}

    others = (name for name in names if simplified(name) != simplified(first) and is_partner(name))
    return next((name for name in others if _holds_prose(table, name)), None)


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
    if not questions and not any(simplified(name) in LABEL_NAMES for name in free):
        free += [name for name in _familiar_fields(table, LABEL_NAMES) if name not in taken]
    if known:  # beside named columns, another would hold something else
        free = [name for name in free if name.isdecimal() or _field_name(name) in LABEL_NAMES or len(free) == 1]
    candidates = questions or _label_candidates(table, free, task is not None and not task.has_classes)
    marks = [name for name in free if name in table.columns and _holds_marks(table, name)]
    if len(marks) > 1 and (len(candidates) != 1 or candidates[0] in marks) and not _is_familiar(candidates):
        listed = ",".join(str(table.columns.index(name)) if "," in name else name for name in marks)
        choices = f"pass --label {shlex.quote(listed)} if each is a label, or else choose one of {listing(free)}"
        raise InputError(f"{table.name} has no column 'label', but several of zeros and ones; {choices} with --label.")
    return [_guessed(table, "label", candidates)]


def _guessed(table: Table, role: str, candidates: list[str], advice: str = "") -> str:
    if len(candidates) > 1:
        choices = f"any of {listing(candidates)}; choose with {flag_for(role)}{advice}"
        raise InputError(f"{table.name} has no column {role!r}, and the {role} could be {choices}.")
    name = table.require(candidates[0] if candidates else role, role)
    notice(f"The {role} of {table.name} is taken from its column {name!r}; --{role} names another{advice}.")
    return name


def _field_name(name: str) -> str:
    """Of a dotted name, its last part."""
    return simplified(name.rpartition(".")[2])


def _familiar_fields(table: Table, names: Collection[str]) -> list[str]:
    """Nested ones. A number under a name such as "topic" may instead be that label's probability."""
    if not table.has_own_names:
        return []
    fields = [name for name in table.nested if _field_name(name) in names and name not in table.columns]
    return [
        name
        for name in fields
        if _field_name(name) == "label" or _mean_words(_values(table, name) + _items(table, name))
    ]


def _is_familiar(candidates: list[str]) -> bool:
    return len(candidates) == 1 and _field_name(candidates[0]) in LABEL_NAMES


def _holds_marks(table: Table, name: str) -> bool:
    marks = set(map(as_mark, table.sample[name]))
    may_vary = len(marks) == 2 or (not _is_whole(table) and bool(_values(table, name)))
    return may_vary and None not in marks and name.isprintable()


def _is_whole(table: Table) -> bool:
    """Whether the sample has every row. If not, a column may be sorted, and vary only later."""
    return all(len(values) < SAMPLE_ROWS for values in table.sample.values())


def _values(table: Table, name: str) -> list[Any]:
    return [its for its in table.sampled(name) if not is_missing(its) and not (isinstance(its, str) and not its)]


def _items(table: Table, name: str) -> list[Any]:
    """Those of the column's lists."""
    return [item for value in _values(table, name) if is_list(value) for item in value]


def _mean_words(values: list[Any]) -> float:
    """0 unless most are texts."""
    texts = [value for value in values if isinstance(value, str) and as_number(value) is None]
    return fmean(map(_words_in, texts)) if len(texts) > len(values) / 2 else 0


def _varies(table: Table, name: str) -> bool:
    return len(set(map(str, _values(table, name)))) > len(table.sampled(name)) / 20


def _holds_prose(table: Table, name: str) -> bool:
    """Rather than labels, ids or dates."""
    texts = [value for value in _values(table, name) if isinstance(value, str) and any(map(str.isalpha, value))]
    may_repeat = _field_name(name) in PAIR_NAMES  # as a question does, with each of its answers
    is_varied = (may_repeat or _varies(table, name)) and _field_name(name) not in LABEL_NAMES
    return is_varied and _mean_words(texts) >= _PROSE_WORDS


def _text_candidates(table: Table, names: list[str]) -> list[str]:
    if len(names) == 1 and len(table.columns) == 1:
        return names
    sizes = {name: size for name in names if (size := _mean_words(_values(table, name)))}
    if varied := [name for name in sizes if _varies(table, name)]:
        sizes = {name: sizes[name] for name in varied}
    longest = [name for name, size in sizes.items() if size * _CLEARLY_LONGER > max(sizes.values())]
    familiar = [name for name in longest if _field_name(name) in TEXT_NAMES]
    unlike_labels = [name for name in longest if _field_name(name) not in LABEL_NAMES and not _repeats(table, name)]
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
    if familiar := [name for name in names if _field_name(name) in LABEL_NAMES]:
        return familiar
    if is_numeric:
        return [name for name in names if not simplified(name).endswith("id")]
    varied = [name for name in names if not _is_whole(table) or len(set(map(str, _values(table, name)))) > 1]
    return [name for name in varied if _repeats(table, name) or _is_only_partner(table, name)]


def _is_only_partner(table: Table, name: str) -> bool:
    """Beside the text, a column of lists, or one in which any value recurs."""
    values = _values(table, name)
    return len(table.columns) == 2 and (len(set(map(str, values))) < len(values) or isinstance(values[0], list))
