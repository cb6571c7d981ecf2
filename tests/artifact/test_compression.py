"""`export --compress`."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule
from lightning_swem.artifact.compressing import quantise
from lightning_swem.artifact.config import Config
from lightning_swem.artifact.weights import dequantise
from lightning_swem.cli.main import main
from tests.contract.backends import Saved, assert_backends_agree, onnx_graph
from tests.helpers import (
    LABELS,
    REVIEWS,
    TEXTS,
    contents,
    fitted,
    quiet_trainer,
    read_json,
    subword_tokenizer,
    toy_vectors,
)
from tests.kinds import data, make


def size(folder):
    return sum(map(len, contents(folder).values()))


def assert_export_is_small(folder):
    main(["export", str(folder), "--onnx", "--output", str(folder / "served")])
    assert size(folder / "served") < 1.5 * size(folder)


@pytest.fixture(scope="module")
def compressed(model_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compressed")
    main(["export", str(model_folder), "--compress", "--output", str(folder)])
    return folder


@pytest.fixture
def small(compressed, tmp_path):
    return shutil.copytree(compressed, tmp_path / "small")


@pytest.mark.parametrize(("kind", "paired"), [("swem", True), ("vlae", False), ("cnn", False), ("lstm last", True)])
def test_every_kind_stays_near_its_original_in_every_backend(kind, paired, command, tmp_path):
    module = make(kind, paired)
    quiet_trainer(max_epochs=2).fit(module, data(paired))
    module.save_pretrained(tmp_path / "model")
    command("export", tmp_path / "model", "--compress")
    assert_backends_agree(Saved(tmp_path / "model-compressed"))
    assert_export_is_small(tmp_path / "model-compressed")
    both = (Predictor.from_pretrained(tmp_path / name) for name in ("model", "model-compressed"))
    np.testing.assert_allclose(
        *(predictor.predict_proba(TEXTS, TEXTS if paired else None) for predictor in both), atol=0.05
    )


@pytest.mark.parametrize("subwords", [False, True])
def test_a_model_is_cut_to_the_size_that_is_asked(subwords, command, tmp_path):
    rare = [f"{text} " + " ".join(f"w{row // 2}x{place}" for place in range(40)) for row, text in enumerate(TEXTS)]
    tokenizer = subword_tokenizer("wordpiece") if subwords else None
    fitted(
        TextDataModule(rare, LABELS, tokenizer=tokenizer), epochs=3, char_ngrams="none", ngram_buckets=250_000
    ).save_pretrained(tmp_path / "model")
    before = contents(tmp_path / "model")
    # The folder's Python code counts towards its size, but does not compress. So the bound is on all the rest.
    budget = 138_000 + sum(len(content) for name, content in before.items() if name.endswith(".py"))
    command("export", tmp_path / "model", "--compress", "--megabytes", budget / 1e6, "--output", tmp_path / "small")
    assert size(tmp_path / "small") < budget < size(tmp_path / "model") / 2
    assert contents(tmp_path / "model") == before
    vocabularies = [read_json(tmp_path / name / "config.json")["vocab_size"] for name in ("model", "small")]
    assert (vocabularies[0] == vocabularies[1]) == subwords
    assert_backends_agree(Saved(tmp_path / "small"))
    assert_export_is_small(tmp_path / "small")
    both = (Predictor.from_pretrained(tmp_path / name).predict(TEXTS) for name in ("model", "small"))
    assert np.equal(*both).mean() > 0.97


def test_the_export_of_a_large_standardised_head_stays_small(command, tmp_path):
    """Standardising folds into the head's weights, which then need twice the bytes."""
    module = make("swem", vectors=toy_vectors(16), embedding_dim=16, embedding_mode="finetune", head_width=16_000)
    quiet_trainer().fit(module, data(False))
    assert module.model.config.standardised
    module.save_pretrained(tmp_path / "model")
    command("export", tmp_path / "model", "--compress")
    assert_export_is_small(tmp_path / "model-compressed")
    assert_backends_agree(Saved(tmp_path / "model-compressed"), [onnx_graph])


def test_each_part_of_a_row_becomes_its_nearest_centre():
    table = np.random.default_rng(0).normal(size=(901, 5)).astype(np.float32)
    is_kept = np.arange(901) % 3 > 0
    tensors = {f"swem.embed_tokens.{name}": part for name, part in quantise(table, is_kept, 3, np.ones(901)).items()}
    (back,) = dequantise(Config(compression={"words": [901, 5, 600, 3]}), tensors).values()
    centres = tensors["swem.embed_tokens.centres"][1]
    nearest = np.linalg.norm(table[is_kept, None, 2:4] - centres, axis=2).argmin(1)
    np.testing.assert_allclose(back[is_kept, 2:4], centres[nearest], atol=1e-6)
    assert not back[~is_kept].any()
    assert np.abs(back - table)[is_kept].mean() < 0.05


def test_the_default_model_gives_the_same_numbers_in_every_backend(small):
    assert_backends_agree(Saved(small))


def test_it_trains_on_and_saves_again(small, tmp_path):
    expected = Predictor.from_pretrained(small).logits(TEXTS[:1])
    inputs = dict(AutoTokenizer.from_pretrained(small)(TEXTS[:1], return_tensors="pt"))
    module = SWEMModule.from_pretrained(small)
    quiet_trainer().fit(module, TextDataModule(REVIEWS, batch_size=100))
    assert not torch.allclose(module.eval()(**inputs), torch.from_numpy(expected), atol=1e-3)

    shutil.copytree(small, tmp_path / "again")
    AutoModelForSequenceClassification.from_pretrained(small).save_pretrained(tmp_path / "again")
    np.testing.assert_allclose(Predictor.from_pretrained(tmp_path / "again").logits(TEXTS[:1]), expected, atol=1e-6)


def test_mistakes_are_explained(model_folder, small, refusal, command, tmp_path):
    assert "does not replace the model" in refusal("export", model_folder, "--compress", "--output", model_folder)
    assert "compressed already" in refusal("export", small, "--compress")
    assert "goes with --compress" in refusal("export", model_folder, "--onnx", "--megabytes", 1)
    assert "positive number" in refusal("export", model_folder, "--compress", "--megabytes", 0)
    export = ("export", model_folder, "--compress", "--output", tmp_path / "tiny", "--megabytes")
    needed = refusal(*export, 0.01).split("--megabytes ")[1].split()[0]
    assert not (tmp_path / "tiny").exists()
    command(*export, needed)
    assert size(tmp_path / "tiny") <= float(needed) * 1e6


@pytest.mark.parametrize("name", ["swem.embed_tokens.kept", "swem.embed_tokens.codes", "lexicon.columns"])
def test_damage_is_an_error(name, small):
    arrays = load_file(small / "model.safetensors")
    arrays[name] = np.zeros_like(arrays[name]) if name.endswith("kept") else arrays[name][..., :-1].copy()
    save_file(arrays, small / "model.safetensors")
    with pytest.raises(InputError, match="cannot be loaded"):
        Predictor.from_pretrained(small)
