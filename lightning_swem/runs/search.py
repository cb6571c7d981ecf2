"""Choosing settings on validation, from the grid of the encoder's paper, within a time budget."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import product
from time import monotonic
from typing import Any

import optuna
from lightning import Callback, LightningModule, Trainer

from lightning_swem.core.errors import InputError
from lightning_swem.core.options import CLUSTER_GRID
from lightning_swem.modeling.networks import Encoder
from lightning_swem.modules.callbacks import is_fitting
from lightning_swem.runs.fit import Fit
from lightning_swem.runs.trainer import TrainerFit

Grid = dict[str, tuple[Any, ...]]

GRID: Grid = {
    "embedding_mode": ("finetune", "frozen"),
    "learning_rate": (1e-3, 3e-4, 2e-4, 1e-5),
    "embedding_dropout": (0.2, 0.5, 0.7),
    "head_dropout": (0.2, 0.5, 0.7),
    "batch_size": (2, 8, 32, 128, 512),
    "head_width": (100, 300, 500, 1000),
}
VLAE_GRID: Grid = {"clusters": CLUSTER_GRID, "code_size": (1, 2, 3, 4)}
_LONGEST_TRIAL = 5  # times the first: otherwise one trial with batches of 2 could take the whole budget


def search(first: Fit) -> TrainerFit:
    """Run this `Fit` and then, for what is left of `settings.search` seconds, points of the grid. Return the best.

    A setting that the user gave is not searched. The first fit always runs to its end.
    """
    assert isinstance(first, TrainerFit)
    settings = first.settings
    is_vlae = settings.encoder == "vlae"
    grid = _open_settings(first, VLAE_GRID if is_vlae else GRID)
    if not first.corpus.has_labels("validation"):
        raise InputError("--search chooses on validation rows, and there are none; raise --validation-fraction.")

    start = monotonic()
    deadline = start + (settings.search or 0)
    best = first.run()
    longest = math.inf if is_vlae else _LONGEST_TRIAL * (monotonic() - start)
    metric = str(best.plan.schedule.metric)
    best_record: dict[str, Any] = {"settings": {}, metric: best.evaluate("validation").scores[metric]}
    records = [best_record]

    study = _new_study(settings.seed)
    point_count = math.prod(map(len, grid.values()))
    if is_vlae:
        points = _vlae_points(grid, best.state.encoder)
        point_count = len(points)
        for point in points:
            study.enqueue_trial(point)

    # Every rank goes by the first one's clock.
    while best.trainer.strategy.broadcast(monotonic() < deadline) and len(records) <= point_count:
        trial = study.ask()
        point = {name: trial.suggest_categorical(name, values) for name, values in grid.items()}
        record = next((earlier for earlier in records if earlier["settings"] == point), None)
        if record is None:
            record = {"settings": point, metric: None}  # None if it is pruned
            records.append(record)
            candidate = TrainerFit(replace(settings, **point), first.corpus, first.vectors)
            candidate.callbacks = [_Pruner(trial, f"val_{metric}", min(deadline, monotonic() + longest))]
            with suppress(optuna.TrialPruned):
                record[metric] = candidate.run().evaluate("validation").scores[metric]
                if record[metric] > best_record[metric]:
                    best = candidate
                    best_record = record
        study.tell(trial, record[metric], optuna.trial.TrialState.PRUNED if record[metric] is None else None)
    best.search = {"best": best_record["settings"], "trials": records}
    return best


def _open_settings(fit: Fit, grid: Grid) -> Grid:
    """Return the part of the grid that the user has left open."""
    settings = fit.settings
    grid = {
        name: values for name, values in grid.items() if getattr(settings, name) is None or name in settings.from_preset
    }
    if settings.codebook is not None:
        grid.pop("clusters", None)
    if fit.vectors is None:
        grid.pop("embedding_mode", None)
    if not grid:
        raise InputError("--search has nothing to choose, because every setting of its grid is given.")
    return grid


def _new_study(seed: int) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=5)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=optuna.pruners.MedianPruner(3, 1))
    optuna.logging.set_verbosity(verbosity)
    return study


def _vlae_points(grid: Grid, tried: Encoder) -> list[dict[str, Any]]:
    """Return the untried points that compress and that the vocabulary allows, from the cheapest up."""
    tried_shape = {name: getattr(tried.config, name) for name in VLAE_GRID}
    words = int((tried.word_clusters >= 0).sum())
    shapes = [tried_shape | dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    shapes = [shape for shape in shapes if shape["code_size"] < shape["clusters"] <= words and shape != tried_shape]
    shapes.sort(key=lambda shape: math.prod(shape.values()))
    return [{name: shape[name] for name in grid} for shape in shapes]


class _Pruner(Callback):
    """Ends a trial when its time is over, or when it trails the earlier ones."""

    def __init__(self, trial: optuna.Trial, monitor: str, deadline: float) -> None:
        self._trial = trial
        self._monitor = monitor
        self._deadline = deadline

    def on_train_batch_start(self, trainer: Trainer, *unused: object) -> None:
        if trainer.strategy.broadcast(monotonic() > self._deadline):
            raise optuna.TrialPruned

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_fitting(trainer):
            self._trial.report(float(trainer.callback_metrics[self._monitor]), trainer.current_epoch)
            if self._trial.should_prune():
                raise optuna.TrialPruned
