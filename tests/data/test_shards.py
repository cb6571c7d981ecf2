"""A glob, several paths, or a folder of shards gives the rows that one file would."""

import json
import os
from pathlib import Path

import datasets
import pandas
import pytest
from xopen import xopen

from lightning_swem import InputError, Predictor, TextDataModule
from tests.helpers import BRIEFLY, LABELS, ROOT, TEXTS, records

ROWS = list(zip(TEXTS, LABELS, strict=True))[:48]
TRAIN, TEST = ROWS[:36], ROWS[36:]


@pytest.fixture(autouse=True)
def place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, rows, columns=("text", "label")):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    frame = pandas.DataFrame(rows, columns=columns)
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".xlsx":
        frame.to_excel(path, index=False)
    else:
        with xopen(path, "w", threads=0) as file:
            lines = (json.dumps(row) + "\n" for row in frame.to_dict("records"))
            file.write(frame.to_csv(index=False) if ".csv" in name else "".join(lines))
    return path


def cut(pattern, rows, count=3):
    size = len(rows) // count
    return [save(pattern.format(at), rows[at * size : (at + 1) * size]) for at in range(count)]


def rows_of(source):
    splits = TextDataModule(source, validation_fraction=0).corpus.splits
    return {name: list(zip(splits[name].texts, splits[name].labels, strict=True)) for name in splits.keys() - {"whole"}}


def unlabeled_texts(source):
    return list(TextDataModule(TEXTS, LABELS, unlabeled=source).corpus.splits["unlabeled"].texts)


@pytest.fixture
def scored(command, model_folder):
    """Gives the rows of a source that the scoring commands read."""

    def column(source, name):
        return [row["id"] for row in records(command("predict", model_folder, source, "--text=text", "--id", name))]

    return lambda source: list(zip(column(source, "text"), column(source, "label"), strict=True))


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}-{{:05}}-of-00003.jsonl.gz",
        "data/{split}-{{:05}}-of-00003.parquet",
        "data/{split}-{{:05}}-of-00003-a09b74b3ef9c3b56.parquet",
        "{split}/{{:04}}.parquet",
        "{split}_{{}}.csv",
        "{split}.{{:02}}.jsonl.zst",
    ],
)
def test_a_folder_of_shards_gives_its_splits(pattern, scored):
    for split, rows in {"train": TRAIN, "test": TEST}.items():
        cut("set/" + pattern.format(split=split), rows)
    Path("set/README.md").write_text("A card")
    assert rows_of("set") == {"train": TRAIN, "test": TEST}
    assert scored("set") == TEST


@pytest.mark.parametrize("source", ["set", "set/*", "set/part-*.jsonl", "**/*.jsonl", Path("s?t/*"), "se*"])
def test_shards_without_a_splits_name_are_read_in_the_order_of_their_numbers(source, scored):
    cut("set/part-{}.jsonl", ROWS, 12)
    save("set/_rejected/part-0.jsonl", ROWS)
    Path("set/_SUCCESS").touch()
    Path("set/dataset_info.json").write_text('{"size": 1}')
    assert rows_of(source) == {"train": ROWS}
    assert scored(source) == ROWS


def test_several_paths_may_differ_in_format_and_columns_and_some_may_be_empty():
    flipped = [(label, "more", text) for text, label in ROWS[12:24]]
    paths = [save("empty.jsonl.gz", []), save("z.xlsx", ROWS[:12]), save("b.csv", flipped, ("Label", "other", "Text"))]
    paths += [save("none.parquet", []), Path("rest/*"), cut("folder/{}.jsonl", TEST)[0].parent]
    cut("rest/{}.parquet", ROWS[24:36])
    assert rows_of(paths) == rows_of({"train": paths}) == {"train": ROWS}
    assert list(TextDataModule(paths, validation_fraction=0).corpus.split("train").texts) == TEXTS[:48]
    assert unlabeled_texts(["b.csv", "z.xlsx"]) == ["b.csv", "z.xlsx"]


def test_a_glob_over_several_splits_does_not_train_on_the_test_rows(scored, caplog):
    cut("train-{}.csv", TRAIN)
    cut("test-{}.csv", TEST, 2)
    assert rows_of("*.csv") == {"train": TRAIN, "test": TEST}
    assert "2 for test, 3 for train" in caplog.text
    assert rows_of("test-*") == {"train": TEST}
    assert scored("*.csv") == TEST + TRAIN
    assert "all are read" in caplog.text


def test_scoring_takes_a_folders_only_split(scored, refusal, model_folder, caplog):
    cut("train-{}.csv", TRAIN)
    assert scored(".") == TRAIN
    assert "so its train split is read" in caplog.text
    save("dev.csv", TEST)
    assert "no test split, only 'validation', 'train'; name one file" in refusal("predict", model_folder, ".")


@pytest.mark.parametrize("source", ["more", "more/*.jsonl", [Path("more/0.jsonl"), Path("more/1.jsonl")]])
def test_unlabeled_texts_may_be_shards(source):
    cut("more/{}.jsonl", ROWS, 2)
    assert unlabeled_texts(source) == TEXTS[:48]


def test_unlabeled_texts_may_be_the_files_of_one_folder():
    Path("more/unsup").mkdir(parents=True)
    Path("more/unsup/0.txt").write_text("two\nlines")
    assert unlabeled_texts("more") == ["two\nlines"]


def test_plain_lines_of_pairs_may_be_shards(command):
    for at in range(2):
        Path(f"{at}.txt").write_text(f"question {at}\tanswer {at}\n")
    listed = records(command("suggest", ROOT / "tests" / "formats" / "v2" / "pair" / "model", "*.txt"))
    rows = sorted((row["row"], row["text"], row["text_pair"]) for row in listed)
    assert rows == [(0, "question 0", "answer 0"), (1, "question 1", "answer 1")]


def test_declared_classes_keep_their_order():
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["z", "a"]))
    for at in range(2):
        datasets.Dataset.from_dict({"text": ["x y"], "label": [1 - at]}, features).to_parquet(f"{at}.parquet")
    assert TextDataModule("*.parquet").classes == ["z", "a"]


def test_a_file_may_be_called_like_a_glob_and_a_class_like_the_hubs_folder():
    save("rows1.csv", TEST)
    assert rows_of(str(save("rows[1].csv", TRAIN))) == {"train": TRAIN}
    for name in ("classes/data/test.txt", "classes/other/1.txt"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text("words")
    assert rows_of("classes") == {"train": [("words", "data"), ("words", "other")]}


def test_errors_and_notes_name_the_shard(caplog):
    _, second, third = cut("{}.jsonl", TRAIN)
    second.write_text(second.read_text() + '{"text": "no label"}\n')
    assert rows_of("*.jsonl") == {"train": TRAIN}
    assert "Line 13 of 1.jsonl has no label" in caplog.text
    third.write_text(third.read_text() + "{broken\n")
    with pytest.raises(InputError, match=r"Line 13 of 2\.jsonl is not a JSON object"):
        rows_of("*.jsonl")
    save("2.jsonl", TEST, ("body", "label"))
    with pytest.raises(InputError, match=r"2\.jsonl has no column 'text', only 'body', 'label'"):
        rows_of("*.jsonl")
    for source in ("*.csv", [second, Path("3.jsonl")]):
        with pytest.raises(InputError, match=r"no file or folder at (\*\.csv|3\.jsonl)"):
            rows_of(source)


@pytest.mark.parametrize("other", ["train-0-of-2.csv", "train-0-of-3.jsonl"])
def test_a_split_that_is_there_twice_is_refused(other):
    cut("train-{}-of-3.csv", TRAIN)
    save(other, TRAIN)
    with pytest.raises(InputError, match="has two train files"):
        rows_of(".")


def test_shards_that_are_missing_or_passed_over_get_a_note(caplog):
    cut("train-{}-of-3.csv", TRAIN)[2].unlink()
    assert rows_of(".") == {"train": TRAIN[:24]}
    assert "only 2 of the 3 shards" in caplog.text
    save("train.csv", TEST)
    assert rows_of(".") == {"train": TEST}
    assert "numbered files beside it (2) are not read" in caplog.text


@pytest.mark.parametrize("sources", ["set", "set/*/*.csv", "set/data/train-0.csv set/data/*1.csv"])
def test_no_shard_is_overwritten(sources, refusal, model_folder):
    os.link(cut("set/data/train-{}.csv", TRAIN)[1], "link.csv")
    said = refusal("predict", model_folder, *sources.split(), "--output=link.csv")
    assert "would overwrite set/data/train-1.csv" in said


def test_shards_are_named_without_their_folders(command, tmp_path):
    paths = cut(f"{tmp_path}/part-{{}}.csv", TRAIN)
    for sources, name in ((paths, "part-0.csv and 2 more"), ([tmp_path / "part-*.csv"], "part-*.csv")):
        command("train", *sources, "--output=model", *BRIEFLY)
        assert f"rows of `{name}`" in Path("model/README.md").read_text()


def test_the_commands_take_a_glob(command):
    cut("set/train-{:05}-of-00003.jsonl.gz", TRAIN)
    command("train", "set/train-*", "--output", "model", *BRIEFLY)
    expected = Predictor.from_pretrained("model").predict(TEXTS[:36])
    for source in ("set", "set/*.gz"):
        assert [row["label"] for row in records(command("predict", "model", source))] == expected
        assert records(command("evaluate", "model", source, "--json"))[0]["rows"] == 36
