"""Compares two models on the same rows. Every difference is the model's score less the baseline's."""

import numpy as np

from lightning_swem.data.tables import Record
from lightning_swem.tasks.intervals import margin_of_error
from lightning_swem.tasks.metrics import MetricState


def summarise(metrics: MetricState) -> Record:
    totals = metrics.compute()
    return {"rows": totals.rows, **totals.scores, "intervals": totals.intervals}


def compare(metrics: MetricState, baseline: MetricState) -> Record:
    """Return the "baseline"'s scores, and the "difference" in those that both models have, with paired intervals.

    The jackknife sees only the rows on which the models differ, so with none it would claim certainty. A share's margin
    therefore gets Wilson's term z² / rows, as `score_interval`'s does at 100%.
    """
    before = summarise(baseline)
    replicates = metrics.replicates()
    least_margin, limit = (1.96**2 / before["rows"], 1) if len(metrics.class_counts) else (0, np.inf)
    differences = {name: score - before[name] for name, score in metrics.scores().items() if name in before}
    intervals = {}
    for name, others in baseline.replicates().items():
        if name in differences and len(others) > 1:
            margin = np.hypot(margin_of_error(replicates[name] - others), least_margin)
            intervals[name] = np.add(differences[name], [-margin, margin]).clip(-limit, limit).tolist()
    return {"baseline": before, "difference": {**differences, "intervals": intervals}}
