"""Weights for classes and for rows."""

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional

from lightning_swem import Predictor, SWEMClassifier, TextDataModule
from tests.helpers import (
    fitted,
    write_jsonl,
)


@pytest.mark.parametrize("weights", ["balanced", "b=4", {"b": 4}, np.array([1, 4])], ids=str)
def test_class_weights_are_torchs_and_scikit_learns(weights):
    labels = ["a"] * 6 + ["b"] * 2
    rows = TextDataModule(list("stuvwxyz"), labels, validation_fraction=0)
    module, (batch,) = fitted(rows, class_weights=weights, ngram_order=0), rows.train_dataloader()
    expected = (
        compute_class_weight("balanced", classes=np.array(["a", "b"]), y=labels)
        if str(weights) == "balanced"
        else [1, 4]
    )
    (logits,) = module.model.channels(batch["input_ids"].long(), batch["offsets"])
    loss = (
        functional.cross_entropy(logits, batch["labels"], torch.tensor(expected, dtype=torch.float32), reduction="sum")
        / 8
    )
    module.trainer = None
    torch.testing.assert_close(module.training_step(batch, 0), loss)


def test_rare_classes_count_for_more_unless_that_is_turned_off(command, tmp_path):
    columns = {"text": ["plain"] * 270 + ["odd"] * 30, "label": ["a"] * 290 + ["b"] * 10}
    start = ["train", write_jsonl(tmp_path / "a.jsonl", columns), "--output", tmp_path / "model", "--epochs", 2]
    for flags, expected in {(): "b", ("--class-weights", "none"): "a"}.items():
        assert ("count for more" in command(*start, *flags).out) == (not flags)
        assert Predictor.from_pretrained(tmp_path / "model").predict(["plain", "odd"]) == ["a", expected]


def test_weights_move_the_decision(command, refusal, tmp_path):
    columns = {"text": ["same"] * 200 + ["other"], "label": ["a"] * 150 + ["b"] * 50 + ["b"]}
    path = write_jsonl(tmp_path / "a.jsonl", columns | {"w": [1] * 150 + [12] * 50 + [0]})

    def chance_of_b(*flags):
        printed = command(
            "train",
            path,
            "--output",
            tmp_path / "model",
            "--validation-fraction",
            0,
            "--ngram-order",
            0,
            "--epochs=5",
            *flags,
        )
        assert ("weight 0 are left out: 1" in printed.err) == ("--weight" in flags)
        return Predictor.from_pretrained(tmp_path / "model").predict_proba(["same"])[0, 1]

    found = [chance_of_b(), chance_of_b("--class-weights", "balanced"), chance_of_b("--weight", "w")]
    assert found == pytest.approx([0.25, 0.5, 0.8], abs=0.06)
    assert SWEMClassifier(class_weight={"b": 12}, epochs=2).fit(columns["text"], columns["label"]).predict(
        ["same"]
    ) == ["b"]
    assert "names 'c'" in refusal("train", path, "--output", tmp_path / "model", "--class-weights", "c=2")
    write_jsonl(path, columns | {"w": [1] * 200 + [-1]})
    assert "Line 201 of" in refusal("train", path, "--output", tmp_path / "model", "--weight", "w")
