"""The command that a model card shows. Cards are shared, so it names no folder and holds no secret."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_swem.artifact.names import source_name
from lightning_swem.core.launch import launched_layout
from lightning_swem.runs.settings import DELIVERY

_PATHS = ("vectors", "tokenizer", "unlabeled", "teacher", "codebook", "data", "from-model")
_NAMED_TRAINER_CHOICES = ("accelerator", "devices", "gradient_clip_algorithm", "precision", "strategy")


def shareable(source: str) -> str:
    """A Hub id or an alias as it is, and a path without its folders, whose names may be confidential."""
    source = source_name(source)
    return f"./{source}" if source.startswith("-") else source


def command_line(start: Sequence[str], given: Mapping[str, Any]) -> str:
    """`start` with the flags for these settings. Of the Trainer's, loggers and other objects are left out."""
    flags = {name.replace("_", "-"): value for name, value in given.items() if name not in (*DELIVERY, "trainer")}
    flags |= {name: shareable(flags[name]) for name in _PATHS if name in flags}
    words = list(start)
    for name, value in flags.items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        else:
            words += _flag(name, ",".join(map(str, value)) if isinstance(value, list) else str(value))
    launched = {name: count for name, count in launched_layout().items() if count > 1}
    for name, value in {**launched, **given.get("trainer", {})}.items():
        if isinstance(value, int | float) or (name in _NAMED_TRAINER_CHOICES and isinstance(value, str | list)):
            words += _flag(f"trainer.{name}", str(value).lower())
    return shlex.join([*words, "--output", "out"])


def _flag(name: str, value: str) -> list[str]:
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
