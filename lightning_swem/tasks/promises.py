"""Chooses the thresholds of `--precision` and of a `Cascade`, each of which keeps its promise with 90% confidence.

The method is fixed-sequence testing, as in "Learn then Test" (Angelopoulos et al. 2021). It starts at the threshold
where the model's own probabilities expect the clearest result, and lowers that for as long as a one-sided
Clopper-Pearson bound holds. To take the lowest of all thresholds that pass would give chance many tries. A
cascade's agreement can only fall with its threshold, so that sequence starts where the teacher gets every row.
"""

import math
from collections.abc import Iterable

import numpy as np

from lightning_swem.modeling.model_config import Calibration
from lightning_swem.tasks.intervals import t_quantile

CONFIDENCE = 0.9
_PRECISIONS = (*(percent / 100 for percent in range(50, 100)), 0.995, 0.999)
_CANDIDATES = 400  # thresholds, each of which answers a few percent more rows than the last
# A cascade aims at this share of the disagreement that it may have. The bound is for endless traffic, and the next few
# thousand rows would exceed it in more than one run of ten.
_HEADROOM = 0.85
_Z = 1.2816  # the normal quantile at that confidence
_Z_WITH_POWER = _Z + 0.84  # for a test that then passes four times in five


def fewest_rows(precision: float) -> int:
    """Return how many rows it takes to promise this precision, if all of them are answered and right."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(min(precision, _PRECISIONS[-1])))


def promised_precisions(
    confidence: np.ndarray, is_right: np.ndarray, weights: np.ndarray, units: np.ndarray, rows: int
) -> Calibration:
    """Return the thresholds, and `precision_rows`.

    Each array has an entry for each decision on these rows. Under a hierarchy, the first two are (decisions, depth):
    an answer goes a level deeper whenever the threshold passes the next confidence, which is -1 past the path's end.
    """
    from scipy.special import betaincinv

    if not len(confidence):
        return Calibration()
    confidence = np.column_stack([confidence])
    is_right = np.column_stack([is_right])
    effective = effective_weights(weights, is_right[:, 0] - confidence[:, 0], units)[:, None]
    is_step = confidence >= 0
    order = np.argsort(-confidence[is_step])
    thresholds = confidence[is_step][order]
    ends = np.flatnonzero(np.diff(thresholds, append=-1))  # no threshold parts tied rows
    ends = np.unique(ends[np.searchsorted(ends, np.geomspace(1, len(order), _CANDIDATES).round() - 1)])
    answered, right, expected = (
        np.diff(effective * part, prepend=0)[is_step][order].cumsum()[ends] for part in (is_step, is_right, confidence)
    )
    right = right.clip(0, answered)  # against rounding
    bounds = betaincinv(right, answered - right + 1, 1 - CONFIDENCE)
    estimates = (right + expected) / (2 * answered)

    promised = {}
    needed = {}
    for precision in _PRECISIONS:
        start = int(np.argmax((expected - precision * answered) / np.sqrt(answered)))
        passes = int(np.cumprod(bounds[start:] >= precision).sum())
        if passes:
            promised[str(precision)] = float(thresholds[ends[start + passes - 1]])
        elif estimates[start] > precision:
            answers = _Z_WITH_POWER**2 * precision * (1 - precision) / (estimates[start] - precision) ** 2
            factor = max(1.5, answers / answered[start])
            needed[str(precision)] = int(float(f"{factor * rows:.2g}"))
    return Calibration(precision_thresholds=promised or None, precision_rows=needed or None)


def promised_agreements(
    confidence: np.ndarray, is_right: np.ndarray, weights: np.ndarray, levels: Iterable[float] = _PRECISIONS
) -> dict[str, float]:
    """Return, by agreement, the lowest confidence from which the model may answer in its teacher's place.

    The arrays are (rows,), and a weight of 1 is an independent row. It needs no SciPy, since a `Cascade` calls it too.
    """
    wrong = np.flatnonzero(~is_right)
    wrong = wrong[np.argsort(-confidence[wrong])]
    errors = weights[wrong].cumsum()
    thresholds = np.append(np.nextafter(confidence[wrong].astype(float), 2), 0)  # each just excludes an error
    allowed = {level: _allowed_errors(int(weights.sum()), 1 - _HEADROOM * (1 - level)) for level in levels}
    return {
        str(level): float(thresholds[np.searchsorted(errors, count, "right")])
        for level, count in allowed.items()
        if count >= 0
    }


def _allowed_errors(rows: int, level: float) -> int:
    """Return the most errors under which the Clopper-Pearson bound reaches this level, or -1, by its binomial tail."""
    errors = np.arange(int(rows * (1 - level)))
    ratios = (rows - errors) / (errors + 1) * (1 - level) / level  # of each count's probability to the last one's
    probabilities = np.exp(np.append(rows * math.log(level), np.log(ratios)).cumsum())
    return int((probabilities.cumsum() <= 1 - CONFIDENCE).sum()) - 1


def effective_weights(weights: np.ndarray, residuals: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return how many independent rows each row is worth, given unequal weights and related rows."""
    residuals = weights * residuals
    unit_residuals = np.bincount(np.unique(units, return_inverse=True)[1], residuals)
    design_effect = max(1, (unit_residuals @ unit_residuals + 1e-12) / (residuals @ residuals + 1e-12))
    few_units_effect = (t_quantile(CONFIDENCE, max(len(unit_residuals) - 1, 1)) / _Z) ** 2
    return weights * (weights.sum() / (weights @ weights) / design_effect / few_units_effect)
