"""A model of records, and one that counts repeats once, give the definition's numbers by every backend."""

import json
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

import lightning_swem
from lightning_swem import Predictor
from tests.contract.backends import Saved, assert_onnx_takes_odd_batches, onnx_session
from tests.helpers import LABELS, TEXTS, read_json, subword_tokenizer

ROWS = [
    {"title": text[:25], "body": text, "repo": f"r{row % 3}", "size": row % 50 + 20 * (label == "positive")}
    | {"label": label}
    for row, (text, label) in enumerate(zip(TEXTS[:200], LABELS, strict=False))
]
RECORDS = [
    *({name: row[name] for name in ("title", "body", "repo", "size")} for row in ROWS[:4]),
    {"title": "great great food", "body": "great food great food rude", "repo": "r1", "size": "1,000"},
    {"title": "zzqx zzqx greatt", "body": "greatt zzqx 我要我要 " * 40, "repo": "unseen", "size": None},
    {"title": "", "body": None},
    {"title": None, "body": "rude", "size": -3.5},
    {"title": "a forged \U000f0001 marker", "body": " ".join(TEXTS[:30]), "repo": "R2"},
]
OPTIONS = {
    "default": {},
    "letters": {"char_ngrams": (2, 4)},
    "no letters": {"char_ngrams": "none"},
    "hier": {"pooling": "hier"},
    "wordpiece": {},
}
EDITS = {"as trained": {}, "weighted": {"char_ngram_weight": 0.4}, "with repeats": {"distinct_ngrams": False}}


@pytest.fixture(scope="module", params=OPTIONS)
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records") / "model"
    options = dict(OPTIONS[request.param])
    if request.param == "wordpiece":
        subword_tokenizer("wordpiece").save_pretrained(folder.parent / "tokenizer")
        options["tokenizer"] = str(folder.parent / "tokenizer")
    lightning_swem.train(ROWS, text="title,body", features="repo,size", epochs=2, output=folder, **options)
    config = read_json(folder / "config.json")
    assert len(config["field_ids"]) == 3
    assert config["distinct_ngrams"]
    return folder


@pytest.mark.parametrize("edit", EDITS)
def test_every_backend_reads_records_alike(trained, edit, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(read_json(folder / "config.json") | EDITS[edit]))
    plain = ["great great food, and great food", ""]  # a string counts under no field
    texts = [*map(AutoConfig.from_pretrained(folder).render, RECORDS), *plain]
    batch = AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    session = onnx_session(folder)
    inputs = {value.name: batch[value.name] for value in session.get_inputs()}
    with torch.no_grad():
        expected = AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits
        found = {
            "predictor": Predictor.from_pretrained(folder).logits([*RECORDS, *plain]),
            "tuned kernels": Saved(folder).module.eval()(**inputs),
            "onnx": session.run(["logits"], {name: values.numpy() for name, values in inputs.items()})[0],
        }
    assert expected.std(0).min() > 0.01
    for backend, logits in found.items():
        np.testing.assert_allclose(logits, expected, 1e-4, 1e-4, err_msg=backend)


def test_onnx_takes_markers_anywhere(trained):
    assert "logits" in assert_onnx_takes_odd_batches(trained)
