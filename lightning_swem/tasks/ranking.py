"""Scores for rows that are ranked within their groups."""

import numpy as np

from lightning_swem.core.errors import InputError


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
