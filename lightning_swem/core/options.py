"""The values that options may take. This imports nothing heavy, so the commands can check them at once."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError
from lightning_swem.core.labels import Label


class _Rule(NamedTuple):
    expected: str  # for the message
    allows: Callable[[Any], bool]


POOLINGS = {
    "swem": ("aver", "max", "concat", "hier"),
    "vlae": ("weighted", "mean", "residual"),
    "cnn": ("max",),
    "lstm": ("last", "mean"),
}
# The options that one encoder has and the others lack.
ENCODER_OPTIONS = {
    "swem": ("window", "char_ngrams"),
    "vlae": (
        *("clusters", "code_size", "clustering", "cluster_distance", "codebook_words", "codebook"),
        *("autoencoder_steps", "finetune_encoder", "head_layers"),
    ),
    "cnn": ("filter_widths", "filters"),
    "lstm": ("state_dim", "bidirectional"),
}
_OWNERS = {name: encoder for encoder, names in ENCODER_OPTIONS.items() for name in names}
NOT_FOR_VLAE = ("embedding_mode", "embedding_dropout")
CLUSTER_GRID = (2, 4, 8, 16, 32, 64, 128)  # the VLAE paper's
NO_VECTORS = "VLAE needs word vectors; pass --vectors (vectors=) with a file, or word2vec to train them on your texts."

PAIR_FEATURES = ("u", "v", "difference", "sum", "product", "distance")
_PAIR_FEATURE_SETS = {"ordered": "u,v,product,difference", "symmetric": "sum,product,distance"}

_LONGEST_CHAR_NGRAM = 10
DROPPABLE = ("stop-words", "user-names", "urls")

_SWEM_STUDIES = ("compare", "word-order", "low-data", "dimensions", "interpret")
CHOICES = {
    "preset": ("default", "paper"),
    "encoder": tuple(POOLINGS),
    "embedding_mode": ("finetune", "frozen"),
    "clustering": ("kmeans", "hierarchical"),
    "cluster_distance": ("cosine", "euclidean"),
    "metric": ("accuracy", "macro_f1", "micro_f1"),
    "task": ("classification", "multi-label", "regression"),
    "format": ("csv", "tsv", "jsonl", "json", "parquet", "arrow", "excel", "fasttext", "lines"),
    "normalize": ("nfkc", "none"),
    "optimizer": ("adagrad", "adam"),
    "study": (*_SWEM_STUDIES, "information-loss", "clusters", "convergence"),
}


def _whole(lowest: int, highest: int) -> _Rule:
    expected = f"a whole number from {lowest} to {highest:,}"
    return _Rule(expected, lambda value: isinstance(value, Integral) and lowest <= int(value) <= highest)


def _number(expected: str, holds: Callable[[float], bool]) -> _Rule:
    return _Rule(expected, lambda value: isinstance(value, Real) and holds(float(value)))


def _list(expected: str, item: _Rule, holds: Callable[[Sequence[float]], object] = len) -> _Rule:
    return _Rule(
        expected, lambda values: hasattr(values, "__len__") and all(map(item.allows, values)) and bool(holds(values))
    )


_COUNT = _whole(1, 2**31 - 1)
_SWITCH = _Rule("True or False", lambda value: value in (True, False))
_SHARE = _number("above 0, up to 1", lambda value: 0 < value <= 1)
_RATE = _number("at least 0 and less than 1", lambda value: 0 <= value < 1)
_POSITIVE = _number("a positive number", lambda value: 0 < value < float("inf"))
_CHAR_NGRAMS = _list(
    f"none, or two lengths from 1 to {_LONGEST_CHAR_NGRAM} as in 2,5",
    _whole(1, _LONGEST_CHAR_NGRAM),
    lambda lengths: len(lengths) == 2 and lengths[0] <= lengths[1],
)
_RULES = {
    **dict.fromkeys(("vocab_size", "window", "ngram_buckets", "epochs", "patience", "batch_size"), _COUNT),
    **dict.fromkeys(("train_rows", "codebook_words", "autoencoder_steps", "count", "threads", "top_k"), _COUNT),
    **dict.fromkeys(("embedding_dim", "filters", "state_dim"), _whole(1, limits.VECTOR_WIDTH)),
    **dict.fromkeys(("bidirectional", "keep_case", "finetune_encoder", "header", "refit"), _SWITCH),
    **dict.fromkeys(("embedding_dropout", "head_dropout", "validation_fraction"), _RATE),
    **dict.fromkeys(("learning_rate", "embedding_learning_rate", "ngram_learning_rate"), _POSITIVE),
    **dict.fromkeys(("search", "megabytes"), _POSITIVE),
    "teacher": _Rule(
        "a model's Hub id or folder, or a function",
        lambda value: callable(value) or (isinstance(value, str | os.PathLike) and value != ""),
    ),
    "budget": _COUNT,
    "concurrency": _whole(1, 1000),
    "rows": _COUNT,
    "workers": _COUNT,
    "port": _whole(0, 65_535),
    "min_score": _number("a number", math.isfinite),
    "seeds": _whole(1, 1000),
    "clusters": _whole(1, 1024),
    "code_size": _whole(0, 4),
    "head_layers": _whole(1, 16),
    "head_width": _whole(0, 16_384),
    "ngram_order": _whole(0, 16),
    "seed": _whole(0, 2**63 - 1),
    "folds": _Rule("0, or a whole number from 2", lambda value: _whole(0, 2**63).allows(value) and value != 1),
    "label_separator": _Rule("some characters", lambda value: isinstance(value, str) and value != ""),
    "threshold": _number("from 0 to 1", lambda value: 0 <= value <= 1),
    **dict.fromkeys(("precision", "agreement", "audit"), _number("above 0 and below 1", lambda value: 0 < value < 1)),
    "checkpoint_seconds": _number("0 or more", lambda value: value >= 0),
    "filter_widths": _list("a list of whole numbers from 1 to 64", _whole(1, 64)),
    "dimensions": _list("a list of whole numbers from 1 to 16,384", _whole(1, 16_384)),
    "fractions": _list("a list of numbers above 0, up to 1", _SHARE),
    "cut": _list(
        "three numbers above 0 that add up to 1",
        _SHARE,
        lambda shares: len(shares) == 3 and abs(sum(shares) - 1) < 1e-9,
    ),
}


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse the first value that its option cannot take. None stands for the default."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name in CHOICES and value not in CHOICES[name]:
            raise InputError(f"{name} must be one of {', '.join(CHOICES[name])}, not {value!r}.")
        if name in _RULES and not _RULES[name].allows(value):
            raise InputError(f"{name} must be {_RULES[name].expected}, not {value!r}.")

    encoder = given.get("encoder", "swem")
    if given.get("pooling") not in (None, *POOLINGS[encoder]):
        choices = ", ".join(POOLINGS[encoder])
        raise InputError(f"pooling must be one of {choices} for the {encoder} encoder, not {given['pooling']!r}.")
    for name in given:
        owner = _OWNERS.get(name, encoder)
        if owner != encoder:
            raise InputError(f"{name} is an option of the {owner} encoder, but the encoder is {encoder}.")
        if encoder == "vlae" and name in NOT_FOR_VLAE:
            raise InputError(f"{name} is not an option of the vlae encoder, whose word vectors stay as they are.")
    if given.get("code_size", 0) > given.get("clusters", math.inf):
        raise InputError(
            f"code_size (m) is {given['code_size']}, but it cannot be above clusters (k), which is {given['clusters']}."
        )

    rules = {
        "keep_case": given.get("keep_case"),
        "drop": dropped(given.get("drop")),
        "normalize": given.get("normalize") == "nfkc",
    }
    for name, is_set in rules.items():
        if is_set and "tokenizer" in given:
            raise InputError(f"{name} is for a tokenizer that is learned; one that you give has its own rules.")
    if class_names(given.get("classes")) and "teacher" not in given:
        raise InputError(
            "--classes (classes=) names what a teacher is to tell apart, so it needs --teacher (teacher=)."
        )
    _check_teacher(given)
    char_ngrams(given.get("char_ngrams"))
    pair_features(given.get("pair_features", "ordered"))


def _check_teacher(given: Mapping[str, Any]) -> None:
    is_function = callable(given.get("teacher"))
    if "teacher_url" in given:
        if is_function or not given.keys() >= {"teacher", "budget"}:
            raise InputError("--teacher-url needs the model's name as --teacher, and a --budget of texts to ask about.")
    elif "instructions" in given or ("budget" in given and not is_function):
        raise InputError("--instructions goes with --teacher-url, and --budget with that or a function as teacher=.")


def plain(value: Any) -> Any:
    """Convert to built-in numbers, lists and strings, which a weights-only checkpoint takes."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple | range) else value


def _items(choice: object) -> list[Any]:
    """Return the items of a list, or of a string with commas. Anything else is one item."""
    if isinstance(choice, str):
        return [item.strip() for item in choice.split(",")]
    return plain(list(choice)) if isinstance(choice, Iterable) else [choice]


def dropped(choice: str | Iterable[str] | None) -> list[str]:
    """Return what the tokenizer is to leave out."""
    names = [name for name in _items(choice) if name not in (None, "none")]
    if not all(name in DROPPABLE for name in names):
        raise InputError(f"drop must be none, or some of {', '.join(DROPPABLE)}, not {choice!r}.")
    return names


def char_ngrams(choice: object) -> list[int] | str | None:
    """Return the shortest and longest character n-grams, from two numbers or "2,5". "none" and None stay."""
    if choice is None:
        return None
    if str(choice).lower() == "none":
        return "none"
    lengths = [int(item) if re.fullmatch("[0-9]{1,2}", str(item)) else item for item in _items(choice)]
    if not _CHAR_NGRAMS.allows(lengths):
        raise InputError(f"char_ngrams must be {_CHAR_NGRAMS.expected}, not {choice!r}.")
    return lengths


def class_names(choice: object) -> list[Label] | None:
    """Return the classes of a list, or of names joined by commas. Names of mixed types become strings."""
    if choice is None:
        return None
    names = _items(choice)
    are_names = not isinstance(choice, set | Mapping) and all(
        isinstance(name, str | int) and name != "" for name in names
    )
    if not are_names or not 2 <= len(names) == len(set(map(str, names))) <= limits.CLASSES:
        raise InputError(f"classes must name two or more classes, each once, as in spam,ham, not {choice!r}.")
    return names if len(set(map(type, names))) == 1 else list(map(str, names))


def pair_features(choice: str | Iterable[str]) -> list[str]:
    """Return the features that a set's name, a list, or names joined by commas stand for."""
    names = _items(_PAIR_FEATURE_SETS.get(str(choice), choice))
    if not names or not all(name in PAIR_FEATURES and names.count(name) == 1 for name in names):
        expected = f"{' or '.join(_PAIR_FEATURE_SETS)}, or some of {', '.join(PAIR_FEATURES)}"
        raise InputError(f"A pair's features must be {expected}, not {choice!r}.")
    return names
