"""Chooses the rows that are most worth a label, for `suggest` and for a teacher's budget.

The most uncertain rows are clustered, and the one nearest to each centre is taken, as in Zhdanov's "Diverse mini-batch
Active Learning" (2019). On validation rows, that did better than uncertainty alone.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lightning_swem.core.notices import without_notices
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks import Task

_ROWS_PER_CLUSTER = 10
_MAX_CLUSTERED_ROWS = 20_000
_MAX_CLUSTERED_SHARE = 0.5  # of all rows
_KMEANS_ITERATIONS = 20


def count_candidates(count: int, rows: int = 1 << 62) -> int:
    """Return how many of the most uncertain of these rows to cluster, so as to choose `count`."""
    return max(count, min(_ROWS_PER_CLUSTER * count, _MAX_CLUSTERED_ROWS, round(_MAX_CLUSTERED_SHARE * rows)))


def uncertainty(task: Task, logits: np.ndarray) -> np.ndarray:
    """Return (rows,) from 0 to 1, where 1 is a tie: between the top two classes, or for and against some label."""
    probabilities = task.probabilities(logits.astype(float))
    if not task.is_exclusive:
        return 2 * np.minimum(probabilities, 1 - probabilities).max(1)
    second, first = np.partition(probabilities, -2)[:, -2:].T
    return 1 - (first - second)


def most_diverse(
    predictor: Predictor, sides: Sequence[Sequence[str]], weights: ArrayLike, count: int, seed: int
) -> np.ndarray:
    """Return the sorted indices of the rows that are nearest to the centres of `count` clusters."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    with without_notices():  # a pair model would warn against using its vectors for search
        vectors = np.hstack(list(map(predictor.encode, zip(*sides, strict=True))))
    directions = normalize(vectors - vectors.mean(0))
    kmeans = KMeans(count, init="random", n_init=1, max_iter=_KMEANS_ITERATIONS, random_state=seed % 2**32)
    with warnings.catch_warnings(action="ignore"):  # there may be fewer distinct vectors than clusters
        # k-means cannot start from a row whose weight is 0.
        clusters = kmeans.fit_predict(directions, sample_weight=np.add(weights, 1e-9))
    nearest_first = np.linalg.norm(directions - kmeans.cluster_centers_[clusters], axis=1).argsort(kind="stable")
    _, firsts = np.unique(clusters[nearest_first], return_index=True)
    central = nearest_first[firsts]
    # Equal vectors leave some clusters empty, and the most uncertain rows fill their places.
    others = np.setdiff1d(np.arange(len(sides)), central)[: count - len(central)]
    return np.union1d(central, others)
