"""Choosing rows to label: those that a model is unsure of, and that are unlike each other.

The least sure rows are clustered, and the one in the middle of each cluster is taken, as in Zhdanov's "Diverse
mini-batch Active Learning" (2019). On validation rows that did better than taking the least sure ones alone.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np

from lightning_swem.core.notices import without_notices
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks import Task

_ROWS_IN_A_CLUSTER, _MOST_CLUSTERED, _LARGEST_SHARE = 10, 20_000, 0.5  # the last is of the pile
_ITERATIONS = 20


class Candidate(NamedTuple):
    row: int
    sides: tuple[str, ...]  # its text, and any pair
    id: Any
    doubt: float


class Shortlist:
    """Keeps the least sure rows of a pile of any size, from which `count` are to be chosen."""

    def __init__(self, predictor: Predictor, count: int) -> None:
        self.rows = 0  # those seen so far
        self._predictor, self._count = predictor, count
        self._size = max(count, min(_ROWS_IN_A_CLUSTER * count, _MOST_CLUSTERED))
        self._kept: dict[tuple[str, ...], Candidate] = {}  # by their texts, so that a repeat is passed over
        self._least_doubt = -1.0

    def add(self, texts: list[str], pairs: list[str] | None, ids: list[Any] | None) -> None:
        doubts = _doubts(self._predictor.artifact.config.task, self._predictor.logits(texts, pairs))
        for index in np.flatnonzero(doubts > self._least_doubt).tolist():
            sides = (texts[index], pairs[index]) if pairs else (texts[index],)
            if any(key := tuple(" ".join(side.casefold().split()) for side in sides)):
                candidate = Candidate(self.rows + index, sides, ids[index] if ids else None, float(doubts[index]))
                self._kept.setdefault(key, candidate)
        self.rows += len(texts)
        if len(self._kept) > self._size:
            self._kept = dict(sorted(self._kept.items(), key=lambda item: -item[1].doubt)[: self._size])
            self._least_doubt = min(its.doubt for its in self._kept.values())

    def chosen(self, seed: int) -> list[Candidate]:
        """The least sure first. There are fewer only if the pile has no more different texts."""
        candidates = sorted(self._kept.values(), key=lambda its: -its.doubt)
        candidates = candidates[: max(self._count, round(_LARGEST_SHARE * self.rows))]
        if len(candidates) <= self._count:
            return candidates
        sides = zip(*(its.sides for its in candidates), strict=True)
        with without_notices():  # a pair model's would warn of using them for search
            vectors = np.hstack([self._predictor.encode(texts) for texts in sides])
        middles = _middles(vectors, np.array([its.doubt for its in candidates]), self._count, seed)
        # Equal vectors leave some clusters empty, and the least sure rows stand in for those.
        others = np.setdiff1d(np.arange(len(candidates)), middles)[: self._count - len(middles)]
        return [candidates[index] for index in np.union1d(middles, others).tolist()]


def _doubts(task: Task, logits: np.ndarray) -> np.ndarray:
    """(rows,), from 0 to 1, where 1 is a tie: of the two likeliest classes, or of having some label and lacking it."""
    probabilities = task.probabilities(logits.astype(float))
    if not task.is_exclusive:
        return 2 * np.minimum(probabilities, 1 - probabilities).max(1)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return 1 - (first - second)


def _middles(vectors: np.ndarray, weights: np.ndarray, count: int, seed: int) -> np.ndarray:
    """For each of up to `count` clusters of the `vectors` (rows, width), the row that is nearest to its centre."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    directions = normalize(vectors - vectors.mean(0))
    means = KMeans(count, init="random", n_init=1, max_iter=_ITERATIONS, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct vectors than clusters
        clusters = means.fit_predict(
            directions, sample_weight=weights + 1e-9
        )  # it cannot start at a row without weight
    nearest_first = np.argsort(np.linalg.norm(directions - means.cluster_centers_[clusters], axis=1), kind="stable")
    return nearest_first[np.unique(clusters[nearest_first], return_index=True)[1]]
