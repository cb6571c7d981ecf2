"""One class for each row."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.kernels.dense import damp
from lightning_swem.modeling.model_config import Calibration, ModelConfig
from lightning_swem.tasks.calibration import MIN_CALIBRATION_ROWS, SCALE_BOUNDS, Decisions
from lightning_swem.tasks.classes import ClassTask, Judgement, Verdicts
from lightning_swem.tasks.labels import Answer, Cell, SoftLabel, Targets
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.tasks.promises import effective_weights, promised_agreements, promised_precisions
from lightning_swem.tasks.task import UnfitLabelError
from lightning_swem.tasks.taxonomy import Taxonomy

if TYPE_CHECKING:
    from torch import Tensor

_MIN_ROWS_FOR_DAMPING = 500
_USUAL_SCALE = 3  # a larger one is penalised: a few dozen rows could otherwise send it to its bound
_TIE_BREAK = 0.001
_SUM_TOLERANCE = 0.02  # for probabilities in half precision


class Classification(ClassTask):
    name = "classification"
    problem_type = None
    activation = "Softmax"
    is_exclusive = True
    metric = "accuracy"
    agreement = "accuracy"

    def parse(self, value: Cell, separator: str | None) -> Cell:
        if isinstance(value, tuple) and len(value) > 1:
            raise UnfitLabelError(value, "one label", "for several, train with --task multi-label")
        return next(iter(value), None) if isinstance(value, tuple) else value

    def parse_column(self, values: list[Cell], distinct: Sequence[Cell], separator: str | None) -> list[Cell]:
        if any(isinstance(value, tuple) for value in distinct):
            return super().parse_column(values, distinct, separator)
        if set(map(type, values)) - {type(None)} == {int, float}:  # JSON writers differ on 1 and 1.0
            return [float(value) if isinstance(value, int) else value for value in values]
        return values

    def from_soft_label(self, soft_label: SoftLabel) -> tuple[Cell, SoftLabel]:
        """The probabilities are normalised, since a language model often gives only its top few."""
        total = sum(probability for _, probability in soft_label)
        if not total:
            return None, soft_label
        best, _ = max(soft_label, key=itemgetter(1))
        return best, tuple((label, probability / total) for label, probability in soft_label)

    def strata(self, labels: Sequence[Cell]) -> Sequence[Cell]:
        return labels

    def tie_breaks(self, targets: Targets) -> list[float]:
        counts = targets.counts() + 1
        return (_TIE_BREAK * np.log(counts / counts.max())).round(6).tolist()

    def checked_batch(self, labels: "Tensor | None", classes: int, unseen: int) -> "Tensor":
        if labels is not None and labels.is_floating_point() and labels.shape[1:] == (classes,):
            if not ((labels >= 0).all() and ((labels.sum(1) - 1).abs() < _SUM_TOLERANCE).all()):
                raise InputError("The batch's labels are probabilities, so each row of them must add up to 1.")
            return labels.float()
        if labels is None or labels.dim() != 1 or labels.is_floating_point():
            raise InputError("The batch needs labels: an integer tensor with one class index for each text.")
        if len(labels) and not 0 <= labels.min() <= labels.max() < classes + unseen:
            found = labels.unique().tolist()
            raise InputError(f"The labels must be class indices from 0 to {classes - 1}, not {found}.")
        return labels.long()

    def calibrate(self, config: ModelConfig, rows: ScoredRows) -> tuple[Calibration, np.ndarray]:
        _, targets, weights, units, _ = rows
        logits = rows.logits.astype(float)
        known = targets < logits.shape[1]
        scale, damping = _scale_and_damping(logits[known], targets[known], weights[known], not config.shortlist)
        logits = (scale * logits).astype(np.float32)
        fitted = Calibration(logit_scale=scale, logit_damping=damping)
        damped = damp(logits, damping) if damping else logits
        probabilities = self.probabilities(damped)
        confidence = probabilities.max(1)
        is_right = damped.argmax(1) == targets
        agreements = promised_agreements(confidence, is_right, effective_weights(weights, is_right - confidence, units))
        if config.hierarchy:
            taxonomy = Taxonomy(config.label_names, config.hierarchy)
            confidence, is_right = taxonomy.verdicts(probabilities, targets)
        promises = promised_precisions(confidence, is_right, weights, units, len(units))
        return replace(
            fitted,
            precision_thresholds=promises.precision_thresholds,
            precision_rows=promises.precision_rows,
            agreement_thresholds=agreements or None,
        ), damped

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True, dtype=float).astype(odds.dtype)  # as `divide_by_sum` rounds

    def listed_probabilities(self, logits: np.ndarray, decisions: Decisions) -> np.ndarray:
        """Each label that is off a shortlist is as likely as the last on it."""
        probabilities = self.probabilities(logits)
        unlisted = len(decisions.labels) - logits.shape[1]
        return probabilities / (1 + unlisted * probabilities[:, -1:]) if unlisted else probabilities

    def answers(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[Answer]:
        if threshold is not None and decisions.taxonomy:
            paths = decisions.taxonomy.answers(self.probabilities(logits), threshold)
            return [path[-1][0] if path else None for path in paths]
        labels = decisions.labels_at(np.arange(len(logits)), logits.argmax(1))
        if threshold is None:
            return list(labels)
        is_sure = self.listed_probabilities(logits, decisions).max(1) >= threshold
        return [label if sure else None for label, sure in zip(labels, is_sure.tolist(), strict=True)]

    def records(self, logits: np.ndarray, decisions: Decisions, threshold: float | None) -> list[dict[str, object]]:
        """Under a hierarchy, "levels" has each node down to the answer, and the score is the last one's."""
        probabilities = self.listed_probabilities(logits, decisions)
        scores = probabilities.max(1).astype(float).round(6).tolist()
        rows = zip(self.answers(logits, decisions, threshold), scores, strict=True)
        records: list[dict[str, object]] = [{"label": label, "score": score} for label, score in rows]
        if decisions.taxonomy:
            for record, path in zip(records, decisions.taxonomy.answers(probabilities, threshold), strict=True):
                record["levels"] = [{"label": node, "score": round(score, 6)} for node, score in path]
                if path and threshold is not None:
                    record["score"] = round(path[-1][1], 6)
        return records

    def evidence(self, logits: np.ndarray, index: int) -> np.ndarray:
        """Return the log-odds, which keep their order where the probabilities would round to 0 or 1 and tie."""
        return logits[:, index] - np.logaddexp.reduce(np.delete(logits, index, axis=1), axis=1)

    def verdicts(self, rows: ScoredRows, decisions: Decisions) -> Verdicts:
        indices = np.arange(len(rows.logits))
        true = rows.classes(indices, rows.targets)
        guesses = rows.classes(indices, rows.logits.argmax(1))
        confidence = self.listed_probabilities(rows.logits, decisions).max(1)
        confusions = zip(true.tolist(), guesses.tolist(), strict=True)
        return Verdicts(confidence, guesses == true, true >= len(decisions.labels), len(true), confusions)

    def judge(self, rows: ScoredRows, decisions: Decisions) -> Judgement:
        logits = rows.logits
        targets = rows.targets
        guesses = logits.argmax(1)
        is_right = guesses == targets
        indices = np.arange(len(logits))
        labels = logits.shape[1]
        shifted = logits - logits.max(1, keepdims=True)
        losses = np.log(np.exp(shifted).sum(1)) - shifted[indices, targets.clip(max=labels - 1)]
        losses[targets >= labels] = np.nan
        correct = indices[is_right], targets[is_right]
        return Judgement(correct, (indices, guesses), (indices, targets), is_right, losses)


def _scale_and_damping(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, may_damp: bool
) -> tuple[float, float | None]:
    """Fit a temperature (Guo et al. 2017) that may rise with a row's lead. No prediction changes.

    It has the least squared error of the top probability, which is the score that people act on; the likelihood of all
    classes left that too high where neighbouring classes are alike. As in Platt's method, the outcomes are softened by
    about one row, or else rows without an error would ask for an infinite scale. The damping is for texts whose many
    n-grams all say the same, and so lead by more than they should.
    """
    from scipy import optimize

    if len(logits) < MIN_CALIBRATION_ROWS:
        return 1.0, None
    gaps = np.ascontiguousarray((logits - logits.max(1, keepdims=True)).T, np.float32)  # (labels, rows)
    leads = -gaps.mean(0)
    smoothing = 1 / (len(logits) + 2)
    outcomes = np.where(logits.argmax(1) == targets, 1 - smoothing, smoothing)

    def error(log_scale: float, damping: float = 0.0) -> float:
        scale = math.exp(log_scale)
        top = 1 / np.exp(gaps * (scale / (1 + float(damping) * scale * leads))).sum(0, dtype=float)
        return float(weights @ (top - outcomes) ** 2) + max(log_scale - math.log(_USUAL_SCALE), 0) ** 2

    # The error is flat at both ends, where a search would be lost.
    grid = [math.log(scale) for scale in np.geomspace(*SCALE_BOUNDS, 11)]
    best = min(range(len(grid)), key=lambda at: (error(grid[at]), abs(grid[at])))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    plain = optimize.minimize_scalar(error, bounds=bounds, options={"xatol": 1e-4})
    if may_damp and len(logits) >= _MIN_ROWS_FOR_DAMPING:
        search = {"initial_simplex": np.array([[0, 0], [0.3, 0], [0.3, 0.1]]) + np.array([plain.x, 0]), "maxfev": 60}
        damped = optimize.minimize(
            lambda at: error(at[0], abs(at[1])), [plain.x, 0], method="Nelder-Mead", options=search
        )
        if plain.fun - damped.fun > 2 * plain.fun / len(logits):  # Akaike's criterion for one more parameter
            return round(math.exp(damped.x[0]), 4), round(abs(float(damped.x[1])), 4)
    return round(math.exp(plain.x), 4), None
