"""Several labels a row, numeric targets, weights and calibration."""

import json
import random
import shutil

import numpy as np
import pandas
import pytest
import torch
from scipy.stats import pearsonr
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.class_weight import compute_class_weight
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from lightning_swem import InputError, Predictor, SWEMClassifier, SWEMModule, TextDataModule
from lightning_swem.cli.main import main
from lightning_swem.modeling.configuration_swem import SWEMConfig
from lightning_swem.tasks import CLASSIFICATION, calibration, task_of
from lightning_swem.tasks.tally import Scored
from tests.contract.routes import Saved, assert_routes_agree
from tests.helpers import (
    assert_includes,
    fitted,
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
    assert read_json(folder / "model" / "metrics.json")["test"] == pytest.approx(expected)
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
    assert_routes_agree(Saved(folder))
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
    assert 0.775 < (answers == rows["label"])[answers.notna()].mean() < 0.79
    assert "the most is" in refusal("predict", folder / "model", folder, "--precision", 0.999)


@pytest.mark.parametrize("scale", [0.3, 2.5])
def test_calibration_recovers_the_truth(scale):
    generator = np.random.default_rng(0)
    true, weights = generator.normal(0, 2, (20_000, 3)), np.ones(20_000)
    classes = (true + generator.gumbel(size=true.shape)).argmax(1)
    marks = true - [0, 1, 2] + generator.logistic(size=true.shape) > 0
    numbers = true[:, 0] + 7 + generator.normal(size=len(true))
    for kind, targets, bias in [
        (None, classes, None),
        ("multi_label_classification", marks, [0, -1, -2]),
        ("regression", numbers, [7]),
    ]:
        config, _ = task_of(kind).calibrate(
            SWEMConfig(), Scored(true[:, : len(bias or "abc")] / scale, targets, weights)
        )
        assert config.logit_scale == pytest.approx(scale, rel=0.03)
        assert config.logit_bias == (bias and pytest.approx(bias, abs=0.1))


def test_calibration_recovers_a_damping():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 1, (40_000, 3)) * generator.exponential(size=(40_000, 1))
    true = 2 * logits / (1 + 0.3 * 2 * (logits.max(1) - logits.mean(1)))[:, None]
    classes = (true + generator.gumbel(size=true.shape)).argmax(1)
    config, calibrated = CLASSIFICATION.calibrate(SWEMConfig(), Scored(logits, classes, np.ones(len(logits))))
    assert (config.logit_scale, config.logit_damping) == pytest.approx((2, 0.3), rel=0.1)
    assert np.abs(calibrated - true).mean() < 0.03


def test_a_few_rows_without_an_error_promise_no_certainty():
    classes = np.arange(30) % 2
    config, logits = CLASSIFICATION.calibrate(SWEMConfig(), Scored(np.eye(2)[classes], classes, np.ones(30)))
    assert torch.tensor(logits).softmax(1).max() == pytest.approx(31 / 32, abs=1e-3)
    assert max(map(float, config.precision_thresholds)) == 0.96


def test_a_large_validation_split_is_thinned_evenly(monkeypatch):
    monkeypatch.setattr(calibration, "_NUMBERS_KEPT", 0)
    sample = calibration.Sample()
    for rows in np.array_split(np.arange(3000), 41):
        sample.add(Scored(np.zeros((len(rows), 2)), rows, np.ones(len(rows))))
    assert calibration.Sample.rows([sample])[1].tolist() == list(range(0, 3000, 8))


def test_a_checkpoint_has_the_calibration_of_its_weights(tmp_path):
    rows, module = TextDataModule(toy_rows("classification", 600, 0)), SWEMModule()
    trainer = quiet_trainer(max_epochs=2, enable_checkpointing=True, default_root_dir=tmp_path)
    trainer.fit(module, rows)
    during = float(trainer.callback_metrics["val_loss"])
    loaded = SWEMModule.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert loaded.model.config.logit_scale == module.model.config.logit_scale != 1
    assert quiet_trainer().validate(loaded, rows, verbose=False)[0]["val_loss"] == pytest.approx(during, abs=1e-5)


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["a|b", "", "b"], {"label_separator": "|"}, [("a", "b"), (), ("b",)]),
        (["a, b", "b", "a,a"], {"task": "multi-label"}, [("a", "b"), ("b",), ("a",)]),
        (["['a', 'b c']", "[]", "['a' 'd']"], {}, [("a", "b c"), (), ("a", "d")]),
        ([np.array([1, 2]), {3}, ()], {}, [(1, 2), (3,), ()]),
        ([["a"], ["b"], "a"], {"task": "classification"}, ["a", "b", "a"]),
        (["1,5", "-2", " 3e2"], {"task": "regression"}, [1.5, -2, 300]),
        ([0.5, 1.5, 0.5], {}, [0.5, 1.5, 0.5]),
    ],
)
def test_how_labels_are_written(labels, options, expected):
    assert TextDataModule(["x", "y", "z"], labels, **options).corpus.splits["whole"].labels == expected


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["1", "n/a"], {"task": "regression"}, "Index 1 of the data has 'n/a' where a number"),
        (["1", "1,234"], {"task": "regression"}, "where a number"),
        ([1, float("inf")], {"task": "regression"}, "where a number"),
        ([2, 2], {"task": "regression"}, "nothing to learn"),
        ([["a", "b"], ["a"]], {"task": "classification"}, "where one label"),
        ([[], []], {}, "needs two classes"),
        (["a", "b"], {"weight": "label"}, "both the"),
        (["a", "b"], {"task": "regression", "label_separator": ","}, "but the task is regression"),
    ],
)
def test_labels_that_do_not_fit_the_task(labels, options, message):
    with pytest.raises(InputError, match=message):
        _ = TextDataModule(["x", "y"], labels, **options).classes


def test_joined_labels_in_a_csv_file_are_pointed_out(caplog):
    assert TextDataModule(["x", "y", "z"], ["a", "b", "a;b"]).classes == ["a", "a;b", "b"]
    assert "--label-separator ';'" in caplog.text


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
    logits = module(batch["input_ids"], offsets=batch["offsets"])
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
            "train", path, "--output", tmp_path / "model", "--validation-fraction", 0, "--ngram-order", 0, *flags
        )
        assert ("weight 0 are left out: 1" in printed.err) == ("--weight" in flags)
        return Predictor.from_pretrained(tmp_path / "model").predict_proba(["same"])[0, 1]

    found = [chance_of_b(), chance_of_b("--class-weights", "balanced"), chance_of_b("--weight", "w")]
    assert found == pytest.approx([0.25, 0.5, 0.8], abs=0.06)
    assert SWEMClassifier(class_weight={"b": 12}).fit(columns["text"], columns["label"]).predict(["same"]) == ["b"]
    assert "names 'c'" in refusal("train", path, "--output", tmp_path / "model", "--class-weights", "c=2")
    write_jsonl(path, columns | {"w": [1] * 200 + [-1]})
    assert "Line 201 of" in refusal("train", path, "--output", tmp_path / "model", "--weight", "w")
