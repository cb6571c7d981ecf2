"""The error that bad input raises."""

from collections.abc import Iterable
from itertools import islice


class InputError(ValueError):
    """Something that the user can mend. The message is one sentence, which the commands print without a traceback."""


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values for a message, on one line however long or odd they are."""
    shown = [text if len(text := repr(value)) <= 60 else f"{text[:57]}..." for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to go inside one of our sentences."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
