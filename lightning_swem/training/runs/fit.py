"""Training one model from settings, and scoring it."""

import signal
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.seed import isolate_rng

from lightning_swem.artifact.report import Evaluation, RunReport
from lightning_swem.base.errors import InputError, first_line
from lightning_swem.base.launch import launched_layout
from lightning_swem.data.corpus import Corpus
from lightning_swem.training.callbacks import KeepBest
from lightning_swem.training.data_module import TextDataModule, default_batch_size
from lightning_swem.training.encoders import MODULES
from lightning_swem.training.matching import PairMatchingModule
from lightning_swem.training.runs.resuming import Checkpoints
from lightning_swem.training.runs.settings import Settings
from lightning_swem.training.tuned import TunedModule

_EPOCH_NOISE = 0.4  # over the root of the rows: the standard error if two epochs disagree on one row in six


@dataclass(frozen=True)
class Fitted:
    """A module with the weights of its best epoch."""

    module: TunedModule
    trainer: lightning.Trainer
    data: TextDataModule
    epochs: int
    best_epoch: int  # from 1
    seconds: float  # of `Trainer.fit`: tokenizing, training and validation
    resumed_step: int = 0
    search: dict[str, Any] | None = None
    first_validation: Evaluation | None = None  # after a refit, the score of the model that did not see those rows

    def evaluate(self, split: str) -> Evaluation:
        run, noted = (self.trainer.validate, split) if split == "validation" else (self.trainer.test, "test")
        run(self.module, self.data.split_dataloader(split), verbose=False)
        return self.module._report().evaluations[noted]

    def score(self, split: str) -> dict[str, float]:
        return self.evaluate(split).scores

    def scores(self) -> dict[str, dict[str, float]]:
        return {name: self.score(name) for name in self._scored_splits()}

    def _scored_splits(self) -> list[str]:
        """The validation split and every test split, as far as they can be scored."""
        corpus = self.data.corpus
        names = ["validation", *sorted(name for name in corpus.splits if name.startswith("test"))]
        return list(filter(corpus.splits.__contains__ if self.module.is_embedder else corpus.has_labels, names))

    def report(self, data: str | None, vectors: str | None) -> RunReport:
        """The module's, with these names for its sources."""
        scored = {"validation": self.first_validation} if self.first_validation else {}
        scored |= {name: self.evaluate(name) for name in self._scored_splits()}
        evaluations = {name: replace(evaluation, data=data) for name, evaluation in scored.items()}
        report = self.module._report()
        training = report.training and replace(report.training, data=data, vectors=vectors)
        known: dict[str, Any] = {name: getattr(self, name) for name in ("best_epoch", "search", "resumed_step")}
        return replace(
            report, training=training, evaluations=evaluations, is_refitted=bool(self.first_validation), **known
        )


def is_default_swem(settings: Settings) -> bool:
    return (settings.encoder, settings.preset) == ("swem", "default")


def planned_epochs(settings: Settings, corpus: Corpus) -> int:
    """Unless they are given, enough for about 300 steps. On ample data, SWEM needs only two."""
    if epochs := settings.with_preset().epochs:
        return epochs
    if is_default_swem(settings) and corpus.is_ample:
        return 2
    fewest = 8 if settings.encoder == "vlae" and not corpus.is_unlabelled else 3  # a head alone learns more slowly
    rows = len(corpus.splits["train"])
    return min(50, max(fewest, round(300 * default_batch_size(rows) / rows)))


def _slack(settings: Settings, corpus: Corpus) -> float:
    """The default schedule is made to end well, so an earlier epoch must win by more than chance."""
    is_default = is_default_swem(settings) and settings.epochs is None and settings.patience is None
    return _EPOCH_NOISE / len(corpus.splits["validation"]) ** 0.5 if is_default and "validation" in corpus.splits else 0


def fit(settings: Settings, corpus: Corpus, vectors: Any, callbacks: Sequence[lightning.Callback] = ()) -> Fitted:
    """`vectors` are word vectors, a function that makes them, or None."""
    settings, monitor = settings.with_preset(), f"val_{settings.main_metric(corpus.splits['train'])}"
    data = TextDataModule(corpus, batch_size=settings.batch_size, seed=settings.seed)
    best = KeepBest(monitor, _slack(settings, corpus))
    stoppers = [EarlyStopping(monitor, 0, settings.patience, mode="max", strict=False)] if settings.patience else []
    with isolate_rng(), _blaming_options(settings.trainer):
        epochs = planned_epochs(settings, corpus)
        choosers = [] if corpus.is_unlabelled else [best, *stoppers]  # an embedder keeps its last epoch
        # A search ends by the clock, so it would not resume to the same result.
        saver = Checkpoints(settings, corpus, vectors) if settings.output and not settings.search else None
        trainer = _trainer(settings, epochs, [*choosers, *callbacks, *([saver] if saver else [])])
        torch.manual_seed(settings.seed)
        options = settings.module_options() | {"vectors": vectors}
        if settings.from_model is not None:
            features = {"features": settings.pair_features} if settings.pair_features else {}
            kind = PairMatchingModule if corpus.is_paired else MODULES[settings.encoder]
            module = kind.from_pretrained(settings.from_model, **options, **features)
        elif corpus.is_paired:
            module = PairMatchingModule(settings.encoder, settings.pair_features or "ordered", **options)
        else:
            module = MODULES[settings.encoder](**options)
        start = perf_counter()
        try:
            trainer.fit(module, data, ckpt_path=saver.find(trainer) if saver else None, weights_only=True)
        except SIGTERMException:  # whose exit status, 0, would tell a scheduler that the model is there
            sys.exit(128 + signal.SIGTERM)
    if not trainer.global_step:
        raise InputError("The Trainer's options left no step to take, so there is no model to save.")
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0  # what is reported covers every row
    epochs, seconds = trainer.current_epoch, perf_counter() - start
    return Fitted(module, trainer, data, epochs, best.epoch or epochs, seconds, saver.resumed_step if saver else 0)


def _trainer(settings: Settings, epochs: int, ours: list[lightning.Callback]) -> lightning.Trainer:
    arguments: dict[str, Any] = {
        "accelerator": "cuda" if torch.cuda.is_available() else "cpu",  # "auto" would leave the tuned path for MPS
        **launched_layout(),
        "max_epochs": epochs,
        "num_sanity_val_steps": 0,
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": sys.stdout.isatty(),
        **settings.trainer,
    }
    callbacks = arguments.pop("callbacks", None) or []
    callbacks = [*ours, *(callbacks if isinstance(callbacks, list) else [callbacks])]
    trainer = lightning.Trainer(callbacks=callbacks, **arguments)
    if getattr(trainer.strategy, "_start_method", "popen") != "popen":  # the scores would stay in its processes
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
