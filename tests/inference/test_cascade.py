"""`Cascade`: its promise, its alarm, its failures and its log."""

import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest
from scipy.stats import binomtest

from lightning_swem import Cascade, InputError, Predictor, train
from lightning_swem.runs.inputs import read_source
from lightning_swem.runs.materials import Materials
from lightning_swem.runs.settings import Settings
from lightning_swem.tasks.promises import promised_agreements
from tests.helpers import TEXTS, python, write_jsonl
from tests.loopback_chat import CLASSES, ask, label_of, tickets

TRAFFIC = tickets(6000, seed=1, vague=0.15)
NEW = [text.replace(text.split()[-1], "parcel") if row % 7 == 0 else text for row, text in enumerate(TRAFFIC)]
BRIEFLY = {"epochs": 2, "batch_size": 64, "refit": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    train(None, folder, teacher=ask, unlabeled=tickets(4000, vague=0.15), classes=CLASSES, **BRIEFLY)
    return folder


@pytest.fixture(scope="module")
def student(folder):
    return Predictor.from_pretrained(folder, threads=1)


def agreement(answers, expected):
    return np.mean([one == other for one, other in zip(answers, expected, strict=True)])


def rows_of(log):
    return list(map(json.loads, log.read_text(encoding="utf-8").splitlines()))


@pytest.mark.parametrize(("rows", "level"), [(100, 0.98), (140, 0.98), (1000, 0.98), (5000, 0.9), (30, 0.5)])
def test_the_threshold_is_the_last_that_clopper_and_pearsons_bound_allows(rows, level):
    def holds(errors):
        bound = binomtest(rows - errors, rows, alternative="greater").proportion_ci(0.9).low
        return 1 - bound <= 0.85 * (1 - level)

    confidence = np.random.default_rng(0).random(rows)
    promised = promised_agreements(confidence, np.zeros(rows, bool), np.ones(rows), [level])
    errors = (confidence >= promised[str(level)]).sum() if promised else -1
    assert errors < 0 or holds(errors)
    assert not holds(errors + 1)


def test_it_keeps_its_promise_and_counts_its_calls(student):
    batches = []
    cascade = Cascade(student, lambda texts: batches.append(len(texts)) or ask(texts), agreement=0.98, seed=0)
    kept = agreement(cascade.predict(iter(TRAFFIC)), ask(TRAFFIC))
    summary = cascade.summary()
    assert agreement(student.predict(TRAFFIC), ask(TRAFFIC)) < 0.92 < 0.98 <= kept < 1
    assert (summary["rows"], summary["alarms"], len(batches)) == (6000, 0, 12)
    assert summary["passed"] + summary["audited"] == sum(batches) == 6000 - summary["own"]
    assert summary["audited"] == pytest.approx(0.02 * summary["own"], rel=0.3)
    assert summary["saved"] > 0.8
    assert summary["agreement"] == pytest.approx(kept, abs=0.03)
    assert cascade.predict([]) == []


@pytest.mark.parametrize(
    ("texts", "answer", "sign"),
    [
        (NEW, lambda text: "delivery" if "parcel" in text else label_of(text), "labels that the model lacks"),
        (tickets(6000, seed=2, vague=0.3), label_of, "unsure of more rows"),
        (TRAFFIC, lambda text: "bug" if "refund" in text or "lovely" in text else label_of(text), "the audit"),
    ],
)
def test_a_change_raises_an_alarm_and_the_promise_holds_again(student, texts, answer, sign, caplog):
    answers = [label_of]
    cascade = Cascade(student, lambda texts: list(map(answers[-1], texts)), seed=0)
    cascade.predict(TRAFFIC[:3000])
    assert not caplog.text
    answers.append(answer)
    cascade.predict(texts[:2000])
    assert ("The traffic has changed" in caplog.text, sign in caplog.text) == (True, True)
    assert agreement(cascade.predict(texts[2000:]), map(answer, texts[2000:])) >= 0.98
    assert cascade.summary()["alarms"] == 1


def test_a_model_of_the_users_labels_is_first_measured_against_the_teacher(predictor):
    def contrary(texts):
        return ["negative" if label == "positive" else "positive" for label in predictor.predict(texts)]

    assert Cascade(predictor, contrary, 0.9).predict(TEXTS[:100]) == contrary(TEXTS[:100])
    cascade = Cascade(predictor, predictor.predict, 0.9)
    cascade.predict(TEXTS[:151])
    assert cascade.summary()["own"] == 0
    cascade.predict(TEXTS)
    assert cascade.summary()["own"] > 350


def test_several_labels_agree_as_sets():
    def tags(texts):
        return [[label_of(text), "short"] if len(text.split()[-1]) == 6 else [label_of(text)] for text in texts]

    texts = tickets(1000)
    cascade = Cascade(train({"text": texts, "label": tags(texts)}, **BRIEFLY | {"epochs": 5}), tags, 0.95, seed=0)
    assert agreement(map(set, cascade.predict(TRAFFIC)), map(set, tags(TRAFFIC))) >= 0.95
    assert cascade.summary()["saved"] > 0.6


def test_when_the_teacher_fails(student, caplog):
    def down(texts):
        raise TimeoutError("it is down")

    texts = TRAFFIC[:300]
    with pytest.raises(TimeoutError):
        Cascade(student, down).predict(texts)
    cascade = Cascade(student, down, fallback=True)
    assert cascade.predict(texts) == student.predict(texts)
    assert "it is down" in caplog.text
    assert cascade.summary()["failed"] == 300 - cascade.summary()["own"] > 0
    cascade = Cascade(student, lambda texts: [None] * len(texts), audit=0.5)
    assert cascade.predict(texts).count(None) == cascade.summary()["passed"] > 0


def test_threads_share_one(student, tmp_path):
    log = tmp_path / "calls.jsonl"
    cascade = Cascade(student, lambda texts: [{label: 0.9} for label in ask(texts)], log=log)
    with ThreadPoolExecutor(8) as pool:
        parts = pool.map(cascade.predict, [TRAFFIC[start : start + 20] for start in range(0, 6000, 20)])
    assert agreement([answer for part in parts for answer in part], ask(TRAFFIC)) > 0.97
    assert cascade.summary()["rows"] == 6000 == cascade.summary()["own"] + len(rows_of(log))
    assert all(row["label"] == label_of(row["text"]) for row in rows_of(log))
    assert os.name == "nt" or stat.S_IMODE(log.stat().st_mode) == 0o600


def test_only_a_logs_random_rows_are_scored_and_as_agreement(student, tmp_path, capsys):
    log = tmp_path / "calls.jsonl"
    Cascade(student, ask, log=log, audit=0.05, seed=0).predict([*TRAFFIC, "hmm \ud83d\n我"])
    sampled = {row["text"] for row in rows_of(log) if row["asked_because"] == "sampled"}
    assert np.mean(["hmm" in text for text in sampled]) == pytest.approx(0.15, abs=0.06)
    with log.open("a") as file:  # the same texts again, as traffic has them
        file.writelines(
            json.dumps({"text": text, "label": "bug", "asked_because": "unsure"}) + "\n" for text in sampled
        )

    def splits_of(source):
        return Materials.of(Settings(), read_source(Settings(), source)).corpus(Settings()).splits

    splits = splits_of(log)
    assert set(splits["validation"].texts) <= sampled - set(splits["train"].texts)
    assert len(splits["validation"]) > 200
    assert len(splits["train"]) > 700
    assert train(log, **BRIEFLY).artifact.config.agreement_thresholds
    assert "Validation: agreement with the teacher" in capsys.readouterr().out

    own = tickets(500, seed=3)
    both = splits_of([write_jsonl(tmp_path / "own.jsonl", {"text": own, "label": ask(own)}), log])
    assert set(both["validation"].texts) <= set(own)


def test_evaluate_and_calibrate_read_only_a_logs_random_rows(student, folder, command, refusal, tmp_path):
    log = tmp_path / "calls.jsonl"
    Cascade(student, ask, log=log, audit=0.05, seed=0).predict(TRAFFIC)
    rows = pandas.DataFrame(rows_of(log))
    sampled = rows[rows["asked_because"] == "sampled"]
    expected = agreement(student.predict(list(sampled["text"])), sampled["label"])
    assert agreement(student.predict(list(rows["text"])), rows["label"]) < expected - 0.05

    errors = tmp_path / "errors.jsonl"
    result = json.loads(command("evaluate", folder, log, "--json", "--errors", errors).out)
    assert (result["rows"], result["accuracy"]) == (len(sampled), pytest.approx(expected))
    assert len(rows_of(errors)) == round((1 - expected) * len(sampled))

    plain = write_jsonl(tmp_path / "plain.jsonl", sampled[["text", "label"]].to_dict("list"))
    for data in (log, plain):
        command("calibrate", folder, data, "--output", tmp_path / data.stem)
    ours, reference = (Predictor.from_pretrained(tmp_path / name).predict_proba(TEXTS) for name in ("calls", "plain"))
    np.testing.assert_array_equal(ours, reference)

    unsure = write_jsonl(tmp_path / "unsure.jsonl", rows.drop(sampled.index).to_dict("list"))
    assert "no sampled rows" in refusal("evaluate", folder, unsure)


def test_a_teacher_sees_only_the_text_fields_and_the_log_only_the_named_columns(tmp_path):
    seen = []

    def by_title(rows):
        seen.extend(map(tuple, rows))
        return ask([row["title"] for row in rows])

    log = tmp_path / "calls.jsonl"
    table = pandas.DataFrame({"title": TRAFFIC[:400], "body": "", "votes": range(400), "email": "me@example.org"})
    model = train(table[:200], text="title,body", features="votes", teacher=by_title, budget=150, epochs=1)
    Cascade(model, by_title, log=log).predict(table[200:])
    assert (len(seen), set(seen)) == (350, {("title", "body")})
    assert {tuple(row) for row in rows_of(log)} == {("title", "body", "votes", "label", "asked_because")}
    assert all(TRAFFIC[row["votes"]] == row["title"] for row in rows_of(log))


def test_a_log_without_random_rows_trains_without_a_score(tmp_path, capsys):
    columns = {"text": TRAFFIC[:100], "label": ask(TRAFFIC[:100]), "asked_because": ["unsure"] * 100}
    assert train(write_jsonl(tmp_path / "calls.jsonl", columns), epochs=1).labels == CLASSES
    assert "Validation" not in capsys.readouterr().out


def test_mistakes_are_refused_before_any_call(student, tmp_path):
    for options in ({"agreement": 98}, {"audit": 0}, {"log": tmp_path / "calls.csv"}):
        with pytest.raises(InputError):
            Cascade(student, ask, **options)
    with pytest.raises(FileNotFoundError):
        Cascade(student, ask, log=tmp_path / "no" / "calls.jsonl")
    with pytest.raises(InputError, match="in a list"):
        Cascade(student, ask).predict("one text")


def test_it_needs_neither_torch_nor_scipy(folder):
    code = """
import sys
sys.modules.update(torch=None, scipy=None, sklearn=None)
from lightning_swem import Cascade, ChatTeacher, Predictor
cascade = Cascade(Predictor.from_pretrained(sys.argv[1]), lambda texts: ["bug"] * len(texts), 0.5, audit=0.99)
cascade.predict(["crash"] * 40)
print(cascade.summary()["threshold"])
"""
    assert python(code, folder).stdout == "0.0\n"
