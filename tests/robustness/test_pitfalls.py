"""Faults that similar products have shipped. Those about padding, empty texts, vector files, ranks, pickles and
reloading are in the tests of those parts."""

import json
import random

import numpy as np
import pytest
import torch
from scipy.special import softmax
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from lightning_swem import Predictor, SWEMClassifier, SWEMModule, TextDataModule
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL
from lightning_swem.tasks.calibration import Decisions
from tests.helpers import (
    LABELS,
    REVIEWS,
    TEXTS,
    fitted,
    quiet_trainer,
    records,
    scored_rows,
    toy_vectors,
    write_jsonl,
    write_vectors,
)


def test_unknown_words_and_a_threshold_of_one_give_a_whole_result(command, model_folder, stdin):
    stdin(b"zzqx\n")
    printed = command("predict", model_folder, "--threshold", 1)
    inputs = AutoTokenizer.from_pretrained(model_folder)("zzqx", return_tensors="pt")
    score = AutoModelForSequenceClassification.from_pretrained(model_folder)(**inputs).logits.softmax(1).max().item()
    assert records(printed) == [{"label": None, "score": pytest.approx(score, abs=1e-5)}]
    assert "does not know 100%" in printed.err
    assert Predictor.from_pretrained(model_folder).unknown_rate(["zzqx great", ""]) == 0.5


def test_declared_labels_keep_their_columns_after_a_reload(tmp_path):
    rows = TextDataModule(["now", "invoice"], ["urgent", "billing"])
    fitted(rows, epochs=10, labels=["urgent", "billing"]).save_pretrained(tmp_path)
    predictor = Predictor.from_pretrained(tmp_path)
    assert predictor.labels == predictor.predict(["now", "invoice"]) == ["urgent", "billing"]
    assert predictor.predict_proba(["now", "invoice"]).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("labels", "written"),
    [(["ham", "spam"],) * 2, ([3, 7],) * 2, ([3, 7], ["3", "7.0"]), ([True, False], ["TRUE", "false"])],
)
def test_perfect_predictions_score_one(labels, written, command, tmp_path):
    fitted(TextDataModule(["a", "b"], labels), epochs=10).save_pretrained(tmp_path)
    path = write_jsonl(tmp_path / "a.jsonl", {"text": ["a", "b"], "label": written})
    (result,) = records(command("evaluate", tmp_path, path, "--json"))
    assert (result["accuracy"], result["macro_f1"]) == (1, 1)


def test_logits_between_zero_and_one_are_still_logits():
    metric_state = MULTI_LABEL.metric_state(Decisions.of(ModelConfig(), ["a", "b"]))
    assert metric_state.update(scored_rows(np.array([[0.2, 0.3]]), np.array([[1, 1]]))).scores()["accuracy"] == 1


def test_accuracy_is_over_rows():
    metric_state = CLASSIFICATION.metric_state(Decisions.of(ModelConfig(), ["a", "b"]))
    rows = scored_rows(np.array([[1.0, 0]] * 4), np.array([0, 0, 0, 1]))
    assert metric_state.update(rows).scores()["accuracy"] == 0.75


def test_separable_data_gives_no_probability_above_one(tmp_path):
    fitted(TextDataModule(["a", "b"], [0, 1]), epochs=20).save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"logit_scale": 1000}))
    predictor, texts = Predictor.from_pretrained(tmp_path), ["a", "b"]
    logits = predictor.logits(texts).astype(np.float64)
    assert logits[0, 0] > 89, "the test needs a logit whose exponential is too large for float32"
    assert predictor.predict_proba(texts)[0].tolist() == [1, 0]
    np.testing.assert_allclose(predictor.predict_proba(texts), softmax(logits, axis=1), atol=1e-6)


def test_a_seed_gives_the_same_model_on_four_threads_and_leaves_the_callers_generators_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
    one, other = (
        SWEMClassifier(random_state=7, threads=4, epochs=1, batch_size=50).fit(TEXTS, LABELS) for _ in range(2)
    )
    np.testing.assert_array_equal(one.predict_proba(TEXTS), other.predict_proba(TEXTS))
    assert torch.get_rng_state().equal(before[0])
    assert (np.random.get_state()[1].tolist(), random.getstate()) == (before[1].tolist(), before[2])


def test_a_path_and_numpy_class_weights_resume_from_a_weights_only_checkpoint(tmp_path):
    options = {"vectors": write_vectors(tmp_path / "v.txt", toy_vectors()), "class_weights": np.array([1.0, 2.0])}
    (trainer := quiet_trainer()).fit(SWEMModule(**options), TextDataModule(REVIEWS))
    trainer.save_checkpoint(path := tmp_path / "last.ckpt")
    assert torch.load(path, weights_only=True)["hyper_parameters"]["class_weights"] == [1, 2]
    resumed = quiet_trainer(max_epochs=2)
    resumed.fit(SWEMModule.load_from_checkpoint(path), TextDataModule(REVIEWS), ckpt_path=path, weights_only=True)
    assert resumed.global_step == 2 * trainer.global_step


def test_a_python_string_is_never_parsed_for_labels():
    assert TextDataModule(["__label__x a", "__label__y b"], ["p", "q"]).classes == ["p", "q"]


@pytest.mark.parametrize(("common", "rare"), [(3, 3), (500, 500), (1000, 10), (300, 1)])
def test_tiny_sorted_and_lopsided_data_trains(common, rare):
    generator = random.Random(0)

    def texts(word, count):
        return [f"{word} w{generator.randrange(50)} w{generator.randrange(50)}" for _ in range(count)]

    classifier = SWEMClassifier().fit(
        texts("hello there", common) + texts("refund me", rare), ["a"] * common + ["b"] * rare
    )
    assert classifier.predict(["hello there", "refund me"]).tolist() == ["a", "b"]


def test_a_prediction_covers_rows_that_training_would_leave_out(model_folder, tmp_path):
    (tmp_path / "a.csv").write_text("text,label\ngreat,positive\nrude,\n")
    (found,) = quiet_trainer().predict(SWEMModule.from_pretrained(model_folder), TextDataModule(tmp_path / "a.csv"))
    assert found.argmax(1).tolist() == [1, 0]


@pytest.mark.parametrize("wrong", [-1, 10**6])
def test_an_id_out_of_range_is_an_error_in_transformers_too(wrong, model_folder):
    inputs = AutoTokenizer.from_pretrained(model_folder)("great food", return_tensors="pt")
    inputs["input_ids"][0, 0] = wrong
    with pytest.raises((IndexError, RuntimeError)):
        AutoModelForSequenceClassification.from_pretrained(model_folder)(**inputs)
