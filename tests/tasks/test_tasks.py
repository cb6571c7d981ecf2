"""Each task from a file to its scores: classification, several labels a row, and numeric targets."""

import json
import random
import shutil

import numpy as np
import pandas
import pytest
import torch
from scipy.stats import pearsonr, spearmanr
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from torch.utils.data import DataLoader, TensorDataset

from lightning_swem import InputError, Predictor, SWEMClassifier, SWEMModule, TextDataModule
from lightning_swem.cli.main import main
from tests.contract.backends import Saved, assert_backends_agree
from tests.helpers import (
    assert_includes,
    printed_by,
    quiet_trainer,
    read_json,
    records,
    snippets,
    write_jsonl,
)

TOPICS = ["tea", "rain", "chess", "boats"]


def toy_rows(task, rows, seed):
    """Texts that name some topics, with labels that follow from those, but for some noise."""
    generator, columns = random.Random(seed), {"text": [], "label": []}
    for _ in range(rows):
        named = [topic for at, topic in enumerate(TOPICS) if generator.random() < 0.5 / (at + 1)]
        columns["text"].append(" ".join(named + [f"w{generator.randrange(300)}" for _ in range(5)]))
        if task == "classification":
            label = (named or TOPICS[3:])[0] if generator.random() < 0.7 else generator.choice(TOPICS)
        elif task == "multi-label":
            label = [topic for topic in named if generator.random() < 0.9]
        else:
            label = 5000 + 100 * sum(TOPICS.index(topic) + 1 for topic in named) + generator.gauss(0, 20)
        columns["label"].append(label)
    return columns


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For each task, a folder with the data and the default model."""
    folders = {}
    for task in ("classification", "multi-label", "regression"):
        folders[task] = folder = tmp_path_factory.mktemp(task)
        for seed, (name, rows) in enumerate({"train": 2000, "validation": 1000, "test": 2000}.items()):
            write_jsonl(folder / f"{name}.jsonl", toy_rows(task, rows, seed))
        main(["train", str(folder), "--output", str(folder / "model")])
    return folders


def test_several_labels(trained, command):
    folder, test = trained["multi-label"], toy_rows("multi-label", 2000, 2)
    predictor = Predictor.from_pretrained(folder / "model")
    given, binary = predictor.predict(test["text"]), MultiLabelBinarizer(classes=predictor.labels).fit([])
    truths, guesses = binary.transform(test["label"]), binary.transform(given)
    expected = {f"{mean}_f1": metrics.f1_score(truths, guesses, average=mean) for mean in ("macro", "micro")}
    expected["accuracy"] = metrics.accuracy_score(truths, guesses)
    assert expected["macro_f1"] > 0.9
    assert_includes(read_json(folder / "model" / "metrics.json")["test"], expected)
    assert_includes(records(command("evaluate", folder / "model", folder, "--json"))[0], expected)
    assert [line["label"] for line in records(command("predict", folder / "model", folder))] == given
    thresholds = np.float32(read_json(folder / "model" / "config.json")["thresholds"])
    assert ((predictor.predict_proba(test["text"]) >= thresholds) == guesses).all()
    assert predictor.predict(["tea", "w1"], threshold=1.0) == [[], []]


def test_the_estimator_takes_a_matrix_of_labels():
    rows, binary = toy_rows("multi-label", 600, 0), MultiLabelBinarizer(classes=[*TOPICS, "never"], sparse_output=True)
    classifier = SWEMClassifier(epochs=3).fit(rows["text"], binary.fit_transform(rows["label"]))
    assert classifier.predict(["tea rain", "w1"]).tolist() == [[1, 1, 0, 0, 0], [0] * 5]
    assert classifier.predict_proba(["tea"]).shape == (1, len(classifier.classes_))


def test_a_numeric_target(trained, command, refusal):
    folder, test = trained["regression"], toy_rows("regression", 2000, 2)
    truths, guesses = test["label"], Predictor.from_pretrained(folder / "model").predict(test["text"])
    expected = {
        "rmse": metrics.root_mean_squared_error(truths, guesses),
        "mae": metrics.mean_absolute_error(truths, guesses),
        "r2": metrics.r2_score(truths, guesses),
        "pearson": pearsonr(truths, guesses).statistic,
        "spearman": spearmanr(truths, guesses).statistic,
    }
    assert expected["r2"] > 0.9
    assert read_json(folder / "model" / "metrics.json")["test"] == pytest.approx(expected, rel=1e-4)
    (result,) = records(command("evaluate", folder / "model", folder, "--json"))
    assert {name: result[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert [line["label"] for line in records(command("predict", folder / "model", folder))] == pytest.approx(guesses)
    assert "for: boats +" in command("explain", folder / "model", "boats and tea").out
    assert "predicts a number" in refusal("predict", folder / "model", folder, "--threshold", 0.5)
    assert "does not go with the task regression" in refusal(
        "train", folder, "--output", folder / "x", "--class-weights", "balanced"
    )


@pytest.mark.parametrize(
    ("task", "damping"),
    [("classification", None), ("classification", 0.4), ("multi-label", None), ("regression", None)],
)
def test_every_route_gives_the_calibrated_numbers(task, damping, trained, monkeypatch, tmp_path):
    folder = shutil.copytree(trained[task] / "model", tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(read_json(folder / "config.json") | {"logit_damping": damping}))
    predictor = Predictor.from_pretrained(folder)
    assert read_json(folder / "config.json")["logit_scale"] != 1
    assert_backends_agree(Saved(folder))
    monkeypatch.chdir(folder)
    assert printed_by(snippets((folder / "README.md").read_text())[0]) == [predictor.predict(["Your text here."])]


def test_probabilities_and_a_wanted_precision_hold_on_new_rows(trained, command, refusal, tmp_path):
    folder = trained["classification"]
    (result,) = records(command("evaluate", folder / "model", folder, "--json", "--precision", 0.78))
    raw = shutil.copytree(folder / "model", tmp_path / "raw")
    (raw / "config.json").write_text(
        json.dumps(read_json(raw / "config.json") | {"logit_scale": 1, "logit_damping": None})
    )
    assert (
        result["calibration_error"] < records(command("evaluate", raw, folder, "--json"))[0]["calibration_error"] - 0.02
    )
    assert result["at_threshold"]["precision"] == pytest.approx(0.78, abs=0.03)
    predictor, rows = Predictor.from_pretrained(folder / "model"), toy_rows("classification", 1000, 1)
    answers = pandas.Series(predictor.predict(rows["text"], threshold=predictor.threshold_for(0.78)))
    # The promise leaves a margin for chance, of about two standard errors at most.
    assert 0.78 <= (answers == rows["label"])[answers.notna()].mean() < 0.82
    assert "the most is" in refusal("predict", folder / "model", folder, "--precision", 0.999)


def test_a_checkpoint_has_the_calibration_of_its_weights(tmp_path):
    rows, module = TextDataModule(toy_rows("classification", 600, 0)), SWEMModule()
    trainer = quiet_trainer(max_epochs=2, enable_checkpointing=True, default_root_dir=tmp_path)
    trainer.fit(module, rows)
    during = float(trainer.callback_metrics["val_loss"])
    loaded = SWEMModule.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert loaded.model.config.logit_scale == module.model.config.logit_scale != 1
    assert quiet_trainer().validate(loaded, rows, verbose=False)[0]["val_loss"] == pytest.approx(during, abs=1e-5)


@pytest.mark.parametrize(("task", "labels"), [("multi-label", [[1, 1], [0, 1]]), ("regression", [1.0, -2.0])])
def test_a_task_on_their_dataloader(task, labels):
    ids, targets = torch.tensor([[2], [3]]), torch.tensor(labels)
    torch.manual_seed(0)
    module = SWEMModule(vocab_size=4, num_labels=targets[0].numel(), task=task, head_dropout=0, learning_rate=0.02)
    quiet_trainer(max_epochs=100).fit(module, DataLoader(TensorDataset(ids, torch.ones_like(ids), targets), 2))
    outputs = module.eval()(ids).detach()
    np.testing.assert_allclose(outputs.sigmoid() if task == "multi-label" else outputs[:, 0], labels, atol=0.1)
    with pytest.raises(InputError, match="The batch needs labels"):
        module.training_step((ids, torch.ones_like(ids), torch.zeros(2, 3)), 0)
