"""The values that options may take. This imports nothing heavy, so the commands can check them at once."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from lightning_swem.core import limits
from lightning_swem.core.errors import InputError

Rule = tuple[str, Callable[[Any], bool]]  # what is expected, and its test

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
NOT_FOR_VLAE = ("embedding_mode", "embedding_dropout")
CLUSTER_GRID = (2, 4, 8, 16, 32, 64, 128)  # the VLAE paper's
NO_VECTORS = "VLAE needs word vectors; pass --vectors (vectors=) with a file, or word2vec to train them on your texts."

PAIR_FEATURES = ("u", "v", "difference", "sum", "product", "distance")
_PAIR_FEATURE_SETS = {"ordered": "u,v,product,difference", "symmetric": "sum,product,distance"}

_LONGEST_RUN = 10  # of letters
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


def _whole(lowest: int, highest: int) -> Rule:
    expected = f"a whole number from {lowest} to {highest:,}"
    return expected, lambda value: isinstance(value, Integral) and lowest <= int(value) <= highest


def _number(expected: str, holds: Callable[[float], bool]) -> Rule:
    return expected, lambda value: isinstance(value, Real) and holds(float(value))


def _list(expected: str, rule: Rule, holds: Callable[[Any], bool] = lambda values: len(values) > 0) -> Rule:
    return expected, lambda values: hasattr(values, "__len__") and all(map(rule[1], values)) and holds(values)


_COUNT, _SWITCH = _whole(1, 2**31 - 1), ("True or False", lambda value: value in (True, False))
_SHARE = _number("above 0, up to 1", lambda value: 0 < value <= 1)
_RATE = _number("at least 0 and less than 1", lambda value: 0 <= value < 1)
_POSITIVE = _number("a positive number", lambda value: 0 < value < float("inf"))
_RULES: dict[str, Rule] = {
    **dict.fromkeys(("vocab_size", "window", "ngram_buckets", "epochs", "patience", "batch_size"), _COUNT),
    **dict.fromkeys(("train_rows", "codebook_words", "autoencoder_steps", "count", "threads", "top_k"), _COUNT),
    **dict.fromkeys(("embedding_dim", "filters", "state_dim"), _whole(1, limits.VECTOR_WIDTH)),
    **dict.fromkeys(("bidirectional", "keep_case", "finetune_encoder", "header", "refit"), _SWITCH),
    **dict.fromkeys(("embedding_dropout", "head_dropout", "validation_fraction"), _RATE),
    **dict.fromkeys(("learning_rate", "embedding_learning_rate", "ngram_learning_rate"), _POSITIVE),
    **dict.fromkeys(("search", "megabytes"), _POSITIVE),
    "teacher": ("a model's Hub id or folder", lambda value: isinstance(value, str | os.PathLike) and value != ""),
    "seeds": _whole(1, 1000),
    "clusters": _whole(1, 1024),
    "code_size": _whole(0, 4),
    "head_layers": _whole(1, 16),
    "head_width": _whole(0, 16_384),
    "ngram_order": _whole(0, 16),
    "seed": _whole(0, 2**63 - 1),
    "folds": ("0, or a whole number from 2", lambda value: _whole(0, 2**63)[1](value) and value != 1),
    "label_separator": ("some characters", lambda value: isinstance(value, str) and value != ""),
    "threshold": _number("from 0 to 1", lambda value: 0 <= value <= 1),
    "precision": _number("above 0 and below 1", lambda value: 0 < value < 1),
    "checkpoint_seconds": _number("0 or more", lambda value: value >= 0),
    "filter_widths": _list("a list of whole numbers from 1 to 64", _whole(1, 64)),
    "dimensions": _list("a list of whole numbers from 1 to 16,384", _whole(1, 16_384)),
    "fractions": _list("a list of numbers above 0, up to 1", _SHARE),
    "cut": _list("three numbers above 0 that add up to 1", _SHARE, lambda it: len(it) == 3 and abs(sum(it) - 1) < 1e-9),
}


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse the first value that its option cannot take. None stands for the default."""
    for name, choices in CHOICES.items():
        if options.get(name) not in (None, *choices):
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {options[name]!r}.")
    encoder = options.get("encoder") or "swem"
    if options.get("pooling") not in (None, *POOLINGS[encoder]):
        choices, given = POOLINGS[encoder], options["pooling"]
        raise InputError(f"pooling must be one of {', '.join(choices)} for the {encoder} encoder, not {given!r}.")
    for owner, own_options in ENCODER_OPTIONS.items():
        for name in own_options:
            if owner != encoder and options.get(name) is not None:
                raise InputError(f"{name} is an option of the {owner} encoder, but the encoder is {encoder}.")
    for name in NOT_FOR_VLAE if encoder == "vlae" else ():
        if options.get(name) is not None:
            raise InputError(f"{name} is not an option of the vlae encoder, whose word vectors stay as they are.")
    for name, is_set in (
        ("keep_case", options.get("keep_case")),
        ("drop", dropped(options.get("drop"))),
        ("normalize", options.get("normalize") == "nfkc"),
    ):
        if is_set and options.get("tokenizer") is not None:
            raise InputError(f"{name} is for a tokenizer that is learned; one that you give has its own rules.")
    char_ngrams(options.get("char_ngrams"))
    if class_names(options.get("classes")) and options.get("teacher") is None:
        raise InputError(
            "--classes (classes=) names what a teacher is to tell apart, so it needs --teacher (teacher=)."
        )
    if options.get("pair_features") is not None:
        pair_features(options["pair_features"])
    for name, value in options.items():
        if value is not None and name in _RULES and not _RULES[name][1](value):
            raise InputError(f"{name} must be {_RULES[name][0]}, not {value!r}.")
    if (size := options.get("code_size") or 0) > (clusters := options.get("clusters") or size):
        raise InputError(f"code_size (m) is {size}, but it cannot be above clusters (k), which is {clusters}.")


def plain(value: Any) -> Any:
    """Python's own numbers, lists and strings, in place of what a weights-only checkpoint would refuse."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple | range) else value


def dropped(choice: str | Iterable[str] | None) -> list[str]:
    """What a list, or names joined by commas, have the tokenizer leave out."""
    names = choice.split(",") if isinstance(choice, str) else choice if isinstance(choice, Iterable) else [choice]
    kinds = [name for name in names if name not in (None, "none")]
    if not all(name in DROPPABLE for name in kinds):
        raise InputError(f"drop must be none, or some of {', '.join(DROPPABLE)}, not {choice!r}.")
    return list(map(str, kinds))


def char_ngrams(choice: Any) -> list[int] | str | None:
    """The shortest and longest runs of letters, from two numbers or "2,5". "none" and None stay as they are."""
    if choice is None or (isinstance(choice, str) and choice.lower() == "none"):
        return choice and "none"
    sizes = choice.split(",") if isinstance(choice, str) else plain(choice)
    if isinstance(sizes, list):
        sizes = [
            int(size) if isinstance(size, str) and re.fullmatch(" *[0-9]{1,2} *", size) else size for size in sizes
        ]
    if not _list("", _whole(1, _LONGEST_RUN), lambda its: len(its) == 2 and its[0] <= its[1])[1](sizes):
        raise InputError(
            f"char_ngrams must be none, or two lengths from 1 to {_LONGEST_RUN} as in 2,5, not {choice!r}."
        )
    return list(map(int, sizes))


def class_names(choice: str | Iterable[Any] | None) -> list[Any] | None:
    """Those of a list, or of names joined by commas."""
    if choice is None:
        return None
    names = [name.strip() for name in choice.split(",")] if isinstance(choice, str) else plain(choice)
    is_list = isinstance(names, list) and all(isinstance(name, str | int) and name != "" for name in names)
    if not is_list or not 2 <= len(names) == len(set(map(str, names))) <= limits.CLASSES:
        raise InputError(f"classes must name two or more classes, each once, as in spam,ham, not {choice!r}.")
    return list(names) if len(set(map(type, names))) == 1 else list(map(str, names))


def pair_features(choice: str | Iterable[str]) -> list[str]:
    """The features that a set's name, a list, or names joined by commas stand for."""
    names = _PAIR_FEATURE_SETS.get(choice, choice).split(",") if isinstance(choice, str) else choice
    names = list(names) if isinstance(names, Iterable) else []
    if not names or not all(name in PAIR_FEATURES and names.count(name) == 1 for name in names):
        expected = f"{' or '.join(_PAIR_FEATURE_SETS)}, or some of {', '.join(PAIR_FEATURES)}"
        raise InputError(f"A pair's features must be {expected}, not {choice!r}.")
    return [str(name) for name in names]
