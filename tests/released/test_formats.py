"""What each release saved still opens, and gives the numbers that it gave then."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import lightning_swem
from lightning_swem import Predictor, SWEMModule
from lightning_swem.modeling.model_config import FORMAT_VERSION
from tests.formats import keep
from tests.formats.keep import PROBES
from tests.helpers import read_json

FOLDERS = sorted(path.parent for path in keep.HERE.glob("*/*/expected.json"))
every_saved_kind = pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}/{path.name}")


def test_todays_format_is_kept_in_every_kind():
    current = [
        path.name for path in FOLDERS if read_json(path / "model/config.json")["format_version"] == FORMAT_VERSION
    ]
    assert set(current) == set(keep.KINDS)


@every_saved_kind
def test_the_folder(folder):
    expected, model = read_json(folder / "expected.json"), folder / "model"
    predictor, tokenizer = Predictor.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    assert repr(predictor.labels) == repr(expected["labels"])
    np.testing.assert_allclose(predictor.encode(PROBES), expected["vectors"], atol=1e-5)
    encoder, loading = AutoModel.from_pretrained(model, output_loading_info=True)
    assert not any(loading.values())
    vectors = encoder(**tokenizer(PROBES, padding=True, return_tensors="pt")).pooler_output
    np.testing.assert_allclose(vectors.detach(), expected["vectors"], atol=1e-5)
    if predictor.labels:
        pairs = PROBES[::-1] if predictor.takes_pairs else None
        outputs = predictor.logits if predictor.task == "regression" else predictor.predict_proba
        np.testing.assert_allclose(outputs(PROBES, pairs), expected["outputs"], atol=1e-5)
        inputs = tokenizer(PROBES, pairs, padding=True, return_tensors="pt")
        logits = AutoModelForSequenceClassification.from_pretrained(model)(**inputs).logits
        by_task = {"classification": logits.softmax(1), "multi-label": logits.sigmoid(), "regression": logits}
        np.testing.assert_allclose(by_task[predictor.task].detach(), expected["outputs"], atol=1e-5)


@every_saved_kind
def test_the_checkpoint_loads_exports_and_resumes(folder, tmp_path):
    expected, kind = read_json(folder / "expected.json"), folder.name
    module = getattr(lightning_swem, keep.KINDS[kind][0]).load_from_checkpoint(folder / "last.ckpt", weights_only=True)
    np.testing.assert_allclose(keep.outputs(kind, module), expected["outputs"], atol=1e-5)
    module.save_pretrained(tmp_path)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors", ".py", ".md"}, "no pickle"
    np.testing.assert_allclose(Predictor.from_pretrained(tmp_path).encode(PROBES), expected["vectors"], atol=1e-5)
    np.testing.assert_allclose(keep.outputs(kind, keep.resumed(kind, folder)), expected["resumed"], atol=2e-4)


@pytest.mark.parametrize("folder", [path for path in FOLDERS if path.name == keep.COMPRESSED])
def test_the_compressed_folder(folder):
    expected, model = read_json(folder / "compressed.json")["logits"], folder / "compressed"
    np.testing.assert_allclose(Predictor.from_pretrained(model).logits(PROBES), expected, atol=1e-5)
    inputs = AutoTokenizer.from_pretrained(model)(PROBES, padding=True, return_tensors="pt")
    logits = AutoModelForSequenceClassification.from_pretrained(model)(**inputs).logits
    np.testing.assert_allclose(logits.detach(), expected, atol=1e-5)


def test_a_newer_checkpoint_is_refused(tmp_path):
    checkpoint = torch.load(keep.HERE / "v1" / "swem" / "last.ckpt", weights_only=True)
    state = json.loads(checkpoint["state_dict"]["_extra_state"].numpy().tobytes())
    state["config"] |= {"format_version": FORMAT_VERSION + 1, "window": "of a new kind"}
    checkpoint["state_dict"]["_extra_state"] = torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8)
    checkpoint["hyper_parameters"]["new_option"] = 1
    torch.save(checkpoint, tmp_path / "newer.ckpt")
    with pytest.raises(ValueError, match=f"newer format {FORMAT_VERSION + 1}; upgrade"):
        SWEMModule.load_from_checkpoint(tmp_path / "newer.ckpt")
