"""The paired bootstrap test (Koehn 2004) between the two best systems of a study."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Outcomes = tuple[np.ndarray, np.ndarray]  # one run's true and predicted class indices, each (rows,)

_RESAMPLES = 10_000
_LEVEL = 0.05


def macro_f1(truths: np.ndarray, guesses: np.ndarray) -> float:
    """Over the classes that occur on either side."""
    classes = int(max(truths.max(), guesses.max())) + 1
    mentions = np.bincount(truths, minlength=classes) + np.bincount(guesses, minlength=classes)
    correct = np.bincount(truths[truths == guesses], minlength=classes)
    return float(np.mean(2 * correct[mentions > 0] / mentions[mentions > 0]))


def paired_bootstrap(systems: Mapping[str, Sequence[Outcomes]]) -> dict[str, Any] | None:
    """Test the lead in macro-F1, as a mean over seeds, by drawing the same test rows for both. None for one system."""
    from scipy.stats import bootstrap

    def score(name: str, rows: np.ndarray) -> float:
        return float(np.mean([macro_f1(truths[rows], guesses[rows]) for truths, guesses in systems[name]]))

    every = np.arange(min(len(truths) for runs in systems.values() for truths, _ in runs))
    if len(systems) < 2 or len(every) < 2:
        return None
    first, second, *_ = sorted(systems, key=lambda name: -score(name, every))

    def lead(rows: np.ndarray) -> float:
        return score(first, rows) - score(second, rows)

    options = {"n_resamples": _RESAMPLES, "confidence_level": 1 - _LEVEL, "method": "percentile", "batch": 100}
    result = bootstrap((every,), lead, vectorized=False, rng=np.random.default_rng(0), **options)
    reversals = np.count_nonzero(result.bootstrap_distribution <= 0)
    return {
        "systems": [first, second],
        "lead": lead(every),
        "interval": list(map(float, result.confidence_interval)),
        "p": min(1.0, 2 * (int(reversals) + 1) / (_RESAMPLES + 1)),  # two-sided, since the test rows chose the leader
    }


def is_significant(test: Mapping[str, Any]) -> bool:
    return bool(test["p"] < _LEVEL)


def describe_test(test: Mapping[str, Any] | None) -> str:
    if test is None:
        return "There is no second system to test against."
    (first, second), (low, high) = test["systems"], test["interval"]
    p = "p < 0.001" if test["p"] < 0.001 else f"p = {test['p']:.3f}"
    return (
        f"{first} leads {second} by {100 * test['lead']:.2f} points of macro-F1 (paired bootstrap: 95% interval "
        f"{100 * low:.2f} to {100 * high:.2f}, {p}), which {'is' if is_significant(test) else 'could be'} "
        f"{'significant' if is_significant(test) else 'chance'}."
    )
