"""Notices that a rate has risen, by Page's CUSUM (1954)."""

import math

import numpy as np

_MAX_RATE = 0.999


class Monitor:
    """Compares a rate with its usual level: an upper bound from the rows so far, or the `limit` if that is lower.

    Args:
        odds_ratio: The rise that it is quickest to notice.
        alarm: The log-likelihood ratio that it takes. A steady rate needs over exp(alarm) rows on average to reach it.
    """

    def __init__(self, limit: float, odds_ratio: float = 1.3, alarm: float = 9) -> None:
        self.rows = 0
        self.events = 0
        self._limit = min(limit, _MAX_RATE)
        self._odds_ratio = odds_ratio
        self._alarm = alarm
        self._evidence = 0.0

    def has_risen(self, is_event: np.ndarray) -> bool:
        """Take more rows (rows,) bool."""
        events = int(is_event.sum())
        usual = min(self._limit, (self.events + 2 * math.sqrt(self.events + 1) + 2) / (self.rows + 1))
        gain = events * math.log(self._odds_ratio) - len(is_event) * math.log1p(usual * (self._odds_ratio - 1))
        self._evidence = max(0, self._evidence + gain)
        self.rows += len(is_event)
        self.events += events
        return self._evidence > self._alarm
