"""Pretrained vectors train the same at any scale."""

import numpy as np
import pytest
import torch

from lightning_swem import CNNModule, LSTMModule, PairMatchingModule, Predictor, SWEMModule, TextDataModule, VLAEModule
from lightning_swem.text.vectors import WordVectors
from tests.helpers import LABELS, TEXTS, quiet_trainer, toy_vectors

ROWS = TEXTS[:100]
TARGETS = {
    "classification": LABELS[:100],
    "multi-label": [[label, *["long"] * (len(text) > 60)] for text, label in zip(ROWS, LABELS, strict=False)],
    "regression": [len(text) / 100 for text in ROWS],
}
MODULES = {
    "swem": lambda data, **options: SWEMModule(embedding_mode="finetune", **options),
    "frozen": lambda data, **options: SWEMModule(embedding_mode="frozen", **options),
    "built early": lambda data, **options: SWEMModule(tokenizer=data.tokenizer, embedding_mode="frozen", **options),
    "cnn": lambda data, **options: CNNModule(filters=4, **options),
    "lstm": lambda data, **options: LSTMModule(state_dim=4, bidirectional=True, **options),
    "vlae": lambda data, **options: VLAEModule(3, autoencoder_steps=8, **options),
    "pairs": lambda data, **options: PairMatchingModule(**options),
    "pairs of a lent encoder": lambda data, **options: PairMatchingModule(
        SWEMModule(tokenizer=data.tokenizer, **options)
    ),
}
CASES = [(kind, "classification") for kind in MODULES]
CASES += [(kind, task) for kind in ("swem", "frozen", "pairs") for task in ("multi-label", "regression")]


@pytest.mark.parametrize(("kind", "task"), CASES)
def test_vectors_times_a_hundred_or_a_hundredth_give_the_same_logits(kind, task):
    vectors = toy_vectors()
    pairs = ROWS[::-1] if "pairs" in kind else None
    logits = []
    for factor in (1, 100, 0.01):
        columns = {"text": ROWS, "label": TARGETS[task]} | ({"text_pair": pairs} if pairs else {})
        data = TextDataModule(columns, task=task, batch_size=30)
        torch.manual_seed(0)
        module = MODULES[kind](data, vectors=WordVectors(vectors.words, factor * vectors.table), head_width=16)
        quiet_trainer(max_epochs=2, num_sanity_val_steps=0).fit(module, data)
        logits.append(Predictor(module.to_artifact(timed=False)).logits(ROWS, pairs))
    assert logits[0].std() > 0.05
    assert np.abs(np.array(logits[1:]) - logits[0]).mean() < 0.02 * logits[0].std()  # rounding moves a few maxima
