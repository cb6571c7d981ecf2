"""`export --onnx`. That its graph gives each encoder's numbers is in `contract/test_backends.py`."""

import shutil

import pytest

from lightning_swem import Predictor, SWEMModule, TextDataModule
from lightning_swem.text.tokenizer import Tokenizer
from tests.contract.backends import assert_onnx_takes_odd_batches
from tests.helpers import BRIEFLY, REVIEWS, ROOT, TEXTS, contents, fitted, python, quiet_trainer, randomised, read_json
from tests.kinds import make

EXPORT = {"model.onnx", "onnx_config.json", "swem.mjs"}


def test_an_embedder(tmp_path):
    module = make("vlae")
    quiet_trainer().fit(module, TextDataModule(TEXTS))
    module.save_pretrained(tmp_path)
    assert assert_onnx_takes_odd_batches(tmp_path) == ["pooler_output"]


def test_a_module_writes_the_graph_that_export_does(model_folder, command, tmp_path):
    """The default model has byte fallback and OOV shrinkage, which a graph takes from the config alone."""
    SWEMModule.from_pretrained(model_folder).to_onnx(tmp_path / "module.onnx")
    command("export", model_folder, "--onnx", "--output", tmp_path / "served")
    assert (tmp_path / "module.onnx").read_bytes() == (tmp_path / "served" / "model.onnx").read_bytes()


def test_hashing_is_exact_for_large_ids_long_ngrams_and_many_buckets(tmp_path):
    shape = {"vocab_size": 3_000_000, "ngram_order": 16, "ngram_buckets": 2_000_003, "embedding_dim": 1}
    module = SWEMModule(tokenizer=Tokenizer.from_words(["a"]), num_labels=2, head_width=0, **shape)
    randomised(module).save_pretrained(tmp_path)
    assert "logits" in assert_onnx_takes_odd_batches(tmp_path)


def test_where_it_is_written(command, model_folder, tmp_path, capsys):
    command("export", model_folder, "--onnx", "--output", tmp_path / "one" / "m.onnx")
    assert list(contents(tmp_path / "one")) == ["m.onnx"]
    other = tmp_path / "other"
    fitted(TextDataModule(["a", "b"], [3, 7])).save_pretrained(other)
    for source in (other, model_folder):
        command("export", source, "--onnx", "--output", tmp_path / "served")
    assert contents(tmp_path / "served").keys() == {*EXPORT, "tokenizer.json", "tokenizer_config.json"}
    assert contents(tmp_path / "served")["tokenizer.json"] == contents(model_folder)["tokenizer.json"]

    before = contents(other)
    with pytest.raises(SystemExit, match="2"):
        command("export", model_folder, "--onnx", "--output", other)
    assert "would overwrite" in capsys.readouterr().err
    assert contents(other) == before
    assert Predictor.from_pretrained(other).labels == [3, 7]


@pytest.mark.parametrize("change", ["train", "calibrate"])
def test_an_export_in_the_models_folder_changes_nothing_and_goes_with_the_model(change, command, tmp_path):
    model = shutil.copytree(ROOT / "tests/formats/v3/swem-wordpiece/model", tmp_path / "model")
    command("train", ROOT / "examples/tickets.csv", "--output", model, "--tokenizer", model, *BRIEFLY)
    before = contents(model)
    for _ in range(2):
        command("export", model, "--onnx")
    assert contents(model).keys() - before.keys() == EXPORT
    assert contents(model).items() >= before.items()
    assert read_json(model / "onnx_config.json")["labels"] == Predictor.from_pretrained(model).labels
    if change == "train":
        command("train", REVIEWS, "--output", model, *BRIEFLY)
    else:
        command("calibrate", model, ROOT / "examples/tickets_test.csv")
    assert not EXPORT & contents(model).keys()


def test_without_onnx_it_names_the_extra(model_folder, tmp_path):
    code = "import sys; sys.modules['onnx'] = None; from lightning_swem.cli.main import main; main(sys.argv[1:])"
    result = python(code, "export", shutil.copytree(model_folder, tmp_path / "model"), "--onnx", check=False)
    assert (result.returncode, ".[onnx]" in result.stderr) == (2, True)
