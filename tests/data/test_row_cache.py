"""Large files are parsed once. Here every file counts as large."""

import json
import os
import pickle

import pytest

from lightning_swem import InputError, TextDataModule
from lightning_swem.data import parsing, row_cache, texts
from tests.helpers import BRIEFLY, LABELS, REVIEWS, ROOT, TEXTS, toy_pairs, write_jsonl


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(row_cache, "MIN_BYTES", 1)
    return tmp_path / "cache" / "rows"


@pytest.fixture
def parsed(monkeypatch):
    """The names of the tables whose rows have been gone through."""
    names, real = [], parsing.text_rows

    def text_rows(table, *others, **named):
        names.append(table.name)
        return real(table, *others, **named)

    monkeypatch.setattr(parsing, "text_rows", text_rows)
    return names


@pytest.fixture
def dirty(tmp_path):
    return write_jsonl(tmp_path / "dirty.jsonl", {"text": [None, "cut \ud83d", *TEXTS], "label": [*LABELS, None, None]})


def read(source, **options):
    def plain(value):
        if hasattr(value, "texts"):
            return {name: plain(item) for name, item in vars(value).items()}
        return list(value) if isinstance(value, texts.StoredTexts) else value

    splits = TextDataModule(source, validation_fraction=0, **options).corpus.splits
    return {name: plain(split) for name, split in splits.items()}


@pytest.mark.parametrize("in_memory", [10**9, 3000])
def test_a_second_run_parses_nothing_and_says_and_saves_the_same(in_memory, dirty, parsed, command, monkeypatch):
    def run():
        printed = command("train", dirty, "--output", dirty.with_name("model"), *BRIEFLY, "--no-refit")
        return printed, (dirty.with_name("model") / "model.safetensors").read_bytes()

    monkeypatch.setattr(texts, "CHARACTERS_IN_MEMORY", in_memory)
    first = run()
    assert "Line 1 of" in first[0].err
    assert "Line 402 of" in first[0].err
    assert (run(), parsed) == (first, [str(dirty)])


@pytest.mark.parametrize("in_memory", [10**9, 300])
def test_every_kind_of_row_comes_back_as_it_was(in_memory, dirty, parsed, tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "CHARACTERS_IN_MEMORY", in_memory)
    soft_labels = [{"a": 0.25, "b": 0.75}, {"a": 0.9, "b": 0.1}] * 200
    for name in ("train", "test"):
        write_jsonl(tmp_path / "folder" / f"{name}.jsonl", {"text": TEXTS, "label": soft_labels})
    for source, options in [
        (dirty, {"unlabeled": REVIEWS}),
        (tmp_path / "folder", {}),
        (write_jsonl(tmp_path / "pairs.jsonl", toy_pairs()), {"group": "question"}),
        (ROOT / "examples" / "feedback.csv", {"label_separator": "|"}),
        (ROOT / "examples" / "urgency.csv", {"label": "days_waiting", "task": "regression", "weight": "urgent"}),
    ]:
        first, before = read(source, **options), len(parsed)
        assert (read(source, **options), len(parsed)) == (first, before)


def test_a_data_module_too(parsed):
    assert TextDataModule(REVIEWS).classes == TextDataModule(REVIEWS, seed=1).classes
    assert len(parsed) == 1
    assert TextDataModule(REVIEWS, task="multi-label").corpus.task.name == "multi-label"


def test_an_edit_that_keeps_the_size_and_time_is_seen(dirty):
    read(dirty)
    status = dirty.stat()
    dirty.write_text(dirty.read_text().replace("positive", "pleasant"))
    os.utime(dirty, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert set(read(dirty)["train"]["labels"]) == {"negative", "pleasant"}


def test_so_are_other_options_a_new_shard_and_other_unlabeled_texts(tmp_path):
    (file := tmp_path / "data" / "train-0.csv").parent.mkdir()
    file.write_bytes("text,label,other\ncafé,a|b,1\ntea,b,2\n".encode())
    options = [{}, {"encoding": "cp1251"}, {"label": "other"}, {"label_separator": "|"}, {"weight": "other"}]
    options += [{"header": False, "text": "0", "label": "1"}, {"label": "other", "task": "regression"}]
    found = [read(file.parent, **item) for item in options]
    file.with_name("train-1.csv").write_text("text,label\nmilk,a\n")
    found.append(read(file.parent))
    for text in ("one", "two"):
        (tmp_path / "more.txt").write_text(text)
        found.append(read(file.parent, unlabeled=tmp_path / "more.txt"))
    assert len(set(map(repr, found))) == len(found)


def test_a_file_that_changes_while_it_is_read_is_not_kept(dirty, cache):
    def parse():
        dirty.write_text(json.dumps({"text": "new", "label": "a"}))
        return {}

    assert row_cache.parse_cached([dirty], [], parse) == {}
    assert not list(cache.glob("*.bin"))


def test_notices_that_nobody_saw_are_kept_too(dirty, caplog):
    with caplog.at_level("ERROR", "lightning_swem"):
        read(dirty)
    assert not caplog.messages
    read(dirty)
    assert len(caplog.messages) == 3


def test_a_bad_file_is_refused_each_time(tmp_path, cache):
    (bad := tmp_path / "bad.jsonl").write_text('{"text": "a", "label": "b"}\n' * 2000 + "{")
    for _ in range(2):
        with pytest.raises(InputError, match="Line 2,001"):
            read(bad)
    assert not list(cache.glob("*.bin"))


def test_a_damaged_entry_is_made_again(dirty, cache):
    expected, (entry,) = read(dirty), cache.glob("*.bin")
    entry.write_bytes(entry.read_bytes().replace(b"positive", b"pleasant"))
    assert read(dirty) == expected


def test_an_entry_builds_nothing_but_rows(dirty, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(row_cache._Pickler, "reducer_override", lambda *_: NotImplemented)
        row_cache.parse_cached([dirty], [], lambda: {"train": pickle.PickleError()})
    assert row_cache.parse_cached([dirty], [], dict) == {}


def test_it_is_bounded_in_bytes_and_may_be_missing(tmp_path, cache, parsed, monkeypatch):
    expected = read(REVIEWS)
    monkeypatch.setattr(row_cache, "SPARE_BYTES", 2.5 * next(cache.glob("*.bin")).stat().st_size)
    for copy in range(5):
        read(write_jsonl(tmp_path / f"{copy}.jsonl", {"text": TEXTS, "label": LABELS}))
    assert len(list(cache.glob("*.bin"))) == 3
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(REVIEWS / "not-a-folder"))
    assert (read(REVIEWS), len(parsed)) == (expected, 7)


def test_a_small_file_leaves_nothing(cache, monkeypatch):
    monkeypatch.setattr(row_cache, "MIN_BYTES", REVIEWS.stat().st_size + 1)
    read(REVIEWS)
    assert not cache.exists()
