"""What is saved gives no training row away, and what holds users' texts is its owner's alone."""

import json
import os
import random
import shutil
import stat

import pytest

import lightning_swem
from lightning_swem import Predictor, SWEMModule, TextDataModule
from tests.contract.backends import Saved, assert_backends_agree
from tests.helpers import (
    BRIEFLY,
    LABELS,
    REVIEWS,
    TEXTS,
    contents,
    quiet_trainer,
    read_json,
    toy_vectors,
    write_jsonl,
    write_vectors,
)

TELLING = {"billing": ["invoice", "refund"], "bug": ["crash", "freeze"], "praise": ["thanks", "lovely"]}
FILLERS = ["the", "my", "app", "today", "again", "please", "team", "it"]
SECRET = "passphrase hunter2xq card 4111111111111111 hunter2xq пароль 密"
posix_only = pytest.mark.skipif(os.name != "posix", reason="file modes")


def tickets(rows=300):
    generator = random.Random(0)
    labels = [generator.choice(sorted(TELLING)) for _ in range(rows)]
    texts = [" ".join([*generator.choices(FILLERS, k=4), generator.choice(TELLING[label])]) for label in labels]
    return {"text": texts, "label": labels}


def with_rows(columns, *texts, label="billing"):
    return {"text": [*columns["text"], *texts], "label": [*columns["label"], *[label] * len(texts)]}


def spelled_in(folder):
    """Those of the secret's words that any file but the code holds, as they are or as JSON escapes them."""
    files = [content for name, content in contents(folder).items() if not name.endswith(".py")]
    forms = {word: (word.encode(), json.dumps(word)[1:-1].encode()) for word in SECRET.split()}
    del forms["card"], forms["密"]  # the first is in every card, and the second's three bytes may be any weight's
    found = {word for word in forms for form in forms[word] if any(form in content for content in files)}
    return found | set(SECRET.split()).intersection(read_json(folder / "tokenizer.json")["model"]["vocab"])


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"char_ngrams": "none"},
        {"ngram_order": 0},
        {"encoder": "cnn"},
        {"preset": "paper", "vectors": "none"},
        {"vectors": toy_vectors(texts=FILLERS)},
        {"vectors": "word2vec", "embedding_dim": 4, "unlabeled": [SECRET, "my app"]},
    ],
    ids=lambda flags: next(iter(flags), "default"),
)
def test_no_file_spells_a_word_of_one_row_even_if_the_row_is_repeated(flags, tmp_path):
    if flags.get("vectors") == "word2vec":
        pytest.importorskip("gensim")
    rows = with_rows(tickets(), SECRET, SECRET.upper())
    lightning_swem.train(rows, tmp_path, epochs=1, batch_size=100, validation_fraction=0, **flags)
    assert spelled_in(tmp_path) == set()


@pytest.mark.parametrize("texts", [[SECRET, f"my {SECRET}"], [SECRET] * 5], ids=["two rows", "five equal ones"])
def test_the_words_of_several_rows_are_in_the_vocabulary(texts, tmp_path):
    lightning_swem.train(with_rows(tickets(), *texts), tmp_path, epochs=1, validation_fraction=0)
    assert spelled_in(tmp_path) == set(SECRET.split())


@pytest.mark.parametrize("others", [[SECRET], ["my app"] * 4], ids=["both texts", "repeated"])
def test_nor_a_word_of_one_pair(others, tmp_path):
    rows = with_rows(tickets(), *[f"{SECRET} please"] * len(others))
    rows["text_pair"] = [*tickets()["text"][::-1], *others]
    lightning_swem.train(rows, tmp_path, epochs=1, batch_size=100, validation_fraction=0)
    assert spelled_in(tmp_path) == set()


def test_nor_does_a_model_that_is_trained_further_or_its_export(command, model_folder, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", with_rows(tickets(), SECRET))
    lightning_swem.train(data, tmp_path / "m", from_model=model_folder, validation_fraction=0, epochs=1)
    command("export", tmp_path / "m", "--onnx")
    assert spelled_in(tmp_path / "m") == set()
    assert "invoice" in Predictor.from_pretrained(tmp_path / "m").artifact.tokenizer.words


def test_nor_does_a_checkpoint_or_a_corpus_too_large_for_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("lightning_swem.data.texts.CHARACTERS_IN_MEMORY", 1000)
    data = write_jsonl(tmp_path / "rows.jsonl", with_rows(tickets(), SECRET))
    module, trainer = SWEMModule(), quiet_trainer()
    trainer.fit(module, TextDataModule(data, validation_fraction=0, batch_size=100))
    module.save_pretrained(tmp_path / "m")
    trainer.save_checkpoint(tmp_path / "m" / "last.ckpt")
    assert spelled_in(tmp_path / "m") == set()


def test_the_vocabulary_is_the_same_for_rows_and_words_in_any_order():
    texts = ["pear fig apple", "apple pear fig kiwi", "kiwi zoo", "zoo yak zoo"]
    for rows in (texts, [" ".join(text.split()[::-1]) for text in texts[::-1]]):
        words = TextDataModule(rows, ["a", "b"] * 2, validation_fraction=0).tokenizer.words
        assert words[2:] == ["zoo", "apple", "fig", "kiwi", "pear"]


@pytest.mark.parametrize("flags", [{}, {"char_ngrams": "none"}], ids=["letters", "no letters"])
@pytest.mark.parametrize("first", [0x61, 0x4E00], ids=["Latin", "Han"])
def test_a_word_of_one_row_is_still_learned(first, flags):
    """The Latin words are anagrams, in pairs that differ in their label."""
    letters = [chr(first + index) for index in range(24)]
    anagrams = [word for a, b in zip(letters[::2], letters[1::2], strict=True) for word in (a + b, b + a)]
    words = letters if first > 0x7F else anagrams
    labels = ["one", "other"] * 12
    rows = {"text": words, "label": labels}
    predictor = lightning_swem.train(rows, validation_fraction=0, **flags)
    assert not set(words).intersection(predictor.artifact.tokenizer.words)
    assert predictor.predict(rows["text"]) == labels


@pytest.mark.parametrize("flags", [{}, {"char_ngrams": "none"}], ids=["letters", "no letters"])
def test_every_route_hashes_such_words_alike(flags, tmp_path):
    """Most words of the texts that the routes score are in one training row."""
    rows = {"text": [*TEXTS[:4], "我要 late parcel"], "label": ["a", "b", "c", "a", "b"]}
    lightning_swem.train(rows, tmp_path, validation_fraction=0, **flags)
    assert_backends_agree(Saved(tmp_path))


def test_a_model_that_is_left_without_words_says_so(caplog):
    lightning_swem.train({"text": ["good", "bad"], "label": [1, 0]}, encoder="cnn", epochs=1)
    assert "No two training rows share a word" in caplog.text


def test_a_card_names_no_folder_below_the_working_one(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "clients" / "merger").mkdir(parents=True)
    shutil.copy(REVIEWS, folder / "t.csv")
    command("train", "clients/merger/t.csv", "--unlabeled", "clients/merger/t.csv", "--output", "out", *BRIEFLY)
    assert [name for name, content in contents(tmp_path / "out").items() if b"merger" in content] == []
    assert "lightning-swem train t.csv --" in (tmp_path / "out" / "README.md").read_text()


def test_a_modules_card_data_holds_no_path_and_no_text(tmp_path):
    rows = write_jsonl(tmp_path / "merger" / "t.jsonl", with_rows(tickets(), SECRET))
    vectors = write_vectors(rows.with_name("vectors.txt"), toy_vectors(texts=FILLERS))
    module = SWEMModule(vectors=vectors)
    quiet_trainer().fit(module, TextDataModule(rows, batch_size=100))
    module.save_pretrained(tmp_path / "out")
    saved = (tmp_path / "out" / "card_data.json").read_text()
    assert '"t.jsonl"' in saved
    assert [word for word in ("merger", tmp_path.name, "hunter2xq", "invoice") if word in saved] == []


def modes_under(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*") if path.suffix != ".lock"}


@posix_only
def test_the_cache_is_its_owners_alone(command, tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(cache := tmp_path / "cache"))
    monkeypatch.setattr("lightning_swem.data.row_cache.MIN_BYTES", 0)
    monkeypatch.setattr("lightning_swem.data.texts.CHARACTERS_IN_MEMORY", 1000)
    (cache / "rows").mkdir(0o755, parents=True)
    command("train", REVIEWS, "--output", tmp_path / "out", *BRIEFLY)
    assert {path.parent.name for path in cache.rglob("*.bin")} == {"rows", "tokens"}
    assert modes_under(cache) == {0o600, 0o700}


@posix_only
@pytest.mark.parametrize("trainer", [{}, {"max_epochs": 1}], ids=["loop", "Trainer"])
def test_so_are_a_runs_checkpoints(trainer, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("lightning_swem.runs.run._deliver", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lightning_swem.train(REVIEWS, tmp_path, epochs=1, batch_size=100, checkpoint_seconds=0, trainer=trainer)
    assert list(tmp_path.rglob("*.ckpt"))
    assert modes_under(tmp_path) == {0o600, 0o700}


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o644])
@pytest.mark.parametrize(
    "line",
    [
        "predict MODEL DATA --id text --output a.csv",
        "explain MODEL DATA --output a.html",
        "embed MODEL DATA --output a.jsonl",
        "suggest MODEL DATA --output a.csv",
        "evaluate MODEL DATA --errors a.csv",
        "audit DATA --folds 2 --epochs 1 --output a.csv",
    ],
    ids=lambda line: line.split()[0],
)
def test_results_are_no_more_readable_than_their_data(line, mode, command, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (data := write_jsonl(tmp_path / "rows.jsonl", {"text": TEXTS[:30], "label": LABELS[:30]})).chmod(mode)
    (output := tmp_path / line.split()[-1]).touch()
    output.chmod(0o644)
    command(*({"MODEL": model_folder, "DATA": data}.get(word, word) for word in line.split()))
    assert stat.S_IMODE(output.stat().st_mode) == mode
