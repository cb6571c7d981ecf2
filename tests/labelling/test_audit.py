import csv

import pytest

from tests.helpers import records, write_jsonl
from tests.labelling.toys import KINDS, spoiled, toy_columns

WRONG = {3, 50, 51, 120, 199}
QUICKLY = ["--folds=2", "--epochs=4"]


@pytest.mark.parametrize("rows", [200, 400], ids=["uncalibrated", "calibrated"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_spoiled_rows_come_first_with_their_right_labels(kind, rows, command, tmp_path):
    clean = toy_columns(kind, rows)
    columns = spoiled(clean, WRONG)
    listed = records(command("audit", write_jsonl(tmp_path / "a.jsonl", columns), *QUICKLY))
    assert {entry["row"] for entry in listed[:5]} == WRONG
    assert len(listed) < rows / 10
    assert [entry["score"] for entry in listed] == sorted((entry["score"] for entry in listed), reverse=True)
    for entry in listed[:5]:
        assert list(entry) == ["row", "text", *["text_pair"] * (kind == "pair"), "label", "suggested", "score"]
        assert {name: entry[name] for name in columns} == {name: cells[entry["row"]] for name, cells in columns.items()}
        right = clean["label"][entry["row"]]
        if kind == "number":
            assert entry["suggested"] == pytest.approx(right, abs=6)
            assert entry["score"] == pytest.approx(entry["label"] - entry["suggested"], abs=1e-3)
        else:
            assert (sorted(entry["suggested"]) if kind == "several" else entry["suggested"]) == right
            assert 0.5 < entry["score"] <= 1


def test_a_repeated_mistake_does_not_vouch_for_itself(command, tmp_path):
    columns = toy_columns("one", 200)
    columns["text"] += ["zebra quartz apple vexing jumbo", "Zebra  quartz apple vexing JUMBO"] * 6
    columns["label"] += ["tool"] * 12
    listed = records(command("audit", write_jsonl(tmp_path / "a.jsonl", columns), *QUICKLY))
    assert {entry["row"] for entry in listed if entry["suggested"] == "fruit"} == set(range(200, 212))


def test_a_sheet_with_gaps_and_a_mistyped_label(command, tmp_path):
    columns = toy_columns("one", 120)
    rows = [[f"={text}\n.", label] for text, label in zip(*columns.values(), strict=True)]
    rows[0][1], rows[7][1], rows[90][1] = "", "", "fruot"
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-16") as file:
        csv.writer(file, delimiter=";").writerows([["Message", "Team"], *rows])
    flags = ["--text=Message", "--label=Team", "--rows=1", "--output", tmp_path / "out.csv"]
    printed = command("audit", tmp_path / "a.csv", *flags, *QUICKLY)
    assert not printed.out
    assert "in one row each" in printed.err
    with (tmp_path / "out.csv").open(newline="") as file:
        header, row = csv.reader(file)
    assert header == ["row", "text", "label", "suggested", "score"]
    assert row[:4] == ["90", f"'{rows[90][0]}", "fruot", columns["label"][90]]


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        ("ababab", ["--folds=1"], "folds must be a whole number from 2"),
        ("ababab", ["--rows=0"], "rows must be a whole number from 1"),
        ("ababab", ["--output=a.jsonl"], "would overwrite a.jsonl"),
        ("ababab", ["--push-to-hub=me/a"], "unrecognized arguments"),
        ("abab", [], "5 folds are too many for 4 rows"),
        ("aaaaaa", [], "training needs two classes"),
        ("aaaaab", [], "without one fold, all its rows have the same label"),
        ([None] * 6, [], "Line 1 of a.jsonl has no label"),
    ],
)
def test_refusals(labels, flags, message, refusal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "a.jsonl", {"text": toy_columns("one", len(labels))["text"], "label": list(labels)})
    assert message in refusal("audit", "a.jsonl", "--epochs=1", *flags)
