"""The ways in which people write labels: in a cell, in a column for each, and after a round trip through pandas."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from lightning_swem.core.errors import listing
from lightning_swem.core.labels import is_missing, without_zero_decimals
from lightning_swem.tasks.labels import as_number, literal, plain_label, written_list
from lightning_swem.tasks.soft_labels import SoftLabel
from lightning_swem.tasks.task import UnfitLabelError

_MARKS = dict.fromkeys(("1", "true", "yes", "y", "x", "✓"), True) | dict.fromkeys(("0", "false", "no", "n", ""), False)
_WRITTEN_MAPPING = re.compile(r"""\{\s*['"].*:.*\}""", re.DOTALL)
_BRACKETED = re.compile(r"\[[^][\r\n]*\]|\{[^{}:\r\n]*\}")
_DECIMAL = re.compile(r"\s*([0-9]+)[.,]([0-9]+)\s*")
_WRAPPERS = ("cats", "choices")  # spaCy's and Label Studio's
_MISSING = {"<NA>", "#N/A"}
MAYBE_MISSING = {"nan", "NaN", "null", "NULL"}  # the first is also a language's code
_MISSING_BESIDE_VALUES = {*_MISSING, *MAYBE_MISSING, "NA", "None"}


def as_mark(value: Any) -> bool | None:
    """Whether a cell says that a label applies. None if it says something else."""
    if is_missing(value) or (isinstance(value, str) and value in _MISSING_BESIDE_VALUES):
        return False
    if isinstance(value, str) and (word := value.strip().casefold()) in _MARKS:
        return _MARKS[word]
    number = as_number(value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value)
    return None if number not in (0, 1) else number == 1


def marked(names: Iterable[Any], cells: Iterable[Any]) -> list[Any]:
    """The names whose cells say that they apply."""
    marks = [(name, cell, as_mark(cell)) for name, cell in zip(names, cells, strict=True)]
    for name, cell, _ in (entry for entry in marks if entry[2] is None):
        raise UnfitLabelError(cell, f"0 or 1 for {listing([name])}")
    return [name for name, _, mark in marks if mark]


def one_or_list(labels: Sequence[Any]) -> Any:
    """For formats that always hold a list, so that the task is multi-label only if some row needs it."""
    return labels[0] if len(labels) == 1 else labels


def unpacked(cell: Any) -> Any:
    """A mapping in place of a string that holds one, and without a tool's wrapper."""
    if isinstance(cell, str) and cell[:1] == "{" and _WRITTEN_MAPPING.fullmatch(cell):
        cell = written if isinstance(written := literal(cell), dict) else cell
    if not isinstance(cell, Mapping):
        return cell
    inner = next((cell[key] for key in _WRAPPERS if isinstance(cell.get(key), Mapping | list)), cell)
    return inner if isinstance(inner, Mapping) else one_or_list(inner)


def chances_in(cell: Mapping[Any, Any]) -> SoftLabel:
    """Each label of a mapping with its probability. A mark is 0 or 1."""
    soft_labels = []
    for name, value in cell.items():
        mark = as_mark(value)
        chance = as_number(value.item() if isinstance(value, np.generic) else value) if mark is None else float(mark)
        if chance is None or not 0 <= chance <= 1:
            raise UnfitLabelError(value, f"a probability from 0 to 1 for {listing([name])}")
        if not isinstance(label := plain_label(name), str | int | float):
            raise UnfitLabelError(name, "a label")
        soft_labels.append((label, chance))
    return tuple(soft_labels)


def spelled_as_missing(distinct: Sequence[Any]) -> set[str]:
    """The strings that a program has written for no value. Among named classes, few are beyond doubt."""
    others = [value for value in distinct if value not in _MISSING_BESIDE_VALUES]
    has_no_names = 0 < len(others) < len(distinct) and all(map(_is_no_name, others))
    return (_MISSING_BESIDE_VALUES if has_no_names else _MISSING).intersection(distinct)


def _is_no_name(value: Any) -> bool:
    if not isinstance(value, str) or value in ("True", "False"):
        return True
    return ("." in value and as_number(value) is not None) or written_list(value) is not None


def restored_integers(distinct: Sequence[Any], has_gaps: bool) -> dict[Any, Any]:
    """By value, what it was before a missing one made pandas write 1 as 1.0. Empty unless the column shows that."""
    if not all(re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.0)?", str(value)) for value in distinct):
        return {}
    pairs = [(value, text) for value in distinct if (text := without_zero_decimals(value)) != str(value)]
    if not has_gaps and not set(map(str, distinct)).intersection(text for _, text in pairs):
        return {}
    return {value: text if isinstance(value, str) else int(text) for value, text in pairs}


def places_of_ones(distinct: Sequence[Any]) -> tuple[dict[Any, tuple[int, ...]], int]:
    """For lists of zeros and ones, such as [1, 0, 1]: where each has its ones, and their length. Else, nothing."""
    rows = list(takewhile(_is_zeros_and_ones, map(_as_tuple, distinct)))
    if len(rows) < len(distinct):
        return {}, 0
    # Lists of class numbers, such as [0] and [0, 1], hold no number twice.
    width = next((len(row) for row in rows if len(set(row)) < len(row)), 2 * (set(rows) - {(0, 1)} == {(1, 0)}))
    if not width:
        return {}, 0
    for value, row in zip(distinct, rows, strict=True):
        if len(row) not in (0, width):
            raise UnfitLabelError(value, f"a list of {width} zeros and ones")
    ones = [tuple(place for place, mark in enumerate(row) if mark) for row in rows]
    return dict(zip(distinct, ones, strict=True)), width


def lone_labels(distinct: Sequence[Any]) -> dict[Any, Any]:
    """Written lists as real ones, if none holds two labels, so that they can be classes too."""
    rows = list(takewhile(lambda row: row is not None and len(row) <= 1, map(written_list, distinct)))
    return dict(zip(distinct, rows, strict=True)) if len(rows) == len(distinct) else {}


def unquoted_lists(distinct: Sequence[Any], is_multi_label: bool) -> dict[Any, tuple[str, ...]]:
    """Lists as Spark and PostgreSQL write them, [a, b] and {a,b}. Without any comma, they may be names like [BUG]."""
    if not all(isinstance(value, str) and _BRACKETED.fullmatch(value) for value in distinct):
        return {}
    unread = [value for value in distinct if written_list(value) is None and re.search(r"[^\W\d]", value)]
    if not unread or not (is_multi_label or any("," in value for value in unread)):
        return {}
    rows = csv.reader((value[1:-1] for value in distinct), skipinitialspace=True)
    return {value: tuple(filter(None, map(str.strip, row))) for value, row in zip(distinct, rows, strict=True)}


def are_codes(numbers: Sequence[Any]) -> bool:
    """Whether they are spelled as no quantity is: padded, as 01.10, or counting on from 1.9 to 1.10 like versions."""
    parts = [match.groups() for number in numbers if isinstance(number, str) and (match := _DECIMAL.fullmatch(number))]
    if any(len(whole) > 1 and whole.startswith("0") for whole, _ in parts):
        return True
    fractions = {fraction for _, fraction in parts}
    are_counts = all(fraction == str(int(fraction)) for fraction in fractions)  # unlike the cents of 1.05
    return are_counts and "10" in fractions and any(len(fraction) == 1 for fraction in fractions)


def may_be_codes(cells: Sequence[Any]) -> bool:
    """Whether they are like 10.10, 10.20 and 11.10: with zeros that no number needs, all recurring, and no scale."""
    counts = Counter(cell for cell in cells if as_number(cell) is not None)
    if min(counts.values()) < 2 or not any(re.fullmatch(r"[0-9]+\.[0-9]+0", str(cell)) for cell in counts):
        return False
    steps = np.diff(sorted(as_number(cell) or 0 for cell in counts))
    return not np.allclose(steps, steps[0])


def _as_tuple(value: Any) -> Any:
    return value if isinstance(value, tuple) else written_list(value)


def _is_zeros_and_ones(row: tuple[Any, ...] | None) -> bool:
    return row is not None and all(mark in (0, 1) for mark in row)
