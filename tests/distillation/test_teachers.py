"""Training with a teacher, from every entry point."""

import json
import re
import shutil
from itertools import chain
from unittest import mock

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge

from lightning_swem import InputError, PairMatchingModule, Predictor, SWEMClassifier, SWEMModule, TextDataModule, train
from lightning_swem.distillation import heads
from lightning_swem.distillation.teachers import EncoderTeacher
from lightning_swem.distillation.transformer import Transformer
from lightning_swem.tasks import CLASSIFICATION, TASKS
from tests.distillation.conftest import bert, save
from tests.helpers import LABELS, ROOT, TEXTS, quiet_trainer, read_json, run, toy_pairs, write_jsonl
from tests.modules.gpu import NO_KERNELS, visible_gpu

FEW = slice(0, 30)
PILE = slice(30, 300)
TEST = slice(300, 400)
QUICKLY = {"epochs": 3, "batch_size": 16}
FLAGS = ["--epochs=3", "--batch-size=16"]


def rows(part):
    return {"text": TEXTS[part], "label": LABELS[part]}


def accuracy(model, part=PILE):
    """By default on the pile, whose true labels only the teacher knows."""
    return np.mean(np.char.lower(model.predict(TEXTS[part])) == LABELS[part])


@pytest.fixture
def pile(tmp_path):
    """Its labels are all wrong, and must go unread."""
    wrong = ["negative" if label == "positive" else "positive" for label in LABELS[PILE]]
    return write_jsonl(tmp_path / "pile.jsonl", {"text": TEXTS[PILE], "label": wrong})


@pytest.mark.parametrize("name", ["classification", "regression"])
def test_a_head_is_scikit_learns(name):
    generator = np.random.default_rng(0)
    task = TASKS[name]
    features = heads.l2_normalise(generator.normal(size=(60, 5))).astype(np.float32)
    weights = generator.uniform(0.5, 2, 60)
    labels = features[:, :3].argmax(1) if task is CLASSIFICATION else 9 + 4 * features[:, 0] + generator.normal(size=60)
    logits = heads.fit_head(task, features, task.targets(labels.tolist(), [0, 1, 2]), weights)(features)
    if task is CLASSIFICATION:
        reference = LogisticRegression(C=10, tol=1e-8).fit(features, labels, weights).predict_proba(features)
        np.testing.assert_allclose(task.probabilities(logits), reference, atol=5e-3)
    else:
        np.testing.assert_allclose(logits[:, 0], Ridge(0.1).fit(features, labels, weights).predict(features), atol=5e-3)


def test_unlabelled_texts_mend_a_head_of_one_row_a_class():
    generator = np.random.default_rng(0)
    classes = np.arange(2000) % 4
    features = heads.l2_normalise(3 * np.eye(40)[classes] + generator.normal(size=(2000, 40))).astype(np.float32)
    head = heads.fit_head(CLASSIFICATION, features[:4], CLASSIFICATION.targets([0, 1, 2, 3], range(4)), np.ones(4))
    before, after = (
        np.mean(classifier(features).argmax(1) == classes)
        for classifier in (head, heads.self_train_ridge(CLASSIFICATION, head, features))
    )
    assert before < 0.8 < 0.9 < after


def test_an_encoder_with_few_labels(teachers, pile, command, tmp_path):
    teacher = shutil.copytree(teachers / "encoder", tmp_path / "tiny-encoder")
    out = tmp_path / "out"
    for name, part in {"train": FEW, "test": TEST}.items():
        write_jsonl(tmp_path / "data" / f"{name}.jsonl", rows(part))
    printed = command(
        "train", tmp_path / "data", "--teacher", teacher, "--unlabeled", pile, "--output", out, *FLAGS
    ).out
    shutil.rmtree(teacher)
    model = Predictor.from_pretrained(out)
    metrics = read_json(out / "metrics.json")
    card = (out / "README.md").read_text()

    assert metrics["test"]["accuracy"] == pytest.approx(accuracy(model, TEST))
    assert accuracy(model) > max(0.85, 0.05 + accuracy(train(rows(FEW), refit=False)))
    assert "Trained on 300 rows, 270 of them labelled by the teacher," in printed
    assert re.search(r"Validation: accuracy .* on 30 rows", printed)
    theirs = metrics["teacher"]["scores"]["test"]["accuracy"]
    assert re.search(
        rf"Test accuracy +{theirs:.2%} +{accuracy(model, TEST):.2%}\nRows a second +[\d,]+ +[\d,]+\n", printed
    )
    assert all(
        part in card for part in ("It was distilled from `tiny-encoder`", "Rows a second", "--teacher tiny-encoder")
    )
    assert str(tmp_path) not in card + str(metrics)
    assert 0 < model.threshold_for(0.8) <= 1


def test_no_held_out_label_reaches_the_teacher_or_the_model(teachers, pile, monkeypatch):
    shown = []
    fit = EncoderTeacher.fit
    monkeypatch.setattr(EncoderTeacher, "fit", lambda self, rows: shown.append(set(rows.texts)) or fit(self, rows))
    corpus = TextDataModule(rows(FEW), teacher=teachers / "encoder", unlabeled=pile).corpus
    turns = []
    for fold, held in chain([(corpus, corpus.splits["validation"])], corpus.folds(5)):
        assert shown[-1] == set(TEXTS[FEW]) - set(held.texts)
        assert set(fold.splits["train"].texts) == set(TEXTS[:300]) - set(held.texts)
        turns.append(held.texts)
    assert sorted(chain(*turns[1:])) == sorted(TEXTS[FEW])


def test_texts_that_repeat_a_labelled_row_are_not_pseudo_labelled(teachers, caplog):
    splits = {"train": rows(FEW), "test": rows(TEST)}
    data = TextDataModule(splits, teacher=teachers / "classifier", unlabeled=[*map(str.upper, TEXTS), " ", TEXTS[50]])
    assert data.corpus.splits["train"].texts[len(data.corpus.given_rows) :] == list(map(str.upper, TEXTS[PILE]))
    assert "132 of the 402 unlabelled texts are empty, or repeat" in caplog.text


def test_rows_without_a_label_go_to_the_teacher(teachers, caplog):
    data = TextDataModule(TEXTS, [*LABELS[:30], *[None] * 370], teacher=teachers / "encoder", validation_fraction=0)
    assert data.corpus.splits["train"].is_user_labelled().tolist() == [True] * 30 + [False] * 370
    assert "left out" not in caplog.text


def test_a_classifier_needs_no_labels(teachers, pile, command, refusal, tmp_path):
    out = tmp_path / "out"
    printed = command("train", "--teacher", teachers / "classifier", "--unlabeled", pile, "--output", out, *FLAGS).out
    model = Predictor.from_pretrained(out)
    assert (model.labels, accuracy(model) > 0.85) == (["POSITIVE", "NEGATIVE"], True)
    assert re.search(r"Validation: agreement with the teacher \d+\.\d+% on 2[6-8] rows", printed)  # about a tenth
    assert "accuracy" not in (printed + (out / "README.md").read_text() + (out / "metrics.json").read_text()).lower()
    assert "your own labels" in refusal("predict", out, pile, "--precision", 0.9)


def test_a_classifiers_probabilities_are_what_is_trained_on(teachers):
    data = TextDataModule(rows(FEW), teacher=teachers / "classifier", unlabeled=TEXTS[PILE], validation_fraction=0)
    logits = Transformer(teachers / "classifier")([(text,) for text in TEXTS[:300]])
    softened = (softmax(logits / temperature, axis=1) for temperature in (3, 2, 1))
    expected = next(soft_labels for soft_labels in softened if soft_labels.max(1).mean() > 0.8)[PILE]
    assert data.classes == ["negative", "positive"]
    np.testing.assert_allclose(data.corpus.training_targets()[np.arange(30, 300)], expected[:, ::-1], atol=0.006)


def test_classes_that_do_not_match_are_both_listed(teachers, tmp_path):
    other = {"text": TEXTS[:4], "label": ["bad", "good"] * 2}
    with pytest.raises(InputError, match="are 'POSITIVE', 'NEGATIVE', but the data's are 'bad', 'good'"):
        train(other, teacher=teachers / "classifier", unlabeled=TEXTS[PILE])
    nameless = save(bert("LABEL_0", "LABEL_1"), tmp_path / "nameless")
    with pytest.raises(InputError, match="can name its classes in their order"):
        train(other, teacher=nameless, unlabeled=TEXTS[PILE])
    assert TextDataModule(other, teacher=nameless, unlabeled=TEXTS[PILE], classes="good,bad").classes == ["good", "bad"]
    assert TextDataModule(TEXTS[:4], [1, 0] * 2, teacher=nameless, unlabeled=TEXTS[PILE]).classes == [0, 1]


def test_a_model_of_ours_teaches_too(model_folder):
    assert accuracy(train(TEXTS[PILE], teacher=model_folder, refit=False, **QUICKLY)) > 0.85


def test_the_teacher_keeps_to_the_cpu_if_training_does(teachers, pile, own_cache, tmp_path):
    """A teacher that took the stand-in for a GPU would fail."""
    options = {"teacher": teachers / "classifier", "unlabeled": pile}
    with visible_gpu(), mock.patch("torch.cuda.get_device_name", side_effect=AssertionError):
        train(None, tmp_path / "out", trainer={"accelerator": "cpu"}, **options, **QUICKLY)
        data = TextDataModule(None, **options)
        data.trainer = quiet_trainer()
        assert data.classes == ["POSITIVE", "NEGATIVE"]
    with visible_gpu(NO_KERNELS):
        assert TextDataModule(None, **options).classes == ["POSITIVE", "NEGATIVE"]
    assert read_json(tmp_path / "out" / "metrics.json")["teacher"]["hardware"] == "the CPU"


def test_zero_shot_by_an_encoder(teachers):
    model = train(TEXTS[:300], teacher=teachers / "encoder", classes=["positive", "negative"], **QUICKLY)
    assert (model.labels, accuracy(model) > 0.85) == (["positive", "negative"], True)


@pytest.mark.parametrize("kind", ["encoder", "zero-shot", "classifier"])
def test_several_labels(kind, teachers, tmp_path):
    few = {"text": TEXTS[FEW], "label": [[label] for label in LABELS[FEW]]}
    options = {"teacher": teachers / "encoder", "unlabeled": TEXTS[PILE], "refit": False}
    if kind == "classifier":
        options["teacher"] = teacher = shutil.copytree(teachers / "classifier", tmp_path / "teacher")
        config = read_json(teacher / "config.json") | {"problem_type": "multi_label_classification"}
        (teacher / "config.json").write_text(json.dumps(config))
    elif kind == "zero-shot":
        options |= {"classes": "negative,positive", "task": "multi-label"}
    model = train(few if kind == "encoder" else None, **options, **QUICKLY)
    given = [[label.lower() for label in labels] for labels in model.predict(TEXTS[PILE])]
    assert model.task == "multi-label"
    assert np.mean([ours == [label] for ours, label in zip(given, LABELS[PILE], strict=True)]) > 0.7


def test_numbers(teachers):
    few = {"text": TEXTS[FEW], "label": [5.0 if label == "positive" else 1.0 for label in LABELS[FEW]]}
    model = train(few, task="regression", teacher=teachers / "encoder", unlabeled=TEXTS[PILE], refit=False, **QUICKLY)
    assert np.corrcoef(model.predict(TEXTS[PILE]), [label == "positive" for label in LABELS[PILE]])[0, 1] > 0.7


@pytest.mark.parametrize("teacher", ["encoder", "classifier"])
def test_pairs(teacher, teachers, tmp_path):
    pairs = {"text": TEXTS[:200], "text_pair": TEXTS[200:]}
    few = {name: texts[:30] for name, texts in pairs.items()} | {"label": LABELS[200:230]}
    pile = write_jsonl(tmp_path / "pile.jsonl", {name: texts[30:] for name, texts in pairs.items()})
    data = TextDataModule(
        few if teacher == "encoder" else None, teacher=teachers / teacher, unlabeled=pile, batch_size=8
    )
    quiet_trainer(max_epochs=6).fit(module := PairMatchingModule(), data)
    module.save_pretrained(tmp_path / "out")
    taught = data.corpus.splits["train"]
    predicted = Predictor.from_pretrained(tmp_path / "out").predict(taught.texts, taught.pairs)
    assert (len(taught) > 140, len(set(taught.labels)) > 1) == (True, True)
    assert np.mean(np.array(predicted) == taught.labels) > 0.85


def test_ranked_pairs_keep_their_groups(teachers, tmp_path):
    pile = write_jsonl(tmp_path / "pile.jsonl", {"text": TEXTS[:50], "text_pair": TEXTS[50:100]})
    options = {"group": "question", "positive_label": "answer", "teacher": teachers / "encoder", "unlabeled": pile}
    columns = toy_pairs(80)
    columns["text"] = [f"{text} {group}" for text, group in zip(columns["text"], columns["question"], strict=True)]
    train(columns, tmp_path / "out", **options, epochs=1, batch_size=32)
    assert "map" in read_json(tmp_path / "out" / "metrics.json")["teacher"]["scores"]["validation"]


def test_under_the_users_own_trainer(teachers, pile, tmp_path):
    module = SWEMModule()
    data = TextDataModule(rows(FEW), teacher=teachers / "encoder", unlabeled=pile, batch_size=16)
    quiet_trainer(max_epochs=3).fit(module, data)
    module.save_pretrained(tmp_path / "out")
    assert accuracy(Predictor.from_pretrained(tmp_path / "out")) > 0.85
    assert module.run_report().training.vector_coverage["tokens"] > 0.5
    assert "It was distilled from `encoder`" in (tmp_path / "out" / "README.md").read_text()


def test_the_estimator(teachers, pile):
    for unlabeled in (TEXTS[PILE], pile):
        model = clone(SWEMClassifier(teacher=teachers / "encoder", unlabeled=unlabeled, refit=False, **QUICKLY))
        assert model.fit(TEXTS[FEW], LABELS[FEW]).score(TEXTS[PILE], LABELS[PILE]) > 0.85
    model = SWEMClassifier(teacher=teachers / "classifier", refit=False, **QUICKLY).fit(TEXTS[PILE])
    assert (model.classes_.tolist(), accuracy(model) > 0.85) == (["POSITIVE", "NEGATIVE"], True)


@pytest.mark.slow
def test_a_recipe_on_two_devices(teachers, pile, tmp_path):
    data = write_jsonl(tmp_path / "few.jsonl", rows(FEW))
    out = tmp_path / "out"
    flags = ["--teacher", teachers / "encoder", "--unlabeled", pile, "--trainer.devices=2", "--epochs=2"]
    run("lightning", "run", ROOT / "recipes" / "yelp.py", "--data", data, "--output", out, *flags, "--batch-size=16")
    assert (read_json(out / "metrics.json")["world_size"], accuracy(Predictor.from_pretrained(out)) > 0.85) == (2, True)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (None, {}, "Name the DATA to train on"),
        (rows(FEW), {"classes": "a,b"}, "needs --teacher"),
        (TEXTS, {"teacher": "encoder"}, "needs labelled training rows, or --classes"),
        (TEXTS, {"teacher": "entailment"}, "needs pairs of texts, or --classes"),
        (TEXTS, {"teacher": "encoder", "classes": "a"}, "two or more classes"),
        (TEXTS, {"teacher": "encoder", "classes": "a,b,a"}, "each once"),
        (TEXTS, {"teacher": "classifier", "task": "multi-label"}, "The task of classifier is classification"),
        (["great"] * 9, {"teacher": "classifier"}, "gives every text of the data"),
        (["", " "], {"teacher": "classifier"}, "no texts to label"),
        (rows(FEW), {"teacher": "encoder", "classes": "a,positive"}, "names 'a', 'positive', but the classes of"),
        (toy_pairs(), {"teacher": "encoder", "unlabeled": TEXTS}, "the teacher needs pairs too"),
    ],
)
def test_refusals(data, options, cause, teachers):
    with pytest.raises(InputError, match=cause):
        train(data, **options | ({"teacher": teachers / options["teacher"]} if "teacher" in options else {}))


def test_the_teacher_is_not_written_over(teachers, pile, refusal):
    arguments = ("--teacher", teachers / "classifier", "--unlabeled", pile, "--output", teachers / "classifier")
    assert "classifier" in refusal("train", *arguments)
    assert read_json(teachers / "classifier" / "config.json")["model_type"] == "bert"
