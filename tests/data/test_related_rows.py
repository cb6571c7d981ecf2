"""Near-duplicates, shared texts, groups and times decide which rows are held out together."""

import random
from collections import Counter
from datetime import date, datetime, timedelta

import pandas as pd
import pytest

import lightning_swem
from lightning_swem import InputError, SWEMClassifier, TextDataModule
from tests.helpers import read_json, records, write_jsonl

GENERATOR = random.Random(0)
WORDS = ["".join(GENERATOR.choices("bcdfgklmnprstaeiou", k=6)) for _ in range(3000)]
NAMES = ["Anna Berg", "Carl Dahl", "Eva Falk", "Gus Holm"]


def sentences(count, seed=0, words=14):
    generator = random.Random(seed)
    return [" ".join(generator.sample(WORDS, words)) for _ in range(count)]


def coins(count, seed=0):
    return random.Random(seed).choices("ab", k=count)


def held_out(columns, **options):
    """The indices of the validation rows."""
    splits = TextDataModule(columns, **options).corpus.splits
    rows = {row: index for index, row in enumerate(splits["whole"].sides_by_row())}
    assert len(rows) == len(columns["text"]), "the test needs rows that differ"
    return {rows[row] for row in splits["validation"].sides_by_row()}


@pytest.mark.parametrize(
    "vary",
    [
        lambda text, copy: f"{text} https://t.co/{copy}x{len(text)}",
        lambda text, copy: f"RT @user{copy}: {text.upper()}",
        lambda text, copy: f"{text[:41]} #{copy}0{copy} on 2024-03-0{copy} {text[42:]}",
        lambda text, copy: f"Dear {NAMES[copy]}, {text} {text[::-1]}",
        lambda text, copy: f"订单{copy}号" + "".join(chr(0x4E00 + WORDS.index(word)) for word in text.split()),
    ],
    ids=["link", "user", "numbers", "name", "chinese"],
)
def test_near_duplicates_stay_together(vary):
    texts = [vary(text, copy) for text in sentences(400) for copy in range(3)]
    held = held_out({"text": texts, "label": [label for label in coins(400) for _ in range(3)]})
    assert len(held) == 120
    assert set(Counter(row // 3 for row in held).values()) == {3}


@pytest.mark.parametrize("side", ["text", "text_pair"])
def test_pairs_that_share_a_text_stay_together(side):
    columns = {"text": sentences(1500), "text_pair": sentences(1500, 1), "label": coins(1500)}
    columns[side] = [columns[side][row // 10] for row in range(1500)]
    assert list(Counter(row // 10 for row in held_out(columns)).values()) == [10] * 15


def test_pairs_that_all_hang_together_are_parted_by_their_first_texts(caplog):
    questions, answers = sentences(150), sentences(20, 1)
    pairs = [(question, answer) for question in questions for answer in GENERATOR.sample(answers, 5)]
    columns = dict(zip(("text", "text_pair"), zip(*pairs, strict=True), strict=True)) | {"label": coins(750)}
    assert list(Counter(row // 5 for row in held_out(columns)).values()) == [5] * 15
    assert "too large to hold out whole" in caplog.text


def test_a_template_for_each_class_still_leaves_rows_to_hold_out(caplog):
    texts = [f"{text} {number}" for text in sentences(20) for number in range(30)]
    assert len(held_out({"text": texts, "label": [row // 30 for row in range(600)]})) == 60
    assert "too large to hold out whole" in caplog.text


@pytest.mark.parametrize(
    "labels", [coins(900), [row / 7 for row in range(900)], [[label, "c"] for label in coins(900)]], ids=type
)
def test_a_group_stays_together_under_any_task(labels):
    columns = {"text": sentences(900), "label": labels, "user": [row % 150 for row in range(900)]}
    assert list(Counter(row % 150 for row in held_out(columns, group="user")).values()) == [6] * 15


def signed_rows(users=8, rows=30):
    """Each user has a word and a label, so only those who were trained on can be told."""
    texts = [f"{WORDS[row % users]} {text}" for row, text in enumerate(sentences(users * rows, words=3))]
    return {
        "text": texts,
        "label": ["ab"[row % 2] for row in range(len(texts))],
        "user": [row % users for row in range(len(texts))],
    }


@pytest.mark.parametrize(("flags", "split"), [({}, "validation"), ({"folds": 2, "refit": False}, "test")])
def test_knowing_a_group_earns_no_score(flags, split, tmp_path):
    flags = flags | {"epochs": 2, "batch_size": 32}
    for group in (None, "user"):
        lightning_swem.train(signed_rows(), tmp_path / str(group), group=group, **flags)
    leaked, grouped = (read_json(tmp_path / name / "metrics.json") for name in ("None", "user"))
    assert leaked[split]["accuracy"] > 0.9
    assert grouped[split]["accuracy"] < 0.7
    assert "map" not in grouped[split]


def test_the_estimator_takes_groups(tmp_path):
    rows = signed_rows()
    SWEMClassifier(epochs=2, batch_size=32).fit(rows["text"], rows["label"], groups=rows["user"]).save_pretrained(
        tmp_path
    )
    assert read_json(tmp_path / "metrics.json")["validation"]["accuracy"] < 0.7
    with pytest.raises(InputError, match="one value for each of 240 rows"):
        SWEMClassifier().fit(rows["text"], rows["label"], groups=[1, 2])


def test_audit_judges_a_group_by_the_others(command, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", signed_rows())
    flags = ["--folds=2", "--epochs=2", "--batch-size=32"]
    assert len(records(command("audit", path, *flags))) < 24
    assert len(records(command("audit", path, *flags, "--group=user"))) > 72


DAYS = [date(2023, 11, 1) + timedelta(days) for days in random.Random(0).sample(range(200), 200)]
NEWEST = {row for row, day in enumerate(DAYS) if day >= sorted(DAYS)[-20]}


def dated(times):
    return {"text": sentences(200), "label": coins(200), "when": times}


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y",
        "%d %b %Y",
        "%B %d, %Y",
        "%a, %d %b %Y %H:%M:%S +0100",
        "%Y%m%d",
        "%s",
    ],
)
def test_the_newest_rows_are_held_out_however_dates_are_spelled(spelling):
    assert held_out(dated([day.strftime(spelling) for day in DAYS]), time="when") == NEWEST


def test_times_may_be_dates_or_missing(caplog):
    times = [None if row == min(NEWEST) else datetime(day.year, day.month, day.day) for row, day in enumerate(DAYS)]
    assert held_out(pd.DataFrame(dated(times)), time="when") > NEWEST - {min(NEWEST)}
    assert "1 of the rows of the data have no time" in caplog.text


def test_an_ambiguous_day_and_month_are_asked_about():
    columns = dated([f"{1 + row % 10}/{1 + row // 20}/2024" for row in range(200)])
    with pytest.raises(InputError, match="--day-first or --no-day-first"):
        held_out(columns, time="when")
    assert held_out(columns, time="when", day_first=True) == set(range(180, 200))
    assert held_out(columns, time="when", day_first=False) == set(range(9, 200, 10))


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["13/1/2024", "1/13/2024"], "mix two orders"),
        (["2024-01-02", "soon"], "'soon', which is no date"),
        (["2024", "2024"], "the same time"),
    ],
)
def test_times_that_give_no_order_are_refused(times, cause):
    with pytest.raises(InputError, match=cause):
        held_out(dated(times * 100), time="when")


@pytest.mark.parametrize("flags", [{}, {"folds": 3}, {"cut": [0.5, 0.25, 0.25]}], ids=str)
def test_by_time_no_model_sees_the_future(flags, tmp_path):
    # Each period has its own words for the labels.
    order = random.Random(0).sample(range(480), 480)
    labels = coins(480)
    texts = [
        f"{WORDS[row // 24 * 2 + (labels[row] == 'a')]} {text}" for row, text in enumerate(sentences(480, words=2))
    ]
    rows = [{"text": texts[row], "label": labels[row], "when": row} for row in order]
    for time in (None, "when"):
        lightning_swem.train(rows, tmp_path / str(time), time=time, refit=False, epochs=2, batch_size=32, **flags)
    shuffled, by_time = (read_json(tmp_path / name / "metrics.json") for name in ("None", "when"))
    split = "test" if flags else "validation"
    assert shuffled[split]["accuracy"] > 0.9
    assert by_time[split]["accuracy"] < 0.75


def test_many_rare_labels_get_their_share_of_the_validation_rows():
    held = held_out({"text": sentences(3000, words=4), "label": [row // 3 for row in range(3000)]})
    assert len(held) == len({row // 3 for row in held}) == 300
    tags = [random.Random(row).sample(range(1000), 2) for row in range(3000)]
    held = held_out({"text": sentences(3000, words=4), "label": tags})
    assert 280 < len(held) <= 300
    assert {tag for row, some in enumerate(tags) if row not in held for tag in some} == {
        tag for some in tags for tag in some
    }
