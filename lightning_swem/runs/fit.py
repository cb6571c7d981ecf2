"""Training one model from settings on Lightning's Trainer."""

import inspect
import signal
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.seed import isolate_rng

from lightning_swem.artifact.report import Evaluation
from lightning_swem.config.choosing import make_plan
from lightning_swem.config.plan import Plan
from lightning_swem.config.statistics import Statistics
from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.interruptions import interruptible
from lightning_swem.core.launch import launched_layout
from lightning_swem.data.corpus import Corpus
from lightning_swem.modules.callbacks import KeepBest
from lightning_swem.modules.data_module import TextDataModule
from lightning_swem.modules.encoders import MODULES
from lightning_swem.modules.matching import PairMatchingModule
from lightning_swem.modules.module import TextModule
from lightning_swem.runs.arguments import module_arguments
from lightning_swem.runs.hooks import Checkpoints, StopAfter
from lightning_swem.runs.settings import Settings
from lightning_swem.runs.trained import Trained
from lightning_swem.training.internals import trains_in_child_processes


@dataclass(frozen=True, kw_only=True)
class Fitted(Trained):
    module: TextModule
    trainer: lightning.Trainer
    data: TextDataModule

    @property
    def is_first_rank(self) -> bool:
        return self.trainer.is_global_zero

    def evaluate(self, split: str) -> Evaluation:
        run, noted = (self.trainer.validate, split) if split == "validation" else (self.trainer.test, "test")
        run(self.module, self.data.split_dataloader(split), verbose=False)
        return self.module.run_report().evaluations[noted]


def fit(
    settings: Settings,
    corpus: Corpus,
    vectors: Any,
    callbacks: Sequence[lightning.Callback] = (),
    *,
    stop_after: int | None = None,
) -> Fitted:
    """A `Fit`."""
    settings = settings.with_preset()
    data, best = TextDataModule(corpus, batch_size=settings.batch_size, seed=settings.seed), KeepBest()
    schedule = (plan := make_plan(settings, Statistics.of(corpus))).schedule
    stops_early = schedule.metric and schedule.patience
    stoppers = [EarlyStopping(f"val_{schedule.metric}", 0, schedule.patience or 0, mode="max")] if stops_early else []
    callbacks = [*callbacks, StopAfter(stop_after)] if stop_after else callbacks
    with interruptible(), isolate_rng(include_cuda=settings.accelerator() != "cpu"), _blaming_options(settings.trainer):
        # A search ends by the clock, so it would not resume to the same result.
        saver = Checkpoints(settings, corpus, vectors) if settings.output and not settings.search else None
        trainer = _trainer(settings, schedule.epochs, [best, *stoppers, *callbacks, *([saver] if saver else [])])
        torch.manual_seed(settings.seed)
        module = _module(settings, plan, corpus.is_paired, vectors)
        module.builder.follow(settings)
        start = perf_counter()
        try:
            trainer.fit(module, data, ckpt_path=saver.find(trainer) if saver else None, weights_only=True)
        except SIGTERMException:  # whose exit status, 0, would tell a scheduler that the model is there
            sys.exit(128 + signal.SIGTERM)
    if not trainer.global_step:
        raise InputError("The Trainer's options left no step to take, so there is no model to save.")
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0  # what is reported covers every row
    epochs, seconds = trainer.current_epoch, perf_counter() - start
    return Fitted(
        module=module,
        trainer=trainer,
        data=data,
        corpus=corpus,
        plan=module.plan,
        epochs=epochs,
        best_epoch=best.epoch or epochs,
        seconds=seconds,
        resumed_step=saver.resumed_step if saver else 0,
    )


def _module(settings: Settings, plan: Plan, is_paired: bool, vectors: Any) -> TextModule:
    kind = MODULES[settings.encoder]
    options = module_arguments(settings, plan, inspect.signature(kind).parameters) | {"vectors": vectors or "none"}
    options |= {"features": settings.pair_features} if settings.pair_features else {}
    if settings.from_model is not None:
        return (PairMatchingModule if is_paired else kind).from_pretrained(settings.from_model, **options)
    return PairMatchingModule(settings.encoder, **options) if is_paired else kind(**options)


def _trainer(settings: Settings, epochs: int, ours: list[lightning.Callback]) -> lightning.Trainer:
    arguments: dict[str, Any] = {
        **launched_layout(),
        "max_epochs": epochs,
        "num_sanity_val_steps": 0,
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": sys.stdout.isatty(),
        **settings.trainer,
        "accelerator": settings.accelerator(),
    }
    callbacks = arguments.pop("callbacks", None) or []
    callbacks = [*ours, *(callbacks if isinstance(callbacks, list) else [callbacks])]
    trainer = lightning.Trainer(callbacks=callbacks, **arguments)
    if trains_in_child_processes(trainer, arguments.get("strategy")):  # the scores would stay in its processes
        raise InputError("A run cannot spawn or fork its processes; leave out --trainer.strategy, or choose ddp.")
    return trainer


@contextmanager
def _blaming_options(options: Mapping[str, Any]) -> Iterator[None]:
    """Lightning checks some options only once it has the data. An error from anywhere else keeps its traceback."""
    try:
        yield
    except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError, ArithmeticError) as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if options and frame.f_globals["__name__"].startswith("lightning."):
            raise InputError(f"The Trainer refused its options: {first_line(error)}.") from error
        raise
