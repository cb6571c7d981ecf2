"""VLAE's kernels against its torch definition, on IMDb. It prints JSON; run it on an idle machine."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import lightning
import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.speed import BATCH_SIZE, compare, seconds
from lightning_swem import Predictor, TextDataModule, VLAEModule
from lightning_swem.cli.console import reporting_errors
from lightning_swem.core.environment import processor
from lightning_swem.runs.process import quiet_lightning
from lightning_swem.runs.recipes import DATA_VARIABLE
from lightning_swem.training import fused

TEXTS = 20 * BATCH_SIZE


def measure(data: TextDataModule, vectors: str, clusters: int, repeats: int) -> dict[str, Any]:
    # Speed does not depend on how well the weights are trained.
    module = VLAEModule(clusters, vectors=vectors, autoencoder_steps=1)
    quiet: dict[str, Any] = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    lightning.Trainer(accelerator="cpu", max_steps=1, enable_model_summary=False, **quiet).fit(module, data)
    texts = data.corpus.splits["train"].texts[:TEXTS]
    encoder = module.model.swem
    chunks = [texts[start : start + BATCH_SIZE] for start in range(0, len(texts), BATCH_SIZE)]
    batches = [
        (torch.from_numpy(batch.ids).long(), torch.from_numpy(batch.offsets))
        for batch in map(data.tokenizer.encode, chunks)
    ]

    def aggregating(backend: Callable[..., Any]) -> None:
        for batch in batches:
            backend(*batch)

    def scoring_in_torch() -> np.ndarray:
        logits = [model(**tokenizer(chunk, padding=True, return_tensors="pt")).logits for chunk in chunks]
        return torch.cat(logits).numpy()

    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        module.save_pretrained(folder)
        predictor = Predictor.from_pretrained(folder, threads=torch.get_num_threads())
        model = AutoModelForSequenceClassification.from_pretrained(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        np.testing.assert_allclose(predictor.logits(texts), scoring_in_torch(), atol=1e-3)
        rivals: dict[str, tuple[Callable[[], object], ...]] = {
            "aggregating": (
                partial(aggregating, partial(fused.aggregates, encoder)),
                partial(aggregating, encoder.aggregates),
            ),
            "scoring": (partial(predictor.logits, texts), scoring_in_torch),
        }
        tokens = sum(len(ids) for ids, _ in batches)
        return {
            task: compare(partial(seconds, ours), partial(seconds, theirs), tokens, repeats)
            for task, (ours, theirs) in rivals.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    root = os.environ.get(DATA_VARIABLE)
    parser.add_argument("--data", default=f"{root}/imdb" if root else "stanfordnlp/imdb", help="(default: %(default)s)")
    parser.add_argument("--vectors", required=True, help="a file or an alias")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(torch.get_num_threads())
    data = TextDataModule(arguments.data, validation_fraction=0)
    with quiet_lightning():
        figures = {clusters: measure(data, arguments.vectors, clusters, arguments.repeats) for clusters in (4, 16, 128)}
    machine = {"processor": processor(), "threads": torch.get_num_threads()}
    json.dump({"machine": machine, "clusters": figures}, sys.stdout, indent=2)
    print()


if __name__ == "__main__":
    with reporting_errors():
        main()
