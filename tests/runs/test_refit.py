"""The second fit, on all rows."""

from itertools import chain, repeat

import pytest

from lightning_swem import Predictor, SWEMClassifier
from lightning_swem.config import resolve
from lightning_swem.tasks.classes import ClassMetricState
from tests.helpers import (
    LABELS,
    REVIEWS,
    TEXTS,
    read_json,
    write_jsonl,
)


def test_a_refit_learns_the_held_out_rows_and_keeps_the_first_models_scores(command, tmp_path):
    rows = write_jsonl(
        tmp_path / "rows.jsonl", {"text": [f"{text} w{row}" for row, text in enumerate(TEXTS)], "label": LABELS}
    )
    first, second, flags = tmp_path / "first", tmp_path / "second", ["--epochs=2", "--char-ngrams=none", "--output"]
    assert "on 360 rows" in command("train", rows, *flags, first, "--no-refit").out
    assert "on 400 rows" in command("train", rows, *flags, second).out
    own_words = [f"w{row}" for row in range(400)]
    logits = (Predictor.from_pretrained(folder).logits(["zzqx", *own_words]) for folder in (first, second))
    assert [(its[1:] == its[0]).all(1).sum() for its in logits] == [40, 0]  # the words that are as good as unseen
    assert read_json(second / "metrics.json") == read_json(first / "metrics.json") | {"refit": True}
    for name in ("logit_scale", "precision_thresholds"):
        assert read_json(second / "config.json")[name] == read_json(first / "config.json")[name]
        assert read_json(first / "config.json")[name] not in (None, 1, {}), "the test needs a calibrated first model"
    assert "a first model" in (second / "README.md").read_text()


@pytest.mark.parametrize("flags", [[], ["--trainer.devices=1"]], ids=["loop", "trainer"])
def test_a_refit_stops_where_the_first_model_was_best(flags, command, tmp_path, monkeypatch):
    scores = chain([0.5, 1.0], repeat(0.5))
    monkeypatch.setattr(ClassMetricState, "scores", lambda _: {"accuracy": next(scores)})
    printed = command("train", REVIEWS, "--epochs=4", "--batch-size=100", "--output", tmp_path, *flags).out
    assert "400 rows and kept epoch 2 of 2" in printed


def test_given_validation_rows_are_never_trained_on(command, tmp_path):
    for name, rows in (("train", slice(300)), ("validation", slice(300, 400))):
        write_jsonl(tmp_path / "data" / f"{name}.jsonl", {"text": TEXTS[rows], "label": LABELS[rows]})
    assert (
        "on 300 rows" in command("train", tmp_path / "data", "--refit", "--epochs", 1, "--output", tmp_path / "out").out
    )


def test_a_refit_has_the_first_models_shape_even_if_its_rows_would_count_as_large(monkeypatch, tmp_path):
    monkeypatch.setattr(resolve, "_LARGE_CHARACTERS", 0.96 * sum(map(len, TEXTS)))
    SWEMClassifier(epochs=1).fit(TEXTS, LABELS).save_pretrained(tmp_path)
    assert read_json(tmp_path / "metrics.json")["refit"]
    assert read_json(tmp_path / "config.json")["embedding_dim"] == 64
