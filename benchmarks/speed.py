"""The tuned CPU path against the obvious way, on Yelp polarity: `make benchmark` prints the result as JSON.

The two sides of each comparison take turns within one process, on the same data and threads. Run it on an idle machine.
"""

import argparse
import json
import logging
import os
import platform
import sys
import time
import warnings
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import lightning
import numpy as np
import tokenizers
import torch

from lightning_swem import SWEMModule, TextDataModule
from lightning_swem.cli.console import reporting_errors
from lightning_swem.core.environment import processor
from lightning_swem.modeling.losses import LossTargets
from lightning_swem.runs.recipes import DATA_VARIABLE
from lightning_swem.text.ragged import Ragged

EMBEDDING_DIM = 300
BATCH_SIZE = 256


class PlainModule(lightning.LightningModule):
    """The same model through its torch definition, which pools with `embedding_bag`, under dense fused Adam."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        channels = self.model.channels(batch["input_ids"].long(), batch["offsets"])
        return self.model.loss_of(channels, LossTargets(batch["labels"]))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.002, fused=True)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def compare(ours: Callable[[], float], baseline: Callable[[], float], tokens: int, repeats: int) -> dict[str, Any]:
    """Each callable does the work once, and returns its seconds."""
    rounds = [(ours(), baseline()) for _ in range(repeats)]
    ratios = [slow / fast for fast, slow in rounds]
    return {
        "tokens_per_second": round(tokens / median(fast for fast, _ in rounds)),
        "baseline_tokens_per_second": round(tokens / median(slow for _, slow in rounds)),
        "ratio": round(median(ratios), 2),
        "ratio_range": [round(min(ratios), 2), round(max(ratios), 2)],
    }


def tokenizing(data: TextDataModule, threads: int, repeats: int) -> dict[str, Any]:
    texts = data.corpus.splits["train"].texts
    ours = data.tokenizer
    theirs = tokenizers.Tokenizer.from_str(json.dumps(ours.definition))
    expected = Ragged.from_lists([encoding.ids for encoding in theirs.encode_batch_fast(texts)])
    if not np.array_equal(ours.encode(texts, threads).ids, expected.ids):
        raise AssertionError("the two tokenizers disagree")
    # Our rules need a regular expression. The library's own splitter gives other ids, but is the quicker rival.
    simple = tokenizers.Tokenizer.from_str(theirs.to_str())
    simple.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()

    def against(rival: tokenizers.Tokenizer) -> dict[str, Any]:
        return compare(
            lambda: seconds(lambda: ours.encode(texts, threads)),
            lambda: seconds(lambda: rival.encode_batch_fast(texts)),
            len(expected.ids),
            repeats,
        )

    return {"same_rules": against(theirs), "whitespace_rules": against(simple)}


def training(data: TextDataModule, repeats: int, **options: Any) -> dict[str, Any]:
    def fit(plain: bool, batches: int | None = None) -> float:
        module = SWEMModule(tokenizer=data.tokenizer, labels=data.classes, embedding_dim=EMBEDDING_DIM, **options)
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=1,
            limit_train_batches=batches,
            limit_val_batches=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        loader = data.train_dataloader()
        return seconds(lambda: trainer.fit(PlainModule(module.model) if plain else module, loader))

    for plain in (False, True):  # compiling the kernels and torch's lazy imports are paid once, so not timed
        fit(plain, batches=3)
    return compare(lambda: fit(plain=False), lambda: fit(plain=True), len(data.corpus.ids("train").ids), repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    default = f"{root}/yelp_polarity" if root else "fancyzhx/yelp_polarity"
    parser.add_argument("--data", default=default, help="a file, folder or Hub id (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module=r"lightning\.")

    threads = torch.get_num_threads()
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    data = TextDataModule(arguments.data, batch_size=BATCH_SIZE, validation_fraction=0)
    result = {
        "machine": {"processor": processor(), "threads": threads, "python": platform.python_version()},
        "versions": {name: version(name) for name in ("lightning", "numba", "tokenizers", "torch")},
        "data": {
            "name": Path(arguments.data).name,
            "rows": len(data.corpus.ids("train")),
            "tokens": len(data.corpus.ids("train").ids),
            "vocabulary": data.tokenizer.vocab_size,
        },
        "settings": {"embedding_dim": EMBEDDING_DIM, "batch_size": BATCH_SIZE, "repeats": arguments.repeats},
        "tokenizing": tokenizing(data, threads, arguments.repeats),
        "training": {
            "default_model": training(data, arguments.repeats),
            "without_ngrams": training(data, arguments.repeats, ngram_order=0),
        },
    }
    json.dump(result, sys.stdout, indent=2)
    print()


if __name__ == "__main__":
    with reporting_errors():
        main()
