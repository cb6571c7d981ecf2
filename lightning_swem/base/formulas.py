"""The apostrophe that keeps a spreadsheet from running a CSV cell as a formula. Adding it can be undone exactly."""

import re

# With the full-width forms. A text that has apostrophes of its own there gets one more, so that those survive.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|[\s\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def needs_escape(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def escape_formula(text: str) -> str:
    return f"'{text}" if needs_escape(text) else text


def is_escaped(cell: object) -> bool:
    """Whether `escape_formula` gives this cell for the text after its first character."""
    return isinstance(cell, str) and cell.startswith("'") and needs_escape(cell[1:])
