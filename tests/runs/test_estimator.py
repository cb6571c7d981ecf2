"""scikit-learn's own checks skip estimators of text, so these stand in for them."""

import pickle
import random

import numpy as np
import pandas
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from lightning_swem import SWEMClassifier
from tests.helpers import LABELS, TEXTS, python, toy_pairs, toy_vectors, write_vectors

X, Y = TEXTS[:120], LABELS[:120]


def quick(**options):
    return SWEMClassifier(**{"epochs": 2, "batch_size": 16, "head_width": 8, "embedding_dim": 6} | options)


def probabilities(estimator):
    return estimator.predict_proba(TEXTS[300:])


@pytest.fixture(scope="module")
def trained():
    return quick().fit(X, Y)


def test_parameters(trained):
    for name in (
        "parameters_default_constructible",
        "no_attributes_set_in_init",
        "get_params_invariance",
        "set_params",
    ):
        getattr(estimator_checks, f"check_{name}")("SWEMClassifier", SWEMClassifier())
    copy = clone(trained)
    assert is_classifier(copy)
    assert copy.get_params() == trained.get_params() == quick().get_params()
    assert repr(SWEMClassifier().set_params(pooling="max")) == "SWEMClassifier(pooling='max')"
    assert not hasattr(copy, "classes_")
    for method in (copy.predict, copy.predict_proba, copy.save_pretrained):
        with pytest.raises(NotFittedError):
            method(X)
    with pytest.raises(ValueError, match="pooling must be one of"):
        SWEMClassifier(pooling="median").fit(X, Y)


@pytest.mark.parametrize(
    "classes",
    [np.array([7, 3]), np.array(["b", " "]), np.array([True, False]), np.array([2.0, -1.0]), np.array(["b", "a"], "O")],
    ids=str,
)
def test_labels_keep_their_type_and_their_columns(classes):
    y = classes[[0, 1] * 8]
    estimator = quick(epochs=20).fit(["yes", "no"] * 8, y)
    np.testing.assert_array_equal(estimator.classes_, np.sort(classes), strict=True)
    np.testing.assert_array_equal(estimator.predict(["yes", "no"]), classes, strict=True)
    assert estimator.predict_proba(["yes"])[0, 1] > 0.5


def test_a_pickle_is_whole_and_predicts_without_torch(trained, tmp_path):
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(trained))
    code = """if True:
        import pickle, sys
        print(pickle.load(open(sys.argv[1], "rb")).predict_proba(["rude"]).tolist(), "torch" in sys.modules)"""
    assert python(code, tmp_path / "model.pickle").stdout == f"{trained.predict_proba(['rude']).tolist()} False\n"


def test_fitting_again_starts_from_scratch(trained):
    again = quick().fit(["a", "b", "c"], [1, 2, 3]).fit(X, Y)
    assert again.classes_.tolist() == ["negative", "positive"]
    np.testing.assert_array_equal(probabilities(again), probabilities(trained))
    assert (probabilities(quick(random_state=1).fit(X, Y)) != probabilities(trained)).any()


def test_it_prints_nothing_and_leaves_nothing(capfd, recwarn, tmp_path, monkeypatch):
    def state():
        return random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist(), torch.get_num_threads()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = state()
    quick(threads=3).fit(X, Y).predict(X)
    assert (capfd.readouterr(), list(tmp_path.iterdir()), list(recwarn)) == (("", ""), [], [])
    assert state() == before
    quick(verbose=True).fit(X, Y)
    assert "Epoch" in "".join(capfd.readouterr())


@pytest.mark.slow
def test_it_prints_nothing_in_a_new_process_either(tmp_path):
    fit = "fit([f'a {letter}' for letter in 'bcdefghijklmnopqrs'], [0, 1] * 9)"
    code = f"from lightning_swem import SWEMClassifier; SWEMClassifier().{fit}.predict(['a'])"
    result = python(code, cwd=tmp_path)
    assert (result.stdout, result.stderr, list(tmp_path.iterdir())) == ("", "", [])


def test_equal_weights_change_nothing_and_a_zero_removes_its_row(trained):
    weights = [5] * len(X) + [0] * 3
    weighted = quick().fit([*X, "great zebra", "great", "rude"], [*Y, "negative", "negative", "positive"], weights)
    np.testing.assert_array_equal(probabilities(weighted), probabilities(trained))


def test_weights_set_the_odds_of_a_text_with_two_labels():
    options = {"ngram_order": 0, "head_width": 0, "head_dropout": 0, "validation_fraction": 0, "learning_rate": 0.1}
    estimator = quick(epochs=40, batch_size=32, **options).fit(["same"] * 32, [0, 1] * 16, [1, 3] * 16)
    assert estimator.predict_proba(["same"])[0] == pytest.approx([0.25, 0.75], abs=0.02)


def test_in_a_pipeline_and_under_cross_validation():
    frame = pandas.DataFrame({"id": range(400), "review": TEXTS}, index=range(400, 0, -1))
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame[["review"]]), quick(epochs=5))
    weights = {"swemclassifier__sample_weight": np.linspace(1, 2, 400)}
    assert cross_val_score(pipeline, frame, LABELS, cv=2, scoring="roc_auc", params=weights).min() > 0.7
    assert CalibratedClassifierCV(quick(epochs=5), cv=2).fit(TEXTS, LABELS).score(TEXTS, LABELS) > 0.8


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_grid_search(jobs):
    grid = {"learning_rate": np.array([1e-9, 0.02]), "ngram_order": np.array([0])}
    search = GridSearchCV(quick(epochs=4), grid, cv=2, n_jobs=jobs, error_score="raise").fit(
        pandas.Series(TEXTS), LABELS
    )
    assert search.best_params_["learning_rate"] == 0.02
    assert search.predict(["great", "rude"]).tolist() == ["positive", "negative"]


def test_pairs_and_other_encoders(tmp_path):
    columns = toy_pairs()
    rows = list(zip(columns["text"], columns["text_pair"], strict=True))
    assert SWEMClassifier(refit=False).fit(rows, columns["label"]).score(np.array(rows), columns["label"]) > 0.9
    vectors = write_vectors(tmp_path / "vectors.txt", toy_vectors())
    assert quick(encoder="vlae", vectors=vectors, clusters=2, epochs=8, head_width=32).fit(X, Y).score(X, Y) > 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", "b"], [0]), "2 rows and y has 1"),
        (([], []), "0 rows"),
        ((["a", None], [0, 1]), "index 1 is None"),
        (("ab", [0, 1]), "a list of texts"),
        ((np.ones((2, 5)), [0, 1]), "raw texts"),
        ((["a", "b"], ["x", None]), "no label at index 1"),
        ((["a", "b"], [0, np.nan]), "no label at index 1"),
        ((["a", "b"], [0.5, 0.7]), "continuous"),
        ((["a", "b"], ["ok", "ok"]), "'ok'; training needs two classes"),
        ((["a", "b"], [0, 1], [1, 0]), "two classes"),
        ((["a", "b"], [0, 1], [1, -1]), "none negative"),
        ((["a", "b"], [0, 1], [1]), "2 finite numbers"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(*arguments)
