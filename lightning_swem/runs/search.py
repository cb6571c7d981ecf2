"""Choosing settings on validation, from the grid of the encoder's paper, within a time budget."""

import math
from dataclasses import replace
from itertools import product
from time import monotonic
from typing import TYPE_CHECKING, Any

from lightning import Callback, LightningModule, Trainer

from lightning_swem.core.errors import InputError
from lightning_swem.core.options import CLUSTER_GRID
from lightning_swem.data.corpus import Corpus
from lightning_swem.runs.fit import Fitted, fit
from lightning_swem.runs.settings import Settings

if TYPE_CHECKING:
    import optuna

GRID: dict[str, tuple[Any, ...]] = {
    "embedding_mode": ("finetune", "frozen"),
    "learning_rate": (1e-3, 3e-4, 2e-4, 1e-5),
    "embedding_dropout": (0.2, 0.5, 0.7),
    "head_dropout": (0.2, 0.5, 0.7),
    "batch_size": (2, 8, 32, 128, 512),
    "head_width": (100, 300, 500, 1000),
}
VLAE_GRID: dict[str, tuple[Any, ...]] = {"clusters": CLUSTER_GRID, "code_size": (1, 2, 3, 4)}
_LONGEST_TRIAL = 5  # times the first: otherwise one trial with batches of 2 could take the whole budget


def fit_best(settings: Settings, corpus: Corpus, vectors: Any) -> Fitted:
    """`fit` with these settings and then, for what is left of `settings.search` seconds, with points of the grid.

    Returns the best on validation. A setting that the user gave is not searched. The first fit always runs to its end.
    """
    if not settings.search:
        return fit(settings, corpus, vectors)
    is_vlae = settings.encoder == "vlae"
    grid = {name: its for name, its in (VLAE_GRID if is_vlae else GRID).items() if getattr(settings, name) is None}
    if settings.codebook is not None:
        grid.pop("clusters", None)
    if vectors is None:
        grid.pop("embedding_mode", None)
    if not grid:
        raise InputError("--search has nothing to choose, because every setting of its grid is given.")
    if not corpus.has_labels("validation"):
        raise InputError("--search chooses on validation rows, and there are none; raise --validation-fraction.")

    import optuna

    start = monotonic()
    deadline, best = start + settings.search, fit(settings, corpus, vectors)
    metric = str(best.plan.schedule.metric)
    agreed = best.trainer.strategy.broadcast  # every rank goes by the first one's clock
    longest = math.inf if is_vlae else _LONGEST_TRIAL * (monotonic() - start)
    trials: list[dict[str, Any]] = [{"settings": {}, metric: best.score("validation")[metric]}]
    chosen, verbosity = trials[0], optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=settings.seed % 2**32, n_startup_trials=5)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=optuna.pruners.MedianPruner(3, 1))
    optuna.logging.set_verbosity(verbosity)

    queue = _vlae_points(grid, best.module.model) if is_vlae else []
    for point in queue:
        study.enqueue_trial(point)
    points = len(queue) if is_vlae else math.prod(map(len, grid.values()))

    while agreed(monotonic() < deadline) and len(trials) <= points:
        trial = study.ask()
        point = {name: trial.suggest_categorical(name, values) for name, values in grid.items()}
        record = next((earlier for earlier in trials if earlier["settings"] == point), None)
        if record is None:
            record = {"settings": point, metric: None}  # None if it is given up
            trials.append(record)
            try:
                referee = _Referee(trial, f"val_{metric}", min(deadline, monotonic() + longest))
                candidate = fit(replace(settings, **point), corpus, vectors, [referee])
            except optuna.TrialPruned:
                pass
            else:
                record[metric] = candidate.score("validation")[metric]
                if record[metric] > chosen[metric]:
                    best, chosen = candidate, record
        study.tell(trial, record[metric], optuna.trial.TrialState.PRUNED if record[metric] is None else None)
    return replace(best, search={"best": chosen["settings"], "trials": trials})


def _vlae_points(grid: dict[str, tuple[Any, ...]], usual: Any) -> list[dict[str, Any]]:
    """Those that compress, that the vocabulary allows and that are not the `usual` model's, from the cheapest up."""
    shape = {name: getattr(usual.config, name) for name in VLAE_GRID}
    words = int((usual.swem.word_clusters >= 0).sum())
    shapes = [shape | dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    kept = [its for its in shapes if its["code_size"] < its["clusters"] <= words and its != shape]
    return [{name: its[name] for name in grid} for its in sorted(kept, key=lambda its: math.prod(its.values()))]


class _Referee(Callback):
    """Gives a trial up when its time is over, or when it trails the earlier ones."""

    def __init__(self, trial: "optuna.Trial", monitor: str, deadline: float) -> None:
        from optuna import TrialPruned

        self._trial, self._monitor, self._deadline, self._given_up = trial, monitor, deadline, TrialPruned

    def on_train_batch_start(self, trainer: Trainer, *arguments: Any) -> None:
        if trainer.strategy.broadcast(monotonic() > self._deadline):
            raise self._given_up

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._trial.report(float(trainer.callback_metrics[self._monitor]), trainer.current_epoch)
            if self._trial.should_prune():
                raise self._given_up
