"""The command `suggest`, which chooses rows that a model is uncertain about, and that are unlike each other.

The most uncertain rows are clustered, and the one nearest to each centre is taken, as in Zhdanov's "Diverse mini-batch
Active Learning" (2019). On validation rows, that did better than uncertainty alone.
"""

import warnings
from argparse import Namespace
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lightning_swem.cli import scoring, writing
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice, without_notices
from lightning_swem.data.tables import Cells
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks import Task

_ROWS_PER_CLUSTER = 10
_MAX_CLUSTERED_ROWS = 20_000
_MAX_CLUSTERED_SHARE = 0.5  # of all rows
_KMEANS_ITERATIONS = 20


class _Candidate(NamedTuple):
    uncertainty: float
    sides: list[str]  # its text, and any pair
    cells: Cells  # its row in the output


def suggest_command(parsed: Namespace) -> None:
    predictor = scoring.load_predictor(parsed)
    if not predictor.artifact.config.task.has_classes:
        raise InputError(f"{parsed.model} predicts a number, and so has no probabilities to tell its uncertainty.")
    count = parsed.rows
    with scoring.open_results(parsed, predictor, writing.LIST_SUFFIXES) as file:
        batches = scoring.input_batches(parsed, predictor, prints_at_once=False)
        capacity = max(count, min(_ROWS_PER_CLUSTER * count, _MAX_CLUSTERED_ROWS))
        candidates, rows = _most_uncertain(predictor, batches, capacity)
        del candidates[max(count, round(_MAX_CLUSTERED_SHARE * rows)) :]
        if len(candidates) > count:
            candidates = _most_diverse(predictor, candidates, count, parsed.seed)
        elif len(candidates) < count:
            notice(f"The {rows:,} rows hold only {len(candidates):,} different texts that are not blank.")
        columns = ["row", "text", "text_pair"] if predictor.takes_pairs else ["row", "text"]
        if parsed.id is not None:
            columns.insert(0, "id")
        writing.write_rows(file, parsed.output, [*columns, "label", "score"], [row.cells for row in candidates])


def _most_uncertain(
    predictor: Predictor, batches: Iterable[scoring.Batch], capacity: int
) -> tuple[list[_Candidate], int]:
    """Return so many distinct rows of a stream of any size, the most uncertain first, and the stream's length."""
    task = predictor.artifact.config.task
    candidates: dict[tuple, _Candidate] = {}  # by their normalised texts, so that a repeat is skipped
    threshold = -1.0  # the uncertainty that a new row must exceed
    rows = 0
    for batch in batches:
        logits = predictor.logits(*batch.sides)
        uncertainties = _uncertainty(task, logits)
        indices = np.flatnonzero(uncertainties > threshold).tolist()
        for index, prediction in zip(indices, task.records(logits[indices], predictor.decisions, None), strict=True):
            sides = [side[index] for side in batch.sides]
            key = tuple(" ".join(side.casefold().split()) for side in sides)
            if any(key):
                ids = [batch.ids[index]] if batch.ids else []
                cells = [*ids, rows + index, *sides, *prediction.values()]
                candidates.setdefault(key, _Candidate(uncertainties[index], sides, cells))
        rows += len(logits)
        if len(candidates) > capacity:
            candidates = dict(sorted(candidates.items(), key=lambda item: -item[1].uncertainty)[:capacity])
            threshold = min(candidate.uncertainty for candidate in candidates.values())
    return sorted(candidates.values(), key=lambda candidate: -candidate.uncertainty), rows


def _uncertainty(task: Task, logits: np.ndarray) -> np.ndarray:
    """Return (rows,) from 0 to 1, where 1 is a tie: between the top two classes, or for and against some label."""
    probabilities = task.probabilities(logits.astype(float))
    if not task.is_exclusive:
        return 2 * np.minimum(probabilities, 1 - probabilities).max(1)
    second, first = np.partition(probabilities, -2)[:, -2:].T
    return 1 - (first - second)


def _most_diverse(predictor: Predictor, candidates: list[_Candidate], count: int, seed: int) -> list[_Candidate]:
    """Return the candidate nearest to the centre of each of `count` clusters, in the order that they had."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    weights, sides, _ = zip(*candidates, strict=True)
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
    others = np.setdiff1d(np.arange(len(candidates)), central)[: count - len(central)]
    return [candidates[index] for index in np.union1d(central, others)]
