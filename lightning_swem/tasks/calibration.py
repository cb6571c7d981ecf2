"""What the tasks' calibrations share: the validation rows that they are fitted on, and thresholds for a precision."""

import numpy as np

from lightning_swem.tasks.metrics import ScoredRows

FEWEST_ROWS, SCALES = 20, (0.02, 20.0)
_NUMBERS_KEPT, _FEWEST_ROWS_KEPT = 1 << 22, 500
_PRECISIONS = (*(percent / 100 for percent in range(50, 100)), 0.995, 0.999)


class Sample:
    """A pass's rows, thinned evenly if there are too many to keep."""

    def __init__(self) -> None:
        self._parts: list[ScoredRows] = []
        self._seen, self._stride = 0, 1

    def add(self, rows: ScoredRows) -> None:
        kept = slice(-self._seen % self._stride, None, self._stride)
        self._parts.append(ScoredRows(*(column[kept].copy() for column in rows)))
        self._seen += len(rows.logits)
        if self._seen // self._stride > max(_FEWEST_ROWS_KEPT, _NUMBERS_KEPT // rows.logits.shape[1]):
            self._parts, self._stride = [ScoredRows(*(column[::2] for column in self.rows([self])))], 2 * self._stride

    @staticmethod
    def rows(samples: list["Sample"]) -> ScoredRows:
        return ScoredRows(*map(np.concatenate, zip(*(part for its in samples for part in its._parts), strict=True)))


def precision_curve(confidence: np.ndarray, is_right: np.ndarray, weights: np.ndarray) -> dict[str, float] | None:
    """For each precision that is reached, the lowest threshold. One imagined error makes few rows modest."""
    order = np.argsort(-confidence)
    confidence, weights = confidence[order], weights[order]
    precision = np.cumsum(weights * is_right[order]) / (np.cumsum(weights) + 1)
    precision[:-1][confidence[:-1] == confidence[1:]] = 0  # no threshold parts tied rows
    reached = {level: np.flatnonzero(precision >= level) for level in _PRECISIONS}
    return {str(level): float(confidence[rows[-1]]) for level, rows in reached.items() if len(rows)} or None
