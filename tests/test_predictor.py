import json
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig

from lightning_swem import InputError, Predictor, TextDataModule
from lightning_swem.kernels.dense import linear
from tests.helpers import AWKWARD_TEXTS, LABELS, TEXTS, fitted, python


@pytest.fixture(scope="module")
def predictor(model_folder):
    return Predictor.from_pretrained(model_folder, threads=1)


def test_it_imports_no_training_stack(model_folder):
    code = """if True:
        import sys
        from lightning_swem import Predictor
        print(Predictor.from_pretrained(sys.argv[1]).predict(["great food"]))
        print([name for name in ("torch", "lightning", "transformers", "datasets") if name in sys.modules])"""
    assert python(code, model_folder).stdout.splitlines() == ["['positive']", "[]"]


def test_predictions_are_the_likeliest_labels(predictor):
    probabilities = predictor.predict_proba(TEXTS + AWKWARD_TEXTS)
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    predictions = predictor.predict(TEXTS)
    assert predictions == [predictor.labels[index] for index in probabilities[: len(TEXTS)].argmax(1)]
    assert np.mean(np.array(predictions) == LABELS) > 0.9


def test_threads_batch_mates_and_pickling_change_nothing(predictor, model_folder):
    texts = (TEXTS + AWKWARD_TEXTS) * 8
    together = Predictor.from_pretrained(model_folder, threads=3).predict_proba(texts)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(predictor)).predict_proba(texts), together)
    np.testing.assert_array_equal([predictor.predict_proba([text])[0] for text in texts[-20:]], together[-20:])


def test_edges(predictor):
    assert predictor.predict([]) == []
    assert predictor.predict_proba([]).shape == (0, 2)
    assert not predictor.encode(["", " \n"]).any()
    same = predictor.predict_proba(["late parcel", "late\nparcel", "late parcel\n"])
    assert (same == same[0]).all()
    assert (predictor.encode(["ok " * 600 + "rude"]) != predictor.encode(["ok " * 600 + "great"])).any()
    np.testing.assert_array_equal(predictor.encode(["cut \ud83d"]), predictor.encode(["cut \ufffd"]))
    with pytest.raises(InputError, match="index 1 is None"):
        predictor.predict(["fine", None])


@pytest.mark.parametrize("labels", [[3, 7], [False, True], [0.5, 2.0], ["007", "1.0"], ["LABEL_0", "LABEL_1"]])
def test_labels_come_back_as_given(labels, tmp_path):
    fitted(TextDataModule(["a", "b"], labels), epochs=10).save_pretrained(tmp_path)
    assert repr(Predictor.from_pretrained(tmp_path).predict(["a", "b"])) == repr(labels)


@given(texts=st.integers(0, 9), features=st.integers(1, 40), units=st.integers(1, 5))
def test_the_linear_kernel_is_numpys(texts, features, units):
    generator = np.random.default_rng(0)
    inputs, weight, bias = (
        generator.random(size, np.float32) for size in ((texts, features), (units, features), units)
    )
    np.testing.assert_allclose(linear(inputs, weight, bias), inputs @ weight.T + bias, rtol=1e-5)


def edit_config(**changes):
    return "config.json", lambda content: json.dumps(json.loads(content) | changes).encode()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda content: b"{", "no readable config.json"),
        ("model.safetensors", lambda content: content[:-9], "cannot be loaded"),
        ("tokenizer.json", lambda content: content[:99], "cannot be loaded"),
        ("tokenizer.json", lambda content: content.replace(b'"WordLevel"', b'"Other"'), "cannot be loaded"),
        ("tokenizer.json", lambda content: content.replace(b'"[PAD]": 0', b'"[PAD]": 99999'), "100,000 ids"),
        (*edit_config(model_type="bert"), "does not hold a lightning-swem model"),
        (*edit_config(format_version=2), "newer format 2"),
        (*edit_config(vocab_size=10**6), "has the shape"),
        (*edit_config(pooling="max"), "has the shape"),
        (*edit_config(embedding_mode="frozen"), "lacks 'swem.projection.weight'"),
    ],
)
def test_a_damaged_folder_is_explained(name, damage, message, model_folder, tmp_path):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        Predictor.from_pretrained(folder)
    if "newer" in message:
        with pytest.raises(ValueError, match=message):
            AutoConfig.from_pretrained(folder)
