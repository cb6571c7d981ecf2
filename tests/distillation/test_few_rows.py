"""Few labels without a teacher: cross-validation, and unlabelled texts."""

import random

import numpy as np
import pytest
from sklearn.metrics import accuracy_score

from lightning_swem import Predictor, SWEMClassifier, SWEMModule, TextDataModule, train
from lightning_swem.distillation.teachers import NaiveBayesTeacher
from tests.helpers import LABELS, TEXTS, quiet_trainer, read_json

BRIEFLY = {"epochs": 3, "batch_size": 32}


def topics(rows, seed):
    """Texts of six words, each mostly from its own topic's hundred."""
    generator = random.Random(seed)
    labels = [row % 3 for row in range(rows)]

    def word(label):
        return str(hash((label if generator.random() < 0.7 else generator.randrange(3), generator.randrange(100))))

    return {"text": [" ".join(word(label) for _ in range(6)) for label in labels], "label": labels}


def test_few_rows_are_each_validated_once_by_a_model_that_did_not_see_them(tmp_path, capsys):
    rows = {"text": TEXTS[:60] * 2, "label": np.random.default_rng(0).permutation(LABELS[:60]).tolist() * 2}
    model = train(rows, tmp_path, epochs=8)
    metrics = read_json(tmp_path / "metrics.json")
    printed = capsys.readouterr().out
    assert ("checked by 5 folds" in printed, "on 120 rows" in printed, metrics["validation_folds"]) == (True, True, 5)
    assert metrics["validation"]["accuracy"] < 0.7 < 0.95 < accuracy_score(rows["label"], model.predict(rows["text"]))
    assert model.predict_proba(TEXTS[60:]).max(1).mean() < 0.62, "random labels leave nothing to be sure of"


def test_cross_validation_changes_only_the_calibration():
    rows = {"text": TEXTS[:100], "label": LABELS[:100]}
    whole = TextDataModule(rows).corpus.with_nothing_held_out().splits["train"]  # in the order that it trains on
    checked = train(rows, **BRIEFLY)
    plain = train({"text": whole.texts, "label": whole.labels}, **BRIEFLY, validation_fraction=0)
    np.testing.assert_equal(checked.artifact.arrays(), plain.artifact.arrays())
    assert checked.artifact.config.logit_scale != plain.artifact.config.logit_scale == 1


@pytest.mark.parametrize(
    "labels", [[*"ab" * 12, "rare"], [["a"], ["a", "b"], []] * 8 + [["rare"]], np.linspace(0, 1, 25)]
)
def test_every_task_and_a_lone_row_of_a_class(labels, tmp_path):
    train({"text": TEXTS[:25], "label": labels}, tmp_path, epochs=1)
    assert read_json(tmp_path / "metrics.json")["validation_folds"] == 5
    assert len(Predictor.from_pretrained(tmp_path).predict(TEXTS)) == len(TEXTS)


def test_unlabelled_texts_teach_the_words_that_the_labelled_rows_lack(tmp_path, capsys):
    few = topics(24, 0)
    pile = topics(900, 1)["text"]
    test = topics(600, 2)
    alone = train(few, **BRIEFLY)
    helped = train(few, tmp_path, unlabeled=pile, **BRIEFLY)
    module = SWEMModule()
    quiet_trainer(max_epochs=3).fit(module, TextDataModule(few, unlabeled=pile, batch_size=32))
    models = (alone, helped, Predictor(module.to_artifact()))
    before, *after = (accuracy_score(test["label"], model.predict(test["text"])) for model in models)
    assert before + 0.15 < min(after)
    assert "Trained on 24 rows and 900 unlabeled texts," in capsys.readouterr().out
    assert "teacher" not in (tmp_path / "README.md").read_text()


def test_they_are_set_aside_if_they_do_harm(monkeypatch, caplog):
    predict_logits = NaiveBayesTeacher.predict_logits
    monkeypatch.setattr(NaiveBayesTeacher, "predict_logits", lambda self, texts: -predict_logits(self, texts))
    few = topics(240, 0)
    pile = topics(900, 1)["text"]
    models = [
        SWEMClassifier(unlabeled=texts, refit=False, **BRIEFLY).fit(few["text"], few["label"]) for texts in (pile, None)
    ]
    assert "so they are set aside" in caplog.text
    np.testing.assert_array_equal(*(model.predict_proba(pile) for model in models))


@pytest.mark.parametrize(
    ("rows", "count", "condition"),
    [
        (topics(24, 0), 100, "if they are 500 or more"),
        (topics(330, 0), 900, "with up to 100 labelled rows a class"),
        (topics(4, 0) | {"label": [[0], [1], [0, 1], []]}, 900, "on single texts with one label each"),
    ],
)
def test_a_note_says_when_they_are_not_used(rows, count, condition, caplog):
    train(rows, unlabeled=topics(count, 1)["text"], epochs=1, batch_size=100, refit=False)
    assert f"The unlabelled texts are not used: without --teacher, they help only {condition}" in caplog.text
