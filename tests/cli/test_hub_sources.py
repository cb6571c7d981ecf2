"""The real Hub client, against a server on this machine."""

import io
import json
import runpy
import zipfile

import datasets
import pytest
from huggingface_hub import ModelCard

from lightning_swem import InputError, Predictor, TextDataModule, train
from tests.helpers import BRIEFLY, LABELS, REVIEWS, ROOT, TEXTS, write_jsonl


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
    line = capsys.readouterr().err.splitlines()[-1]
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

    def width(vectors):
        return train(REVIEWS, vectors=vectors, pooling="aver", epochs=1, batch_size=100).artifact.config.embedding_dim

    assert width("glove-6b") == 3
    hub.down = True
    assert width("glove-6b-50d") == 2
    with pytest.raises(InputError, match=r"cannot be reached.*--vectors"):
        width("glove-840b")


MNLI = {"train": slice(200), "validation_matched": slice(200, 260), "validation_mismatched": slice(260, 330)}
SST = {"train": slice(100), "validation": slice(100, 130), "test": slice(130, 170)}


@pytest.fixture
def glue(hub):
    """Laid out as nyu-mll/glue is."""
    configs, files = [], {}
    for config, splits in {"mnli": MNLI, "sst2": SST}.items():
        paths = [{"split": split, "path": f"{config}/{split}-*"} for split in splits]
        configs.append({"config_name": config, "data_files": paths})
        for split, rows in splits.items():
            files[f"{config}/{split}-00000-of-00001.parquet"] = parquet(TEXTS[rows], LABELS[rows])
    hub.repos["me/glue"] = {"README.md": f"---\n{json.dumps({'configs': configs})}\n---\n".encode(), **files}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sst2", SST),
        ("sst2:test=validation", {"train": SST["train"], "test": SST["validation"]}),
        ("mnli:validation_matched", {"train": MNLI["validation_matched"]}),
        ("mnli:dev=validation_matched,test=validation_mismatched", dict(zip(SST, MNLI.values(), strict=True))),
    ],
)
def test_a_config_and_its_splits_by_name(name, expected, glue):
    splits = TextDataModule(f"me/glue:{name}", validation_fraction=0).corpus.splits
    found = {role: list(split.texts) for role, split in splits.items() if role != "whole"}
    assert found == {role: TEXTS[rows] for role, rows in expected.items()}


def test_the_commands_take_a_config_and_a_split_and_the_card_names_them(glue, command, tmp_path):
    name = "me/glue:mnli:test=validation_matched"
    assert "on 60 rows" in command("train", name, "--output", tmp_path, *BRIEFLY).out.splitlines()[-3]
    card = ModelCard.load(tmp_path / "README.md")
    tested = {(found.dataset_type, found.dataset_config, found.dataset_split) for found in card.data.eval_results}
    assert (card.data.datasets, tested) == (["me/glue"], {("me/glue", "mnli", "validation_matched")})
    assert f"lightning-swem train {name} " in card.text
    assert json.loads(command("evaluate", tmp_path, "me/glue:mnli:validation_mismatched", "--json").out)["rows"] == 70
    assert len(command("predict", tmp_path, "me/glue:sst2").out.splitlines()) == 40


def test_splits_of_unusual_names_are_not_dropped_in_silence(glue, caplog):
    assert TextDataModule("me/glue:mnli").classes == ["1", "2"]
    (note,) = [message for message in caplog.messages if "'validation_matched', 'validation_mismatched'" in message]
    assert note.endswith("write me/glue:mnli:test=validation_matched.")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("me/glue", "has the configs 'mnli', 'sst2'; name one as in me/glue:mnli, and any split as in me/glue:mnli:"),
        ("me/glue:qqp", "has no config 'qqp', only 'mnli', 'sst2'; name one as in me/glue:mnli"),
        ("me/glue:mnli", "'validation_mismatched'; name one, as in me/glue:mnli:validation_matched."),
        ("me/glue:sst2:dev", "me/glue:sst2 has no split 'dev', only 'train', 'validation', 'test'."),
        ("me/glue:sst2:exam=test", "as in me/glue:sst2:train=SPLIT,test=OTHER."),
        ("me/glue:sst2:train=test,test=test", "one split of its own"),
        ("me/glue:sst2:test=train,validation", "one split of its own"),
    ],
)
def test_an_error_lists_the_choices_and_shows_how_to_name_one(name, message, glue, refusal, model_folder):
    assert message in refusal("evaluate", model_folder, name)


def test_a_split_of_the_only_config_and_a_local_file_of_such_a_name(hub, tmp_path, monkeypatch):
    hub.repos["me/split"] = {"README.md": b"Rows", "train.csv": b"text\nfirst\n", "test.csv": b"text\nsecond\n"}
    assert list(TextDataModule("me/split::test").corpus.splits["whole"].texts) == ["second"]
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "me" / "split::test", {"text": ["local"]})
    assert list(TextDataModule("me/split::test").corpus.splits["whole"].texts) == ["local"]


def test_a_dataset_that_cannot_be_parsed_gets_one_sentence(hub):
    hub.repos["me/broken"] = {"README.md": b"Rows", "train.jsonl": b'{"text": "a"}\n{"text": '}
    with pytest.raises(InputError, match="me/broken could not be"):
        _ = TextDataModule("me/broken").classes
