"""Finds the columns of the texts and the labels where the user has not named them. Only a clear guess is made."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import is_missing
from lightning_swem.core.notices import notice
from lightning_swem.data.labels import as_indicator
from lightning_swem.data.tables import (
    LABEL_NAMES,
    PAIR_NAMES,
    SAMPLE_ROWS,
    TEXT_NAMES,
    Cells,
    Columns,
    Table,
    field_name,
    flag_for,
    is_list,
    normalise_name,
)
from lightning_swem.tasks import Task
from lightning_swem.tasks.labels import as_number

Remembered = Mapping[str, list[str]]  # by role, the columns that the training rows had
_CLEARLY_LONGER = 2  # times as many words
_MIN_PROSE_WORDS = 2
# As in Label Studio's CSV.
_BOOKKEEPING_NAMES = ("id", "annotator", "annotationid", "leadtime", "createdat", "updatedat", "agreement")


def text_columns(
    table: Table,
    columns: Columns,
    remembered: Remembered,
    role: str = "text",
    taken: Sequence[str] = (),
    *,
    may_be_pairs: bool = False,
) -> list[str]:
    """Return the columns whose values, joined, are a row's text or, for the role "text_pair", its second text.

    Args:
        taken: Columns that a guess passes over.
        may_be_pairs: Whether nothing has settled yet that a row has one text.
    """
    given = getattr(columns, role)
    if given is not None:
        return table.require_all(given, role)
    known = remembered.get(role, []) if table.has_own_names else []
    missing = [name for name in known if table.find_name(name) is None]
    if known and not missing:
        return table.require_all(known, role)
    # If the model reads this column among others, it is only a part of the text.
    has_usual_name = table.find_name(role) and role not in map(normalise_name, known)
    if has_usual_name or (role != "text" and missing in ([], [role])):
        if may_be_pairs and (second := _find_second_text(table, role, table.columns)):
            notice(f"The column {second!r} of {table.name} is not read; --text-pair makes it each row's second text.")
        return [table.require(role, role)]

    other_roles = ["label", "text_pair", *remembered.get("label", ()), *remembered.get("text_pair", ())]
    used = {*taken, *(table.questions or ()), *map(table.find, columns.given().values())}
    used.update(map(table.find_name, other_roles))
    free = [name for name in table.columns + _known_fields(table, TEXT_NAMES) if name not in used]
    prose = [name for name in free if _holds_prose(table, name)]
    if known not in ([], ["text"]):  # the model's column had a name of its own, and another might hold something else
        problem = f"{table.name} has no column {listing(missing)}, which the model reads"
        if role != "text" or len(known) > 1 or len(prose) > 1:
            raise InputError(f"{problem}; {table.choices(role)}.")
        notice(f"{problem}.")
    return [_guess_text(table, free, prose if may_be_pairs else [])]


def _guess_text(table: Table, free: list[str], prose: list[str]) -> str:
    """Choose among the `free` columns, unless two of the `prose` columns seem to make a pair."""
    for first in prose:
        second = _find_second_text(table, first, prose)
        if second and len(table.columns) > 2:
            flags = shlex.join(["--text", first, "--text-pair", second])
            advice = f"pass {flags} (in Python, text= and text_pair=), or --text alone for one of them"
            raise InputError(f"{table.name} seems to hold pairs of texts; {advice}.")
    candidates = _text_candidates(table, free)
    if TEXT_NAMES.isdisjoint(map(field_name, candidates)):
        # Beside lists of texts, a column of names or ids is not the text.
        most_words = max((_mean_words(_values(table, name)) for name in candidates), default=1)
        lists = [name for name in free if not _has_label_name(name) and _mean_words(_items(table, name)) > most_words]
        candidates = lists[:1] or candidates
    return _choose(table, "text", candidates, ", and --text-pair names a second text" if len(prose) > 1 else "")


def _find_second_text(table: Table, first: str, names: list[str]) -> str | None:
    """Return the column whose name pairs with `first`, as hypothesis does with premise, or text2 with text1."""
    for name in names:
        both = {normalise_name(name), normalise_name(first)}
        stems = {re.sub("([12ab]|left|right)$", "", form) for form in both}
        if len(both) == 2 and (len(stems) == 1 or both <= PAIR_NAMES | {"text"}) and _holds_prose(table, name):
            return name
    return None


def _text_candidates(table: Table, names: list[str]) -> list[str]:
    """Return the columns whose texts are clearly longer than the others', preferring those unlike labels."""
    if len(table.columns) == 1 == len(names):
        return names
    words = {name: _mean_words(_values(table, name)) for name in names}
    names = list(filter(words.get, words))
    names = [name for name in names if _varies(table, name)] or names
    longest = [name for name in names if all(words[name] * _CLEARLY_LONGER > words[other] for other in names)]
    known = [name for name in longest if field_name(name) in TEXT_NAMES]
    unlike_labels = [name for name in longest if not _has_label_name(name) and not _repeats(table, name)]
    return known if len(known) == 1 and len(unlike_labels) <= 1 else unlike_labels or longest


def label_columns(
    table: Table, columns: Columns, remembered: Remembered, taken: list[str], task: Task | None
) -> list[str]:
    """Return the column that holds the labels, or else a column of zeros and ones for each label."""
    if columns.label is not None:
        return table.require_all(columns.label, "label")
    known = remembered.get("label", [])
    questions = table.questions or []
    for names in (known, questions if len(questions) == 1 else [], ["label"]):
        if any(map(table.find_name, names)):
            return table.require_all(names, "label")

    free = [name for name in questions or table.columns if name not in taken]
    free = [name for name in free if normalise_name(name) not in _BOOKKEEPING_NAMES] or free
    if not questions and LABEL_NAMES.isdisjoint(map(normalise_name, free)):
        free += [name for name in _known_fields(table, LABEL_NAMES) if name not in taken]
    if known and len(free) > 1:  # among named columns, another than the model's would hold something else
        free = [name for name in free if name.isdecimal() or _has_label_name(name)]
    candidates = questions or _label_candidates(table, free, is_numeric=task is not None and not task.has_classes)
    indicators = [name for name in free if name in table.columns and _holds_indicators(table, name)]
    is_clear = len(candidates) == 1 and (candidates[0] not in indicators or _has_label_name(candidates[0]))
    if len(indicators) > 1 and not is_clear:
        argument = ",".join(str(table.columns.index(name)) if "," in name else name for name in indicators)
        choices = f"pass --label {shlex.quote(argument)} if each is a label, or else choose one of {listing(free)}"
        raise InputError(f"{table.name} has no column 'label', but several of zeros and ones; {choices} with --label.")
    return [_choose(table, "label", candidates)]


def _label_candidates(table: Table, names: list[str], is_numeric: bool) -> list[str]:
    names = [name for name in names if _values(table, name)]
    if is_numeric:
        names = [name for name in names if None not in map(as_number, _values(table, name))]
    if known := list(filter(_has_label_name, names)):
        return known
    if is_numeric:
        return [name for name in names if not normalise_name(name).endswith("id")]
    if _is_fully_sampled(table):
        names = [name for name in names if _count_distinct(table, name) > 1]

    def may_be_label(name: str) -> bool:
        """Beside only the text, it is enough that any value recurs, or that the values are lists."""
        values = _values(table, name)
        is_enough = _count_distinct(table, name) < len(values) or isinstance(values[0], list)
        return _repeats(table, name) or (len(table.columns) == 2 and is_enough)

    return list(filter(may_be_label, names))


def _choose(table: Table, role: str, candidates: list[str], advice: str = "") -> str:
    """Take the only candidate with a notice, and raise if there are none or several."""
    if len(candidates) > 1:
        choices = f"any of {listing(candidates)}; choose with {flag_for(role)}{advice}"
        raise InputError(f"{table.name} has no column {role!r}, and the {role} could be {choices}.")
    name = table.require(candidates[0] if candidates else role, role)
    notice(f"The {role} of {table.name} is taken from its column {name!r}; --{role} names another{advice}.")
    return name


def _has_label_name(name: str) -> bool:
    return field_name(name) in LABEL_NAMES


def _known_fields(table: Table, names: Collection[str]) -> list[str]:
    """Return the nested fields of these names. A number under "topic", say, may be that label's probability."""
    if not table.has_own_names:
        return []
    return [
        name
        for name in table.nested
        if field_name(name) in names and name not in table.columns
        if field_name(name) == "label" or _mean_words(_values(table, name) + _items(table, name))
    ]


def _holds_indicators(table: Table, name: str) -> bool:
    indicators = set(map(as_indicator, table.sample[name]))
    may_vary = len(indicators) == 2 or (not _is_fully_sampled(table) and bool(_values(table, name)))
    return may_vary and None not in indicators and name.isprintable()


def _holds_prose(table: Table, name: str) -> bool:
    """Tell texts from labels, ids and dates."""
    texts = [value for value in _values(table, name) if isinstance(value, str) and any(map(str.isalpha, value))]
    may_repeat = field_name(name) in PAIR_NAMES  # as a question does, with each of its answers
    return (may_repeat or _varies(table, name)) and not _has_label_name(name) and _mean_words(texts) >= _MIN_PROSE_WORDS


def _is_fully_sampled(table: Table) -> bool:
    """Return whether the sample has every row. If not, a column may be sorted, and vary only later."""
    return all(len(values) < SAMPLE_ROWS for values in table.sample.values())


def _values(table: Table, name: str) -> Cells:
    """Return the column's sample without its missing values and empty strings."""
    return [value for value in table.sample_of(name) if (value if isinstance(value, str) else not is_missing(value))]


def _items(table: Table, name: str) -> Cells:
    """Return the items of the lists in the column's sample."""
    return [item for value in _values(table, name) if is_list(value) for item in value]


def _count_distinct(table: Table, name: str) -> int:
    return len(set(map(str, _values(table, name))))


def _varies(table: Table, name: str) -> bool:
    return _count_distinct(table, name) > len(table.sample_of(name)) / 20


def _repeats(table: Table, name: str) -> bool:
    return _count_distinct(table, name) <= len(_values(table, name)) / 2


def _mean_words(values: Cells) -> float:
    """Return 0 unless most values are texts. A long id counts for one word, and a script without spaces for many."""
    texts = [value for value in values if isinstance(value, str) and as_number(value) is None]
    if len(texts) <= len(values) / 2:
        return 0
    return fmean(len(text.split()) + sum(character >= "\u0e00" for character in text[:200]) / 2 for text in texts)
