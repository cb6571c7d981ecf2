import json
import sys

import numpy as np
import pytest
import torch

from lightning_swem import Predictor, SWEMModule, TextDataModule
from tests import ddp_script
from tests.helpers import POOLINGS, REVIEWS, ROOT, TEXTS, assert_same_weights, quiet_trainer, run


def test_two_processes_train_and_score_as_one_does(tmp_path):
    run(sys.executable, "-m", "tests.ddp_script", tmp_path, cwd=ROOT)
    for case in ddp_script.CASES:
        first, second = (torch.load(tmp_path / f"{case}-{rank}.pt") for rank in range(2))
        _, alone = ddp_script.train(case, devices=1)
        torch.testing.assert_close(first, second, atol=0, rtol=0)
        torch.testing.assert_close(first["weights"], alone["weights"], atol=2e-4, rtol=1e-3)
        assert first["scores"] == pytest.approx(alone["scores"], abs=1e-4)
        assert first["dense"] == (case == "their optimizer")


@pytest.mark.slow
def test_the_recipe_on_two_devices(tmp_path):
    arguments = ["--data", REVIEWS, "--output", "out", "--epochs", 3, "--trainer.devices", 2]
    result = run("lightning", "run", ROOT / "recipes" / "yelp.py", *arguments, cwd=tmp_path)
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics["world_size"] == 2
    assert metrics["validation"]["accuracy"] > 0.75
    assert result.stdout.count("Saved to out") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert Predictor.from_pretrained(tmp_path / "out").predict(["great", "rude"]) == ["positive", "negative"]


@pytest.mark.slow
def test_spawned_processes_hand_back_the_model(tmp_path):
    module, data = SWEMModule(), TextDataModule(REVIEWS)
    assert data.classes == ["negative", "positive"]  # so it travels with its file read
    quiet_trainer(devices=2, strategy="ddp_spawn", max_epochs=3).fit(module, data)
    module.save_pretrained(tmp_path)
    assert Predictor.from_pretrained(tmp_path).predict(["great", "rude"]) == ["positive", "negative"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_gpu_trains_as_the_cpu_does(pooling, tmp_path):
    modules = {}
    for accelerator in ("cpu", "cuda"):
        torch.manual_seed(0)
        modules[accelerator] = SWEMModule(pooling, head_dropout=0)
        trainer = quiet_trainer(accelerator=accelerator, devices=1, max_steps=5)
        trainer.fit(modules[accelerator], TextDataModule(REVIEWS))
    assert_same_weights(modules["cuda"].cpu(), modules["cpu"], atol=1e-3, rtol=1e-2)
    modules["cuda"].save_pretrained(tmp_path)
    expected = torch.cat(trainer.predict(modules["cuda"], TextDataModule(TEXTS)))
    np.testing.assert_allclose(Predictor.from_pretrained(tmp_path).predict_proba(TEXTS), expected, atol=1e-4)
