"""The part of a run that needs Lightning."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.seed import isolate_rng

from lightning_swem.data.corpus import Corpus
from lightning_swem.data.module import TextDataModule, default_batch_size
from lightning_swem.errors import InputError, first_line
from lightning_swem.hub.card import RunReport
from lightning_swem.hub.export import export
from lightning_swem.text.vectors import WordVectors
from lightning_swem.training.callbacks import KeepBest
from lightning_swem.training.settings import Settings
from lightning_swem.training.swem import SWEMModule


def default_epochs(rows: int) -> int:
    """Three, or as many as give a small dataset about 300 steps."""
    return min(50, max(3, round(300 * default_batch_size(rows) / rows)))


def fit_and_save(settings: Settings, corpus: Corpus, vectors: WordVectors | None, data_name: str) -> RunReport | None:
    data = TextDataModule(corpus, batch_size=settings.batch_size, seed=settings.seed)
    best = KeepBest()
    with isolate_rng(), _blaming_options(settings.trainer):
        trainer = _trainer(settings, settings.epochs or default_epochs(len(corpus.splits["train"].texts)), best)
        torch.manual_seed(settings.seed)
        module = SWEMModule(vectors=vectors, **settings.module_options())
        trainer.fit(module, data)
    if not trainer.global_step:
        raise InputError("The Trainer's options left no step to take, so there is no model to save.")
    epochs = trainer.current_epoch
    trainer.limit_val_batches = trainer.limit_test_batches = 1.0  # what is reported covers every row

    metrics: dict[str, Any] = {}
    for split, prefix, score in (("validation", "val", trainer.validate), ("test", "test", trainer.test)):
        if corpus.has_labels(split):
            for scores in score(module, data, verbose=False):
                metrics[split] = {name: scores[f"{prefix}_{name}"] for name in ("accuracy", "macro_f1")}
    if not trainer.is_global_zero:
        return None
    report = RunReport(
        data=data_name,
        rows={name: len(split.texts) for name, split in corpus.splits.items()},
        vectors=Path(str(settings.vectors)).name if vectors else None,
        vector_coverage=module.vector_coverage,
        seed=settings.seed,
        epochs=epochs,
        best_epoch=best.epoch or epochs,
        metrics={**metrics, "world_size": trainer.world_size},
    )
    if settings.output is not None:
        export(module.model, module.tokenizer, Path(settings.output), report)
    return report


def _trainer(settings: Settings, epochs: int, best: KeepBest) -> lightning.Trainer:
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
    callbacks = [best, *(callbacks if isinstance(callbacks, list) else [callbacks])]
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
