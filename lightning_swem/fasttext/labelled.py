"""A file of fastText's lines, as our training reads it, whatever the prefix of its labels."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lightning_swem.core.errors import InputError
from lightning_swem.data.readers.source import Source
from lightning_swem.data.tables import Reading
from lightning_swem.fasttext.arguments import PREFIX


def existing(path: str | os.PathLike[str]) -> Path:
    """fastText raises a ValueError for a missing file too."""
    if not Path(path).is_file():
        raise InputError(f"There is no file at {path}.")
    return Path(path)


def with_usual_prefix(line: str, prefix: str) -> str:
    return line if prefix == PREFIX else re.sub(rf"(?<!\S){re.escape(prefix)}", PREFIX, line)


def lines_of(path: str | os.PathLike[str], prefix: str) -> Iterator[str]:
    """In any encoding and packing, each with the usual prefix."""
    return (with_usual_prefix(line, prefix) for line in Source(existing(path), Reading()).lines())
