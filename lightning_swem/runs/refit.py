"""Training once more on all rows, after other models have used some of them for choosing and calibrating."""

import gc
import math
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from lightning_swem.config.choosing import chance_lead, make_plan
from lightning_swem.config.statistics import Statistics
from lightning_swem.core.notices import notice, without_notices
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.model_config import Calibration
from lightning_swem.runs import loop
from lightning_swem.runs.settings import Settings
from lightning_swem.runs.trained import Fit, Trained
from lightning_swem.runs.validating import Turn, evaluation, logits_of, scored
from lightning_swem.tasks.calibration import FEWEST_ROWS

_WEIGHTS_WORTH_COLLECTING = 1 << 23  # that takes a few tenths of a second


def fit_finally(settings: Settings, corpus: Corpus, vectors: Any) -> Trained:
    """The model to keep. Unlabelled texts that had no teacher are set aside if validation shows that they did harm."""
    fitted = _refitted(settings, corpus, vectors)
    if corpus.labeller is None or corpus.labeller.name or not (validation := fitted.validation()):
        return fitted
    with without_notices():
        alone = _refitted(settings, corpus.without_teaching(), vectors)
    ours, theirs = (its.scores["accuracy"] for its in (validation, alone.validation() or validation))
    is_harmful = ours < theirs - chance_lead(validation.rows)
    outcome = "so they are set aside" if is_harmful else "so they are kept" if ours > theirs else "which may be chance"
    notice(f"Validation accuracy is {ours:.1%} with the unlabelled texts and {theirs:.1%} without, {outcome}.")
    return alone if is_harmful else fitted


def _fit_for(settings: Settings) -> Fit:
    if loop.suits(settings):
        return loop.fit
    from lightning_swem.runs.fit import fit

    return fit


def _first_model(settings: Settings, corpus: Corpus, vectors: Any) -> Trained:
    if not settings.search:
        return _fit_for(settings)(settings, corpus, vectors)
    from lightning_swem.runs.search import fit_best

    return fit_best(settings, corpus, vectors)


def _refitted(settings: Settings, corpus: Corpus, vectors: Any) -> Trained:
    """A second model takes the first's settings, share of its epochs, and calibration."""
    if count := make_plan(settings, Statistics.of(corpus)).schedule.folds:
        return _cross_validated(settings, corpus, vectors, count)
    first, fit = _first_model(settings, corpus, vectors), _fit_for(settings)
    if not first.plan.schedule.refit:
        return first
    chosen = replace(settings, **(first.search["best"] if first.search else {}))
    whole, share = corpus.with_nothing_held_out(), first.best_epoch / first.plan.schedule.epochs
    epochs = make_plan(chosen, Statistics.of(whole)).schedule.epochs
    calibration, validation = Calibration.of(first.module.model.config), first.evaluate("validation")
    plan, seconds, resumed_step, search = first.plan, first.seconds, first.resumed_step, first.search
    is_large = sum(weight.numel() for weight in first.module.model.parameters()) > _WEIGHTS_WORTH_COLLECTING
    del first
    if is_large:  # a module and its Trainer hold each other
        gc.collect()
    with without_notices():
        second = fit(chosen, whole, vectors, stop_after=math.ceil(share * epochs) if share < 1 else None)
    second.module.model.config.update(vars(calibration))
    return replace(
        second,
        plan=replace(plan, shape=second.plan.shape),
        seconds=seconds + second.seconds,
        resumed_step=second.resumed_step or resumed_step,
        search=search,
        first_validation=validation,
        turns=[Turn(corpus.given_rows, corpus.splits["validation"])],
    )


def _cross_validated(settings: Settings, corpus: Corpus, vectors: Any, count: int) -> Trained:
    """A model of all rows, calibrated on what each fold's model said of the rows that it had not seen."""
    fit = _fit_for(settings)
    final, turns, parts = fit(settings, corpus.with_nothing_held_out(), vectors), [], []
    resumed_step = final.resumed_step
    seconds, config, labels = final.seconds, final.module.model.config, final.module.labels or []
    with without_notices():
        for fold, held in corpus.folds(count):
            fitted = fit(settings, fold, vectors)
            turns.append(Turn(fold.given_rows, held))
            parts.append(logits_of(fitted.module, held))
            seconds, resumed_step = seconds + fitted.seconds, fitted.resumed_step or resumed_step
    if not turns:
        notice(f"{corpus.given_rows.name} has too few different texts to hold any out, so the model is not validated.")
        return final
    rows, logits = reduce(add, (turn.held for turn in turns)), np.concatenate(parts)
    if len(rows) >= FEWEST_ROWS:
        calibration, logits = rows.task.calibrate(config, scored(logits, rows, labels))
        config.update(vars(calibration))
    plan = replace(final.plan, schedule=replace(final.plan.schedule, folds=count, refit=True))
    validation = evaluation(rows, logits, labels, config, Calibration.of(config))
    return replace(
        final, plan=plan, seconds=seconds, resumed_step=resumed_step, first_validation=validation, turns=turns
    )
