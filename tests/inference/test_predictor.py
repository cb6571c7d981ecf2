import json
import multiprocessing
import pickle
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import safetensors.numpy
import torch
from scipy.special import softmax
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule
from lightning_swem.text.tokenizer import Tokenizer
from tests.helpers import AWKWARD_TEXTS, LABELS, TEXTS, fitted, python, subword_tokenizer


def test_it_imports_no_training_stack(model_folder):
    code = """if True:
        import sys
        from lightning_swem import Predictor
        print(Predictor.from_pretrained(sys.argv[1]).predict(["great food"]))
        print([name for name in ("torch", "lightning", "transformers", "datasets") if name in sys.modules])"""
    assert python(code, model_folder).stdout.splitlines() == ["['positive']", "[]"]


def test_predictions_are_the_most_probable_labels(predictor):
    probabilities = predictor.predict_proba(TEXTS + AWKWARD_TEXTS)
    np.testing.assert_allclose(probabilities, softmax(predictor.logits(TEXTS + AWKWARD_TEXTS), axis=1), atol=1e-6)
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


def edit_config(**changes):
    return "config.json", lambda content: json.dumps(json.loads(content) | changes).encode()


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda content: b"{", "no readable config.json"),
        ("model.safetensors", lambda content: content[:-9], "cannot be loaded"),
        ("model.safetensors", lambda content: b"", "cannot be loaded"),
        ("model.safetensors", lambda content: b"version https://git-lfs.github.com/spec/v1", "not a whole"),
        ("model.safetensors", lambda content: content.replace(b'"F32"', b'"F64"', 1), "damaged at"),
        ("tokenizer.json", lambda content: content[:99], "cannot be loaded"),
        ("tokenizer.json", lambda content: content.replace(b'"BPE"', b'"Other"'), "cannot be loaded"),
        ("tokenizer.json", lambda content: content.replace(b'"[PAD]": 0', b'"[PAD]": 99999'), "100,000 ids"),
        (*edit_config(model_type="bert"), "does not hold a lightning-swem model"),
        (*edit_config(format_version=4), "newer format 4"),
        (*edit_config(vocab_size=10**6), "has the shape"),
        (*edit_config(first_byte_id=10**9), "reads unknown words otherwise"),
        (*edit_config(unknown_id=0), "reads unknown words otherwise"),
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


def test_a_damaged_weight_gives_no_nan_score(model_folder, tmp_path):
    path = shutil.copytree(model_folder, tmp_path / "model") / "model.safetensors"
    weights = safetensors.numpy.load_file(path)
    weights["head.output.bias"][0] = np.nan
    safetensors.numpy.save_file(weights, path)
    with pytest.raises(InputError, match="is damaged"):
        Predictor.from_pretrained(path.parent).predict(["great"])


def test_half_precision_weights_are_served(model_folder, tmp_path):
    for dtype in (torch.bfloat16, torch.float16):
        folder = shutil.copytree(model_folder, tmp_path / str(dtype))
        model = AutoModelForSequenceClassification.from_pretrained(model_folder, dtype=dtype)
        model.save_pretrained(folder)
        with torch.no_grad():
            expected = model.float()(**AutoTokenizer.from_pretrained(folder)(TEXTS[0], return_tensors="pt")).logits
        np.testing.assert_allclose(Predictor.from_pretrained(folder).logits(TEXTS[:1]), expected, atol=1e-4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("mode", ["finetune", "frozen"])
def test_large_weights_are_mapped_from_one_copy(mode, tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(tmp_path / "cache"))

    def private_bytes():
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    for size in (10, 400_000):  # the first loads the kernels
        shape = {"vocab_size": size, "num_labels": 2, "embedding_mode": mode}
        SWEMModule(tokenizer=Tokenizer.from_words(["a"]), **shape).save_pretrained(tmp_path)
        before = private_bytes()
        predictor = pickle.loads(pickle.dumps(Predictor.from_pretrained(tmp_path)))
        predictor.predict(["a b"])
    assert private_bytes() - before < (tmp_path / "model.safetensors").stat().st_size / 10
    (copy,) = tmp_path.glob("cache/weights/*.bin")
    assert str(copy) in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("shared_bytes", [0, 1 << 30], ids=["large", "small"])
def test_a_loaded_model_outlives_a_copy_over_its_file(shared_bytes, model_folder, tmp_path):
    """In a process of its own, which a bus error would end."""
    folder = shutil.copytree(model_folder, tmp_path / "model")
    fitted(TextDataModule(["a", "b"], [3, 7])).save_pretrained(tmp_path / "other")
    code = f"""if True:
        import shutil, sys
        from lightning_swem import Predictor
        from lightning_swem.artifact import model
        model._SHARED_BYTES = {shared_bytes}
        predictor = Predictor.from_pretrained(sys.argv[1])
        shutil.copytree(sys.argv[2], sys.argv[1], dirs_exist_ok=True)
        print(predictor.predict(["Great food.", "Rude staff."]), Predictor.from_pretrained(sys.argv[1]).labels)"""
    assert python(code, folder, tmp_path / "other").stdout == "['positive', 'negative'] [3, 7]\n"


@pytest.mark.parametrize("labels", [2, 3])
def test_the_word_table_starts_on_a_line_of_the_cache(labels, tmp_path):
    SWEMModule(tokenizer=Tokenizer.from_words(["a"]), num_labels=labels).save_pretrained(tmp_path)
    assert Predictor.from_pretrained(tmp_path).artifact.arrays()["swem.embed_tokens.weight"].ctypes.data % 128 == 0


def test_a_pickle_is_small_and_never_stands_for_another_model(model_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    predictor = Predictor.from_pretrained("model")
    expected, sent = predictor.predict_proba(TEXTS), pickle.dumps(predictor)
    assert len(sent) < 500

    monkeypatch.chdir(model_folder)
    fitted(TextDataModule(["a", "b"], [3, 7])).save_pretrained(folder)
    with pytest.raises(InputError, match="holds another model"):
        pickle.loads(sent)
    shutil.rmtree(folder)
    with pytest.raises(InputError, match="copy the folder to that path"):
        pickle.loads(sent)
    for still_there in (predictor, pickle.loads(pickle.dumps(predictor))):
        np.testing.assert_array_equal(still_there.predict_proba(TEXTS), expected)
    shutil.copytree(model_folder, folder)
    np.testing.assert_array_equal(pickle.loads(sent).predict_proba(TEXTS), expected)


@pytest.mark.parametrize("method", [name for name in multiprocessing.get_all_start_methods() if name != "forkserver"])
def test_it_survives_a_new_process_after_it_has_used_its_threads(method, model_folder):
    predictor, texts = Predictor.from_pretrained(model_folder, threads=2), TEXTS * 8
    expected = predictor.predict_proba(texts)
    pickle.loads(pickle.dumps(predictor)).predict(texts)  # a forked child finds this one loaded
    with multiprocessing.get_context(method).Pool(2) as pool:
        for result in pool.map_async(predictor.predict_proba, [texts] * 2).get(timeout=120):
            np.testing.assert_array_equal(result, expected)


def test_a_character_gives_the_same_bits_when_it_is_first_met(predictor):
    texts = [f"{text} \u0a85" for text in TEXTS]
    np.testing.assert_array_equal(predictor.logits(texts), predictor.logits(texts))


def test_arrow_arrays(predictor):
    plain = pyarrow.array(TEXTS)
    kinds = [plain.cast(kind) for kind in (pyarrow.large_string(), pyarrow.string_view())]
    kinds += [plain, plain.dictionary_encode(), pyarrow.chunked_array([plain[:9], plain[9:]])]
    for array in kinds:
        np.testing.assert_array_equal(predictor.predict_proba(array[3:]), predictor.predict_proba(TEXTS[3:]))
    with pytest.raises(InputError, match="index 1 is None"):
        predictor.predict(pyarrow.array(["fine", None]))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("tokenizer", [None, "wordpiece"])
def test_no_more_threads_work_than_it_is_given(tokenizer, tmp_path):
    fitted(tokenizer=tokenizer and subword_tokenizer(tokenizer)).save_pretrained(tmp_path)
    code = """if True:
        import pathlib, sys
        from lightning_swem import Predictor

        def ticks():
            tasks = pathlib.Path("/proc/self/task").iterdir()
            return {task: int((task / "stat").read_text().rpartition(")")[2].split()[11]) for task in tasks}

        for threads in (1, 2):
            predictor, texts = Predictor.from_pretrained(sys.argv[1], threads=threads), ["so very good " * 40] * 4000
            predictor.predict(texts)
            before = ticks()
            while sum((spent := [count - before.get(task, 0) for task, count in ticks().items()])) < 40:
                predictor.predict(texts)
            print(sum(count > 3 for count in spent))"""
    assert python(code, tmp_path, env={"RAYON_NUM_THREADS": "4"}).stdout.split() == ["1", "2"]
