"""The log of a `Cascade`: JSON Lines, with a row for each of the teacher's answers."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from lightning_swem.core.errors import InputError
from lightning_swem.core.files import OWNER_ONLY

REASON = "asked_because"  # the key by which a log is known
SAMPLED = "sampled"  # the row was drawn at random from all traffic, whatever the model made of it
UNSURE = "unsure"


def append_to_log(path: Path, rows: Iterable[tuple[object, object, bool]]) -> None:
    """Add each item, its label and whether it was sampled. It is one write, so that processes may share a log."""
    if path.suffix != ".jsonl":
        raise InputError(f"A cascade's log is JSON Lines, so its name must end in .jsonl, unlike {path}.")
    lines = []
    for item, label, is_sampled in rows:
        fields = item if isinstance(item, Mapping) else {"text": item}
        record = {**fields, "label": label, REASON: SAMPLED if is_sampled else UNSURE}
        lines.append(json.dumps(record, ensure_ascii=False, default=str) + "\n")
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, OWNER_ONLY)) as file:
        file.write("".join(lines).encode(errors="backslashreplace"))  # which JSON reads as the same lone surrogate
