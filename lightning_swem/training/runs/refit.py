"""Training once more on all rows, after a first model has used some of them for choosing and calibrating."""

import math
from dataclasses import replace
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lightning_swem.base.notices import without_notices
from lightning_swem.data.corpus import Corpus
from lightning_swem.training.calibration import CALIBRATION_KEYS
from lightning_swem.training.runs.fit import Fitted, fit, is_default_swem, planned_epochs
from lightning_swem.training.runs.search import fit_best
from lightning_swem.training.runs.settings import Settings

# With any other, such as a logger or a time limit, the user expects the Trainer to run once.
_HARDWARE_OPTIONS = {"accelerator", "devices", "num_nodes", "strategy", "precision", "enable_progress_bar"}


def fit_finally(settings: Settings, corpus: Corpus, vectors: Any) -> Fitted:
    """The model to keep. A second one takes the first's settings, share of its epochs, and calibration."""
    first = fit_best(settings, corpus, vectors)
    if not corpus.has_held_out or first.module.is_embedder or not _wants_refit(settings, corpus):
        return first
    chosen = replace(settings, **(first.search["best"] if first.search else {}))
    whole, share = corpus.with_nothing_held_out(), first.best_epoch / planned_epochs(chosen, corpus)
    epochs = planned_epochs(chosen, whole)
    with without_notices():
        second = fit(chosen, whole, vectors, [_StopAfter(math.ceil(share * epochs))] if share < 1 else [])
    second.module.model.config.update({name: getattr(first.module.model.config, name) for name in CALIBRATION_KEYS})
    totals: dict[str, Any] = {"seconds": first.seconds + second.seconds, "search": first.search}
    resumed_step = second.resumed_step or first.resumed_step
    return replace(second, first_validation=first.evaluate("validation"), resumed_step=resumed_step, **totals)


def _wants_refit(settings: Settings, corpus: Corpus) -> bool:
    if settings.refit is not None:
        return settings.refit
    is_default = is_default_swem(settings) and not settings.train_rows and settings.trainer.keys() <= _HARDWARE_OPTIONS
    return is_default and not corpus.is_large  # there, the held-out rows add too little to be worth twice the time


class _StopAfter(Callback):
    """Unlike a lower `max_epochs`, this leaves the rates' schedule as it was."""

    def __init__(self, epochs: int) -> None:
        self._epochs = epochs

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= trainer.current_epoch + 1 >= self._epochs
