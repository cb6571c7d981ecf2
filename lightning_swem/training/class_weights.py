"""How much each class counts in the loss."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_swem.artifact.folder import Label
from lightning_swem.base.errors import InputError, listing
from lightning_swem.data.labels import ClassIndex
from lightning_swem.data.splits import Split

LOPSIDED = 0.9  # the largest class's share of the rows


def class_weights_for(choice: Any, train: Split | None) -> Any:
    """`choice`, with None settled by the training rows, and None for "none".

    Where one class has nearly all rows, an unweighted model hardly ever gives another, though it ranks them well.
    Fully balanced, it gives the others too often, so these weights stop short of that.
    """
    if choice is not None:
        return None if isinstance(choice, str) and choice == "none" else choice
    if train is None or not train.labels or train.task != "classification" or train.groups or train.weights:
        return None
    counts = Counter(train.labels)
    if len(counts) < 2 or (most := max(counts.values())) <= LOPSIDED * len(train):
        return None
    return {label: (most / count) ** (2 / 3) for label, count in counts.items()}


def rarity_weights(counts: np.ndarray, rows: int) -> np.ndarray:
    """(labels,), for the rows that have each of several labels. Without, the head is slow to learn the rare ones."""
    return np.cbrt((rows - counts + 1) / (counts + 1))


def resolve_class_weights(choice: Any, labels: Sequence[Label], counts: np.ndarray | None) -> np.ndarray:
    """(labels,), from "balanced", a list in the labels' order, a dict, or "spam=2,ham=1". An unnamed label has 1."""
    if isinstance(choice, str) and choice == "balanced":
        if counts is None:
            raise InputError('class_weights="balanced" needs a TextDataModule to count the classes; give a list.')
        return counts[counts > 0].mean() / np.maximum(counts, 1)  # as in scikit-learn
    values = choice
    if isinstance(choice, str):
        choice = {name: weight for name, _, weight in (part.rpartition("=") for part in choice.split(","))}
    if isinstance(choice, Mapping):
        index = ClassIndex(labels)
        by_place = {index[name]: weight for name, weight in choice.items()}
        if index.unseen:
            raise InputError(f"class_weights names {listing(index.unseen)}, but the labels are {listing(labels)}.")
        values = [by_place.get(place, 1) for place in range(len(labels))]
    try:
        weights = np.array(values, float)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.shape != (len(labels),) or not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise InputError(
            f"class_weights must give each of {len(labels):,} labels a number of 0 or more, not {choice!r}."
        )
    return weights
