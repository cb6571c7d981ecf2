import json
import shutil
from fnmatch import fnmatch

import numpy as np
import pytest
from huggingface_hub import ModelCard
from transformers import pipeline

from lightning_swem import Predictor
from tests.helpers import ROOT, contents, python, read_json, records, write_jsonl
from tests.labelling.toys import KINDS, spoiled, toy_columns

CHANGED = {"config.json", "README.md", "card_data.json", "metrics.json"}


def changed(before, after):
    """The names of the files that differ. `test_cards.py` covers the earlier card's backup."""
    return {name for name, _ in before.items() ^ after.items() if not fnmatch(name, "README.*.md")}


@pytest.fixture
def model(toy_models, tmp_path):
    return shutil.copytree(toy_models / "one", tmp_path / "model")


@pytest.fixture
def clean(tmp_path):
    return write_jsonl(tmp_path / "clean.jsonl", toy_columns("one", 250, seed=1))


def test_a_clean_file_restores_the_precision_that_noisy_labels_hid(command, refusal, clean, tmp_path):
    noisy = write_jsonl(tmp_path / "noisy.jsonl", spoiled(toy_columns("one", 600), range(0, 600, 5)))
    test, model = write_jsonl(tmp_path / "test.jsonl", toy_columns("one", 200, seed=2)), tmp_path / "model"
    command("train", noisy, "--output", model, "--epochs=2", "--validation-fraction=0.3")
    assert "No threshold gave a precision of 0.98" in refusal("evaluate", model, test, "--precision=0.98")
    (before,), files = records(command("evaluate", model, test, "--json")), contents(model)
    (model / "model.onnx").write_bytes(b"stale")
    (model / "notes.txt").write_bytes(b"mine")

    assert "model.onnx held the earlier model" in command("calibrate", model, clean).err
    (after,) = records(command("evaluate", model, test, "--json", "--precision=0.98"))
    assert min(after["at_threshold"]["coverage"], after["at_threshold"]["precision"]) > 0.95
    assert after["calibration_error"] < before["calibration_error"] / 3
    assert after["confusions"] == before["confusions"]
    assert changed(files, contents(model)) == {*CHANGED, "notes.txt"}

    card, metrics = (model / "README.md").read_text(), read_json(model / "metrics.json")
    assert "fitted it on 250 rows of `clean.jsonl`" in card
    assert "calibrat" not in card.partition("## Calibration")[0]
    assert str(tmp_path) not in card + json.dumps(metrics)
    assert metrics.pop("calibration")["rows"] == 250
    assert metrics == json.loads(files["metrics.json"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_does_not_depend_on_the_earlier_calibration(kind, command, toy_models, tmp_path):
    columns, original, copy = toy_columns(kind, 100, seed=1), contents(toy_models / kind), tmp_path / "copy"
    clean = write_jsonl(tmp_path / "clean.jsonl", columns)
    assert "the calibration is rough" in command("calibrate", toy_models / kind, clean, "--output", copy).err
    assert contents(toy_models / kind) == original
    first = contents(copy)
    assert changed(original, first) == CHANGED

    command("calibrate", copy, write_jsonl(tmp_path / "other.jsonl", spoiled(columns, range(40))), "--output", copy)
    assert contents(copy)["config.json"] != first["config.json"]
    command("calibrate", copy, clean)
    assert contents(copy) == first


def test_numbers_move_to_the_clean_files_scale_and_earlier_scores_are_set_aside(command, toy_models, tmp_path):
    columns, copy = toy_columns("number", 1000, seed=1), tmp_path / "copy"
    path = write_jsonl(tmp_path / "a.jsonl", columns | {"label": [2 * label + 5 for label in columns["label"]]})
    command("calibrate", toy_models / "number", path, "--output", copy)
    (result,), metrics = records(command("evaluate", copy, path, "--json")), read_json(copy / "metrics.json")
    assert metrics["calibration"]["r2"] == pytest.approx(result["r2"], abs=1e-4)  # it leaves out the repeats
    assert result["r2"] > 0.97
    assert list(metrics) == ["before_calibration", "calibration"]
    assert metrics["before_calibration"] == read_json(toy_models / "number" / "metrics.json")
    before, after = (ModelCard.load(folder / "README.md").data for folder in (toy_models / "number", copy))
    assert before.eval_results
    assert (after.eval_results, after.tags) == (None, before.tags)


def test_a_folder_of_an_earlier_release_gives_transformers_the_same_scores(command, tmp_path):
    earlier = ROOT / "tests" / "formats" / "v1" / "swem-calibrated" / "model"
    texts = (ROOT / "examples" / "reviews.csv").read_text(encoding="utf-8").splitlines()[1:61]
    before = Predictor.from_pretrained(earlier)
    labels = [*before.predict(texts[:40]), *before.labels[:1] * 20]
    path, copy = write_jsonl(tmp_path / "a.jsonl", {"text": texts, "label": labels}), tmp_path / "copy"
    command("calibrate", earlier, path, "--output", copy)
    scores = Predictor.from_pretrained(copy).predict_proba(texts).max(1)
    assert np.abs(scores - before.predict_proba(texts).max(1)).max() > 0.01
    theirs = pipeline("text-classification", str(copy), trust_remote_code=True)(texts)
    np.testing.assert_allclose([result["score"] for result in theirs], scores, atol=1e-5)
    assert "## Calibration" in (copy / "README.md").read_text()


def test_a_model_on_the_hub_needs_an_output(command, refusal, hub, model, clean, tmp_path):
    command("push", model, "me/toy")
    assert "name a local folder with --output" in refusal("calibrate", "me/toy", clean)
    command("calibrate", "me/toy", clean, "--output", tmp_path / "copy")
    command("calibrate", model, clean)
    assert read_json(tmp_path / "copy" / "config.json") == read_json(model / "config.json")


def test_it_says_what_the_file_lacks(command, model, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", {"text": ["owl", "saw"] * 15, "label": ["bird", "tool"] * 15})
    notes = command("calibrate", model, path).err
    assert "may not hold for them: 'fruit'" in notes


def test_refusals_change_nothing(refusal, model, clean, tmp_path):
    def with_labels(labels):
        return refusal(
            "calibrate", model, write_jsonl(tmp_path / "a.jsonl", {"text": ["owl"] * len(labels), "label": labels})
        )

    files = contents(model)
    assert "too few rows (19); calibrating needs 20" in with_labels(["bird"] * 19)
    assert "too few rows with a label that the model knows (5)" in with_labels(["bird"] * 5 + ["Bird"] * 50)
    assert "has no label" in with_labels([None] * 30)
    (tmp_path / "README.md").write_text("mine")
    assert "not part of a model" in refusal("calibrate", model, clean, "--output", tmp_path)
    assert "is no model folder" in refusal("calibrate", clean, clean)
    assert contents(model) == files
    (model / "metrics.json").write_text("[")
    assert "metrics.json" in refusal("calibrate", model, clean)
    (model / "config.json").write_text('{"model_type": "other"}')
    assert "is of another type" in refusal("calibrate", model, clean)


@pytest.mark.slow
def test_it_needs_no_torch_and_nor_do_suggest_and_evaluate(model, clean, tmp_path):
    code = """
import sys
from lightning_swem.cli.main import main
for name, *flags in ["calibrate"], ["suggest", "--rows=3"], ["evaluate", "--errors", sys.argv[3]]:
    main([name, *sys.argv[1:3], *flags])
print(sorted({"torch", "lightning", "transformers"} & sys.modules.keys()))
"""
    assert python(code, model, clean, tmp_path / "errors.csv").stdout.endswith("\n[]\n")
