"""A small model of each kind."""

import pytest
import torch

from lightning_swem import CNNModule, LSTMModule, PairMatchingModule, SWEMModule, TextDataModule, VLAEModule
from tests.helpers import AWKWARD_TEXTS, LABELS, TEXTS, toy_vectors

MODULES = {"swem": SWEMModule, "vlae": VLAEModule, "cnn": CNNModule, "lstm": LSTMModule}
ENCODERS = {
    "swem": {},
    "vlae": {"clusters": 3, "autoencoder_steps": 8},
    "vlae residual": {
        "pooling": "residual",
        "code_size": 1,
        "finetune_encoder": True,
        "ngram_order": 2,
        "head_layers": 1,
    },
    "vlae uncompressed": {"clusters": 2, "code_size": 0, "head_width": 0},
    "cnn": {"filter_widths": [1, 4], "filters": 5},
    "cnn frozen": {"filters": 3, "embedding_mode": "frozen", "ngram_order": 2},
    "lstm mean": {"state_dim": 5, "bidirectional": True},
    "lstm last": {"state_dim": 5, "bidirectional": True, "pooling": "last", "ngram_order": 2},
    "lstm forwards": {"state_dim": 4, "pooling": "last", "embedding_mode": "frozen", "head_width": 0},
}
SAMPLE = [*AWKWARD_TEXTS, *TEXTS[:5]]
every_encoder = pytest.mark.parametrize("kind", ENCODERS)
each_encoder = pytest.mark.parametrize("kind", ["swem", "vlae", "cnn", "lstm mean"])
alone_and_paired = pytest.mark.parametrize("paired", [False, True], ids=["texts", "pairs"])


def make(kind, paired=False, **options):
    encoder, options = kind.split()[0], {"embedding_dim": 6, "head_width": 7} | ENCODERS[kind] | options
    if encoder == "vlae" and "vocab_size" not in options:
        options["vectors"] = toy_vectors()
    torch.manual_seed(0)
    return PairMatchingModule(encoder, **options) if paired else MODULES[encoder](**options)


def data(paired, texts=TEXTS[:100], labels=LABELS[:100]):
    columns = {"text": texts, "label": labels, "text_pair": texts[::-1] if paired else None}
    return TextDataModule({name: values for name, values in columns.items() if values}, batch_size=30)
