"""Writing Markdown in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence


def code(text: str) -> str:
    """`text` as a code span, inside which nothing is markup."""
    text = " ".join(text.split())
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def code_block(text: str, language: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    # A bar ends a cell even inside a code span.
    lines = [[str(cell).replace("|", "\\|") for cell in row] for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
