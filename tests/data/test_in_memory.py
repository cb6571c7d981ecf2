"""Data from Python."""

from collections import Counter

import datasets
import numpy as np
import pandas
import polars
import pyarrow
import pytest

from lightning_swem import InputError, TextDataModule

ROWS = [
    ('a "quoted", comma', "007"),
    ("two\nlines\tand a tab", "NA"),
    ("", "007"),
    ("2020-01-01", "NA"),
    ("café 😀 \u2028 __label__x", "007"),
    ("long " * 50_000, "NA"),
]
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}


def rows_of(data, split="whole"):
    split = data.corpus.splits[split]
    return list(zip(split.texts, split.labels, strict=True))


@pytest.mark.parametrize(
    "arguments",
    [
        (COLUMNS["text"], COLUMNS["label"]),
        (pandas.Series(COLUMNS["text"], index=range(6, 0, -1)), np.array(COLUMNS["label"])),
        (ROWS,),
        ([{"text": text, "label": label} for text, label in ROWS],),
        (COLUMNS,),
        (pandas.DataFrame(COLUMNS),),
        (polars.DataFrame(COLUMNS),),
        (polars.Series(COLUMNS["text"]), polars.Series(COLUMNS["label"], dtype=polars.Categorical)),
        (pyarrow.table(COLUMNS),),
        (pyarrow.array(COLUMNS["text"]), pyarrow.chunked_array([COLUMNS["label"]])),
        ((text for text in COLUMNS["text"]), iter(COLUMNS["label"])),
        (datasets.Dataset.from_dict(COLUMNS),),
        (datasets.DatasetDict(train=datasets.Dataset.from_dict(COLUMNS).with_format("numpy")),),
    ],
)
def test_data_in_memory(arguments):
    assert rows_of(TextDataModule(*arguments)) == ROWS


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
