"""How rows are drawn and batched, cross-validation, and the search."""

from collections import Counter
from time import monotonic

import numpy as np
import pytest
from transformers import AutoTokenizer

from lightning_swem import LSTMModule, Predictor, TextDataModule
from lightning_swem.data import sampling
from lightning_swem.data.splits import Split
from lightning_swem.training.runs import search
from lightning_swem.training.runs.settings import Settings
from tests.helpers import LABELS, REVIEWS, TEXTS, quiet_trainer, read_json, write_jsonl

SORTED = Split("rows", list(map(str, range(103))), ["a"] * 80 + ["b"] * 21 + ["c"] * 2, list(map(str, range(103))))
GROUPED = Split("rows", SORTED.texts, SORTED.labels, groups=[str(row % 26) for row in range(103)])


def test_folds_test_each_row_once_and_keep_the_classes_shares():
    parts = list(sampling.folds(SORTED, 10, seed=0))
    assert sorted(text for _, test in parts for text in test.texts) == sorted(SORTED.texts)
    for train, test in parts:
        assert sorted(train.texts + test.texts) == sorted(SORTED.texts)
        assert (test.pairs, test.labels.count("a")) == (test.texts, 8)


def test_a_group_is_never_divided():
    for kept, held in (sampling.hold_out(GROUPED, 0.2, seed=0), *sampling.folds(GROUPED, 5, seed=0)):
        assert len(set(held.groups)) in (5, 6, 7)
        assert not set(kept.groups) & set(held.groups)


@pytest.mark.parametrize("seed", range(5))
def test_rare_answered_groups_reach_every_split(seed):
    rows = Split("rows", SORTED.texts, ["yes"] * 3 + ["no"] * 100, groups=GROUPED.groups)
    for parts in (sampling.hold_out(rows, 0.1, seed), *sampling.folds(rows, 3, seed)):
        assert [part.labels.count("yes") for part in parts] == [2, 1]


def test_subsets_are_nested_and_hold_every_class():
    tiny, half, whole = (sampling.subset(SORTED, rows, seed=3) for rows in (1, 52, 1000))
    assert tiny.labels == ["a", "b", "c"]
    assert Counter(half.labels) == {"a": 40, "b": 11, "c": 1}
    assert set(tiny.texts) < set(half.texts)
    assert whole == SORTED


def test_an_lstm_gets_every_row_once_in_shuffled_batches_of_similar_length():
    class Watched(LSTMModule):
        def on_train_batch_start(self, batch, index):
            epochs[self.current_epoch].append(batch["offsets"].diff().tolist())

    epochs, texts = [[], []], ["a " * length for length in range(120)]
    data = TextDataModule(texts, [0, 1] * 60, batch_size=10, validation_fraction=0)
    quiet_trainer(max_epochs=2).fit(Watched(state_dim=2, embedding_dim=2), data)
    assert sorted(epochs[0]) == sorted(epochs[1]) == np.arange(120).reshape(12, 10).tolist()
    assert sorted(epochs[0]) != epochs[0] != epochs[1]


def test_cross_validation_reports_the_mean_of_folds_that_never_saw_their_rows(command, tmp_path):
    # Half of the rows can be learned. Each of the others has a word of its own, so only a leak gets those right.
    labels = np.random.default_rng(0).choice(["yes", "no"], 240).tolist()
    texts = [label if row % 2 else f"word{row}" for row, label in enumerate(labels)]
    for split, part in {"train": slice(200), "test": slice(200, None)}.items():
        write_jsonl(tmp_path / f"{split}.jsonl", {"text": texts[part], "label": labels[part]})
    printed = command("train", tmp_path, "--output", tmp_path / "model", "--folds", 3, "--epochs", 3).out
    metrics = read_json(tmp_path / "model" / "metrics.json")
    assert len(metrics["folds"]) == 3
    assert metrics["test"]["accuracy"] == pytest.approx(np.mean([fold["accuracy"] for fold in metrics["folds"]]))
    assert 0.65 < metrics["test"]["accuracy"] < 0.85
    assert "Trained on 240 rows" in printed
    assert "Test (mean of 3 folds)" in printed


def test_patience_ends_a_run_that_has_stopped_gaining(command, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\n" + "good,yes\nbad,no\n" * 20)
    assert " of 3." in command("train", tmp_path / "rows.csv", "--output", tmp_path, "--epochs=50", "--patience=2").out


def test_a_flag_beats_the_recipe_which_beats_the_preset():
    paper = {"pooling": "max", "embedding_mode": "frozen", "batch_size": 32, "head_width": 100}
    settings = Settings(preset="paper", paper=paper, head_width=7).with_preset()
    assert (settings.head_width, settings.batch_size, settings.pooling, settings.ngram_order) == (7, 32, "max", 0)
    other = Settings(preset="paper", paper=paper, encoder="lstm", vectors="none").with_preset()
    assert (other.pooling, other.embedding_mode, other.embedding_dim) == (None, "finetune", 300)
    assert Settings(paper=paper).with_preset().batch_size is None
    assert not Settings(preset="paper", paper={"keep_case": True}, tokenizer="own.json").with_preset().keep_case


def test_keep_case_holds_in_every_runtime(command, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\n" + "US,country\nus,pronoun\n" * 20)
    command("train", tmp_path / "rows.csv", "--output", tmp_path, "--keep-case", "--epochs=5")
    assert Predictor.from_pretrained(tmp_path).predict(["US", "us"]) == ["country", "pronoun"]
    assert AutoTokenizer.from_pretrained(tmp_path).tokenize("US us") == ["US", "us"]
    assert TextDataModule(tmp_path / "rows.csv", keep_case=True).tokenizer.vocab_size == 4


@pytest.fixture
def clock(monkeypatch):
    """Each fit takes a second, so that the tests do not depend on the machine's speed."""
    fits, fit = [], search.fit

    def counted(settings, *arguments):
        try:
            return fit(settings, *arguments)
        finally:
            fits.append(settings)

    monkeypatch.setattr(search, "fit", counted)
    monkeypatch.setattr(search, "monotonic", lambda: len(fits))
    return fits


def test_the_search_keeps_to_its_grid_and_budget_and_never_looks_at_the_test_rows(command, clock, tmp_path):
    (tmp_path / "vectors.txt").write_text("great 1 2 0\nrude -1 0 2\n")
    flags = ["--preset=paper", f"--vectors={tmp_path}/vectors.txt", "--batch-size=100", "--epochs=2", "--search=7"]
    results = []
    for test_labels in (LABELS[300:], LABELS[:299:-1]):
        write_jsonl(tmp_path / "train.jsonl", {"text": TEXTS[:200], "label": LABELS[:200]})
        write_jsonl(tmp_path / "validation.jsonl", {"text": TEXTS[200:300], "label": LABELS[200:300]})
        write_jsonl(tmp_path / "test.jsonl", {"text": TEXTS[300:], "label": test_labels})
        printed = command("train", tmp_path, "--output", tmp_path / "model", *flags).out
        results.append(read_json(tmp_path / "model" / "metrics.json"))
    assert results[0]["search"] == results[1]["search"]
    assert results[0]["test"] != results[1]["test"]

    best, (usual, *trials) = results[0]["search"].values()
    assert (len(clock), {settings.batch_size for settings in clock}, usual["settings"]) == (14, {100}, {})
    for trial in trials:
        assert trial["settings"].keys() == search.GRID.keys() - {"batch_size"}
        assert all(value in search.GRID[name] for name, value in trial["settings"].items())
    winner = max(trials, key=lambda trial: trial["accuracy"] or 0)
    assert winner["accuracy"] > usual["accuracy"], "the test needs a case where searching helps"
    assert (best, results[0]["validation"]["accuracy"]) == (winner["settings"], winner["accuracy"])
    assert f"--head-width {best['head_width']}" in printed
    guesses = Predictor.from_pretrained(tmp_path / "model").predict(TEXTS[200:300])
    assert np.mean(np.array(guesses) == LABELS[200:300]) == pytest.approx(winner["accuracy"])


def test_a_trial_is_given_up_when_the_time_is_over(command, monkeypatch, tmp_path):
    times = iter([0, 1, 1, 1, 1])  # the start, the first fit's end, the second's start and its first step
    monkeypatch.setattr(search, "monotonic", lambda: next(times, monotonic() + 99))
    command("train", REVIEWS, "--output", tmp_path, "--search", 9, "--epochs", 2)
    found = read_json(tmp_path / "metrics.json")["search"]
    assert (found["best"], [trial["accuracy"] is None for trial in found["trials"]]) == ({}, [False, True])
