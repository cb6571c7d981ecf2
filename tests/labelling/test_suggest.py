import pandas
import pytest

from lightning_swem import Predictor
from tests.helpers import records, write_jsonl
from tests.labelling.toys import FILLERS, KINDS, toy_columns


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "number"])
def test_it_gives_uncertain_rows_with_what_predict_says(kind, command, toy_models, tmp_path):
    columns = toy_columns(kind, 40, seed=1)
    del columns["label"]
    side = list(columns)[-1]
    unclear = range(0, 40, 2)
    for row in unclear:  # without the words that tell
        columns[side][row] = " ".join(columns[side][row].split()[-4:])
    path = write_jsonl(tmp_path / "a.jsonl", columns)
    listed = records(command("suggest", toy_models / kind, path, "--rows=5"))
    said = records(command("predict", toy_models / kind, path))
    assert len({entry["row"] for entry in listed}) == 5
    for entry in listed:
        row = entry["row"]
        assert row in unclear
        assert entry == {"row": row, **{name: cells[row] for name, cells in columns.items()}, **said[row]}
    assert records(command("suggest", toy_models / kind, path, "--rows=5")) == listed


def test_near_copies_do_not_crowd_out_other_uncertain_rows(command, toy_models, tmp_path):
    ties = ["apple hammer", "owl saw", "plum wren"]
    texts = [f"{tie} {tie} {filler}" for tie in ties for filler in FILLERS[:10]] + toy_columns("one", 30)["text"]
    listed = records(
        command("suggest", toy_models / "one", write_jsonl(tmp_path / "a.jsonl", {"text": texts}), "--rows=3")
    )
    assert sorted(entry["row"] // 10 for entry in listed) == [0, 1, 2]
    confidence = Predictor.from_pretrained(toy_models / "one").predict_proba(texts).max(1)
    assert len(set(confidence.argsort()[:3] // 10)) < 3, "the most uncertain rows alone would not have done"


def test_the_batches_of_a_pile_do_not_matter(command, toy_models, tmp_path):
    texts = toy_columns("one", 300, seed=1)["text"] * 2
    gap = 50  # blank rows, which spread the texts over many batches
    dense = write_jsonl(tmp_path / "dense.jsonl", {"text": texts})
    spread = write_jsonl(tmp_path / "spread.jsonl", {"text": [row for text in texts for row in [text, *[" "] * gap]]})
    listed = records(command("suggest", toy_models / "one", dense, "--rows=4"))
    expected = [entry | {"row": entry["row"] * (gap + 1)} for entry in listed]
    assert records(command("suggest", toy_models / "one", spread, "--rows=4")) == expected


def test_blanks_and_repeats_count_as_rows_but_are_not_listed(command, toy_models, stdin):
    stdin(b"\nowl\n \nOWL \nsaw\n")
    printed = command("suggest", toy_models / "one", "--rows=9")
    assert {(entry["row"], entry["text"]) for entry in records(printed)} == {(1, "owl"), (4, "saw")}
    assert "only 2 different texts" in printed.err
    stdin(b"")
    assert not command("suggest", toy_models / "one").out


def test_texts_that_look_the_same_to_the_model_still_fill_the_list(command, toy_models, stdin):
    stdin("".join(f"{number}\n" for number in range(1000, 1040)).encode())
    assert len({entry["row"] for entry in records(command("suggest", toy_models / "one", "--rows=6"))}) == 6


def test_its_sheet_can_be_read_as_labelled_data(command, toy_models, tmp_path):
    columns = toy_columns("several", 50, seed=1) | {"key": [f"k{row}" for row in range(50)]}
    path = write_jsonl(tmp_path / "a.jsonl", columns)
    sheet = tmp_path / "next.csv"
    command("suggest", toy_models / "several", path, "--rows=10", "--id=key", "--output", sheet)
    table = pandas.read_csv(sheet)
    assert table.id.tolist() == [f"k{row}" for row in table.row]
    (result,) = records(command("evaluate", toy_models / "several", sheet, "--json"))
    assert (result["rows"], result["accuracy"]) == (10, 1)


def test_refusals(refusal, toy_models, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", {"text": ["owl"]})
    assert "has no probabilities" in refusal("suggest", toy_models / "number", path)
    assert "rows must be" in refusal("suggest", toy_models / "one", path, "--rows=-1")
    assert "is an input" in refusal("suggest", toy_models / "one", path, "--output", path)
