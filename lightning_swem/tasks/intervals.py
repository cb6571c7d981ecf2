"""The 95% interval of any score, by the delete-a-group jackknife (Kott 2001).

Related rows share a block, and a score is computed again without each block in turn. With a block for each of a few
groups, the interval is that of the score on new groups. It needs no SciPy, which the small install lacks.
"""

import numpy as np

BLOCKS = 128
_UNBOUNDED = {"rmse": (0, np.inf), "mae": (0, np.inf), "r2": (-np.inf, 1), "pearson": (-1, 1), "spearman": (-1, 1)}

Interval = list[float]  # its two ends


def t_quantile(probability: float, degrees_of_freedom: int) -> float:
    """Return a quantile of Student's t above its median, by integrating over the angle arctan(t / √df)."""
    angles = np.linspace(0, np.pi / 2, 4001)
    density = np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees_of_freedom - 1)
    angle = np.interp(2 * probability - 1, density.cumsum() / density.sum(), angles[1:])
    return float(np.sqrt(degrees_of_freedom) * np.tan(angle))


def margin_of_error(replicates: np.ndarray) -> float:
    """Return half an interval's width, from a score (blocks,) without each of two or more blocks."""
    degrees_of_freedom = len(replicates) - 1
    return t_quantile(0.975, degrees_of_freedom) * float(np.sqrt(degrees_of_freedom * replicates.var()))


def score_interval(name: str, score: float, replicates: np.ndarray, rows: int) -> Interval | None:
    """Return the interval, or None if there is one block and the score has no bounds.

    A share gets Wilson's interval at the effective number of rows (Korn and Graubard 1998), which stays within 0 and 1
    and has a width even at 100%.
    """
    if len(replicates) < 2:
        return None if name in _UNBOUNDED else [0.0, 1.0]
    margin = margin_of_error(replicates)
    if name in _UNBOUNDED:
        return np.clip([score - margin, score + margin], *_UNBOUNDED[name]).tolist()
    variance = max(score * (1 - score), 0)
    weight = max(1.96**2 / rows, margin**2 / variance if variance else 0)  # z² over the effective number of rows
    margin = np.sqrt(weight * variance + weight**2 / 4)
    return np.clip((score + weight / 2 + np.array([-margin, margin])) / (1 + weight), 0, 1).tolist()
