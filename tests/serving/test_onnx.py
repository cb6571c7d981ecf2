import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification

from lightning_swem import Predictor, SWEMModule, TextDataModule
from lightning_swem.text.tokenizer import Tokenizer
from tests.helpers import TEXTS, contents, fitted, quiet_trainer, randomised
from tests.kinds import ENCODERS, alone_and_paired, data, make

KINDS = [(kind, {}) for kind in ENCODERS] + [
    ("swem", {"pooling": "aver", "ngram_order": 5}),
    ("swem", {"pooling": "max", "embedding_mode": "frozen", "head_width": 0}),
    ("swem", {"pooling": "hier", "window": 3, "ngram_order": 0}),
    ("vlae", {"pooling": "mean"}),
]


def exported(command, folder):
    command("export", folder, "--onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx")


def batches(vocab_size):
    """Of several shapes, with padding on the left, on the right and within, and with empty texts and sides."""
    generator = np.random.default_rng(0)
    for shape in [(0, 4), (1, 0), (2, 1), (3, 2), (40, 9), (2, 300)]:
        mask = generator.random(shape) < generator.choice([0, 0.3, 0.7, 1], (shape[0], 1), p=[0.1, 0.3, 0.3, 0.3])
        sides = generator.random(shape) < generator.random((shape[0], 1))
        ids = np.where(mask, generator.integers(vocab_size, size=shape), generator.integers(2, size=shape))
        yield {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": sides.astype(np.int64)}


def assert_matches_torch(session, folder):
    names = [output.name for output in session.get_outputs()]
    encoder = AutoModel.from_pretrained(folder)
    classifier = AutoModelForSequenceClassification.from_pretrained(folder) if "logits" in names else None
    for batch in batches(encoder.config.vocab_size):
        batch = {value.name: batch[value.name] for value in session.get_inputs()}
        tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
        with torch.no_grad():
            expected = {"pooler_output": encoder(**tensors).pooler_output}
            if classifier:
                logits = classifier(**tensors).logits
                expected |= {"logits": logits, "probabilities": logits.softmax(1)}
        for name, values in zip(names, session.run(None, batch), strict=True):
            np.testing.assert_allclose(values, expected[name], atol=1e-4, rtol=1e-4, err_msg=name)
    return names


@pytest.mark.parametrize(("kind", "options"), KINDS, ids=str)
@alone_and_paired
def test_it_matches_torch(kind, options, paired, command, tmp_path):
    if paired and options:
        options = options | {"features": "symmetric"}
    module = make(kind, paired, tokenizer=data(False).tokenizer, labels=[7, 3, 5], **options)
    randomised(module).save_pretrained(tmp_path)
    session = exported(command, tmp_path)
    assert assert_matches_torch(session, tmp_path) == ["logits", "probabilities", *["pooler_output"] * (not paired)]
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == [7, 3, 5]


def test_an_embedder(command, tmp_path):
    module = make("vlae")
    quiet_trainer().fit(module, TextDataModule(TEXTS))
    module.save_pretrained(tmp_path)
    assert assert_matches_torch(exported(command, tmp_path), tmp_path) == ["pooler_output"]


def test_hashing_is_exact_for_large_ids_long_ngrams_and_many_buckets(command, tmp_path):
    shape = {"vocab_size": 3_000_000, "ngram_order": 16, "ngram_buckets": 2_000_003, "embedding_dim": 1}
    module = SWEMModule(tokenizer=Tokenizer.from_words(["a"]), num_labels=2, head_width=0, **shape)
    randomised(module).save_pretrained(tmp_path)
    assert "logits" in assert_matches_torch(exported(command, tmp_path), tmp_path)


def test_where_it_is_written(command, model_folder, tmp_path, capsys):
    command("export", model_folder, "--onnx", "--output", tmp_path / "one" / "m.onnx")
    assert list(contents(tmp_path / "one")) == ["m.onnx"]
    other = tmp_path / "other"
    fitted(TextDataModule(["a", "b"], [3, 7])).save_pretrained(other)
    for source in (other, model_folder):
        command("export", source, "--onnx", "--output", tmp_path / "served")
    assert contents(tmp_path / "served").keys() == {"model.onnx", "tokenizer.json", "tokenizer_config.json"}
    assert contents(tmp_path / "served")["tokenizer.json"] == contents(model_folder)["tokenizer.json"]

    before = contents(other)
    with pytest.raises(SystemExit, match="2"):
        command("export", model_folder, "--onnx", "--output", other)
    assert "would overwrite" in capsys.readouterr().err
    assert contents(other) == before
    assert Predictor.from_pretrained(other).labels == [3, 7]


def test_without_onnx_it_names_the_extra(command, model_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lightning_swem.cli.export.find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="2"):
        command("export", shutil.copytree(model_folder, tmp_path / "model"), "--onnx")
    assert ".[onnx]" in capsys.readouterr().err
