"""Which columns, nested fields, parts of a JSON document and folders hold the texts and the labels."""

import json
import shlex

import datasets
import pandas
import pytest

from lightning_swem import InputError, SWEMModule, TextDataModule
from tests.data.test_readers import rows_of
from tests.helpers import BRIEFLY, fitted, quiet_trainer, records, write_jsonl

BY_CLASS = {
    "billing": ["my invoice is wrong", "refund me please", "charged me twice"],
    "bug": ["it will crash", "the app may freeze", "nothing loads today"],
}
ROWS = [(text, label) for label, texts in BY_CLASS.items() for text in texts]
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))
LONG_TEXTS = [f"{text} and so on and so forth for a long while" for text in TEXTS]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


@pytest.fixture
def saved(tmp_path):
    def save(document, name="rows.json"):
        (path := tmp_path / name).write_text(json.dumps(document))
        return path

    return save


@pytest.mark.parametrize(
    ("first", "second", "label"),
    [
        ("premise", "hypothesis", "label"),
        ("question1", "question2", "is_duplicate"),
        ("Sentence_A", "Sentence_B", "label"),
        ("title_left", "title_right", "label"),
        ("claim", "evidence", "label"),
    ],
)
@pytest.mark.parametrize("firsts", [TEXTS[::-1], LONG_TEXTS], ids=["as long", "longer"])
def test_neither_text_of_a_pair_is_dropped(first, second, label, firsts):
    columns = {first: firsts, second: TEXTS, label: LABELS}
    with pytest.raises(InputError, match=shlex.join(["--text", first, "--text-pair", second])):
        rows_of(columns)
    assert list(TextDataModule(columns, text=first, text_pair=second).corpus.splits["whole"].pairs) == TEXTS
    assert rows_of(columns, text=second) == ROWS


@pytest.mark.parametrize("names", [("long", "short"), ("text", "text2"), ("text", "hypothesis")])
def test_another_column_of_texts_gets_the_flag_for_pairs(names, caplog):
    assert rows_of({names[0]: LONG_TEXTS, names[1]: TEXTS, "label": LABELS})[0] == (LONG_TEXTS[0], "billing")
    assert "--text-pair" in caplog.text


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By the columns that they read."""
    root, columns = tmp_path_factory.mktemp("columns"), {"title": TEXTS, "body": LONG_TEXTS, "text": TEXTS}
    for text in ("title,body", "title,text", "title"):
        fitted(TextDataModule(columns | {"label": LABELS}, text=text)).save_pretrained(root / text)
    return root


@pytest.mark.parametrize("name", ["predict", "evaluate", "explain", "embed", "suggest", "calibrate"])
@pytest.mark.parametrize(
    ("model", "columns"),
    [("title,body", ["subject", "body"]), ("title,body", ["body"]), ("title,text", ["text"]), ("title", ["a", "b"])],
)
def test_a_models_missing_column_is_named(name, model, columns, models, refusal, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", dict(zip(columns, [LONG_TEXTS, TEXTS], strict=False)) | {"label": LABELS})
    assert "has no column 'title', which the model reads; choose" in refusal(name, models / model, path)


def test_so_is_one_that_is_called_text(models, refusal, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", {"title": TEXTS})
    assert "no column 'text', which the model reads" in refusal("predict", models / "title,text", path)


def test_so_it_is_in_training_and_for_a_pair(models, refusal, command, tmp_path):
    other = {"subject": TEXTS, "body": LONG_TEXTS, "label": LABELS}
    with pytest.raises(InputError, match="no column 'title'"):
        quiet_trainer().test(SWEMModule.from_pretrained(models / "title,body"), TextDataModule(other))
    path, model = write_jsonl(tmp_path / "a.jsonl", other), tmp_path / "model"
    assert "no column 'title'" in refusal("train", path, "--from-model", models / "title,body", "--output", model)
    command("train", path, "--text=subject", "--text-pair=body", "--output", model, *BRIEFLY)
    write_jsonl(path, {"subject": TEXTS, "reply": TEXTS})
    assert "no column 'body', which the model reads" in refusal("predict", model, path)


@pytest.mark.parametrize("model", ["title,body", "title,text"])
def test_a_model_of_several_columns_still_takes_whole_texts(model, models, command, tmp_path):
    (lines := tmp_path / "a.txt").write_text("\n".join(TEXTS))
    table = write_jsonl(tmp_path / "a.jsonl", {"said": TEXTS})
    assert command("predict", models / model, lines) == command("predict", models / model, table, "--text=said")
    (found,) = quiet_trainer().predict(SWEMModule.from_pretrained(models / model), TextDataModule(TEXTS, LABELS))
    assert len(found) == len(TEXTS)


def test_the_only_other_column_of_texts_stands_in_with_a_note(models, command, tmp_path):
    printed = command("predict", models / "title", write_jsonl(tmp_path / "a.jsonl", {"key": LABELS, "said": TEXTS}))
    assert all(said in printed.err for said in ("no column 'title'", "from its column 'said'"))


NESTED = [
    {"ticket": {"said": text, "key": row}, "meta": {"team": {"name": label}, "thread": f"t{row // 2}"}}
    for row, (text, label) in enumerate(ROWS)
]


@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet", "shards", "list", "frame", "dataset"])
def test_dotted_names_reach_nested_fields(kind, saved, tmp_path):
    frame = pandas.DataFrame(NESTED)
    frame[:3].to_json(first := tmp_path / "0.jsonl", orient="records", lines=True)
    frame[3:].to_parquet(second := tmp_path / "1.parquet")
    frame.to_json(lines := tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_parquet(parquet := tmp_path / "a.parquet")
    sources = {"jsonl": lines, "json": saved(NESTED), "parquet": parquet, "shards": [first, second], "list": NESTED}
    source = (sources | {"frame": frame, "dataset": datasets.Dataset.from_list(NESTED)})[kind]
    data = TextDataModule(source, text="ticket.said", label="Meta.team.name", group="meta.thread")
    rows = data.corpus.splits["whole"]
    assert (list(rows.texts), rows.labels, rows.groups) == (TEXTS, LABELS, ["t0", "t0", "t1", "t1", "t2", "t2"])


def test_a_model_remembers_nested_fields(command, saved, tmp_path):
    path, model = saved(NESTED * 5), tmp_path / "model"
    command("train", path, "--text=ticket.said", "--label=meta.team.name", "--output", model, *BRIEFLY)
    assert records(command("evaluate", model, path, "--json"))[0]["rows"] == 30
    assert [row["id"] for row in records(command("predict", model, saved(NESTED), "--id=ticket.key"))] == [*range(6)]


def test_a_field_of_a_list_of_objects_and_a_column_with_a_dot():
    rows = [{"a.b": text, "a": {"b": "no"}, "tags": [{"name": label}, {"name": "all"}]} for text, label in ROWS]
    assert rows_of(rows, text="a.b", label="tags.name") == [(text, (label, "all")) for text, label in ROWS]


@pytest.mark.parametrize("labels", [LABELS, [0, 0, 0, 1, 1, 1]])
def test_a_nested_field_with_a_familiar_name_is_found(labels, caplog):
    expected = list(zip(TEXTS, labels, strict=True))
    assert rows_of([{"text": text, "metadata": {"label": label, "page": 1}} for text, label in expected]) == expected
    assert "its column 'metadata.label'" in caplog.text
    assert rows_of([{"id": text[:2], "data": {"text": text}, "label": label} for text, label in expected]) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'ticket.said'.* with --text"),
        ({"text": "ticket"}, "holds objects, not texts; choose one of .*'ticket.said'"),
        ({"text": "ticket.said"}, "'meta.team.name'.* with --label"),
        ({"text": "ticket.said", "label": "meta"}, "'meta.team.name'.* with --label"),
        ({"text": "ticket.said", "label": "meta.nope"}, "no column 'meta.nope'; choose one of .*'meta.thread'"),
    ],
)
def test_an_error_lists_the_nested_fields(options, message):
    with pytest.raises(InputError, match=message):
        rows_of(NESTED, **options)


INTENTS = [{"tag": label, "patterns": texts, "responses": LONG_TEXTS} for label, texts in BY_CLASS.items()]
DOCUMENTS = {
    "intents": {"intents": INTENTS},
    "intents alone": [intent | {"description": "what this one is all about"} for intent in INTENTS],
    "a list under text": {"intents": [{"intent": label, "text": texts} for label, texts in BY_CLASS.items()]},
    "by class": BY_CLASS,
    "by id": {f"t{row}": record for row, record in enumerate(RECORDS)},
    "by column and id": {name: {f"t{row}": item[name] for row, item in enumerate(RECORDS)} for name in RECORDS[0]},
    "columns, one of objects": {"text": TEXTS, "label": LABELS, "more": [{"a": 1}] * 6},
    "lists for rows": {"version": 1, "data": ROWS},
    "rasa": {"rasa_nlu_data": {"common_examples": RECORDS, "entity_synonyms": []}},
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_the_shapes_of_a_json_document(name, saved):
    assert rows_of(saved(DOCUMENTS[name])) == ROWS


def test_classes_of_different_sizes_and_a_lone_record(saved):
    assert rows_of(saved(BY_CLASS | {"question": ["why"]})) == [*ROWS, ("why", "question")]
    assert rows_of(saved(RECORDS[0] | {"spans": [{"text": "my", "label": "x"}]}, "a.jsonl")) == ROWS[:1]
    assert rows_of(saved(NESTED[0], "a.jsonl"), text="ticket.said", label="meta.team.name") == ROWS[:1]


def test_a_documents_own_title_is_not_its_rows(saved):
    rows = [{"title": text, "label": label} for text, label in ROWS]
    assert rows_of(saved({"title": "Tickets", "data": rows}), text="title") == ROWS


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"train": ROWS, "test": ROWS}, "several lists of rows, 'train', 'test'"),
        (dict(ROWS), "no list of rows"),
        ({"text": TEXTS, "label": LABELS[1:]}, "no list of rows"),
        ({"took": 1, "hits": {"hits": RECORDS}}, "no list of rows"),
        ({"title": "tickets", "texts": TEXTS, "labels": LABELS}, "no list of rows"),
        ([{"name": label, "said": texts} for label, texts in BY_CLASS.items()], "'said' of .* holds lists, not texts"),
        ([{"text": text.split(), "label": label} for text, label in ROWS], "'text' of .* holds lists, not texts"),
    ],
)
def test_any_other_shape_is_refused(document, message, saved, refusal, model_folder):
    with pytest.raises(InputError, match=message):
        rows_of(path := saved(document))
    assert "rows.json" in refusal("predict", model_folder, path)


def write_folders(root, folders):
    for folder, texts in folders.items():
        (root / folder).mkdir(parents=True)
        for number, text in enumerate(texts):
            (root / folder / f"{number}.txt").write_text(text)


SPLITS = {f"{split}/{label}": texts for split in ("train", "test") for label, texts in BY_CLASS.items()}


@pytest.mark.parametrize(
    ("labelled", "folder"),
    [
        *((SPLITS, name) for name in ("train/unsup", "train/unsupervised", "train/Unlabeled", "unsup")),
        (BY_CLASS, "unsup"),
    ],
)
def test_a_folder_of_unlabelled_texts_is_no_class(labelled, folder, command, model_folder, tmp_path):
    write_folders(tmp_path, labelled | {folder: LONG_TEXTS[:4]})
    data = TextDataModule(tmp_path)
    assert (data.classes, list(data.corpus.splits["unlabeled"].texts)) == (list(BY_CLASS), LONG_TEXTS[:4])
    assert records(command("evaluate", model_folder, tmp_path, "--json"))[0]["rows"] == 6


@pytest.mark.parametrize("name", ["unsup", "unsupervised"])
def test_unless_the_test_split_has_it_too(name, tmp_path):
    write_folders(tmp_path, SPLITS | {f"train/{name}": TEXTS, f"test/{name}": TEXTS})
    assert TextDataModule(tmp_path).classes == [*BY_CLASS, name]


def test_such_a_folder_can_be_scored(command, model_folder, tmp_path):
    write_folders(tmp_path, {"unsup": TEXTS})
    assert len(records(command("predict", model_folder, tmp_path / "unsup"))) == 6


def test_filter_reads_a_nested_text(command, model_folder, tmp_path):
    path = write_jsonl(tmp_path / "in" / "a.jsonl", {"ticket": [{"said": "great"}, {"said": "rude"}]})
    command(
        "filter",
        model_folder,
        path,
        "--text=ticket.said",
        "--keep=positive",
        "--min-score=0.5",
        "--output",
        tmp_path / "out",
    )
    assert json.loads((tmp_path / "out" / "a.jsonl").read_text())["ticket"] == {"said": "great"}
