"""How much each class counts in the loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.labels import Label
from lightning_swem.tasks.labels import ClassIndex, Targets
from lightning_swem.tasks.task import Task


def loss_weights(task: Task | None, choice: Any, labels: Sequence[Label], targets: Targets | None) -> np.ndarray | None:
    """(labels,): the user's `choice`. The task is None for an embedder."""
    if task is None or not task.has_classes:
        if choice is not None:
            raise InputError("There are no classes to weigh; weigh the rows with --weight (weight=).")
        return None
    counts = None if targets is None else targets.counts()
    return None if choice is None else resolve_class_weights(choice, labels, counts)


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
        if index.unseen and not by_place.keys() >= set(range(len(labels))):  # a fold may lack a class
            raise InputError(f"class_weights names {listing(index.unseen)}, but the labels are {listing(labels)}.")
        values = [by_place.get(place, 1) for place in range(len(labels))]
    try:
        weights = np.array(values, float)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.shape != (len(labels),) or not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        wanted = f"each of {len(labels):,} labels a number of 0 or more"
        raise InputError(f"class_weights must give {wanted}, not {choice!r}.")
    return weights
