"""Texts and ids on disk. The sizes at which they go there are lowered, so that a small file will do."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from lightning_swem import TextDataModule
from lightning_swem.core import cache as caching
from lightning_swem.data import corpus
from lightning_swem.data import texts as columns
from lightning_swem.text import vocabulary
from tests.helpers import (
    AWKWARD_TEXTS,
    BRIEFLY,
    LABELS,
    REVIEWS,
    TEXTS,
    python,
    toy_pairs,
    toy_vectors,
    write_jsonl,
    write_vectors,
)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(columns, "CHARACTERS_IN_MEMORY", 3000)
    monkeypatch.setattr("lightning_swem.data.texts._BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr(corpus, "_BLOCK_BYTES", 1024)
    return tmp_path / "cache" / "tokens"


def training_ids(source=REVIEWS, *labels, **options):
    return TextDataModule(source, *labels, **options).corpus.ids("train").ids


def test_stored_texts_behave_as_a_list(cache):
    texts, collector = [*AWKWARD_TEXTS, "cut \ud83d", *TEXTS], columns.TextCollector()
    for text in texts:
        collector.append(text)
    stored, rows = collector.finish(), np.array([8, 0, 300, 8])
    assert isinstance(stored, columns.StoredTexts)
    assert list(stored) == list(pickle.loads(pickle.dumps(stored))) == texts
    assert (stored[-1], stored[5:90:7]) == (texts[-1], texts[5:90:7])
    both = columns.interleave(columns.take(stored, rows), list("abcd"))
    assert list(both) == [texts[8], "a", texts[0], "b", texts[300], "c", texts[8], "d"]


@pytest.mark.parametrize("kind", ["swem", "pairs", "vlae"])
def test_the_model_is_the_one_that_memory_gives(kind, cache, command, tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "a.jsonl", toy_pairs()) if kind == "pairs" else REVIEWS
    vectors = write_vectors(tmp_path / "vectors.txt", toy_vectors())
    flags = ["--encoder=vlae", "--vectors", vectors, "--unlabeled", REVIEWS, "--autoencoder-steps=4"] * (kind == "vlae")

    def weights():
        command("train", source, "--output", tmp_path / "model", *BRIEFLY, *flags)
        return (tmp_path / "model" / "model.safetensors").read_bytes()

    first, entries = weights(), sorted(cache.glob("*.bin"))
    assert len(entries) >= 2
    monkeypatch.setattr(corpus, "_write_ids", None)  # which would fail if it were called
    assert weights() == first
    monkeypatch.setattr(columns, "CHARACTERS_IN_MEMORY", 10**9)
    assert weights() == first


def test_the_key_is_the_content_and_the_settings(cache, tmp_path):
    ids = training_ids()
    assert isinstance(ids.base, np.memmap)
    training_ids(write_jsonl(tmp_path / "same.jsonl", {"text": TEXTS, "label": LABELS}))
    assert len(list(cache.glob("*.bin"))) == 1
    training_ids(["changed", *TEXTS[1:]], LABELS)
    for options in ({"keep_case": True}, {"drop": "urls"}, {"seed": 1}):
        training_ids(**options)
    assert len(list(cache.glob("*.bin"))) == 5


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-5], lambda data: b"\x7f" * 9 + data[9:]])
def test_a_damaged_entry_is_made_again(damage, cache):
    expected = training_ids().tolist()
    (entry,) = cache.glob("*.bin")
    entry.write_bytes(damage(entry.read_bytes()))
    assert training_ids().tolist() == expected


def test_the_cache_is_bounded_and_may_be_missing(cache, monkeypatch):
    monkeypatch.setattr(caching, "_ENTRIES_KEPT", 2)
    first, *_ = [training_ids(seed=seed) for seed in range(4)]
    assert len(list(cache.glob("*.bin"))) == 2
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(REVIEWS / "not-a-folder"))
    assert training_ids(seed=0).tolist() == first.tolist()


def test_a_disk_that_fills_up_costs_only_time(cache, monkeypatch):
    blocks, faults = corpus.blocks, [OSError("No space left on device")]

    def failing_once(texts):
        for at, block in enumerate(blocks(texts)):
            if at == 3 and faults:
                raise faults.pop()
            yield block

    monkeypatch.setattr(corpus, "blocks", failing_once)
    ids = training_ids().tolist()
    assert (faults, list(cache.glob("*.bin"))) == ([], [])
    monkeypatch.setattr(columns, "CHARACTERS_IN_MEMORY", 10**9)
    assert ids == training_ids().tolist()


RUN = """if True:
    import os, sys, time, zlib
    from lightning_swem.data import corpus, parsing, sources, texts
    texts.CHARACTERS_IN_MEMORY, write = 3000, corpus._write_ids
    def slowly(file, *arguments):
        offsets = write(file, *arguments)
        file.flush()
        print("tokenized", flush=True)
        time.sleep(float(sys.argv[2]))
        return offsets
    corpus._write_ids = slowly
    rows = corpus.Corpus(parsing.read_splits(sources.open_source(sys.argv[1]), parsing.Schema()))
    print(*rows.ids("train").ids)"""


def test_after_a_kill_two_runs_at_once_tokenize_once(cache):
    def start(seconds):
        return subprocess.Popen([sys.executable, "-c", RUN, REVIEWS, str(seconds)], stdout=subprocess.PIPE, text=True)

    with start(600) as killed:
        assert killed.stdout.readline() == "tokenized\n"
        killed.kill()
    assert ([path.suffix for path in sorted(cache.iterdir())], list(cache.parent.iterdir())) == (
        [".bin", ".lock"],
        [cache],
    )
    outputs = [process.communicate()[0].splitlines() for process in [start(1), start(1)]]
    assert sorted(map(len, outputs)) == [1, 2]
    assert len(list(cache.glob("*.bin"))) == 1
    expected = TextDataModule(REVIEWS).tokenizer.encode(TextDataModule(REVIEWS).corpus.splits["train"].texts).ids
    assert {output[-1] for output in outputs} == {" ".join(map(str, expected))}


def test_the_rarest_words_of_a_huge_vocabulary_are_unknown(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_WORDS", 2)
    tokenizer, ids = vocabulary.Vocabulary().learn(["c b a", "a b a"])
    assert (tokenizer.words[2:], ids.ids.tolist()) == (["a", "b"], [1, 3, 2, 2, 3, 2])


PROGRESS = """if True:
    import time
    from lightning_swem.core.notices import progress
    with progress("Reading") as bar:
        time.sleep(1.1)
        bar.update(5)"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_alone(command, tmp_path):
    import termios

    assert python(PROGRESS).stderr == ""
    ours, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run([sys.executable, "-c", PROGRESS], stderr=terminal, check=True)
    os.close(terminal)
    assert b"Reading: 5" in os.read(ours, 999)
    printed = command("train", REVIEWS, "--output", tmp_path, *BRIEFLY)
    assert (printed.err, "\r" in printed.out, "Epoch" in printed.out) == ("", False, False)
