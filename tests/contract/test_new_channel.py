"""A toy channel is added to a copy of the package, as docs/development.md says: a class or function a backend."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from lightning_swem import InputError, Predictor
from lightning_swem.onnx.channels import CHANNEL_GRAPHS
from tests.helpers import ROOT, read_json, run

TOY = Path(__file__).parent / "length_channel"
BACKENDS = {"scorer.py": "inference/channels.py", "graph.py": "onnx/channels.py"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    package = shutil.copytree(ROOT / "lightning_swem", folder / "lightning_swem")
    shutil.copytree(ROOT / "model_cards", folder / "model_cards")
    for toy, backend in BACKENDS.items():
        with (package / backend).open("a") as file:
            file.write((TOY / toy).read_text())
    shutil.copy(TOY / "modeling.py", package / "modeling" / "length.py")
    registry = package / "modeling" / "networks.py"
    entry = '"ngrams": NgramChannel'
    source = registry.read_text().replace("from .losses", "from .length import LengthChannel\nfrom .losses")
    registry.write_text(source.replace(entry, f'{entry}, "length": LengthChannel'))
    run(sys.executable, "-c", (TOY / "use.py").read_text(), cwd=folder, env={"PYTHONPATH": str(ROOT)})
    return folder


def test_it_trains_saves_loads_and_scores_in_every_backend(folder):
    result = read_json(folder / "result.json")
    assert result["is_right"], "the maximum of one repeated word is the same at any length, so the toy has learned this"
    for logits in result["logits"].values():
        np.testing.assert_allclose(logits, result["logits"]["module"], atol=1e-4)
    assert "the channel `length`" in (folder / "model" / "README.md").read_text()


def test_the_folders_own_code_has_it(folder):
    result = read_json(folder / "result.json")
    kind = get_class_from_dynamic_module("modeling_swem.SWEMForSequenceClassification", folder / "model")
    inputs = {name: torch.tensor(ids) for name, ids in result["inputs"].items()}
    logits = kind.from_pretrained(folder / "model")(**inputs).logits
    np.testing.assert_allclose(logits.detach(), result["logits"]["module"], atol=1e-4)


def test_a_backend_that_lacks_a_channel_refuses_it_by_name(folder, model_folder, refusal, tmp_path, monkeypatch):
    assert "'length' cannot be compressed" in read_json(folder / "result.json")["compressing"]
    with pytest.raises(InputError, match="unknown channel 'length'"):
        Predictor.from_pretrained(folder / "model")
    with pytest.raises(ValueError, match="unknown channel 'length'"):
        AutoModelForSequenceClassification.from_pretrained(folder / "model")
    monkeypatch.delitem(CHANNEL_GRAPHS, "head")
    assert "lacks its channel 'head'" in refusal("export", model_folder, "--onnx", "--output", tmp_path)
