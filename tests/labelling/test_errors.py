"""`evaluate --errors`, and precision against coverage."""

import json
from xml.etree import ElementTree

import numpy as np
import pandas
import pytest

from lightning_swem import Predictor
from tests.helpers import records, write_jsonl
from tests.labelling.toys import KINDS, spoiled, toy_columns

WRONG = [0, 17, 59]


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


@pytest.mark.parametrize("kind", KINDS)
def test_errors_are_the_wrong_rows_with_what_predict_says(kind, command, toy_models, tmp_path):
    columns = spoiled(toy_columns(kind, 60, seed=1), WRONG)
    path = write_jsonl(tmp_path / "a.jsonl", columns)
    errors = tmp_path / "errors.jsonl"
    (result,) = records(command("evaluate", toy_models / kind, path, "--errors", errors, "--json"))
    said = records(command("predict", toy_models / kind, path))
    assert lines_of(errors) == [
        {"row": row, **{name: cells[row] for name, cells in columns.items()}}
        | {"predicted": said[row]["label"], "score": said[row]["score"]}
        for row in WRONG
    ]
    assert ("precision_coverage" in result) == (kind != "number")


@pytest.mark.parametrize(
    ("kind", "rows", "wrong"),
    [
        ("one", [("owl", None), ("saw", "tool"), ("owl", "tool"), ("owl", None), ("pear", "new")], [2, 4]),
        ("several", [("saw", "tool"), ("owl pear", "bird"), ("owl pear", "fruit"), ("pear", "tool")], [3]),
        ("several", [("saw", ["tool"]), ("saw", ["tool", "new"]), ("saw", [])], [1, 2]),
    ],
)
def test_rows_that_are_left_out_or_joined_still_count(kind, rows, wrong, command, toy_models, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", dict(zip(("text", "label"), zip(*rows, strict=True), strict=True)))
    printed = command("evaluate", toy_models / kind, path, "--errors", tmp_path / "errors.tsv")
    errors = pandas.read_csv(tmp_path / "errors.tsv", sep="\t")
    assert (errors.row.tolist(), errors.text.tolist()) == (wrong, [rows[row][0] for row in wrong])
    assert len(set(printed.err.splitlines())) == len(printed.err.splitlines())


@pytest.mark.parametrize("kind", ["one", "several"])
def test_each_point_of_the_curve_is_what_its_threshold_does(kind, command, toy_models, tmp_path):
    columns = toy_columns(kind, 200, seed=1)
    columns["text"] = [f"{text} {other}" for text, other in zip(columns["text"], columns["text"][::-1], strict=True)]
    path = write_jsonl(tmp_path / "a.jsonl", columns)
    predictor = Predictor.from_pretrained(toy_models / kind)
    (result,) = records(command("evaluate", toy_models / kind, path, "--json", "--plot", tmp_path / "a.svg"))
    truths = [set(np.atleast_1d(label)) for label in columns["label"]]
    curve = result["precision_coverage"]
    assert len({point["precision"] for point in curve}) > 3
    for point in curve:
        answers = predictor.predict(columns["text"], threshold=point["threshold"])
        answers = [set(np.atleast_1d(answer)) - {None} for answer in answers]
        right = sum(len(answer & truth) for answer, truth in zip(answers, truths, strict=True))
        shares = np.mean(list(map(bool, answers))), right / sum(map(len, answers)), right / sum(map(len, truths))
        assert (point["coverage"], point["precision"], point["recall"]) == pytest.approx(shares)

    drawn = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert "Coverage: rows answered" in drawn
    assert ("Predicted" in drawn) == (kind == "one")
    table = command("evaluate", toy_models / kind, path).out.partition("Threshold")[2].splitlines()[1:]
    by_threshold = {point["threshold"]: point for point in curve}
    assert len(table) > 2
    for threshold, *shares in map(str.split, table):
        assert shares == [f"{by_threshold[float(threshold)][name]:.1%}" for name in ("coverage", "precision", "recall")]


def test_refusals(refusal, toy_models, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", toy_columns("one", 5))
    model = toy_models / "one"
    assert "is an input" in refusal("evaluate", model, path, "--errors", path)
    assert "is an input" in refusal("evaluate", model, path, "--errors", model / "config.json")
    assert "both name" in refusal("evaluate", model, path, "--errors", tmp_path / "a.png", "--plot", tmp_path / "a.png")
    assert "predicts a number, so it takes no --plot" in refusal(
        "evaluate", toy_models / "number", path, "--plot", tmp_path / "a.png"
    )
    assert "no column 'team'" in refusal("evaluate", model, path, "--errors", tmp_path / "b.csv", "--label=team")
    assert list(tmp_path.iterdir()) == [path]
