"""`Cascade`, which answers with a model where that is sure, and with its teacher elsewhere."""

import math
import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from lightning_swem.core.call_log import append_to_log
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.notices import LOGGER
from lightning_swem.core.options import check_options
from lightning_swem.inference.cascade_monitor import Monitor
from lightning_swem.inference.inputs import as_records
from lightning_swem.inference.predictor import Predictor
from lightning_swem.tasks.answers import AnswerReader, Ask, ask_once
from lightning_swem.tasks.labels import every_label
from lightning_swem.tasks.promises import promised_agreements

_BATCH_ROWS = 500  # so that an alarm takes effect within a long list
_SAMPLE_ERRORS = 15  # a sample that sets a threshold is large enough to allow about so many
_COUNTS = ("rows", "own", "passed", "audited", "failed", "alarms")
_SIGNS = (
    "the model is unsure of more rows",
    "the teacher corrects more of the rows that it gets",
    "the teacher gives labels that the model lacks",
    "the audit finds more disagreement",
)


class _Period:
    """The time for which one threshold holds. Under an infinite one, every row is sampled.

    Args:
        limits: For each of the `_SIGNS`, the highest share of rows that is as expected.
    """

    def __init__(self, threshold: float = math.inf, limits: Iterable[float] = (1, 1, 1, 1)) -> None:
        self.threshold = threshold
        *of_all_rows, of_sample = limits
        # The audit has few rows to go by, so it waits for a larger rise, and less evidence.
        self.monitors = [*map(Monitor, of_all_rows), Monitor(of_sample, odds_ratio=2, alarm=5)]
        self.sample: list[np.ndarray] = []  # the rows that were drawn at random, as `observe` takes them

    def observe(self, rows: np.ndarray, is_sampled: np.ndarray) -> list[str]:
        """Return the signs of change. `rows` (rows, 3) has the confidence, and whether it was wrong, and unknown."""
        confidence, is_wrong, is_unknown = rows.T
        is_passed = confidence < self.threshold
        events = is_passed, is_passed * is_wrong, is_passed * is_unknown, (~is_passed * is_wrong)[is_sampled]
        return list(compress(_SIGNS, map(Monitor.has_risen, self.monitors, events)))


class Cascade:
    """Saves most of a teacher's calls, while a stated share of its answers equal the teacher's. Threads may share it.

    Args:
        teacher: A function from a list of items to a label, a list of labels or a mapping of probabilities for each.
        agreement: The share of all answers that are the teacher's too, with 90% confidence.
        log: A .jsonl file to add the teacher's answers to, which `train` reads.
        audit: The share of rows that go to the teacher at random.
        fallback: Whether the model answers the rows that the teacher fails on. Otherwise the teacher's exception is
            raised, and a row to which it gives no label gets None.
        seed: Seeds the audit.
    """

    def __init__(
        self,
        predictor: Predictor,
        teacher: Ask,
        agreement: float = 0.98,
        log: str | os.PathLike[str] | None = None,
        *,
        audit: float = 0.02,
        fallback: bool = False,
        seed: int | None = None,
    ) -> None:
        check_options({"agreement": agreement, "audit": audit})
        config = predictor.artifact.config
        if not (config.task.has_classes and predictor.labels and callable(teacher)) or predictor.takes_pairs:
            raise InputError(
                "A Cascade needs a model that gives classes to single texts, and a function as its teacher."
            )
        self._predictor = predictor
        self._task: Any = config.task
        self._teacher = teacher
        self._agreement = agreement
        self._audit = audit
        self._fallback = fallback
        self._log = Path(log).absolute() if log else None
        if self._log:
            append_to_log(self._log, [])  # so that a wrong path fails before anything is paid for
        self._reader = AnswerReader(self._task, predictor.labels, is_open=True)
        self._labels = set(predictor.labels)
        self._sample_rows = math.ceil(_SAMPLE_ERRORS / (1 - agreement))
        self._generator = np.random.default_rng(seed)
        self._counts = Counter(dict.fromkeys(_COUNTS, 0))
        self._lock = threading.Lock()
        self._period = _Period()
        # Thresholds from the user's own labels, which also promise a precision, say nothing of a teacher.
        if self._task.is_exclusive and not (config.precision_thresholds or config.precision_rows):
            saved = {float(level): threshold for level, threshold in (config.agreement_thresholds or {}).items()}
            if enough := [level for level in saved if level >= agreement]:
                alone = max((level for level in saved if not saved[level]), default=0)  # without any call
                self._period = _Period(saved[min(enough)], (1, 1 - alone, 1 - agreement, 1 - agreement))

    def predict(self, items: Iterable[Any]) -> list[Any]:
        """Return each text's or record's label, or under multi-label its list of labels."""
        if isinstance(items, str | bytes | Mapping):
            raise InputError("Expected a list of texts or records; put a single one in a list.")
        _, records = as_records(items)
        rows = records.to_pylist() if hasattr(records, "to_pylist") else list(records)
        batches = (rows[start : start + _BATCH_ROWS] for start in range(0, len(rows), _BATCH_ROWS))
        return [answer for batch in batches for answer in self._predict_batch(batch)]

    def summary(self) -> dict[str, Any]:
        """Return the counts, the share of calls `saved`, the `threshold`, and the `agreement` that the audit shows."""
        with self._lock:
            counts = self._counts
            period = self._period
            audited = period.monitors[-1]
            agreement = 1 - (1 - self._audit) * audited.events / audited.rows if audited.rows else None
            saved = counts["own"] / max(counts["rows"], 1)
            return {**counts, "saved": saved, "threshold": min(period.threshold, 1), "agreement": agreement}

    def _predict_batch(self, items: list[Any]) -> list[Any]:
        decisions = self._predictor.decisions
        logits = self._predictor.logits(items)
        answers = self._task.answers(logits, decisions, None)
        probabilities = self._task.probabilities(logits)
        if self._task.is_exclusive:
            confidence = probabilities.max(1).astype(float)
        else:  # that every label is right
            confidence = np.where(self._task.chosen(probabilities, decisions), probabilities, 1 - probabilities).prod(1)
        with self._lock:
            period = self._period
            is_sampled = self._generator.random(len(items)) < (self._audit if period.threshold < math.inf else 1)
        is_passed = confidence < period.threshold
        asked = np.flatnonzero(is_passed | is_sampled).tolist()

        rows = np.column_stack([confidence, np.zeros((len(items), 2))])
        is_failed = np.zeros(len(items), bool)
        logged = []
        for row, answer in zip(
            asked, self._ask([self._predictor.renderer.for_teacher(items[row]) for row in asked]), strict=True
        ):
            if answer is None:
                is_failed[row] = True
                if is_passed[row] and not self._fallback:
                    answers[row] = None
                continue
            label = answer[0] if self._task.is_exclusive else list(answer[0])
            labels = set(every_label(answer[:1]))
            own_labels = {answers[row]} if self._task.is_exclusive else set(answers[row])
            rows[row, 1:] = labels != own_labels, not labels <= self._labels
            answers[row] = label
            logged.append((self._predictor.renderer.named_fields(items[row]), label, is_sampled[row]))

        with self._lock:
            if self._log and logged:
                append_to_log(self._log, logged)
            passed = int(is_passed.sum())
            self._counts.update(rows=len(items), own=len(items) - len(asked), passed=passed)
            self._counts.update(audited=len(asked) - passed, failed=len(asked) - len(logged))
            if period is self._period:  # or else another thread has changed the threshold meanwhile
                self._watch(rows[~is_failed], is_sampled[~is_failed])
        return answers

    def _ask(self, items: list[Any]) -> list[Any]:
        try:
            return list(map(self._reader.read, ask_once(self._teacher, items))) if items else []
        except Exception as error:
            if not self._fallback:
                raise
            LOGGER.warning(f"The teacher failed ({first_line(error)}), so the model answers without a promise.")
            return [None] * len(items)

    def _watch(self, rows: np.ndarray, is_sampled: np.ndarray) -> None:
        """Start again after a sign of change, and set a new threshold whenever a sample is complete."""
        period = self._period
        period.sample += list(rows[is_sampled])
        signs = period.observe(rows, is_sampled)
        if signs and period.threshold < math.inf:
            self._period = _Period()
            self._counts["alarms"] += 1
            LOGGER.warning(
                f"The traffic has changed: {', and '.join(signs)}. "
                f"The teacher gets the next {self._sample_rows:,} rows, which set a new threshold."
            )
        elif len(period.sample) >= self._sample_rows:
            sample = np.array(period.sample)
            weights = np.ones(len(sample))
            (threshold,) = promised_agreements(sample[:, 0], sample[:, 1] == 0, weights, [self._agreement]).values()
            self._period = _Period(threshold, (1, 1, 1, 1 - self._agreement))
            self._period.observe(sample, weights > 0)  # which shows the monitors what is usual now
