"""Training once more on all rows, after a first model has used some of them for choosing and calibrating."""

import gc
import math
from dataclasses import replace
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lightning_swem.base.notices import without_notices
from lightning_swem.data.corpus import Corpus
from lightning_swem.modeling.description import Calibration
from lightning_swem.planning.choosing import make_plan
from lightning_swem.planning.statistics import Statistics
from lightning_swem.training.runs.fit import Fitted, fit
from lightning_swem.training.runs.search import fit_best
from lightning_swem.training.runs.settings import Settings

_WEIGHTS_WORTH_COLLECTING = 1 << 23  # that takes a few tenths of a second


def fit_finally(settings: Settings, corpus: Corpus, vectors: Any) -> Fitted:
    """The model to keep. A second one takes the first's settings, share of its epochs, and calibration."""
    first = fit_best(settings, corpus, vectors)
    if not first.plan.schedule.refit:
        return first
    chosen = replace(settings, **(first.search["best"] if first.search else {}))
    whole, share = corpus.with_nothing_held_out(), first.best_epoch / first.plan.schedule.epochs
    epochs = make_plan(chosen, Statistics.of(whole)).schedule.epochs
    calibration, validation = Calibration.of(first.module.model.config), first.evaluate("validation")
    plan, seconds, resumed_step, search = first.plan, first.seconds, first.resumed_step, first.search
    is_large = sum(weight.numel() for weight in first.module.parameters()) > _WEIGHTS_WORTH_COLLECTING
    del first
    if is_large:  # a module and its Trainer hold each other
        gc.collect()
    with without_notices():
        second = fit(chosen, whole, vectors, [_StopAfter(math.ceil(share * epochs))] if share < 1 else [])
    second.module.model.config.update(vars(calibration))
    return replace(
        second,
        plan=replace(plan, shape=second.plan.shape),
        seconds=seconds + second.seconds,
        resumed_step=second.resumed_step or resumed_step,
        search=search,
        first_validation=validation,
    )


class _StopAfter(Callback):
    """Unlike a lower `max_epochs`, this leaves the rates' schedule as it was."""

    def __init__(self, epochs: int) -> None:
        self._epochs = epochs

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= trainer.current_epoch + 1 >= self._epochs
