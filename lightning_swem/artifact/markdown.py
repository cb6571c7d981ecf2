"""Writing Markdown in which users' text stays text."""

import re
import zlib
from collections.abc import Iterable, Sequence

from lightning_swem.core.escaping import escape_controls

_COMMENT = b"\n[lightning-swem-checksum]: #%08x\n"  # a link definition, which shows as nothing


def with_checksum(card: str) -> bytes:
    """A generated card, ending in a comment by which `is_generated` can tell that nobody has edited it."""
    content = card.encode(errors="replace")  # a label may hold half an emoji
    return content + _COMMENT % zlib.crc32(content)


def without_checksum(card: bytes) -> bytes:
    return re.sub(re.escape(_COMMENT).replace(b"%08x", rb"\w+"), b"", card)


def is_generated(card: bytes) -> bool:
    content = without_checksum(card)
    return card == content + _COMMENT % zlib.crc32(content)


def code(text: str) -> str:
    """`text` as a code span, inside which nothing is markup."""
    text = escape_controls(" ".join(text.split()))
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def code_block(text: str, language: str) -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{escape_controls(text)}\n{fence}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    # A bar ends a cell even inside a code span.
    lines = [[str(cell).replace("|", "\\|") for cell in row] for row in (header, ["---"] * len(header), *rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
