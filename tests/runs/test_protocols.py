"""Cross-validation, patience and the search."""

from time import monotonic

import lightning
import numpy as np
import pytest

from lightning_swem import Predictor
from lightning_swem.runs import search
from tests.helpers import LABELS, REVIEWS, TEXTS, read_json, write_jsonl


def test_cross_validation_reports_the_mean_of_folds_that_never_saw_their_rows(command, tmp_path):
    # Half of the rows can be learned. Each of the others has a word of its own, so only a leak gets those right.
    labels = np.random.default_rng(0).choice(["yes", "no"], 240).tolist()
    texts = [f"{label} {row}" if row % 2 else f"word{row}" for row, label in enumerate(labels)]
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
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"good {row},yes\nbad {row},no\n" for row in range(20)))
    assert " of 3." in command("train", tmp_path / "rows.csv", "--output", tmp_path, "--epochs=50", "--patience=2").out


@pytest.fixture
def clock(monkeypatch):
    """Each fit takes a second, so that the tests do not depend on the machine's speed."""
    fits, fit = [], lightning.Trainer.fit

    def counted(trainer, module, data, **options):
        try:
            return fit(trainer, module, data, **options)
        finally:
            fits.append(data.batch_size)

    monkeypatch.setattr(lightning.Trainer, "fit", counted)
    monkeypatch.setattr(search, "monotonic", lambda: len(fits))
    return fits


def test_the_search_keeps_to_its_grid_and_budget_and_never_looks_at_the_test_rows(command, clock, tmp_path):
    (tmp_path / "vectors.txt").write_text("great 1 2 0\nrude -1 0 2\n")
    flags = ["--preset=paper", f"--vectors={tmp_path}/vectors.txt", "--batch-size=100", "--epochs=2", "--search=7"]
    results = []
    for test_labels in (LABELS[300:], ["positive"] * 100):
        write_jsonl(tmp_path / "train.jsonl", {"text": TEXTS[:200], "label": LABELS[:200]})
        write_jsonl(tmp_path / "validation.jsonl", {"text": TEXTS[200:300], "label": LABELS[200:300]})
        write_jsonl(tmp_path / "test.jsonl", {"text": TEXTS[300:], "label": test_labels})
        printed = command("train", tmp_path, "--output", tmp_path / "model", *flags).out
        results.append(read_json(tmp_path / "model" / "metrics.json"))
    assert results[0]["search"] == results[1]["search"]
    assert results[0]["test"] != results[1]["test"]

    best, (usual, *trials) = results[0]["search"].values()
    assert (len(clock), set(clock), usual["settings"]) == (14, {100}, {})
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
