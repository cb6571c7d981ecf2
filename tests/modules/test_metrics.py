"""The modules' torchmetrics metrics, against `evaluate` and scikit-learn."""

import json

import numpy as np
import pytest
import torch
import torchmetrics
from sklearn import metrics as reference
from torch.utils.data import DataLoader

from lightning_swem import InputError, PairMatchingModule, Predictor, SWEMModule, TextDataModule, VLAEModule
from tests.helpers import LABELS, TEXTS, fitted, python, quiet_trainer, toy_pairs, toy_vectors, write_jsonl
from tests.kinds import data, each_encoder, make

TAGS = [[label, *["long"] * (len(text) > 60)] for text, label in zip(TEXTS, LABELS, strict=True)]
NUMBERS = [len(text) / 7 for text in TEXTS]
TASKS = {
    "one label": ({"text": TEXTS, "label": LABELS}, {}),
    "an unseen label": ({"text": TEXTS, "label": [*LABELS[:-3], "new", "new", "newer"]}, {}),
    "several labels": ({"text": TEXTS, "label": TAGS}, {}),
    "a number": ({"text": TEXTS, "label": NUMBERS}, {}),
    "ranked pairs": (toy_pairs(400), {"group": "question"}),
}


def splits(columns):
    parts = {"train": slice(240), "validation": slice(240, 320), "test": slice(320, 400)}
    return {split: {name: values[part] for name, values in columns.items()} for split, part in parts.items()}


def trained(module, columns, **reading):
    rows, trainer = TextDataModule(splits(columns), batch_size=40, **reading), quiet_trainer()
    torch.manual_seed(0)
    trainer.fit(module, rows)
    during_fit = {name: float(value) for name, value in trainer.callback_metrics.items()}
    return trainer, rows, during_fit


@pytest.mark.parametrize("name", TASKS)
def test_a_module_logs_the_scores_that_evaluate_prints(name, command, tmp_path):
    columns, reading = TASKS[name]
    module = PairMatchingModule(positive_label="answer") if reading else SWEMModule()
    trainer, rows, _ = trained(module, columns, **reading)
    (logged,) = trainer.test(module, rows, verbose=False)
    assert any(isinstance(part, torchmetrics.Metric) for part in module.modules())
    module.save_pretrained(tmp_path / "model")
    file = write_jsonl(tmp_path / "rows.jsonl", splits(columns)["test"])
    flags = ["--group=question"] if reading else []
    printed = json.loads(command("evaluate", tmp_path / "model", file, "--json", *flags).out)
    scores = {name.removeprefix("test_"): value for name, value in logged.items() if name != "test_loss"}
    assert len(scores) >= 2
    assert scores == pytest.approx({name: printed[name] for name in scores}, abs=1e-4)


def test_evaluate_and_the_predictor_do_not_import_torchmetrics(model_folder, tmp_path):
    code = """if True:
        import sys
        from lightning_swem.cli.main import main
        main(sys.argv[1:])
        print("torchmetrics" in sys.modules)"""
    file = write_jsonl(tmp_path / "rows.jsonl", {"text": TEXTS[:9], "label": LABELS[:9]})
    assert python(code, "evaluate", model_folder, file).stdout.endswith("False\n")


def test_the_users_metrics_get_calibrated_probabilities_also_within_fit(tmp_path):
    metrics = {
        "auroc": torchmetrics.AUROC(task="binary"),
        "macro": torchmetrics.F1Score(task="multiclass", num_classes=2, average="macro"),
        "ece": torchmetrics.CalibrationError(task="multiclass", num_classes=2),
        "recall": torchmetrics.ClasswiseWrapper(
            torchmetrics.Recall(task="multiclass", num_classes=2, average=None), prefix="of_"
        ),
    }
    module = SWEMModule(metrics=metrics)
    trainer, rows, during_fit = trained(module, TASKS["one label"][0])
    (later,) = trainer.validate(module, rows, verbose=False)
    assert {name: during_fit[name] for name in later} == pytest.approx(later, abs=1e-5)

    module.save_pretrained(tmp_path)
    positive = Predictor.from_pretrained(tmp_path).predict_proba(TEXTS[320:])[:, 1]
    truth = np.array(LABELS[320:]) == "positive"
    (logged,) = trainer.test(module, rows, verbose=False)
    assert logged["test_auroc"] == pytest.approx(reference.roc_auc_score(truth, positive), abs=1e-4)
    assert logged["test_macro"] == pytest.approx(reference.f1_score(truth, positive > 0.5, average="macro"))
    assert logged["test_recall_of_1"] == pytest.approx(reference.recall_score(truth, positive > 0.5))


def test_the_users_metrics_for_several_labels_and_for_numbers(tmp_path):
    module = SWEMModule(metrics={"ap": torchmetrics.AveragePrecision(task="multilabel", num_labels=3)})
    trainer, rows, _ = trained(module, TASKS["several labels"][0])
    marks = [[label in tags for label in module.labels] for tags in TAGS[320:]]
    expected = reference.average_precision_score(marks, torch.cat(trainer.predict(module, rows)))
    assert trainer.test(module, rows, verbose=False)[0]["test_ap"] == pytest.approx(expected, abs=1e-5)

    module = SWEMModule(metrics={"mape": torchmetrics.MeanAbsolutePercentageError()})
    trainer, rows, _ = trained(module, TASKS["a number"][0])
    expected = reference.mean_absolute_percentage_error(NUMBERS[320:], torch.cat(trainer.predict(module, rows)))
    assert trainer.test(module, rows, verbose=False)[0]["test_mape"] == pytest.approx(expected, abs=1e-5)


def test_a_binary_metric_follows_the_positive_label_and_skips_unseen_ones():
    module = SWEMModule(positive_label="negative", metrics={"recall": torchmetrics.Recall(task="binary")})
    trainer, rows, _ = trained(module, TASKS["an unseen label"][0])
    guesses = torch.cat(trainer.predict(module, rows))[:-3, 0] > 0.5
    expected = reference.recall_score(np.array(LABELS[320:-3]) == "negative", guesses)
    assert trainer.test(module, rows, verbose=False)[0]["test_recall"] == pytest.approx(expected)


@each_encoder
@pytest.mark.parametrize("paired", [False, True])
def test_every_module_takes_them_and_its_checkpoint_stays_plain(kind, paired, tmp_path):
    module, trainer = make(kind, paired, metrics={"hits": torchmetrics.Accuracy("binary")}), quiet_trainer()
    trainer.fit(module, data(paired))
    assert trainer.callback_metrics["val_hits"] == pytest.approx(float(trainer.callback_metrics["val_accuracy"]))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    checkpoint = torch.load(tmp_path / "last.ckpt", weights_only=True)
    assert not [name for name in [*checkpoint["state_dict"], *checkpoint["hyper_parameters"]] if "metrics" in name]


def test_each_dataloader_has_its_own():
    module = fitted(metrics={"hits": torchmetrics.Accuracy("binary")})
    texts = [torch.from_numpy(module.tokenizer.encode([text]).ids)[None] for text in ("great", "rude")]
    loaders = [DataLoader([{"input_ids": ids[0], "labels": 1}]) for ids in texts]
    first, second = quiet_trainer().test(module, loaders, verbose=False)
    logged = first | second
    assert (logged["test_hits/dataloader_idx_0"], logged["test_hits/dataloader_idx_1"]) == (1, 0)


def test_metrics_that_cannot_be_logged_are_refused_by_name():
    with pytest.raises(InputError, match="metrics must be a dict of torchmetrics metrics"):
        SWEMModule(metrics={"auroc": reference.roc_auc_score})
    with pytest.raises(InputError, match="matrix must give one number"):
        fitted(metrics={"matrix": torchmetrics.ConfusionMatrix("binary")})
    with pytest.raises(InputError, match="auroc is binary, so among 3 classes it needs a positive_label"):
        fitted(TextDataModule(TEXTS[:300], ["a", "b", "c"] * 100), metrics={"auroc": torchmetrics.AUROC("binary")})
    with pytest.raises(InputError, match="embedder has no labels"):
        embedder = VLAEModule(2, vectors=toy_vectors(), metrics={"auroc": torchmetrics.AUROC("binary")})
        quiet_trainer().fit(embedder, TextDataModule(TEXTS))
