"""The values that options may take. This imports nothing heavy, so the commands can check them at once."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from lightning_swem.errors import InputError

Rule = tuple[str, Callable[[Any], bool], list[str]]  # what is expected, its test, and of which options

CHOICES = {
    "preset": ("default", "paper"),
    "encoder": ("swem",),
    "pooling": ("aver", "max", "concat", "hier"),
    "embedding_mode": ("finetune", "frozen"),
    "optimizer": ("adagrad", "adam"),
}


def _whole(lowest: int, highest: int, *names: str) -> Rule:
    expected = f"a whole number from {lowest} to {highest:,}"
    return expected, lambda value: isinstance(value, Integral) and lowest <= int(value) <= highest, list(names)


_RULES: list[Rule] = [
    _whole(1, 2**31 - 1, "vocab_size", "window", "ngram_buckets", "epochs", "batch_size"),
    _whole(1, 16_384, "embedding_dim"),
    _whole(0, 16_384, "head_width"),
    _whole(0, 16, "ngram_order"),
    _whole(0, 2**63 - 1, "seed"),
    (
        "at least 0 and less than 1",
        lambda value: isinstance(value, Real) and 0 <= float(value) < 1,
        ["embedding_dropout", "head_dropout", "validation_fraction"],
    ),
    (
        "a positive number",
        lambda value: isinstance(value, Real) and 0 < float(value) < float("inf"),
        ["learning_rate", "embedding_learning_rate", "ngram_learning_rate"],
    ),
]


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse the first value that its option cannot take. None stands for the default."""
    for name, choices in CHOICES.items():
        if options.get(name) not in (None, *choices):
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {options[name]!r}.")
    for expected, holds, names in _RULES:
        for name in names:
            if options.get(name) is not None and not holds(options[name]):
                raise InputError(f"{name} must be {expected}, not {options[name]!r}.")
