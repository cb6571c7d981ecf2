"""Metrics in NumPy, for `evaluate`, where importing torchmetrics would take ten times as long as the job."""

from collections import Counter

import numpy as np

from lightning_swem.errors import InputError


def classification_scores(pairs: Counter[tuple[str, str]], positive: str | None = None) -> dict[str, float]:
    """From the count of each (true, predicted) pair. Macro-F1 is over the classes that occur on either side."""
    correct: Counter[str] = Counter()
    mentions: Counter[str] = Counter()
    for (truth, prediction), count in pairs.items():
        mentions[truth] += count
        mentions[prediction] += count
        correct[truth] += count * (truth == prediction)
    f1 = {label: 2 * correct[label] / count for label, count in mentions.items()}
    scores = {"accuracy": correct.total() / pairs.total(), "macro_f1": sum(f1.values()) / len(f1)}
    return scores if positive is None else scores | {"f1": f1.get(positive, 0.0)}


def log_odds(logits: np.ndarray, positive: int) -> np.ndarray:
    """(rows,), in the order of that class's probability, which would round to 0 or 1 and tie."""
    return logits[:, positive] - np.logaddexp.reduce(np.delete(logits, positive, axis=1), axis=1)


def ranking_scores(scores: np.ndarray, relevant: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """MAP and MRR over the groups that have a relevant row. All three arrays are (rows,).

    Among tied rows the relevant ones come last. Training uses this too, because torchmetrics leaves ties in the
    file's order, which in WikiQA gives the answer away, and takes a row with a negative score for irrelevant.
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
