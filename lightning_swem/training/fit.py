"""Training one model from settings, and scoring it."""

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
from lightning.pytorch.utilities.seed import isolate_rng

from lightning_swem.data.corpus import Corpus
from lightning_swem.data.module import TextDataModule, default_batch_size
from lightning_swem.errors import InputError, first_line
from lightning_swem.hub.report import METRIC_TITLES
from lightning_swem.text.vectors import WordVectors
from lightning_swem.training.callbacks import KeepBest
from lightning_swem.training.encoders import MODULES
from lightning_swem.training.matching import PairMatchingModule
from lightning_swem.training.settings import Settings
from lightning_swem.training.tuned import TunedModule


@dataclass(frozen=True)
class Fitted:
    """A module with the weights of its best epoch."""

    module: TunedModule
    trainer: lightning.Trainer
    data: TextDataModule
    epochs: int
    best_epoch: int  # from 1
    seconds: float  # of `Trainer.fit`: tokenizing, training and validation
    search: dict[str, Any] | None = None

    def score(self, split: str) -> dict[str, float]:
        stage, evaluate = ("val", self.trainer.validate) if split == "validation" else ("test", self.trainer.test)
        (logged,) = evaluate(self.module, self.data.split_dataloader(split), verbose=False)
        if self.module.is_embedder:
            return {"reconstruction_loss": logged[f"{stage}_loss"]}
        return {name: logged[f"{stage}_{name}"] for name in METRIC_TITLES if f"{stage}_{name}" in logged}

    def scores(self) -> dict[str, dict[str, float]]:
        """Those of the validation split and of every test split, as far as they can be scored."""
        corpus = self.data.corpus
        names = ["validation", *sorted(name for name in corpus.splits if name.startswith("test"))]
        can_score = corpus.splits.__contains__ if self.module.is_embedder else corpus.has_labels
        return {name: self.score(name) for name in filter(can_score, names)}


def default_epochs(rows: int, fewest: int) -> int:
    """More than the `fewest` if it takes that to give a small dataset about 300 steps."""
    return min(50, max(fewest, round(300 * default_batch_size(rows) / rows)))


def fit(
    settings: Settings, corpus: Corpus, vectors: WordVectors | None, callbacks: Sequence[lightning.Callback] = ()
) -> Fitted:
    settings, monitor = settings.with_preset(), f"val_{settings.main_metric(corpus.splits['train'])}"
    data, best = TextDataModule(corpus, batch_size=settings.batch_size, seed=settings.seed), KeepBest(monitor)
    stoppers = [EarlyStopping(monitor, 0, settings.patience, mode="max", strict=False)] if settings.patience else []
    with isolate_rng(), _blaming_options(settings.trainer):
        fewest = 8 if settings.encoder == "vlae" and not corpus.is_unlabelled else 3  # a head alone learns more slowly
        epochs = settings.epochs or default_epochs(len(corpus.splits["train"]), fewest)
        choosers = [] if corpus.is_unlabelled else [best, *stoppers]  # an embedder keeps its last epoch
        trainer = _trainer(settings, epochs, [*choosers, *callbacks])
        torch.manual_seed(settings.seed)
        options = settings.module_options() | {"vectors": vectors}
        if corpus.is_paired:
            module = PairMatchingModule(settings.encoder, settings.pair_features or "ordered", **options)
        else:
            module = MODULES[settings.encoder](**options)
        start = perf_counter()
        trainer.fit(module, data)
    if not trainer.global_step:
        raise InputError("The Trainer's options left no step to take, so there is no model to save.")
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0  # what is reported covers every row
    epochs = trainer.current_epoch
    return Fitted(module, trainer, data, epochs, best.epoch or epochs, perf_counter() - start)


def _trainer(settings: Settings, epochs: int, ours: list[lightning.Callback]) -> lightning.Trainer:
    arguments: dict[str, Any] = {
        "accelerator": "cuda" if torch.cuda.is_available() else "cpu",  # "auto" would leave the tuned path for MPS
        "devices": 1,
        "max_epochs": epochs,
        "num_sanity_val_steps": 0,
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        **settings.trainer,
    }
    callbacks = arguments.pop("callbacks", None) or []
    callbacks = [*ours, *(callbacks if isinstance(callbacks, list) else [callbacks])]
    return lightning.Trainer(callbacks=callbacks, **arguments)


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
