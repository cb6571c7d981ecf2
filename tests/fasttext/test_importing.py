"""fastText's models in the commands, in a model folder and on the Hub."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import fasttext
import numpy as np
import pytest
from huggingface_hub import ModelCard
from transformers import AutoModel

from lightning_swem import InputError, Predictor, SWEMModule
from tests.helpers import LABELS, REVIEWS, TEXTS, contents, printed_by, records, snippets
from tests.test_docs import follow

FILES = {"config.json", "imported-fasttext.bin", "README.md"}


@pytest.fixture
def imported(theirs, command, tmp_path):
    command("import", theirs("words"), "--output", tmp_path / "imported")
    return tmp_path / "imported"


def assert_same_model(predictor, path):
    np.testing.assert_array_equal(predictor.logits(TEXTS), Predictor.from_pretrained(path).logits(TEXTS))


@pytest.mark.parametrize("as_folder", [False, True])
def test_the_scoring_commands(as_folder, imported, theirs, lines, command):
    model, reference = imported if as_folder else theirs("words"), fasttext.load_model(str(theirs("words")))
    labels, scores = reference.predict(TEXTS)
    predicted = records(command("predict", model, REVIEWS))
    assert [[f"__label__{row['label']}"] for row in predicted] == labels
    assert [row["score"] for row in predicted] == pytest.approx(np.ravel(scores), abs=2e-5)
    figures = json.loads(command("evaluate", model, lines("reviews"), "--json").out)
    assert (figures["rows"], figures["accuracy"], figures["unknown_rate"]) == (*reference.test(lines("reviews"))[:2], 0)
    vector = records(command("embed", model, REVIEWS))[0]["embedding"]
    assert vector == pytest.approx(reference.get_sentence_vector(TEXTS[0]), abs=1e-6)


def test_one_vs_all_is_multi_label(theirs, lines, command):
    reference, predictor = fasttext.load_model(str(theirs("ova"))), Predictor.from_pretrained(theirs("ova"))
    wanted = reference.predict(TEXTS, k=-1, threshold=0.5)[0]
    assert [{f"__label__{label}" for label in row} for row in predictor.predict(TEXTS)] == list(map(set, wanted))
    figures = json.loads(command("evaluate", theirs("ova"), lines("tags"), "--json").out)
    assert figures["precision_at_1"] == pytest.approx(reference.test(lines("tags"))[1])


def test_a_words_weight_is_what_leaving_it_out_costs(theirs):
    reference, predictor = fasttext.load_model(str(theirs("words"))), Predictor.from_pretrained(theirs("words"))

    def log_odds(text):
        logits = reference.get_output_matrix() @ reference.get_sentence_vector(text)
        return logits[0] - logits[1]

    found = predictor.explain("rude  staff zzz", label=predictor.labels[0])
    rests = {"rude": "staff zzz", "staff": "rude zzz", "zzz": "rude staff"}
    wanted = {word: log_odds("rude staff zzz") - log_odds(rest) for word, rest in rests.items()}
    assert dict(found.words) == pytest.approx(wanted, abs=1e-4)
    assert "".join(piece for piece, _ in found.pieces) == "rude  staff zzz"
    assert (predictor.explain("").words, predictor.unknown_rate(["staff zzz", ""])) == ([], 0.5)


def test_what_cannot_give_its_numbers_refuses_by_name(imported, theirs, refusal, tmp_path):
    for model in (imported, theirs("words")):
        for arguments in (
            ("export", model, "--onnx"),
            ("export", model, "--compress"),
            ("predict", model, REVIEWS, "--precision", "0.9"),
            ("train", REVIEWS, "--output", tmp_path / "new", "--from-model", model),
        ):
            assert "is a fastText model" in refusal(*arguments)
        assert "has no clusters" in refusal("clusters", model)
        with pytest.raises(InputError, match="is a fastText model"):
            SWEMModule.from_pretrained(model)
    with pytest.raises(ValueError, match="imported-fasttext"):
        AutoModel.from_pretrained(imported)
    assert set(contents(imported)) == FILES


def test_nothing_writes_over_the_model(imported, theirs, refusal, tmp_path):
    path, before = Path(shutil.copy(theirs("words"), tmp_path)), contents(imported)
    assert "would overwrite" in refusal("predict", path, REVIEWS, "--output", path)
    assert "would overwrite" in refusal("embed", imported, REVIEWS, "--output", imported / "imported-fasttext.bin")
    assert "would overwrite" in refusal("import", imported / "imported-fasttext.bin", "--output", imported)
    assert "a model folder already" in refusal("import", imported, "--output", tmp_path / "again")
    assert "push the folder that `lightning-swem import` writes" in refusal("push", path, "me/model")
    path.write_bytes(path.read_bytes()[:-9])
    assert "ends within its output matrix" in refusal("import", path, "--output", imported)
    assert contents(imported) == before


def test_a_folder_or_repository_keeps_no_file_of_the_other_kind(theirs, model_folder, command, hub, tmp_path):
    folder = shutil.copytree(model_folder, tmp_path / "folder")
    (folder / "notes.txt").touch()
    command("push", folder, "me/model")
    SWEMModule.from_pretrained(folder).save_pretrained(tmp_path / "own")
    command("import", theirs("hs"), "--output", folder)
    command("push", folder, "me/model")
    assert set(contents(folder)) - {"notes.txt"} == set(hub.repos["me/model"]) == FILES
    assert (folder / "notes.txt").exists()
    SWEMModule.from_pretrained(model_folder).save_pretrained(folder)
    command("push", folder, "me/model")
    assert set(contents(folder)) - {"notes.txt"} == set(hub.repos["me/model"]) == set(contents(tmp_path / "own"))


def test_a_pushed_folder_has_a_card_whose_example_runs(imported, theirs, command, hub):
    command("push", imported, "me/imported")
    card = ModelCard(hub.repos["me/imported"]["README.md"].decode())
    assert card.data.library_name == "lightning-swem"
    assert "from `model.bin`." in card.text and "| loss | softmax |" in card.text and "`positive`" in card.text
    (example,) = snippets(card.text)
    assert '"me/imported"' in example
    assert printed_by(example) == [Predictor.from_pretrained(theirs("words")).top_k(["Your text here."], 2)]


def test_a_repository_that_holds_fasttexts_files(theirs, hub, command, tmp_path):
    words, hs = theirs("words").read_bytes(), theirs("pruned").read_bytes()
    hub.repos |= {
        "them/lone": {"README.md": b"", "config.json": b"{}", "lid.ftz": hs},
        "them/usual": {"model.bin": words, "model_v1.bin": hs},
        "them/several": {"one.bin": words, "two.ftz": hs},
        "them/torch": {"config.json": b'{"model_type": "bert"}', "pytorch_model.bin": b""},
    }
    named = {"them/lone": "pruned", "them/usual": "words", "them/several:two.ftz": "pruned"}
    for name, kind in named.items():
        assert_same_model(Predictor.from_pretrained(name), theirs(kind))
    for name, cause in (
        ("them/several", r"name one of them, as in them/several:one\.bin"),
        ("them/several:three.bin", r"has no file three\.bin"),
        ("them/torch", "does not hold a lightning-swem model"),
    ):
        with pytest.raises(InputError, match=cause):
            Predictor.from_pretrained(name)
    assert sorted(name for name in hub.downloads if name != "config.json") == ["lid.ftz", "model.bin", "two.ftz"]
    command("import", "them/lone", "--output", tmp_path / "lone")
    assert "from `them/lone`" in (tmp_path / "lone" / "README.md").read_text()
    hub.down = True
    for name, kind in named.items():
        assert_same_model(Predictor.from_pretrained(name), theirs(kind))


def test_a_pickle_holds_the_path_while_the_file_is_there(theirs, hub, tmp_path):
    hub.repos["them/pickled"] = {"model.bin": theirs("hs").read_bytes()}
    predictor = Predictor.from_pretrained("them/pickled")
    by_name = pickle.dumps(predictor)
    shutil.rmtree(predictor.artifact.folder.parents[2])  # as on another machine
    assert len(by_name) < 1000
    assert_same_model(pickle.loads(by_name), theirs("hs"))

    predictor = Predictor.from_pretrained(path := shutil.copy(theirs("hs"), tmp_path))
    by_path = pickle.dumps(predictor)
    shutil.copy(theirs("words"), path)
    assert_same_model(pickle.loads(pickle.dumps(predictor)), theirs("hs"))
    with pytest.raises(InputError, match="holds another model"):
        pickle.loads(by_path)


@pytest.mark.slow
def test_the_guide(theirs, lines, tmp_path, monkeypatch):
    from datatrove.pipeline.filters import FastTextClassifierFilter

    rows = Path(lines("reviews")).read_text().splitlines(keepends=True)
    (tmp_path / "train.txt").write_text("".join(rows[:360]))
    (tmp_path / "test.txt").write_text("".join(rows[360:]))
    shutil.copy(theirs("words"), tmp_path / "reviews.bin")
    monkeypatch.chdir(tmp_path)
    # What the guide replaces is put back afterwards.
    monkeypatch.setattr(FastTextClassifierFilter, "_requires_dependencies", [])
    for name in ("fasttext", "fasttext.FastText"):
        monkeypatch.setitem(sys.modules, name, sys.modules[name])
    first, *_, last = follow("docs/guides/fasttext.md")
    assert json.loads(first.splitlines()[0])["label"] == "positive"
    labels = [json.loads(line)["label"] for line in last.splitlines() if line.startswith("{")]
    assert np.mean(np.array(labels) == LABELS[360:]) > 0.75
    assert Predictor.from_pretrained("model-compressed").predict(TEXTS[360:]) == labels
