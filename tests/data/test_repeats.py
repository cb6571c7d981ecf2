"""Texts with the same tokens stay on one side of every split, and the user is told what a score leaves out."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lightning_swem
from lightning_swem import InputError, SWEMClassifier, SWEMModule, TextDataModule
from lightning_swem.data import sampling, texts
from lightning_swem.data.related import first_occurrences
from lightning_swem.data.splits import Split
from lightning_swem.text.tokenizer import Tokenizer
from tests.helpers import LABELS, TEXTS, quiet_trainer

WORDS = ["the", "great", "Great", "food", "!", "rude", "http://a.b", "http://c", "好", " " * 50, "\n", "x" * 40]


def noise(rows, seed=0):
    """Labels that no model can predict, but any can remember."""
    generator = random.Random(seed)
    words = [f"w{number}" for number in range(3000)]
    return [" ".join(generator.sample(words, 6)) for _ in range(rows)], generator.choices("ab", k=rows)


def retyped(text):
    return f"  {text.upper().replace(' ', '   ')}\n"


NOISE, GUESSES = noise(600)
TWICE = Split("rows", NOISE + list(map(retyped, NOISE)), GUESSES * 2)


def forms(split):
    return {tuple(text.lower().split()) for text in split.texts}


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=4).map(" ".join), min_size=1, max_size=12))
def test_texts_with_the_same_tokens_are_repeats(endings):
    rows = [start + ending for ending in endings for start in ("", "food rude ! " * 4, "food  rude!" * 4 + " ")]
    tokenizer = Tokenizer.from_words(["great", "food", "!", "rude", "the", "好", "x" * 40, "http", *":/a.bc"])
    ids = [tokenizer.locate(text)[0] for text in rows]
    assert first_occurrences(Split("rows", rows, None)).tolist() == list(map(ids.index, ids))


def test_every_way_of_splitting_keeps_repeats_together():
    cuts = sampling.cut(TWICE, [0.8, 0.1, 0.1])
    held = sampling.hold_out(TWICE, 0.1, 0)
    for parts in (cuts, held, *sampling.folds(TWICE, 3, 0)):
        assert sum(map(len, parts)) == 1200
        assert sum(len(forms(part)) for part in parts) == 600
    assert len(held[1]) == 120
    assert list(map(len, cuts)) == pytest.approx([960, 120, 120], abs=40)


def test_stored_texts_split_as_those_in_memory(monkeypatch):
    expected = TextDataModule(TWICE.texts, TWICE.labels).corpus.splits["validation"].texts
    monkeypatch.setattr(texts, "CHARACTERS_IN_MEMORY", 2000)
    monkeypatch.setattr(texts, "_BLOCK_CHARACTERS", 5000)
    stored = TextDataModule(TWICE.texts, TWICE.labels).corpus.splits["validation"].texts
    assert isinstance(stored, texts.StoredTexts)
    assert list(stored) == expected


def test_a_pair_repeats_only_with_both_its_texts():
    rows = Split("rows", ["a", "A", "a", "b", "c"], None, ["b", "b", "c", "a", "c"])
    assert first_occurrences(rows).tolist() == [0, 0, 2, 0, 4]


def test_groups_that_share_a_row_stay_together():
    groups = [str(row // 3) for row in range(1200)]
    rows = Split("rows", NOISE + NOISE[::-1], GUESSES * 2, groups=groups)
    for kept, held in (sampling.hold_out(rows, 0.2, 0), sampling.cut(rows, [0.5, 0.5])):
        assert len(held) > 200
        assert not forms(kept) & forms(held)
        assert not set(kept.groups) & set(held.groups)


@pytest.mark.parametrize("seed", range(20))
def test_one_common_text_is_not_held_out_and_no_class_is_lost(seed):
    rows = Split("rows", [*NOISE[:40], *["ok"] * 30, NOISE[0]], [*GUESSES[:40], *["a"] * 30, "rare"])
    kept, held = sampling.hold_out(rows, 0.3, seed)
    assert "ok" not in held.texts
    assert len(held) >= 10
    assert Counter(kept.labels)["rare"] == 1


@pytest.mark.parametrize(
    ("options", "split"),
    [({}, "validation"), ({"folds": 2}, "test"), ({"cut": [0.6, 0.2, 0.2]}, "test"), ({"drop": "urls"}, "validation")],
)
def test_remembering_rows_earns_no_score(options, split, tmp_path):
    links = [f" http://{row}" * ("drop" in options) for row in range(1200)]
    rows = {"text": list(map(str.__add__, TWICE.texts, links)), "label": TWICE.labels}
    lightning_swem.train(rows, tmp_path, refit=False, epochs=2, batch_size=64, **options)
    assert json.loads((tmp_path / "metrics.json").read_text())[split]["accuracy"] < 0.7


def test_the_users_own_repeats_are_counted(caplog):
    parts = {"train": slice(0, 300), "validation": slice(290, 340), "test": slice(280, 380)}
    data = TextDataModule(
        {
            name: {"text": TWICE.texts[600 * (name != "train") :][rows], "label": GUESSES[rows]}
            for name, rows in parts.items()
        }
    )
    trainer, module = quiet_trainer(), SWEMModule()
    trainer.fit(module, data)
    trainer.test(module, data, verbose=False)
    assert caplog.text.count("10 of the 50 validation rows (20.0%)") == 1
    assert caplog.text.count("20 of the 100 test rows (20.0%)") == 1


def test_classes_too_rare_to_validate_are_named(caplog):
    SWEMClassifier(epochs=1, refit=False).fit([*TEXTS, "a", "b", *["c"] * 20], [*LABELS, "few", "few", *["same"] * 20])
    assert "2 of the classes of the data are too rare to hold any row out" in caplog.text
    assert "say nothing of them: 'few', 'same'." in caplog.text


def test_too_few_different_texts_are_not_validated(caplog):
    estimator = SWEMClassifier(epochs=2).fit(["good", "bad"] * 50, ["p", "n"] * 50)
    assert "too few different texts to hold any out" in caplog.text
    assert estimator.predict(["good", "bad"]).tolist() == ["p", "n"]


@pytest.mark.parametrize("blank", ["", " \t"])
def test_a_column_of_empty_texts_is_refused(blank, tmp_path):
    (tmp_path / "a.csv").write_text("text,body,label\n" + "".join(f'"{blank}",words,{label}\n' for label in "ab" * 9))
    message = r"Every text in the column 'text' of \S+a.csv is empty; name the right one with --text"
    with pytest.raises(InputError, match=message):
        lightning_swem.train(tmp_path / "a.csv")
    with pytest.raises(InputError, match=message):
        quiet_trainer().fit(SWEMModule(), TextDataModule(tmp_path / "a.csv"))


def test_dropping_every_word_is_refused():
    with pytest.raises(InputError, match="leaves no word"):
        SWEMClassifier(drop="urls").fit(["http://a", "http://b"], ["a", "b"])


def test_a_class_weight_may_name_a_class_that_a_fold_lacks():
    def fitted(weights):
        return SWEMClassifier(epochs=1, refit=False, class_weight=weights).fit(TEXTS[:60], LABELS[:60])

    weights = {"positive": 1, "negative": 3}
    np.testing.assert_array_equal(*(fitted(item).predict_proba(TEXTS) for item in (weights, weights | {"rare": 5})))
    with pytest.raises(InputError, match="names 'negatve'"):
        fitted({"positive": 1, "negatve": 3})
