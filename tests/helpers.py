import csv
import os
import subprocess
import sys
from pathlib import Path

import lightning
import torch

from lightning_swem import SWEMModule, TextDataModule

ROOT = Path(__file__).parents[1]
REVIEWS = ROOT / "examples" / "reviews.csv"
with REVIEWS.open(encoding="utf-8", newline="") as file:
    TEXTS, LABELS = map(list, zip(*list(csv.reader(file))[1:], strict=True))

POOLINGS = ["aver", "max", "concat", "hier"]
AWKWARD_TEXTS = ["", " ", "zzqx", "great", "[PAD] [UNK] rude", "late\nparcel", "我要退款 ❤️", "ok " * 600 + "rude"]


def quiet_trainer(**options):
    defaults = {
        "accelerator": "cpu",
        "max_epochs": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return lightning.Trainer(**defaults | options)


def fitted(data=None, epochs=1, **options):
    torch.manual_seed(0)
    module = SWEMModule(**options)
    quiet_trainer(max_epochs=epochs).fit(module, data or TextDataModule(REVIEWS, batch_size=32))
    return module.eval()


def padded(texts, pad=0, left=False):
    """(input_ids, attention_mask) for lists of ids."""
    length = max(map(len, texts), default=0)
    ids, mask = torch.full((len(texts), length), pad), torch.zeros((len(texts), length), dtype=torch.long)
    for row, text in enumerate(texts):
        place = slice(length - len(text), length) if left else slice(len(text))
        ids[row, place], mask[row, place] = torch.tensor(text, dtype=torch.long), 1
    return ids, mask


def randomised(module, seed=0):
    """With weights far enough from their start that every part shows in the output."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(torch.randn(parameter.shape, generator=generator) / 2)
    return module


def assert_same_weights(one, other, **tolerance):
    torch.testing.assert_close(dict(one.named_parameters()), dict(other.named_parameters()), **tolerance)


def run(*command, check=True, env=None, **options):
    """Run a command as a user of this environment would."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        list(map(str, command)),
        env={**os.environ, "PATH": path, **(env or {})},
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        **{"input": "", **options},
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def python(code, *arguments, **options):
    return run(sys.executable, "-c", code, *arguments, **options)
