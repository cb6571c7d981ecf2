"""Active learning: chooses rows to label that a model is uncertain about, and that are unlike each other.

The most uncertain rows are clustered, and the one nearest to each centre is taken, as in Zhdanov's "Diverse mini-batch
Active Learning" (2019). On validation rows, that did better than uncertainty alone.
"""

import warnings
from typing import NamedTuple

import numpy as np

from lightning_swem.core.notices import without_notices
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks import Task

_ROWS_PER_CLUSTER = 10
_MAX_CLUSTERED_ROWS = 20_000
_MAX_CLUSTERED_SHARE = 0.5  # of all rows
_KMEANS_ITERATIONS = 20


class Candidate(NamedTuple):
    uncertainty: float
    row: int
    sides: tuple[str, ...]  # its text, and any pair
    id: object
    prediction: dict[str, object]  # the "label" and "score" that `predict` prints


class Shortlist:
    """Keeps the most uncertain rows of a stream of any size, and chooses `count` of them."""

    def __init__(self, predictor: Predictor, count: int) -> None:
        self.rows = 0  # seen so far
        self._predictor = predictor
        self._count = count
        self._capacity = max(count, min(_ROWS_PER_CLUSTER * count, _MAX_CLUSTERED_ROWS))
        self._candidates: dict[tuple, Candidate] = {}  # by their normalised texts, so that a repeat is skipped
        self._threshold = -1.0  # the uncertainty that a new row must exceed

    def add(self, texts: list[str], pairs: list[str] | None, ids: list | None) -> None:
        predictor = self._predictor
        task = predictor.artifact.config.task
        logits = predictor.logits(texts, pairs)
        uncertainties = _uncertainty(task, logits)
        indices = np.flatnonzero(uncertainties > self._threshold).tolist()
        predictions = task.records(logits[indices], predictor.decisions, None)
        for index, prediction in zip(indices, predictions, strict=True):
            sides = (texts[index], pairs[index]) if pairs else (texts[index],)
            key = tuple(" ".join(side.casefold().split()) for side in sides)
            if any(key):
                candidate = Candidate(uncertainties[index], self.rows + index, sides, ids and ids[index], prediction)
                self._candidates.setdefault(key, candidate)
        self.rows += len(texts)
        if len(self._candidates) > self._capacity:
            self._keep(self._capacity)
            self._threshold = min(candidate.uncertainty for candidate in self._candidates.values())

    def _keep(self, count: int) -> None:
        """Keep so many candidates, sorted with the most uncertain first."""
        self._candidates = dict(sorted(self._candidates.items(), key=lambda item: -item[1].uncertainty)[:count])

    def choose(self, seed: int) -> list[Candidate]:
        """Return `count` rows, the most uncertain first; fewer only if there are no more distinct texts."""
        self._keep(max(self._count, round(_MAX_CLUSTERED_SHARE * self.rows)))
        candidates = list(self._candidates.values())
        if len(candidates) <= self._count:
            return candidates
        sides = zip(*(candidate.sides for candidate in candidates), strict=True)
        with without_notices():  # a pair model would warn against using its vectors for search
            vectors = np.hstack(list(map(self._predictor.encode, sides)))
        weights = np.array([candidate.uncertainty for candidate in candidates])
        central = _central_rows(vectors, weights, self._count, seed)
        # Equal vectors leave some clusters empty, and the most uncertain rows fill their places.
        others = np.setdiff1d(np.arange(len(candidates)), central)[: self._count - len(central)]
        return [candidates[index] for index in np.union1d(central, others)]


def _uncertainty(task: Task, logits: np.ndarray) -> np.ndarray:
    """Return (rows,) from 0 to 1, where 1 is a tie: between the top two classes, or for and against some label."""
    probabilities = task.probabilities(logits.astype(float))
    if not task.is_exclusive:
        return 2 * np.minimum(probabilities, 1 - probabilities).max(1)
    second, first = np.partition(probabilities, -2)[:, -2:].T
    return 1 - (first - second)


def _central_rows(vectors: np.ndarray, weights: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Cluster the `vectors` (rows, width) into at most `count` clusters, and return the row nearest to each centre."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    directions = normalize(vectors - vectors.mean(0))
    kmeans = KMeans(count, init="random", n_init=1, max_iter=_KMEANS_ITERATIONS, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore"):  # there may be fewer distinct vectors than clusters
        # k-means cannot start from a row whose weight is 0.
        clusters = kmeans.fit_predict(directions, sample_weight=weights + 1e-9)
    distances = np.linalg.norm(directions - kmeans.cluster_centers_[clusters], axis=1)
    nearest_first = distances.argsort(kind="stable")
    _, firsts = np.unique(clusters[nearest_first], return_index=True)
    return nearest_first[firsts]
