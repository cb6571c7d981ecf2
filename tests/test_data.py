import csv
import gzip
import json
from collections import Counter

import datasets
import numpy as np
import pandas
import pytest

from lightning_swem import InputError, TextDataModule
from lightning_swem.data.batches import Batches
from lightning_swem.data.readers.files import read_file
from lightning_swem.data.tables import Reading
from lightning_swem.text.ragged import Ragged

ROWS = [
    ('a "quoted", comma', "007"),
    ("two\nlines\tand a tab", "NA"),
    ("", "007"),
    ("2020-01-01", "NA"),
    ("café 😀 \u2028 __label__x", "007"),
    ("long " * 50_000, "NA"),
]
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}


def write(path, rows=ROWS, header=("text", "label"), encoding="utf-8"):
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", encoding=encoding, newline="") as file:
        if ".jsonl" in path.name:
            file.writelines(json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) + "\n" for row in rows)
        else:
            csv.writer(file, delimiter="\t" if ".tsv" in path.name else ",").writerows([header, *rows])
    return path


def rows_of(data, split="whole"):
    split = data.corpus.splits[split]
    return list(zip(split.texts, split.labels, strict=True))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.csv.gz", "a.jsonl.gz", "A.CSV"])
def test_files_are_read_as_written(name, encoding, tmp_path):
    assert rows_of(TextDataModule(write(tmp_path / name, encoding=encoding))) == ROWS


@pytest.mark.parametrize(
    ("content", "texts"), [(b"a\rb\r", ["a", "b"]), (b"a\rb\r\n\nc", ["a\rb", "", "c"]), (b"a", ["a"]), (b"", [])]
)
def test_plain_lines(content, texts, tmp_path):
    (tmp_path / "a.txt").write_bytes(content)
    assert [
        text for _, (text,) in read_file(tmp_path / "a.txt", Reading(needs_columns=False)).select(["text"])
    ] == texts


def test_quotes_in_unquoted_tsv_merge_no_rows(tmp_path):
    rows = [('"Great" food', "a"), ('"opened', "b"), ('closed"', "a"), ('a 5" nail', "b"), ('"', "a")]
    lines = ["text\tlabel", *map("\t".join, rows), '"quoted ""properly"""\tb']
    (tmp_path / "a.tsv").write_text("\n".join(lines))
    assert rows_of(TextDataModule(tmp_path / "a.tsv")) == [*rows, ('quoted "properly"', "b")]


@pytest.mark.parametrize(
    "arguments",
    [
        (COLUMNS["text"], COLUMNS["label"]),
        (pandas.Series(COLUMNS["text"], index=range(6, 0, -1)), np.array(COLUMNS["label"])),
        (ROWS,),
        ([{"text": text, "label": label} for text, label in ROWS],),
        (COLUMNS,),
        (pandas.DataFrame(COLUMNS),),
        (datasets.Dataset.from_dict(COLUMNS),),
        (datasets.DatasetDict(train=datasets.Dataset.from_dict(COLUMNS).with_format("numpy")),),
    ],
)
def test_data_in_memory(arguments):
    assert rows_of(TextDataModule(*arguments)) == ROWS


@pytest.mark.parametrize(("text", "label"), [("body", "kind"), (2, 0), ("2", "0")])
def test_columns_by_name_or_position(text, label, tmp_path):
    path = write(tmp_path / "a.csv", [(label, "x", text) for text, label in ROWS], ("kind", "id", "body"))
    assert rows_of(TextDataModule(path, text=text, label=label)) == ROWS


def test_a_folder_gives_its_splits(tmp_path):
    for name, rows in {"train.csv": ROWS[:3], "dev.tsv": ROWS[3:4], "test.jsonl.gz": ROWS[4:]}.items():
        write(tmp_path / name, rows)
    data = TextDataModule(tmp_path)
    assert [rows_of(data, split) for split in ("train", "validation", "test")] == [ROWS[:3], ROWS[3:4], ROWS[4:]]


def test_class_labels_keep_their_names_and_order_and_a_hidden_test_split_is_not_scored():
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["urgent", "billing"]))
    splits = {
        name: datasets.Dataset.from_dict({"text": ["a", "b"], "label": labels}, features)
        for name, labels in {"train": [1, 0], "test": [-1, -1]}.items()
    }
    data = TextDataModule(splits)
    assert data.classes == ["urgent", "billing"]
    assert rows_of(data, "train") == [("a", "billing"), ("b", "urgent")]
    with pytest.raises(InputError, match="Index 0 of the test split has no label"):
        data.test_dataloader()


@pytest.mark.parametrize(
    ("labels", "classes"),
    [([10, 9], [9, 10]), ([1, 0.0], [0.0, 1.0]), (np.array([True, False]), [False, True]), ([1, "a"], ["1", "a"])],
)
def test_labels_keep_their_type(labels, classes):
    assert repr(TextDataModule(["a", "b"], labels).classes) == repr(classes)


def test_sorted_data_is_held_out_by_class_and_shuffled():
    labels = ["a"] * 900 + ["b"] * 99 + ["c"]
    data = TextDataModule([f"row{index}" for index in range(1000)], labels, batch_size=100)
    assert Counter(label for _, label in rows_of(data, "validation")) == {"a": 90, "b": 10}
    assert len(set(rows_of(data, "train") + rows_of(data, "validation"))) == 1000
    assert not {text for text, _ in rows_of(data, "validation")} & set(data.tokenizer.words)
    loader = data.train_dataloader()
    first, second = ([batch["labels"].tolist() for batch in loader] for _ in range(2))
    assert all({0, 1} <= set(batch) for batch in first)
    assert first != second


@pytest.mark.parametrize(("rows", "size", "ranks"), [(10, 4, 1), (13, 4, 2), (1, 8, 2), (7, 3, 3)])
def test_ranks_take_equal_steps_and_each_row_once(rows, size, ranks):
    ids = Ragged.from_lists([[row] * row for row in range(rows)])
    shares = [list(Batches(ids, np.arange(rows), size, 0, {}, rank, ranks)) for rank in range(ranks)]
    assert {len(share) for share in shares} == {-(-rows // size)}
    batches = [batch for share in shares for batch in share]
    assert sorted(row for batch in batches for row in batch["labels"].tolist()) == list(range(rows))
    for batch in batches:
        assert batch["input_ids"].tolist() == [row for row in batch["labels"].tolist() for _ in range(row)]
        assert batch["offsets"].diff().equal(batch["labels"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"text,label\n", "has no rows"),
        ("a.csv", b"body,label\nx,a\n", "no column 'text'; choose one of 'body', 'label' with --text"),
        ("a.csv", b"text,kind\nx,a\n", "no column 'label'"),
        ("a.csv", b"text,text,label\nx,y,a\n", "several columns"),
        ("a.csv", b'text,label\n"x\ny",a\nx,y,b\n', "Line 4 of .* has 3 fields"),
        ("a.csv", b'text,label\nx,a\n"y,b\nz,a\n', "Line 3 of .* unclosed quote"),
        ("a.csv", b"text,label\nx,a\ny,\n", "Line 3 of .* has no label"),
        ("a.csv", b"text,label\ncaf\xe9,a\n", "Line 2 of .* is not UTF-8"),
        ("a.csv", b"text,label\nx,ok\ny,ok\n", "Every row of .* has the label 'ok'"),
        ("a.csv.gz", gzip.compress(b"text,label\n" * 99, mtime=0)[:30], "cannot be unpacked"),
        ("a.jsonl", b'{"text": "x", "label": 1}\n{"text": \n', "Line 2 of .* is not a JSON object"),
        ("a.jsonl", b'{"text": "x", "label": 1}\n{"label": 2}\n', "Line 2 of .* None where a text"),
        ("a.jsonl", b'{"text": "x", "label": [1, 2]}\n', "where one label should be"),
        ("a.docx", b"x", "must end in .csv"),
    ],
)
def test_a_bad_file_is_explained(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        _ = TextDataModule(tmp_path / name).classes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("missing.csv",), "no file or folder at missing.csv"),
        (("data/missing.csv",), "no file or folder at"),
        ((["a", "b"], ["x"]), "differ in length"),
        ((["a", None], ["x", "y"]), "Index 1 of the data has None"),
        ((["a", "b"], [1.0, float("nan")]), "Index 1 of the data has no label"),
        (("a.csv", "label"), "use label="),
        ((42,), "Expected a path"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        _ = TextDataModule(*arguments).classes
