"""Writes the command that a model card shows. Cards are shared, so it names no folder and holds no secret."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from lightning_swem.artifact.hub import source_name
from lightning_swem.core.environment import launched_layout
from lightning_swem.runs.settings import DELIVERY

_PATH_SETTINGS = ("vectors", "tokenizer", "unlabeled", "teacher", "codebook", "data", "from_model")
# Other strings among the Trainer's arguments may be paths.
_TRAINER_CHOICES = ("accelerator", "devices", "gradient_clip_algorithm", "precision", "strategy")


def shareable(source: str) -> str:
    """Return a Hub id or an alias as it is, and a path without its folders, whose names may be confidential."""
    source = source_name(source)
    return f"./{source}" if source.startswith("-") else source


def command_line(start: Sequence[str], given: Mapping[str, Any]) -> str:
    """Return `start` with the flags for the `given` settings, but for the Trainer's loggers and other objects."""
    words = list(start)
    for name, value in given.items():
        flag = name.replace("_", "-")
        if name in (*DELIVERY, "trainer"):
            continue
        if name in _PATH_SETTINGS:
            words += _flag(flag, shareable(value))
        elif isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += _flag(flag, ",".join(map(str, value)) if isinstance(value, list) else str(value))
    layout = {name: count for name, count in launched_layout().items() if count > 1}
    for name, value in {**layout, **given.get("trainer", {})}.items():
        if isinstance(value, int | float) or (name in _TRAINER_CHOICES and isinstance(value, str | list)):
            words += _flag(f"trainer.{name}", str(value).lower())
    return shlex.join([*words, "--output", "out"])


def _flag(name: str, value: str) -> list[str]:
    return [f"--{name}={value}"] if value.startswith("-") else [f"--{name}", value]
