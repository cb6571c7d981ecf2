"""A function as teacher, its budget, and which of its answers are scored."""

import re
from functools import partial

import numpy as np
import pytest

from lightning_swem import InputError, SWEMClassifier, train
from lightning_swem.data.splits import Split
from lightning_swem.runs.materials import Materials
from lightning_swem.runs.settings import Settings
from tests.helpers import read_json
from tests.loopback_chat import CLASSES, WORDS, ask, label_of, tickets

BRIEFLY = {"epochs": 1, "batch_size": 16, "refit": False}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(tmp_path / "cache"))


def recording(asked, answer=label_of):
    def teacher(texts):
        asked.extend(texts)
        return list(map(answer, texts))

    return teacher


def vague_share(texts):
    return sum("hmm" in text for text in texts) / len(texts)


def test_hard_texts_are_chosen_and_only_random_ones_are_scored():
    asked = []
    settings = Settings(teacher=recording(asked), classes=CLASSES, budget=300)
    materials = Materials.of(settings, {"train": Split("pile", tickets(3000, vague=0.2), None)})
    assert len(asked) == len(set(asked)) == 300
    assert vague_share(asked[:120]) < 0.3 < 0.5 < vague_share(asked[120:])
    corpus = materials.corpus(settings)
    assert len(corpus.splits["validation"]) == pytest.approx(60, abs=2)
    for each in (corpus, corpus.for_tuning()):
        assert set(each.splits["validation"].texts) <= set(asked[:66]) - set(each.splits["train"].texts)
    assert set(materials.labelled_rows().texts) == set(asked[:66])  # which --folds and --cut draw from
    assert sorted(corpus.with_nothing_held_out().splits["train"].texts) == sorted(asked)


@pytest.mark.parametrize("trainer", [None, {"max_epochs": 1}])
def test_a_teachers_labels_promise_agreement_and_no_precision(trainer, tmp_path):
    out = tmp_path / "out"
    predictor = train(None, out, teacher=ask, unlabeled=tickets(300), epochs=1, batch_size=16, trainer=trainer)
    assert "0.9" in read_json(out / "config.json")["agreement_thresholds"]
    with pytest.raises(InputError, match="your own labels"):
        predictor.threshold_for(0.6)
    card = (out / "README.md").read_text()
    assert ("distilled from `ask`" in card, "accuracy" in card.lower()) == (True, False)


def test_the_users_own_labels_are_scored_instead(capsys):
    own = tickets(250, seed=1)
    asked = []
    data = {"text": own, "label": ask(own)}
    predictor = train(data, teacher=recording(asked), unlabeled=own + tickets(100), budget=50, **BRIEFLY)
    assert (len(asked), set(asked) & set(own)) == (50, set())
    assert "Validation: accuracy" in capsys.readouterr().out
    assert predictor.artifact.config.agreement_thresholds is None


def test_answers_that_are_no_class_are_counted_and_left_out(caplog, capsys):
    texts = tickets(100)
    odd = dict(zip(texts, [None, "spam", ["bug", "praise"], {"bug": -1.0}, {"spam": 1}, {}, object()], strict=False))
    odd[texts[-1]] = {label_of(texts[-1]).upper(): 0.9}
    train(
        teacher=recording([], lambda text: odd.get(text, label_of(text))), unlabeled=texts, classes=CLASSES, **BRIEFLY
    )
    assert "7 of the 100 texts got no label" in caplog.text
    assert sum(map(int, re.findall(r"on (\d+) rows", capsys.readouterr().out))) == 93  # trained and validated


def test_a_class_that_is_never_the_most_probable_is_a_class():
    teacher = recording([], lambda text: {label_of(text): 0.7, "other": 0.3})
    assert train(teacher=teacher, unlabeled=tickets(60), **BRIEFLY).labels == ["billing", "bug", "other", "praise"]


def test_several_labels_and_scores():
    def tags(texts):
        return [[label for label, words in WORDS.items() if set(words) & set(text.split())] for text in texts]

    def scores(texts):
        return [3 * CLASSES.index(label) for label in ask(texts)]

    options = {"unlabeled": tickets(400, vague=0.2), "budget": 200, **BRIEFLY, "epochs": 6}
    assert train(teacher=tags, **options).predict(["crash", "invoice"]) == [["bug"], ["billing"]]
    predicted = train(teacher=scores, task="regression", classes="0,3,6", **options).predict(tickets(20, seed=1))
    assert np.abs(np.subtract(predicted, scores(tickets(20, seed=1)))).mean() < 1


def test_pairs_come_as_records():
    asked = []
    pairs = {"text": tickets(120), "text_pair": tickets(120, seed=1)}
    teacher = recording(asked, lambda record: label_of(record["text_pair"]))
    assert train(teacher=teacher, unlabeled=pairs, budget=44, **BRIEFLY).takes_pairs
    assert (len(asked), asked[0].keys()) == (44, pairs.keys())


def test_a_function_is_asked_again_only_if_its_prompt_changes():
    asked = []

    def teacher(texts, prompt):
        if len(asked) == 40 and not failed:
            failed.append(True)
            raise TimeoutError
        asked.extend(texts)
        return ask(texts)

    def label(prompt):
        Materials.of(Settings(teacher=partial(teacher, prompt=prompt)), {"train": Split("pile", tickets(90), None)})

    failed = []
    with pytest.raises(TimeoutError):
        label("one")
    label("one")
    assert sorted(asked) == sorted(tickets(90))
    label("another")
    assert len(asked) == 180


@pytest.mark.parametrize("teacher", [lambda texts: None, lambda texts: ["bug"], dict.fromkeys])
def test_answers_that_cannot_be_matched_to_the_texts_are_refused(teacher):
    with pytest.raises(InputError, match="an answer for each of 40 texts"):
        train(teacher=teacher, unlabeled=tickets(50))


def test_the_estimator_takes_a_function():
    model = SWEMClassifier(teacher=ask, epochs=2, refit=False).fit(tickets(200))
    assert model.predict(["a crash", "my invoice"]).tolist() == ["bug", "billing"]
