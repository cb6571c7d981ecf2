"""A list has the format of its name, and reads back as it was written."""

import json

import pandas
import pytest

from tests.data.test_readers import rows_of, separated
from tests.helpers import records, write_jsonl

FORMULAS = ["@ann owl", "=saw", "- plum", "+1 pear", " \t=wren", "\tdrill", "\uff20crow", "-5", '=a,"b"\n=c\td']
TEXTS = [*FORMULAS, "'tis an owl", "'@bob saw", "''=apple", "' - hammer", "'-7", "'"]
ROWS = list(zip(TEXTS, ["+", "-", "'=", "@a", "-1"] * 3, strict=True))


@pytest.mark.parametrize(("name", "separator"), [("wrong.csv", ","), ("wrong.tsv", "\t")])
def test_texts_and_labels_read_back_as_they_were(name, separator, command, toy_models, tmp_path):
    (source := tmp_path / "rows.csv").write_bytes(separated(ROWS).encode())
    command("evaluate", toy_models / "one", source, "--errors", sheet := tmp_path / name)
    assert rows_of(sheet) == ROWS

    table = pandas.read_csv(sheet, sep=separator, dtype=str)
    assert [text for text in table.text if text.lstrip().startswith(tuple("=+-@"))] == ["-5"]
    table[["text", "label"]].to_csv(corrected := tmp_path / "labelled.csv", index=False)
    assert rows_of(corrected) == ROWS


def test_suggested_rows_are_those_of_the_pile(command, toy_models, tmp_path):
    pile = write_jsonl(tmp_path / "pile.jsonl", {"text": ["@ann owl", "@bob saw", "'@eve plum"]})
    command("suggest", toy_models / "one", pile, "--output", sheet := tmp_path / "next.csv")
    assert sorted(text for text, _ in rows_of(sheet)) == ["'@eve plum", "@ann owl", "@bob saw"]


@pytest.mark.parametrize("name", ["wrong.html", "wrong.XLSX", "wrong.csv.zst", "wrong.md", "wrong.png"])
def test_a_name_of_another_format_is_refused(name, refusal, toy_models, tmp_path):
    model = toy_models / "one"
    path = write_jsonl(tmp_path / "a.jsonl", {"text": ["owl"], "label": ["tool"]})
    for *line, flag in (
        ["evaluate", model, path, "--errors"],
        ["suggest", model, path, "--output"],
        ["audit", path, "--output"],
    ):
        assert "in one of .jsonl, .ndjson, .json, .csv, .tsv" in refusal(*line, flag, tmp_path / name)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("labels", [["bird", "tool"], ["tool", "bird"]], ids=["no rows", "two rows"])
def test_a_json_file_is_one_document(labels, command, toy_models, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", {"text": ["owl\n", "saw"], "label": labels})
    command("evaluate", toy_models / "one", path, "--errors", wrong := tmp_path / "wrong.json")
    assert [row["row"] for row in json.loads(wrong.read_text())] == ([] if labels[0] == "bird" else [0, 1])
    command("predict", toy_models / "one", path, "--output", said := tmp_path / "said.json")
    assert json.loads(said.read_text()) == records(command("predict", toy_models / "one", path))


@pytest.mark.parametrize(
    "line", ["predict a.html", "predict a.json --csv", "embed a.csv", "explain a.csv", "explain a.jsonl --html"]
)
def test_no_command_writes_one_format_under_the_name_of_another(line, refusal, toy_models, tmp_path):
    name, output, *flags = line.split()
    path = write_jsonl(tmp_path / "rows.jsonl", {"text": ["owl"]})
    assert "are not written as" in refusal(name, toy_models / "one", path, "--output", tmp_path / output, *flags)
