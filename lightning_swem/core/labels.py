"""A label, as the user gave it."""

import re
import unicodedata
from collections.abc import Sequence

from lightning_swem.core.errors import InputError, listing

Label = str | int | float | bool


def label_index(label: Label, labels: Sequence[Label], what: str = "label") -> int:
    """Its place among the labels, which match as text."""
    for spell in (str, composed, without_zero_decimals):
        if spell(label) in (names := list(map(spell, labels))):
            return names.index(spell(label))
    raise InputError(f"The {what} {label!r} is not one of {listing(labels)}.")


def composed(label: object) -> str:
    """As text in NFC, where a letter and its combining accent equal the accented letter."""
    return unicodedata.normalize("NFC", str(label))


def without_zero_decimals(label: object) -> str:
    """As text, with 1 for 1.0: pandas writes whole numbers so once one of them is missing."""
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", str(label))


def positive_index(positive_label: Label | None, labels: Sequence[Label]) -> int | None:
    return None if positive_label is None else label_index(positive_label, labels, "positive label")


def is_missing(value: object) -> bool:
    """Whether it is None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, float) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")
