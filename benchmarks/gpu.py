"""Time the default model's epochs over 560,000 reviews on a GPU. Prints JSON.

Reading, tokenizing and validation are not timed. Data with fewer rows is repeated, which keeps its small vocabulary.
"""

import argparse
import json
import os
import time
from itertools import cycle, islice
from pathlib import Path

import torch
from lightning import Callback, LightningModule, Trainer

from benchmarks.stored import JsonObject
from lightning_swem import InputError, SWEMModule, TextDataModule
from lightning_swem.cli.console import reporting_errors
from lightning_swem.core.environment import processor
from lightning_swem.runs.recipes import DATA_VARIABLE

_EPOCHS = 2  # the first also loads the kernels of Numba and CUDA


class Clock(Callback):
    """Records each epoch's seconds, synchronising the device at both ends."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start = _synchronised_time(pl_module.device)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.seconds.append(round(_synchronised_time(pl_module.device) - self._start, 3))


def _synchronised_time(device: torch.device) -> float:
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter()


def measure(source: str, rows: int, accelerator: str, batch_size: int | None = None) -> JsonObject:
    if accelerator == "cuda" and not torch.cuda.is_available():
        raise InputError("There is no CUDA GPU; --accelerator cpu times the kernels instead.")
    train = TextDataModule(source, validation_fraction=0).corpus.require_labelled("train")
    texts, labels = (list(islice(cycle(column), rows)) for column in (train.texts, train.require_labels()))
    torch.manual_seed(0)
    module = SWEMModule()
    clock = Clock()
    trainer = Trainer(
        accelerator=accelerator,
        devices=1,
        max_epochs=_EPOCHS,
        callbacks=[clock],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, TextDataModule(texts, labels, validation_fraction=0, batch_size=batch_size))
    return {
        "device": torch.cuda.get_device_name() if accelerator == "cuda" else "cpu",
        "processor": processor(),
        "data": Path(source).name,
        "rows": len(texts),
        "rows_before_repeating": min(rows, len(train.texts)),
        "vocabulary": module.model.config.vocab_size,
        "channels": module.model.config.channel_names,
        "steps_in_an_epoch": trainer.global_step // _EPOCHS,
        "epoch_seconds": clock.seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    default = f"{root}/yelp_polarity" if root else "fancyzhx/yelp_polarity"
    parser.add_argument("--data", default=default, help="a file, folder or Hub id (default: %(default)s)")
    parser.add_argument("--rows", type=int, default=560_000)
    parser.add_argument("--accelerator", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--batch-size", type=int, help="by default the plan's")
    arguments = parser.parse_args()
    print(json.dumps(measure(arguments.data, arguments.rows, arguments.accelerator, arguments.batch_size), indent=2))


if __name__ == "__main__":
    with reporting_errors():
        main()
