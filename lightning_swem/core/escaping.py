"""Keeping users' text from running as a spreadsheet's formula, or as a terminal's command."""

import re

# With the full-width forms. A text that has apostrophes of its own there gets one more, so that those survive.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|[\s\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069](?!(?<=\r)\n)")


def escape_controls(text: str) -> str:
    """With control characters spelled out, but for tabs and line ends."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def needs_escape(text: str) -> bool:
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def escape_formula(text: str) -> str:
    """For a CSV cell. The apostrophe can be taken off again exactly."""
    return f"'{text}" if needs_escape(text) else text


def is_escaped(cell: object) -> bool:
    """Whether `escape_formula` gives this cell for the text after its first character."""
    return isinstance(cell, str) and cell.startswith("'") and needs_escape(cell[1:])
