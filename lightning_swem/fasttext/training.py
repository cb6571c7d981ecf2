"""Runs `train_supervised` and `quantize` by our own training and compression, from fastText's arguments."""

import io
import json
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import redirect_stdout
from inspect import Parameter, Signature
from pathlib import Path

import lightning_swem
from lightning_swem.artifact.model import NOTES_FILE, Artifact
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice, without_notices
from lightning_swem.data.readers.lines import split_labels
from lightning_swem.fasttext.models import existing_file, read_lines
from lightning_swem.kernels.fasttext_words import LABEL_PREFIX

DEFAULTS: dict = {  # of `train_supervised`, in the order of their positions
    "input": "",
    "lr": 0.1,
    "dim": 100,
    "ws": 5,
    "epoch": 5,
    "minCount": 1,
    "minCountLabel": 0,
    "minn": 0,
    "maxn": 0,
    "neg": 5,
    "wordNgrams": 1,
    "loss": "softmax",
    "bucket": 2_000_000,
    "thread": os.cpu_count(),
    "lrUpdateRate": 100,
    "t": 1e-4,
    "label": LABEL_PREFIX,
    "verbose": 2,
    "pretrainedVectors": "",
    "seed": 0,
    "autotuneValidationFile": "",
    "autotuneMetric": "f1",
    "autotunePredictions": 1,
    "autotuneDuration": 300,
    "autotuneModelSize": "",
}
_USED = (
    "input",
    "label",
    "verbose",
    "pretrainedVectors",
    "seed",
    "autotuneValidationFile",
    "autotuneDuration",
    "autotuneModelSize",
)
_ALIASES = {
    "min_count": "minCount",
    "word_ngrams": "wordNgrams",
    "lr_update_rate": "lrUpdateRate",
    "label_prefix": "label",
    "pretrained_vectors": "pretrainedVectors",
}
_LOSSES = ("softmax", "hs", "ns", "ova")
_SIZE_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
_COMPRESSION_RATIO = 8  # as in fastText's default quantisation
_MIN_COMPRESSED_BYTES = 2_000_000


def bind_arguments(names: Iterable[str], args: tuple, kwargs: dict) -> dict:
    """Return the given arguments by name. It raises the TypeErrors of a function with these parameters."""
    signature = Signature([Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    return signature.bind_partial(*args, **kwargs).arguments


def training_arguments(args: tuple, kwargs: dict) -> dict:
    """Check the arguments of `train_supervised`, and add the defaults. One notice lists the unused ones."""
    for alias in _ALIASES.keys() & kwargs:
        if _ALIASES[alias] in kwargs:
            raise TypeError(f"multiple values for argument {_ALIASES[alias]!r}")
        kwargs[_ALIASES[alias]] = kwargs.pop(alias)
    given = bind_arguments(DEFAULTS, args, kwargs)
    arguments = DEFAULTS | given
    if not isinstance(arguments["input"], str | os.PathLike) or not arguments["input"]:
        raise InputError("train_supervised needs the path of a file as input.")
    if arguments["loss"] not in _LOSSES:
        raise InputError(f"loss must be one of {', '.join(_LOSSES)}, not {arguments['loss']!r}.")
    prefix = arguments["label"]
    if not isinstance(prefix, str) or prefix.split() != [prefix]:
        raise InputError(f"label must be a prefix without spaces, not {prefix!r}.")
    if unused := [name for name in given if name not in _USED]:
        notice(f"lightning-swem chooses its own model's settings by the data, so it does not need {', '.join(unused)}.")
    return arguments


def train(arguments: dict) -> Artifact:
    prefix = arguments["label"]
    validation = arguments["autotuneValidationFile"]
    paths = {"train": existing_file(arguments["input"])}
    if validation:
        paths["validation"] = existing_file(validation)
    max_bytes = _parse_size(arguments["autotuneModelSize"])
    counts, is_multi_label = _count_labels(paths, prefix)
    # fastText reports on standard error, so standard output may hold the program's results.
    report = sys.stderr if arguments["verbose"] else io.StringIO()
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(report):
        if prefix != LABEL_PREFIX:
            paths = {
                split: _copy_with_default_prefix(path, prefix, Path(scratch, split)) for split, path in paths.items()
            }
        artifact = lightning_swem.train(
            paths if validation else paths["train"],
            format="fasttext",
            task="multi-label" if is_multi_label else "classification",  # to fastText, no label is a number
            seed=arguments["seed"],
            vectors=arguments["pretrainedVectors"] or None,
            search=(arguments["autotuneDuration"] or None) if validation else None,
            trainer=None if arguments["verbose"] > 1 else {"enable_progress_bar": False},
        ).artifact
    notes = {"prefix": prefix, "label_counts": [counts[str(label)] for label in artifact.config.labels]}
    artifact = Artifact({**artifact.files, NOTES_FILE: json.dumps(notes).encode()})
    return artifact if max_bytes is None else _compress(artifact, max_bytes)


def _parse_size(size: object) -> int | None:
    if not size:
        return None
    match = re.fullmatch("([0-9]+)([kmg]?)", str(size).lower())
    if not match:
        raise InputError(f"autotuneModelSize must be a size such as 2M or 500K, not {size!r}.")
    return int(int(match[1]) * _SIZE_UNITS[match[2]])


def _count_labels(paths: dict[str, Path], prefix: str) -> tuple[Counter, bool]:
    """Return the training file's label counts, and whether any line of any file has several labels."""
    counts: dict[str, Counter] = {split: Counter() for split in paths}
    is_multi_label = False
    with without_notices():
        for split, path in paths.items():
            for line in read_lines(path, prefix):
                labels = set(split_labels(line)[0])
                counts[split].update(labels)
                is_multi_label |= len(labels) > 1
            if not counts[split]:
                raise InputError(f"No line of {path} has a label, which is a word that starts with {prefix}.")
    return counts["train"], is_multi_label


def _copy_with_default_prefix(path: Path, prefix: str, folder: Path) -> Path:
    folder.mkdir()
    copy = folder / path.name
    with copy.open("w", encoding="utf-8", newline="") as file:
        file.writelines(read_lines(path, prefix))
    return copy


def quantise(artifact: Artifact) -> Artifact:
    """Compress a model to an eighth of its size, or as near to that as it goes."""
    from lightning_swem.artifact.compressing import TooSmallError

    max_bytes = max(_MIN_COMPRESSED_BYTES, sum(map(len, artifact.files.values())) // _COMPRESSION_RATIO)
    while True:
        try:
            return _compress(artifact, max_bytes)
        except TooSmallError:
            max_bytes *= 2


def _compress(artifact: Artifact, max_bytes: int) -> Artifact:
    from lightning_swem.artifact.compressing import compress

    notes = {name: content for name, content in artifact.files.items() if name == NOTES_FILE}
    return Artifact({**compress(artifact, max_bytes).files, **notes})
