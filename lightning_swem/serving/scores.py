"""Metrics in NumPy: for `evaluate`, importing a library of them would take ten times as long as the job."""

import numpy as np

from lightning_swem.base.errors import InputError


def regression_scores(predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """All three arrays are (rows,). Where either side never varies, R² and the correlation are 0."""

    def mean(values: np.ndarray) -> float:
        return float(values @ weights / weights.sum())

    predictions, targets = predictions.astype(float), targets.astype(float)
    errors, ours, theirs = predictions - targets, predictions - mean(predictions), targets - mean(targets)
    return {
        "rmse": mean(errors**2) ** 0.5,
        "mae": mean(np.abs(errors)),
        "r2": 1 - mean(errors**2) / mean(theirs**2) if np.ptp(targets) else 0.0,
        "pearson": mean(ours * theirs) / (mean(ours**2) * mean(theirs**2)) ** 0.5
        if np.ptp(targets) and np.ptp(ours)
        else 0.0,
    }


def log_odds(logits: np.ndarray, positive: int) -> np.ndarray:
    """(rows,), in the order of that class's probability, which would round to 0 or 1 and tie."""
    return logits[:, positive] - np.logaddexp.reduce(np.delete(logits, positive, axis=1), axis=1)


def ranking_scores(scores: np.ndarray, relevant: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """MAP and MRR over the groups that have a relevant row. All three arrays are (rows,).

    Among tied rows the relevant ones come last. torchmetrics leaves ties in the file's order, which in WikiQA gives
    the answer away, and takes a row with a negative score for irrelevant.
    """
    order = np.lexsort((relevant, -scores, groups))
    groups, hits = groups[order], np.flatnonzero(relevant[order])
    if not len(hits):
        raise InputError("No group has a row with the positive label, so there is nothing to rank.")
    ranks = hits - np.searchsorted(groups, groups[hits]) + 1
    _, firsts, counts = np.unique(groups[hits], return_index=True, return_counts=True)
    precisions = (np.arange(len(hits)) - np.repeat(firsts, counts) + 1) / ranks
    return {
        "map": float(np.mean(np.add.reduceat(precisions, firsts) / counts)),
        "mrr": float(np.mean(1 / ranks[firsts])),
    }
