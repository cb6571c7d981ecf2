"""Works with the output of a model of very many labels, where only each row's best few have a probability.

*Shortlists* are (rows, listed, 2) float32: each listed label's logit, in falling order, and its index.
"""

import numpy as np

from lightning_swem.modeling.model_config import UNLISTED_ODDS
from lightning_swem.tasks import Task
from lightning_swem.tasks.metrics import ScoredRows


def to_shortlists(labels: np.ndarray, sums: np.ndarray, scale: float, bias: float) -> np.ndarray:
    """Apply `SparseNgramChannel.shortlisted` and a calibration to the result of `shortlist_sums`.

    The last label is the first that is off the list, so it has the logit of all others.
    """
    leads = sums - sums[:, -1:]
    logits = (leads + np.log(leads + UNLISTED_ODDS)) * scale + bias
    return np.concatenate([logits[..., None], labels[..., None]], 2, dtype=np.float32)


def scored_rows(
    task: Task, shortlists: np.ndarray, true: np.ndarray, weights: np.ndarray, units: np.ndarray
) -> ScoredRows:
    """Return rows in which each one's `true` class indices (rows, any), padded with -1, follow its listed labels."""
    logits, listed = np.moveaxis(shortlists, 2, 0)
    matches = listed[:, :, None] == true[:, None]
    marks = np.hstack([matches.any(2), (true >= 0) & ~matches.any(1)])
    logits = np.hstack([logits, logits[:, -1:].repeat(true.shape[1], 1)])
    targets = marks.argmax(1) if task.is_exclusive else marks.astype(np.float32)
    return ScoredRows(logits, targets, weights, units, np.hstack([listed, true]).astype(np.int64))


def to_dense(shortlists: np.ndarray, labels: int) -> np.ndarray:
    """Return the logits (rows, labels)."""
    logits = shortlists[:, -1:, 0].repeat(labels, 1)
    np.put_along_axis(logits, shortlists[..., 1].astype(int), shortlists[..., 0], 1)
    return logits
