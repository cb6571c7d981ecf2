"""Files of different models in one folder."""

import json
import re
import shutil
import zlib

import numpy as np
import pytest
import torch
from safetensors import safe_open
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule, VLAEModule
from lightning_swem.text.tokenizer import Tokenizer
from tests.formats import keep
from tests.helpers import TEXTS, fitted, randomised, read_json, subword_tokenizer

RELEASED = keep.HERE / "v1" / "swem" / "model"


def saved(folder, words, seed=0, labels=("no", "yes")):
    module = SWEMModule(tokenizer=Tokenizer.from_words(words), labels=list(labels), embedding_dim=4, head_width=3)
    randomised(module, seed).save_pretrained(folder)
    return folder


@pytest.fixture
def refused(refusal, hub):
    def refused(folder, name):
        sentence = f"do not belong together: {name} and model.safetensors"
        for load in (Predictor.from_pretrained, SWEMModule.from_pretrained, lambda path: VLAEModule(codebook=path)):
            with pytest.raises(InputError, match=sentence):
                load(folder)
        for line in (["export", "--onnx"], ["export", "--compress"], ["push", "me/model"], ["embed"]):
            assert sentence in refusal(line[0], folder, *line[1:])
        assert not hub.repos

    return refused


@pytest.mark.parametrize(
    ("words", "copied", "blamed"),
    [
        ("a", "tokenizer.json", "tokenizer.json"),
        ("cba", "tokenizer.json", "tokenizer.json"),
        ("abcd", "tokenizer.json", "tokenizer.json"),
        ("abc", "config.json", "config.json"),
        ("abc", "model.safetensors", "config.json"),
    ],
)
def test_even_a_file_of_the_same_shape_is_refused(words, copied, blamed, refused, tmp_path):
    folder, other = saved(tmp_path / "one", "abc"), saved(tmp_path / "other", words, 1, ("yes", "no"))
    shutil.copy(other / copied, folder)
    refused(folder, blamed)


def test_a_compressed_model_refuses_another_tokenizer(command, refused, tmp_path):
    command("export", saved(tmp_path / "one", "abc"), "--compress")
    shutil.copy(saved(tmp_path / "other", "cba") / "tokenizer.json", tmp_path / "one-compressed")
    refused(tmp_path / "one-compressed", "tokenizer.json")


def test_a_released_model_has_no_records_but_refuses_a_smaller_tokenizer(refused, tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "one")
    shutil.copy(saved(tmp_path / "other", "a") / "tokenizer.json", folder)
    refused(folder, "tokenizer.json")


def test_a_table_may_have_rows_to_spare(tmp_path):
    fitted(TextDataModule(["a", "b"], [3, 7]), epochs=9, vocab_size=50).save_pretrained(tmp_path)
    expected = Predictor.from_pretrained(tmp_path).logits(["a", "b"])
    AutoModelForSequenceClassification.from_pretrained(tmp_path).save_pretrained(tmp_path)  # without the records
    np.testing.assert_array_equal(Predictor.from_pretrained(tmp_path).logits(["a", "b"]), expected)


@pytest.mark.parametrize("kind", [None, "wordpiece", "unigram"])
def test_the_config_may_be_edited_and_the_tokenizer_saved_again(kind, tmp_path):
    torch.manual_seed(0)
    tokenizer = subword_tokenizer(kind) if kind else Tokenizer.from_words(["the", "food"])
    SWEMModule(tokenizer=tokenizer, num_labels=2).save_pretrained(tmp_path)
    expected = Predictor.from_pretrained(tmp_path).logits(TEXTS[:3])
    AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    config = read_json(tmp_path / "config.json") | {"id2label": {"0": "bad", "1": "good"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    predictor = Predictor.from_pretrained(tmp_path)
    assert predictor.labels == ["bad", "good"]
    np.testing.assert_array_equal(predictor.logits(TEXTS[:3]), expected)


def test_the_vocabularys_record_never_changes(tmp_path):
    with safe_open(saved(tmp_path, "é") / "model.safetensors", "numpy") as file:
        assert file.metadata()["vocabulary_fingerprint"] == format(zlib.crc32("[PAD]\0[UNK]\0é".encode()), "08x")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"])
@pytest.mark.parametrize("damage", ["missing", "a folder", b"", b"{}", b"[]", "cut"], ids=str)
def test_a_damaged_file_is_named(name, damage, refusal, tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "model")
    content = (path := folder / name).read_bytes()
    path.unlink()
    if damage == "a folder":
        path.mkdir()
    elif damage != "missing":
        path.write_bytes(content[:-9] if damage == "cut" else damage)
    error = refusal("embed", folder)
    assert str(folder) in error
    assert re.findall(r"\w+\.(?:json|safetensors)", error) == [name]
