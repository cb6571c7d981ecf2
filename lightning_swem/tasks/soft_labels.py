"""Labels that are probabilities, as a teacher gives them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lightning_swem.core.labels import Label
from lightning_swem.kernels.dense import likeliest
from lightning_swem.tasks.labels import ClassIndex, every_label

SoftLabel = tuple[tuple[Label, float], ...]  # one row's classes, each with its probability
_MOST_KEPT, _LEAST_KEPT = 16, 0.005  # so that memory and a step's work do not grow with the classes


def soft_labels_of(probabilities: np.ndarray, classes: Sequence[Label]) -> Iterator[SoftLabel]:
    """Each row's likeliest classes, from (rows, classes)."""
    places = likeliest(probabilities, _MOST_KEPT)
    kept = np.take_along_axis(probabilities, places, 1).astype(float).round(4)
    for row, its in zip(places.tolist(), kept.tolist(), strict=True):
        least = min(its[0], _LEAST_KEPT)
        yield tuple((classes[place], chance) for place, chance in zip(row, its, strict=True) if chance >= least)


class SoftTargets:
    """Indexed by rows, it gives a batch's `labels`: (rows, classes) float32. A user's own label has 1."""

    def __init__(self, labels: list[Any], soft_labels: list[SoftLabel | None], classes: Sequence[Label]) -> None:
        from scipy import sparse

        index, cells = ClassIndex(classes), []
        for row, (label, its) in enumerate(zip(labels, soft_labels, strict=True)):
            pairs = ((one, 1.0) for one in every_label([label])) if its is None else its
            cells += [(chance, row, index[one]) for one, chance in pairs]
        values, rows, columns = np.array(cells).reshape(-1, 3).T
        shape = len(labels), len(classes) + len(index.unseen)
        self._table = sparse.csr_array((values, (rows.astype(int), columns.astype(int))), shape, np.float32)
        self._table = self._table[:, : len(classes)]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._table[rows].toarray()
