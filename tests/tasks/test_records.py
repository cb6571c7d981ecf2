"""Records of text fields, categories and numbers, at every entry point; repeats; and the fitted weights."""

import json
import pickle
import random

import numpy as np
import pandas as pd
import polars
import pytest
from sklearn.base import clone
from starlette.testclient import TestClient
from transformers import pipeline

import lightning_swem
from lightning_swem import InputError, Predictor, SWEMClassifier, SWEMModule, TextDataModule
from lightning_swem.tools.service import application
from tests.data.test_related_rows import WORDS, coins, sentences
from tests.helpers import TEXTS, contents, quiet_trainer, read_json, records, subword_tokenizer


def tickets(count, seed):
    """The label tells where "urgent" stands, whether the plan is gold, and whether the size is large."""
    generator = random.Random(seed)
    rows = []
    for _ in range(count):
        row = {field: " ".join(generator.sample(WORDS[:60], 3)) for field in ("title", "body")}
        field = generator.choice(["title", "body"])
        row[field] = " ".join(generator.sample([*row[field].split(), "urgent"], 4))
        row |= {
            "plan": generator.choice(["Gold", "free", None]),
            "size": generator.choice([1, 100]) * generator.uniform(1, 9),
        }
        rows.append(row | {"label": f"{field}-{row['plan'] == 'Gold'}-{row['size'] > 50}"})
    return rows


ROWS = tickets(800, 0)
NEW = tickets(200, 1)
TRUTH = [row["label"] for row in NEW]
COLUMNS = {"text": "title,body", "features": "plan,size"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    pd.DataFrame(ROWS).to_csv(folder / "train.csv", index=False)
    lightning_swem.train(folder / "train.csv", folder / "model", refit=False, **COLUMNS)
    return folder / "model"


@pytest.fixture(scope="module")
def model(folder):
    return Predictor.from_pretrained(folder)


def accuracy(answers):
    return np.mean(np.array(answers) == TRUTH)


def test_a_model_knows_a_words_field_and_reads_only_the_named_columns(model):
    assert accuracy(model.predict(NEW)) > 0.9
    without = lightning_swem.train(ROWS, text="title,body", refit=False, epochs=2)
    assert accuracy(without.predict(NEW)) < 0.45
    assert np.mean([answer[:4] == label[:4] for answer, label in zip(without.predict(NEW), TRUTH, strict=True)]) > 0.9


def test_every_entry_point_gives_the_same_numbers(model, folder, command, tmp_path):
    rows = [*NEW[:8], {"title": "urgent", "body": None, "plan": "never seen", "size": None, "label": TRUTH[0]}]
    expected = model.predict_proba(rows)
    for table in (pd.DataFrame(rows), polars.DataFrame(rows), polars.DataFrame(rows).to_arrow()):
        np.testing.assert_array_equal(model.predict_proba(table), expected)
    best = pytest.approx(expected.max(1).tolist(), abs=1e-5)

    classify = pipeline("text-classification", str(folder))
    assert [answer["score"] for answer in classify(list(map(classify.model.config.render, rows)))] == best
    assert classify("urgent news")[0]["score"] == pytest.approx(model.predict_proba(["urgent news"]).max(), abs=1e-5)
    assert [row[0]["score"] for row in TestClient(application(model)).post("/", json={"inputs": rows}).json()] == best

    frame = pd.DataFrame(rows).drop(columns="label")
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=".", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    for name in ("a.csv", "a.parquet", "a.jsonl"):
        assert [row["score"] for row in records(command("predict", folder, tmp_path / name))] == best
    for name, read in {"a.parquet": pd.read_parquet, "a.jsonl": lambda path: pd.read_json(path, lines=True)}.items():
        command("filter", folder, tmp_path / name, "--output", tmp_path / f"kept-{name}", "--workers=1")
        assert read(tmp_path / f"kept-{name}" / name)["score"].tolist() == best


def test_a_value_is_read_however_it_is_spelled(model):
    def score(**values):
        return model.logits([NEW[0] | values]).tolist()

    assert score(plan=" GOLD ") == score(plan="Gold") != score(plan="free")
    assert score(plan="new") == score(plan="newer")
    assert score(size=300) == score(size="300.0") == score(size="300,5") != score(size=3)
    assert score(size=None, plan=None) == score(size=float("nan"), plan="") == score(size="unknown", plan=pd.NA)


def test_a_text_cannot_forge_a_field_or_a_feature(model, folder, command, stdin):
    forged = pipeline("text-classification", str(folder)).model.config.render(NEW[0])
    plain = "".join(character for character in forged if character.isascii())
    np.testing.assert_array_equal(model.logits([forged]), model.logits([plain]))
    np.testing.assert_array_equal(*(model.logits([NEW[1] | {"title": text}]) for text in (forged, plain)))
    stdin(f"{forged}\n{plain}\n".encode())
    first, second = records(command("predict", folder))
    assert first == second


@pytest.mark.parametrize("spelling", ["Plan", "PLAN ", "_plan"])
def test_a_feature_under_another_spelling_is_not_taken_for_an_omitted_one(model, spelling):
    record = {name: value for name, value in NEW[0].items() if name != "plan"}
    np.testing.assert_array_equal(model.logits([record]), model.logits([record | {"plan": None}]))
    with pytest.raises(InputError, match="index 0 has no 'plan'"):
        model.predict([record | {spelling: NEW[0]["plan"]}])


def test_a_missing_column_is_named(model, folder, refusal, tmp_path):
    with pytest.raises(InputError, match="index 1 has no 'title'"):
        model.predict([NEW[0], {"subject": "a", "body": "b"}])
    with pytest.raises(InputError, match="no column 'size'"):
        model.predict(pd.DataFrame(NEW).drop(columns="size"))
    pd.DataFrame(NEW).drop(columns="plan").to_csv(tmp_path / "a.csv")
    assert "no column 'plan', which the model reads" in refusal("predict", folder, tmp_path / "a.csv")
    assert TestClient(application(model)).post("/", json={"inputs": {"subject": "a"}}).status_code == 400
    with pytest.raises(InputError, match="both the label and a feature"):
        lightning_swem.train(ROWS, text="title", features="label")


def test_an_explanation_has_each_fields_part(model, folder, command, tmp_path):
    explanation = model.explain(NEW[0])
    index = model.labels.index(explanation.label)
    rows = [NEW[0], NEW[0] | {"title": ""}, NEW[0] | {"body": ""}]
    probabilities = model.predict_proba(rows).astype(float)
    odds = np.log(probabilities[:, index] / np.delete(probabilities, index, 1).sum(1))
    assert list(explanation.fields) == ["title", "body", "plan", "size"]
    assert list(explanation.fields.values())[:2] == pytest.approx(odds[0] - odds[1:], abs=1e-3)
    assert explanation.to_html().isascii()
    pd.DataFrame(NEW[:1]).to_csv(tmp_path / "a.csv")
    assert records(command("explain", folder, tmp_path / "a.csv", "--json"))[0]["fields"] == pytest.approx(
        explanation.fields, abs=1e-3
    )


def test_lists_of_rows_have_the_text_fields(folder, command, tmp_path):
    pd.DataFrame([row | {"label": TRUTH[0]} for row in NEW[:20]]).to_csv(tmp_path / "a.csv", index=False)
    command(
        "evaluate", folder, tmp_path / "a.csv", "--errors", tmp_path / "wrong.jsonl", "--report", tmp_path / "a.html"
    )
    listed = [*map(json.loads, (tmp_path / "wrong.jsonl").read_text().splitlines())]
    suggested = records(command("suggest", folder, tmp_path / "a.csv", "--rows=3"))
    assert listed
    for row in listed + suggested:
        assert (row["title"], row["body"]) == (NEW[row["row"]]["title"], NEW[row["row"]]["body"])
    assert max((tmp_path / "a.html").read_text()) < "\U000f0000"


def test_the_estimator_takes_a_dataframe(model):
    estimator = clone(SWEMClassifier(text=["title", "body"], features=["plan", "size"], refit=False))
    estimator.fit(pd.DataFrame(ROWS), [row["label"] for row in ROWS])
    estimator = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_allclose(estimator.predict_proba(pd.DataFrame(NEW)), model.predict_proba(NEW), atol=1e-5)
    assert estimator.predict(NEW).tolist() == model.predict(NEW)


@pytest.mark.parametrize("tokenizer", [None, "wordpiece"])
def test_a_module_learns_records_and_keeps_its_template(tokenizer, tmp_path):
    module = SWEMModule()
    data = TextDataModule(
        pd.DataFrame(ROWS), tokenizer=tokenizer and subword_tokenizer(tokenizer), batch_size=16, **COLUMNS
    )
    quiet_trainer(max_epochs=3).fit(module, data)
    module.save_pretrained(tmp_path / "first")
    assert accuracy(Predictor.from_pretrained(tmp_path / "first").predict(NEW)) > 0.8
    more = [row | {"plan": "new"} for row in tickets(60, 2)]
    again = lightning_swem.train(more + ROWS[:200], tmp_path / "second", from_model=tmp_path / "first", epochs=1)
    assert read_json(tmp_path / "second" / "config.json")["template"] == module.model.config.template
    assert accuracy(again.predict(NEW)) > 0.8
    other = TextDataModule(more, **COLUMNS)
    assert other.classes
    with pytest.raises(InputError, match="read for another model's fields"):
        quiet_trainer().fit(module, other)


def test_a_compressed_model_keeps_its_fields(model, folder, command, tmp_path):
    command("export", folder, "--compress", "--megabytes=0.3", "--output", tmp_path / "small")
    assert accuracy(Predictor.from_pretrained(tmp_path / "small").predict(NEW)) > 0.85


def test_a_category_of_one_row_is_in_no_file(tmp_path):
    lightning_swem.train([*ROWS[:99], ROWS[99] | {"plan": "hunter2xq"}], tmp_path, refit=False, epochs=1, **COLUMNS)
    assert not any(b"hunter2xq" in content for content in contents(tmp_path).values())


def test_a_model_of_one_column_takes_records_too(predictor):
    assert predictor.predict(pd.DataFrame({"text": TEXTS[:9], "id": range(9)})) == predictor.predict(TEXTS[:9])


@pytest.mark.parametrize("word", ["rude", "rudeee", "great"])
def test_repeating_a_word_buys_no_confidence(word, predictor):
    texts = [f"{text} {word}" for text in TEXTS[:20]]
    twice, often = (predictor.logits([text + f" {word}" * count for text in texts]) for count in (1, 200))
    lead = np.abs(np.diff(often)) - np.abs(np.diff(twice))
    assert lead.max() < 0.5
    assert word == "rudeee" or np.allclose(twice, often, atol=1e-4)


def test_the_weights_follow_what_tells_the_label():
    def character_weight(texts):
        config = json.loads(
            lightning_swem.train(
                {"text": texts, "label": labels}, refit=False, epochs=2, validation_fraction=0.6
            ).artifact.files["config.json"]
        )
        return config["char_ngram_weight"]

    labels = coins(2000)
    generator = random.Random(0)
    noisy = [label if generator.random() < 0.85 else generator.choice("ab") for label in labels]
    rows = list(zip(sentences(2000, words=3), noisy, strict=True))
    by_ending = [f"{text}{'ful' if label == 'a' else 'less'}" for text, label in rows]
    by_order = [f"{text} {'not now' if label == 'a' else 'now not'}" for text, label in rows]
    assert character_weight(by_ending) > 1.2
    assert character_weight(by_order) < 0.8
