"""The arguments of fastText's `train_supervised`, and which of them mean something here."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice

PREFIX = "__label__"
DEFAULTS: dict[str, Any] = {  # in the order of their positions
    **{
        "input": "",
        "lr": 0.1,
        "dim": 100,
        "ws": 5,
        "epoch": 5,
        "minCount": 1,
        "minCountLabel": 0,
        "minn": 0,
        "maxn": 0,
    },
    **{"neg": 5, "wordNgrams": 1, "loss": "softmax", "bucket": 2_000_000, "thread": os.cpu_count()},
    **{"lrUpdateRate": 100, "t": 1e-4, "label": PREFIX, "verbose": 2, "pretrainedVectors": "", "seed": 0},
    **{"autotuneValidationFile": "", "autotuneMetric": "f1", "autotunePredictions": 1, "autotuneDuration": 300},
    "autotuneModelSize": "",
}
_USED = (
    *("input", "label", "verbose", "pretrainedVectors", "seed"),
    *("autotuneValidationFile", "autotuneDuration", "autotuneModelSize"),
)
_OLDER_NAMES = {
    "min_count": "minCount",
    "word_ngrams": "wordNgrams",
    "lr_update_rate": "lrUpdateRate",
    "label_prefix": "label",
    "pretrained_vectors": "pretrainedVectors",
}
_LOSSES = ("softmax", "hs", "ns", "ova")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def read_arguments(by_position: Sequence[Any], by_name: Mapping[str, Any]) -> dict[str, Any]:
    """All of them by their names. One note lists those that were given and go unused."""
    if len(by_position) > len(DEFAULTS):
        raise TypeError(f"train_supervised takes at most {len(DEFAULTS)} arguments")
    given = dict(zip(DEFAULTS, by_position, strict=False))
    for written, value in by_name.items():
        if (name := _OLDER_NAMES.get(written, written)) not in DEFAULTS:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if name in given:
            raise TypeError(f"multiple values for argument {name!r}")
        given[name] = value
    arguments = DEFAULTS | given
    if not isinstance(arguments["input"], str | os.PathLike) or not arguments["input"]:
        raise InputError("train_supervised needs the path of a file as input.")
    if arguments["loss"] not in _LOSSES:
        raise InputError(f"loss must be one of {', '.join(_LOSSES)}, not {arguments['loss']!r}.")
    if not isinstance(prefix := arguments["label"], str) or prefix.split() != [prefix]:
        raise InputError(f"label must be a prefix without spaces, not {prefix!r}.")
    if unused := [name for name in given if name not in _USED]:
        notice(f"lightning-swem chooses its own model's settings by the data, so it does not need {', '.join(unused)}.")
    return arguments


def size_in_bytes(size: object) -> int:
    """From an `autotuneModelSize`."""
    if not (match := re.fullmatch("([0-9]+)([kmg]?)", str(size).lower())):
        raise InputError(f"autotuneModelSize must be a size such as 2M or 500K, not {size!r}.")
    return int(match[1]) * _UNITS[match[2]]
