"""Each stated limit from just below and just above, lowered to be quick, with text that is not ASCII."""

import gzip
import json

import pandas
import pytest

from lightning_swem import InputError, TextDataModule
from lightning_swem.core import limits
from tests.data.test_readers import rows_of, separated, workbook, zipped
from tests.helpers import records

LONGEST = 10_000
WRITERS = {
    "a.csv": lambda text: separated([(text, "é")], ending="\r\n").encode(),
    "utf-16.tsv": lambda text: separated([(text, "é")], separator="\t").encode("utf-16"),
    "gb18030.csv": lambda text: separated([("包裹到的时候已经坏了，请给我退款", "a")] * 9 + [(text, "a")]).encode(
        "gb18030"
    ),
    "escaped.jsonl": lambda text: 2 * (json.dumps({"text": text, "label": "é"}) + "\n").encode(),
    "a.json": lambda text: json.dumps([{"text": text, "label": "é"}], ensure_ascii=False).encode(),
    "a.txt": lambda text: f"__label__é {text}\n".encode(),
    "a.parquet": lambda text: pandas.DataFrame({"text": [text], "label": ["é"]}).to_parquet(),
    "a.xlsx": lambda text: workbook(rows=[("text", "label"), (text, "é")]),
}


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setattr(limits, "TEXT_CHARACTERS", LONGEST)


@pytest.mark.usefixtures("short_limit")
@pytest.mark.parametrize("letters", ["退款", "😀"])
@pytest.mark.parametrize("name", WRITERS)
def test_the_limit_of_a_text_counts_its_own_characters(name, letters, tmp_path):
    text = letters * (LONGEST // len(letters))
    options = {"encoding": "gb18030"} if (name, letters) == ("gb18030.csv", "😀") else {}
    (path := tmp_path / name).write_bytes(WRITERS[name](text))
    assert rows_of(path, **options)[-1][0] == text
    path.write_bytes(WRITERS[name](f"{text}退"))
    with pytest.raises(InputError, match="longer than the limit of 10,000 characters"):
        rows_of(path, **options)


@pytest.mark.usefixtures("short_limit")
@pytest.mark.parametrize("name", ["rows.csv", "classes/é/0.txt"])
def test_a_text_of_many_lines(name, tmp_path):
    text, path = 'é "…"\n.\n' * (LONGEST // 8), tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "classes" / "other").mkdir(parents=True)

    def read(text):
        path.write_bytes((separated([(text, "é")]) if name == "rows.csv" else text).encode())
        return rows_of(tmp_path / name.partition("/")[0])

    assert read(text) == [(text, "é")]
    with pytest.raises(InputError, match="longer than the limit"):
        read(f"{text}é")


@pytest.mark.usefixtures("short_limit")
def test_a_line_of_standard_input(command, refusal, stdin, model_folder):
    stdin(("é" * LONGEST + "\r\n").encode())
    assert len(records(command("predict", model_folder))) == 1
    stdin(("é" * LONGEST + "é\n").encode())
    assert "longer than the limit" in refusal("predict", model_folder)


@pytest.mark.parametrize("cell", [str, lambda label: [label]], ids=["one label", "lists"])
def test_the_limit_of_classes(cell, monkeypatch):
    monkeypatch.setattr(limits, "CLASSES", 30)

    def classes(count):
        return TextDataModule(["é"] * 2 * count, [cell(f"类{number}") for number in range(count)] * 2).classes

    assert len(classes(30)) == 30
    with pytest.raises(InputError, match="over 30 values"):
        classes(31)


def test_the_fewest_labels_that_are_taken_for_ids():
    assert len(TextDataModule(["é"] * 49, [f"类{number}" for number in range(49)]).classes) == 49
    with pytest.raises(InputError, match="50 values in 50 rows"):
        _ = TextDataModule(["é"] * 50, [f"类{number}" for number in range(50)]).classes


def test_the_limit_of_a_json_document_counts_bytes(monkeypatch, tmp_path):
    rows = [{"text": "退款" * 50, "label": "é"}] * 9
    size = (path := tmp_path / "a.json").write_bytes(json.dumps(rows, ensure_ascii=False, indent=1).encode())
    monkeypatch.setattr(limits, "JSON_DOCUMENT_BYTES", size)
    assert len(rows_of(path)) == 9
    monkeypatch.setattr(limits, "JSON_DOCUMENT_BYTES", size - 1)
    with pytest.raises(InputError, match="the limit for one JSON document"):
        rows_of(path)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows * 2), encoding="utf-8")
    assert len(rows_of(path)) == 18


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped({"a.csv": content})], ids=["gzip", "zip"])
def test_the_limit_of_a_compressed_file(pack, monkeypatch, tmp_path):
    content = separated([("退款" * 5000, "é")] * 20).encode()
    (path := tmp_path / "rows").write_bytes(pack(content))
    monkeypatch.setattr(limits, "_DECOMPRESSED_BYTES", len(content))
    assert len(rows_of(path)) == 20
    monkeypatch.setattr(limits, "_DECOMPRESSED_BYTES", len(content) - 1)
    with pytest.raises(InputError, match="decompresses to over"):
        rows_of(path)
