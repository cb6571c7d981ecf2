"""Labels as the user gave them, and how two spellings of one label are matched."""

import re
import unicodedata
from collections.abc import Sequence

from lightning_swem.core.errors import InputError, listing

Label = str | int | float | bool


def label_index(label: Label, labels: Sequence[Label], what: str = "label") -> int:
    """Return the label's position in `labels`, comparing them as text. `what` names it in the error."""
    for normalise in (str, to_nfc, without_zero_decimals):
        names = list(map(normalise, labels))
        if normalise(label) in names:
            return names.index(normalise(label))
    raise InputError(f"The {what} {label!r} is not one of {listing(labels)}.")


def positive_index(positive_label: Label | None, labels: Sequence[Label]) -> int | None:
    return None if positive_label is None else label_index(positive_label, labels, "positive label")


def to_nfc(label: object) -> str:
    """Return the label as text in which a letter and its combining accent equal the accented letter."""
    return unicodedata.normalize("NFC", str(label))


def without_zero_decimals(label: object) -> str:
    """Return the label as text, with 1 for 1.0. pandas writes integers so once one of them is missing."""
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", str(label))


def is_missing(value: object) -> bool:
    """Return whether the value is None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, float) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")
