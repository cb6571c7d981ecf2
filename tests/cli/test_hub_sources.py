"""The real Hub client, against a server on this machine."""

import io
import json
import runpy
import zipfile

import datasets
import pytest

from lightning_swem import InputError, Predictor, TextDataModule
from lightning_swem.pretrained.vectors import resolve_vectors
from tests.helpers import BRIEFLY, LABELS, REVIEWS, ROOT, TEXTS


@pytest.fixture
def yelp(monkeypatch, tmp_path):
    monkeypatch.delenv("LIGHTNING_SWEM_DATA", raising=False)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    return runpy.run_path(str(ROOT / "recipes" / "yelp.py"))["recipe"]


def parquet(texts, labels):
    """With the Hub's own schema for Yelp polarity."""
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["1", "2"]))
    columns = {"text": texts, "label": [int(label == "positive") for label in labels]}
    buffer = io.BytesIO()
    datasets.Dataset.from_dict(columns, features).to_parquet(buffer)
    return buffer.getvalue()


def test_the_recipe_takes_yelp_from_the_hub_and_then_from_its_cache(hub, yelp, tmp_path):
    texts = [f"{text}\\nAfterword" for text in TEXTS]
    files = {"train.parquet": parquet(texts[:300], LABELS[:300]), "test.parquet": parquet(texts[300:], LABELS[300:])}
    hub.repos["fancyzhx/yelp_polarity"] = {"README.md": b"Yelp", **files}
    for name in ("online", "offline"):
        yelp.main(["--output", str(tmp_path / name), "--no-refit"])
        assert Predictor.from_pretrained(tmp_path / name).predict(["great", "rude"]) == ["positive", "negative"]
        assert "afterword" in json.loads((tmp_path / name / "tokenizer.json").read_bytes())["model"]["vocab"]
        assert json.loads((tmp_path / name / "metrics.json").read_bytes())["test"]["accuracy"] > 0.75
        hub.down = True


def test_the_recipe_names_its_flag_when_the_hub_is_out_of_reach(hub, yelp, tmp_path, capsys):
    hub.down = True
    with pytest.raises(SystemExit, match="2"):
        yelp.main(["--output", str(tmp_path / "out")])
    (line,) = capsys.readouterr().err.splitlines()
    assert "Hub cannot be reached" in line
    assert "--data" in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("way", ["variable", "root", "folder", "file"])
def test_the_recipe_prefers_local_data(way, hub, yelp, tmp_path, monkeypatch, capsys):
    hub.down = True
    folder = tmp_path / "yelp_polarity"
    folder.mkdir()
    (folder / "train.csv").write_bytes(REVIEWS.read_bytes())
    monkeypatch.setenv("LIGHTNING_SWEM_DATA", str(tmp_path if way == "variable" else tmp_path / "missing"))
    data = {"variable": [], "root": [tmp_path], "folder": [folder], "file": [folder / "train.csv"]}[way]
    yelp.main(["--output", str(tmp_path / "out"), *BRIEFLY, *(f"--data={path}" for path in data)])
    assert "Trained on 400 rows" in capsys.readouterr().out


def test_a_dataset_by_its_id(hub):
    hub.repos["me/reviews"] = {"README.md": b"Reviews", "train.csv": REVIEWS.read_bytes()}
    assert TextDataModule("me/reviews").corpus.splits["whole"].texts == TEXTS
    with pytest.raises(InputError, match="me/typo is neither a local path nor a dataset"):
        _ = TextDataModule("me/typo").classes


def test_glove_by_its_alias(hub):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("glove.6B.50d.txt", "the 1 2\n")
        file.writestr("glove.6B.300d.txt", "the 1 2 3\n")
    hub.repos["stanfordnlp/glove"] = {"glove.6B.zip": archive.getvalue()}
    assert resolve_vectors("glove-6b").width == 3
    hub.down = True
    assert resolve_vectors("glove-6b-50d").width == 2
    with pytest.raises(InputError, match=r"cannot be reached.*--vectors"):
        resolve_vectors("glove-840b")
