"""Keeps users' text from acting as a terminal's command, a spreadsheet's formula or Markdown's markup."""

import re
from collections.abc import Iterable, Sequence

# This includes the full-width signs. A text that starts with apostrophes gets one more, so that they survive.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|[\s\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069](?!(?<=\r)\n)")


def escape_controls(text: str) -> str:
    """Replace control characters, other than tabs and line ends, by their escape sequences."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def needs_escape(text: str) -> bool:
    """Return whether a spreadsheet would take the text for a formula."""
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


def escape_formula(text: str) -> str:
    """Guard a CSV cell with an apostrophe, which can be taken off again exactly."""
    return f"'{text}" if needs_escape(text) else text


def is_escaped(cell: object) -> bool:
    """Return whether the cell starts with an apostrophe that `escape_formula` would have added."""
    return isinstance(cell, str) and cell.startswith("'") and needs_escape(cell[1:])


def code(text: str) -> str:
    """Return the text as a Markdown code span, inside which nothing is markup."""
    text = escape_controls(" ".join(text.split()))
    fence = _fence("`", text)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def code_block(text: str, language: str) -> str:
    fence = _fence("```", text)
    return f"{fence}{language}\n{escape_controls(text)}\n{fence}"


def _fence(backticks: str, text: str) -> str:
    while backticks in text:
        backticks += "`"
    return backticks


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table. Bars are escaped, because they end a cell even inside a code span."""
    rule = ["---"] * len(header)
    lines = (" | ".join(str(cell).replace("|", "\\|") for cell in row) for row in (header, rule, *rows))
    return "\n".join(f"| {line} |" for line in lines)
