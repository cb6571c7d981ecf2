"""`train_supervised` and `quantize`, by our own training and compressing."""

import io
import json
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import lightning_swem
from lightning_swem.artifact.archive import NOTES_FILE
from lightning_swem.artifact.model import Artifact
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import without_notices
from lightning_swem.data.readers.lines import split_labels
from lightning_swem.fasttext.arguments import PREFIX, size_in_bytes
from lightning_swem.fasttext.labelled import existing, lines_of

_SHRINKING = 8  # as fastText's quantising does by default
_FEWEST_BYTES = 2_000_000


def trained(arguments: dict[str, Any]) -> Artifact:
    prefix, validation, size = arguments["label"], arguments["autotuneValidationFile"], arguments["autotuneModelSize"]
    paths = {"train": existing(arguments["input"])} | ({"validation": existing(validation)} if validation else {})
    most_bytes = size_in_bytes(size) if size else None
    counts, has_several = _label_counts(paths, prefix)
    flags = {
        "format": "fasttext",
        "task": "multi-label" if has_several else "classification",  # to fastText, no label is a number
        "seed": arguments["seed"],
        "vectors": arguments["pretrainedVectors"] or None,
        "search": (arguments["autotuneDuration"] or None) if validation else None,
        "trainer": None if arguments["verbose"] > 1 else {"enable_progress_bar": False},
    }
    # fastText reports on standard error, so standard output may hold the program's results.
    with (
        tempfile.TemporaryDirectory() as scratch,
        redirect_stdout(sys.stderr if arguments["verbose"] else io.StringIO()),
    ):
        if prefix != PREFIX:
            paths = {split: _rewritten(path, prefix, Path(scratch, split)) for split, path in paths.items()}
        saved = lightning_swem.train(paths if validation else paths["train"], **flags).artifact
    notes = {"prefix": prefix, "label_counts": [counts[str(label)] for label in saved.config.labels]}
    saved = Artifact({**saved.files, NOTES_FILE: json.dumps(notes).encode()})
    return saved if most_bytes is None else _compressed(saved, most_bytes)


def _label_counts(paths: dict[str, Path], prefix: str) -> tuple[Counter[str], bool]:
    """Those of the training file, and whether any line of any file has several labels."""
    counts, most = {split: Counter[str]() for split in paths}, 0
    with without_notices():
        for split, path in paths.items():
            for line in lines_of(path, prefix):
                counts[split].update(labels := set(split_labels(line)[0]))
                most = max(most, len(labels))
            if not counts[split]:
                raise InputError(f"No line of {path} has a label, which is a word that starts with {prefix}.")
    return counts["train"], most > 1


def _rewritten(path: Path, prefix: str, folder: Path) -> Path:
    folder.mkdir()
    with (copy := folder / path.name).open("w", encoding="utf-8", newline="") as file:
        file.writelines(lines_of(path, prefix))
    return copy


def quantised(saved: Artifact) -> Artifact:
    """At an eighth of its size, or as near to that as it goes."""
    from lightning_swem.artifact.compressing import TooSmallError

    most_bytes = max(_FEWEST_BYTES, sum(map(len, saved.files.values())) // _SHRINKING)
    while True:
        try:
            return _compressed(saved, most_bytes)
        except TooSmallError:
            most_bytes *= 2


def _compressed(saved: Artifact, most_bytes: int) -> Artifact:
    from lightning_swem.artifact.compressing import compressed

    notes = {name: content for name, content in saved.files.items() if name == NOTES_FILE}
    return Artifact({**compressed(saved, most_bytes).files, **notes})
