"""Features, times and paths as people export them."""

import random

import numpy as np
import pandas as pd
import pytest
from transformers import AutoConfig

from lightning_swem import InputError, Predictor, SWEMClassifier, TextDataModule
from tests.data.test_related_rows import DAYS, NEWEST, coins, dated, held_out, sentences
from tests.helpers import ROOT

AMOUNTS = random.Random(0).sample(range(1, 5000), 200)
HELPDESK = pd.read_csv(ROOT / "examples" / "helpdesk.csv")
PATHS = HELPDESK["team"] + " / " + HELPDESK["topic"]


def feature_of(values):
    data = TextDataModule({"text": sentences(200), "label": coins(200), "side": values}, features="side")
    return data.corpus.splits["train"].template["features"][0]


@pytest.mark.parametrize("gap", ["NA", "-", "unknown"])
def test_numbers_stay_numbers_however_many_are_marked_as_missing(gap):
    marked, blank = ([filler if row % 3 else amount for row, amount in enumerate(AMOUNTS)] for filler in (gap, None))
    assert feature_of(marked) == feature_of(blank)
    assert "edges" in feature_of(blank)


def test_codes_with_leading_zeros_are_categories():
    codes = [f"{row % 50 * 1999:05}" for row in range(200)]
    assert set(feature_of(codes)["values"]) == set(codes)


@pytest.mark.parametrize("spelling", ["{:,} kg", "{} kg", "1.{:03},50"])
def test_a_feature_that_cannot_be_learned_gets_a_note(spelling, caplog):
    feature_of([spelling.format(amount % 5) for amount in AMOUNTS])
    assert "adds little" not in caplog.text
    feature_of(list(map(spelling.format, AMOUNTS)))
    assert "Few values of 'side' occur twice, so it adds little" in caplog.text


def test_a_feature_of_lists_is_refused():
    with pytest.raises(InputError, match="'side' holds lists"):
        feature_of([["a", "b"]] * 200)


@pytest.mark.parametrize("gap", ["NULL", "NaT", "N/A"])
def test_a_time_may_be_marked_as_missing(gap):
    times = [gap if day == min(DAYS) else str(day) for day in DAYS]
    assert held_out(dated(times), time="when") == NEWEST


@pytest.mark.parametrize("spelling", ["%b-%y", "%A", "%d %B"])
def test_a_date_without_a_clear_year_is_refused(spelling):
    with pytest.raises(InputError, match="write it as in 2024-03-31"):
        held_out(dated([day.strftime(spelling) for day in DAYS]), time="when")


@pytest.fixture(scope="module")
def estimator():
    options = {"text": "subject,message", "features": "page,days_since_order", "hierarchy": "/"}
    return SWEMClassifier(epochs=3, refit=False, **options).fit(HELPDESK, PATHS)


def test_the_estimator_answers_in_the_spelling_of_its_paths(estimator):
    assert estimator.classes_.tolist() == sorted(set(PATHS))
    assert estimator.score(HELPDESK, PATHS) > 0.7


def test_the_estimator_does_not_ignore_its_features():
    with pytest.raises(InputError, match="must be a DataFrame"):
        SWEMClassifier(features="page").fit(HELPDESK["message"], PATHS)


def test_the_estimator_takes_numbered_columns():
    table = pd.DataFrame(HELPDESK[["message", "page"]].to_numpy())
    estimator = SWEMClassifier(text=[0], features=[1], epochs=3, refit=False).fit(table, HELPDESK["team"])
    assert estimator.score(table, HELPDESK["team"]) > 0.8


def test_a_pandas_row_is_a_record(estimator, tmp_path):
    estimator.save_pretrained(tmp_path)
    model = Predictor.from_pretrained(tmp_path)
    row = HELPDESK.iloc[0]
    np.testing.assert_array_equal(model.logits([row]), model.logits(HELPDESK[:1]))
    assert model.explain(row) == model.explain(row.to_dict())
    config = AutoConfig.from_pretrained(tmp_path)
    assert config.render(row) == config.render(row.to_dict())
    with pytest.raises(InputError, match="put a single record in a list"):
        model.predict(row.to_dict())


@pytest.mark.parametrize("spelling", ["{:,.2f}", "${:,.2f}", "{:_.2f} €", "european"])
def test_an_amount_is_the_same_number_however_it_is_written(spelling):
    amounts = [7.5 * row**2 for row in range(40)]
    written = [spelling.format(amount).replace("_", " ") for amount in amounts]
    if spelling == "european":
        written = [f"{amount:,.2f}".translate(str.maketrans(",.", ".,")) for amount in amounts]
    templates = [
        TextDataModule({"text": ["a", "b"] * 20, "label": [0, 1] * 20, "x": values}, features="x")
        .corpus.splits["train"]
        .template
        for values in (amounts, written)
    ]
    assert templates[0] == templates[1]
