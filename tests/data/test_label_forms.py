"""Labels as people, pandas and annotation tools write them. The tools' forms follow their own exporters."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MultiLabelBinarizer

from lightning_swem import InputError, Predictor, TextDataModule
from tests.helpers import LABELS, TEXTS, fitted

WORDS = ["wrong invoice", "it will crash", "invoice page crash", "many thanks"]
SETS = [("billing",), ("bug",), ("billing", "bug"), ("praise",)]
NAMES, MARKS = ["billing", "bug", "praise"], MultiLabelBinarizer().fit_transform(SETS)


def read(source, **options):
    """Each text with its label."""
    rows = TextDataModule(source, **options).corpus.splits["whole"]
    return list(zip(rows.texts, rows.labels, strict=True))


def labels(source, **options):
    return [label for _, label in read(source, **options)]


@pytest.fixture
def saved(tmp_path):
    def save(rows, suffix="jsonl", **options):
        path = tmp_path / f"rows.{suffix}"
        if isinstance(rows, str):
            path.write_text(rows)
        elif suffix in ("json", "jsonl"):
            path.write_text(json.dumps(rows) if suffix == "json" else "\n".join(map(json.dumps, rows)))
        else:
            getattr(pd.DataFrame(rows), f"to_{suffix}")(path, index=False, **options)
        return path

    return save


@pytest.mark.parametrize("kind", [int, float, bool])
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "numpy"])
def test_lists_of_zeros_and_ones(kind, suffix, saved):
    cells = list(MARKS.astype(kind)) if suffix == "numpy" else MARKS.astype(kind).tolist()
    rows = [{"text": text, "label": cell} for text, cell in zip(WORDS, cells, strict=True)]
    data = TextDataModule(saved(rows, suffix.replace("numpy", "csv")))
    assert data.classes == [0, 1, 2]
    np.testing.assert_array_equal(data.corpus.targets("whole")[np.arange(4)], MARKS)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ([[0], [1], [0, 1]], {}, [(0,), (1,), (0, 1)]),
        ([[0, 1], [1, 0], [0, 1]], {}, [(1,), (0,), (1,)]),
        ([[0, 0, 1], [1, 0, 0], [0, 1, 0]], {"task": "classification"}, [2, 0, 1]),
        (["('a', 'b')", "{'a'}", "[np.str_('b'), np.str_('c')]"], {}, [("a", "b"), ("a",), ("b", "c")]),
        (["['a']", "['b']", "['a']"], {"task": "classification"}, ["a", "b", "a"]),
        (["(0, 5]", "(5, 9]", "(1, 2)"], {}, ["(0, 5]", "(5, 9]", "(1, 2)"]),
        ([{"a": True, "b": False}, {"a": 0, "b": 1.0}, {"cats": {"a": 1}}], {}, ["a", "b", "a"]),
        (["{'a': 1, 'b': 1}", '{"a": false}', "{'b': 1}"], {}, [("a", "b"), (), ("b",)]),
    ],
)
def test_collections(cells, options, expected):
    assert labels({"text": WORDS[:3], "label": cells}, **options) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([[1, 0, 1], [0, 1]], r"Index 1 of the data has \(0, 1\) where a list of 3 zeros and ones should be"),
        ([{"a": 1}, {"a": 7}], "Index 1 of the data has 7 where a probability from 0 to 1 for 'a' should be"),
    ],
)
def test_unclear_collections_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        labels({"text": WORDS[:2], "label": cells})


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (0.0, 1.0), ("FALSE", "TRUE"), ("no", "Yes"), (None, "x")])
def test_a_column_for_each_label(no, yes, saved):
    columns = {name: [yes if mark else no for mark in marks] for name, marks in zip(NAMES, MARKS.T, strict=True)}
    path = saved({"id": range(4), "text": WORDS, **columns}, "csv")
    assert labels(path, label="billing,bug,praise") == labels(path, label=NAMES) == SETS
    with pytest.raises(InputError, match="pass --label billing,bug,praise if each is a label"):
        _ = TextDataModule(path).classes


def test_suggested_columns_are_safe_to_paste_and_a_bad_mark_is_named(saved):
    path = saved({"text": WORDS, "$(a) b": MARKS[:, 0], "c, d": MARKS[:, 1], "e": [0, 1, 2, 0]}, "csv")
    with pytest.raises(InputError) as error:
        _ = TextDataModule(path).classes
    (flag,) = shlex.split(str(error.value).partition("pass --label ")[2].partition(" if each")[0])
    assert labels(path, label=flag)[2] == ("$(a) b", "c, d")
    with pytest.raises(InputError, match=r"Line 4 of \S+ has '2' where 0 or 1 for 'e' should be"):
        labels(path, label="1,e")


def test_a_model_remembers_its_label_columns(command, saved, tmp_path):
    path = saved({"text": TEXTS} | {name: [int(label == name) for label in LABELS] for name in set(LABELS)}, "csv")
    command("train", path, "--label", "positive,negative", "--output", tmp_path / "model", "--no-refit")
    assert Predictor.from_pretrained(tmp_path / "model").predict(["great friendly"]) == [["positive"]]
    assert json.loads(command("evaluate", tmp_path / "model", path, "--json").out)["micro_f1"] > 0.9


@pytest.mark.parametrize(
    "line",
    [
        "__label__billing, __label__bug my order",
        "__label__billing,__label__bug, my order",
        "__label__billing;\t__label__bug\tmy order",
        "my __label__billing order __label__bug",
        "my order __label__billing, __label__bug",
        '"__label__billing __label__bug my order"',
        "__label__billing __label__bug my order __comment__look again",
    ],
)
def test_fasttext_lines(line, saved):
    rows = read(saved(f"{line}\nit __label__bug broke\n", "txt"))
    assert rows == [("my order", ("billing", "bug")), ("it broke", ("bug",))]


def test_a_table_with_a_column_of_fasttext_labels_stays_a_table(saved, caplog):
    assert read(saved("id\tlabel\ttext\n1\t__label__a\tx\n2\t__label__b\ty\n", "txt"))[0] == ("x", "__label__a")
    read(saved("__label__a,my order\n__label__b,it broke\n", "txt"))
    assert "comma inside the label 'a,my'" in caplog.text


@pytest.mark.parametrize("gap", ["", "nan", "NaN", "<NA>", "None"])
def test_whole_numbers_after_pandas_met_a_missing_one(gap, saved, caplog):
    assert labels(saved({"text": WORDS, "label": [1, None, 2, 1]}, "csv", na_rep=gap)) == ["1", "2", "1"]
    assert "Line 3 of" in caplog.text


def test_one_and_one_point_zero_are_one_class(saved):
    assert labels(saved("text,label\na,1\nb,1.0\nc,2.0\n", "csv")) == ["1", "1", "2"]
    assert labels(saved("text,label\na,1.1\nb,1.10\nc,2.0\n", "csv")) == ["1.1", "1.10", "2.0"]
    assert list(map(repr, labels(saved([{"text": "a", "label": it} for it in (1.0, np.nan, 2.0)])))) == ["1", "2"]
    splits = {"train": {"text": ["a", "b"], "label": ["1.0", "2.0"]}, "test": {"text": ["c"], "label": ["2"]}}
    assert TextDataModule(splits).corpus.targets("test").values.tolist() == [1]


def test_nan_among_names_may_be_a_language(saved, caplog):
    assert labels(saved("text,label\na,eng\nb,nan\nc,<NA>\nd,None\n", "csv")) == ["eng", "nan", "None"]
    assert "the label 'nan', which counts as a class" in caplog.text


def test_a_row_for_each_label(caplog):
    rows = [(text, label) for text, item in zip(WORDS, SETS, strict=True) for label in item]
    assert len(labels(rows)) == 5
    assert "25% of the texts of the data come in several rows" in caplog.text
    assert read(rows, task="multi-label") == list(zip(WORDS, SETS, strict=True))


def choice(*values, name="topic", **annotation):
    result = {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": list(values)}}
    return {"result": [result], "was_cancelled": False, **annotation}


def label_studio(*annotations):
    return [
        {"id": row, "data": {"text": text}, "annotations": item, "predictions": [choice("guess")]}
        for row, (text, item) in enumerate(zip(WORDS, annotations, strict=True))
    ]


def flat_label_studio(*topics):
    own = {"annotator": 1, "created_at": "2026-01-05T10:00:00Z", "lead_time": 2.5}
    return [{"text": WORDS[row], "id": row, "area": it, "annotation_id": row, **own} for row, it in enumerate(topics)]


def argilla(*responses):
    return [
        {"id": str(row), "fields": {"text": text}, "metadata": {}, "suggestions": {"topic": {"value": "guess"}}}
        | {"responses": {"topic": [{"value": value, "user_id": "u"} for value in item]} if item else {}}
        for row, (text, item) in enumerate(zip(WORDS, responses, strict=True))
    ]


def columns(**values):
    return pd.DataFrame({"text": WORDS, **values}).to_dict("records")


# In each, the first text is "billing", the last "praise", and the others are no examples.
EXPORTS = {
    "label studio": label_studio(
        [choice("billing"), choice("bug"), choice("billing")],
        [choice("bug", was_cancelled=True)],
        [choice("bug"), choice("billing")],
        [choice("bug"), choice("praise", ground_truth=True)],
    ),
    "prodigy": columns(label=["billing", "bug", "bug", "praise"], answer=["accept", "reject", "ignore", "accept"]),
    "prodigy, retyped": columns(
        label=["billing", "bug", "bug", "praise"], answer=["Accept", " REJECT", "hm", "accept"]
    ),
    "prodigy's choices": columns(
        accept=[["billing"], [], ["bug"], ["praise"]], answer=["accept", "accept", "ignore", "accept"]
    ),
    "doccano": columns(id=range(4), label=[["billing"], [], [], ["praise"]], Comments=[[]] * 4),
    "argilla": argilla(["billing"], [], ["bug", "billing"], ["praise", "praise", "bug"]),
    "argilla's datasets": columns(
        **{"topic.responses": [["billing"], None, ["bug"], ["bug", "praise"]], "topic.suggestion": ["guess"] * 4},
        **{"topic.responses.status": [["submitted"], None, ["draft"], ["discarded", "submitted"]]},
    ),
    "argilla 1": columns(
        annotation=["billing", None, "bug", "praise"],
        status=["Validated", "Default", "Discarded", "Validated"],
        annotation_agent=["a"] * 4,
        multi_label=[False] * 4,
    ),
}
FLAT = ["prodigy", "prodigy's choices", "argilla's datasets", "argilla 1"]


@pytest.mark.parametrize(
    ("tool", "suffix"),
    [*((tool, suffix) for tool in EXPORTS for suffix in ("json", "jsonl")), *((tool, "csv") for tool in FLAT)],
)
def test_only_what_annotators_settled_is_learned(tool, suffix, saved, caplog):
    data = TextDataModule(saved(EXPORTS[tool], suffix))
    rows = data.corpus.splits["whole"]
    assert (rows.texts, rows.labels, rows.all_rows.texts) == ([WORDS[0], WORDS[3]], ["billing", "praise"], WORDS)
    assert caplog.text.count("so it is left out") == 2


@pytest.mark.parametrize("tool", EXPORTS)
def test_every_row_of_an_export_is_predicted(tool, saved, command, model_folder, predictor):
    printed = command("predict", model_folder, saved(EXPORTS[tool])).out
    scores = [json.loads(line)["score"] for line in printed.splitlines()]
    assert scores == pytest.approx(predictor.predict_proba(WORDS).max(1), abs=1e-5)


@pytest.mark.parametrize(
    ("rows", "suffix"),
    [
        (label_studio(*([choice(*item)] for item in SETS)), "json"),
        (flat_label_studio("billing", "bug", {"choices": ["billing", "bug"]}, "praise"), "json"),
        (flat_label_studio("billing", "bug", '{"choices": ["billing", "bug"]}', "praise"), "csv"),
        (columns(accept=list(map(list, SETS)), answer=["accept"] * 4), "jsonl"),
        (columns(id=range(4), label=list(map("#".join, SETS)), Comments=[""] * 4), "csv"),
        (argilla(*([list(item)] for item in SETS)), "json"),
        (columns(cats=[dict(zip(NAMES, row, strict=True)) for row in MARKS.astype(float).tolist()]), "jsonl"),
        (columns(cats=[dict.fromkeys(item, 1.0) for item in SETS]), "parquet"),
    ],
)
def test_several_labels_from_each_tool(rows, suffix, saved):
    assert labels(saved(rows * 3, suffix)) == SETS * 3


def test_several_questions_need_a_choice(saved):
    both = {"result": choice("a")["result"] + choice("high", name="urgency")["result"]}
    path = saved(label_studio([both], [both], [], [choice("b")]), "json")
    with pytest.raises(InputError, match="any of 'topic', 'urgency'; choose with --label"):
        _ = TextDataModule(path).classes
    assert labels(path, label="topic") == ["a", "a", "b"]


def test_yes_or_no_about_one_label(saved):
    path = saved(columns(label=["bug"] * 4, answer=["reject", "accept", "accept", "ignore"]))
    with pytest.raises(InputError, match="pass --label answer"):
        labels(path)
    assert labels(path, label="answer") == ["reject", "accept", "accept"]


def test_a_broken_export_and_spacys_own_format_are_named(saved):
    with pytest.raises(InputError, match=r"Index 1 of \S+ has annotations in a form that is not known"):
        labels(saved(label_studio([], [7], [], []), "json"))
    with pytest.raises(InputError, match="spaCy's own format"):
        labels(saved("x", "spacy"))


def repeated(cells, times=3):
    return [(f"some words {row}", cell) for row, cell in enumerate(list(cells) * times)]


def as_csv(rows, label="label"):
    return pd.DataFrame(rows, columns=["text", label]).to_csv(index=False)


CODES = [f"{chapter}.{part}0" for chapter in range(11, 19) for part in (1, 2, 3)]
PADDED_CODES = [f"0{code[1:]}" for code in CODES]
VERSIONS = [f"{major}.{minor}" for major in (2, 3) for minor in range(13)]


@pytest.mark.parametrize("codes", [PADDED_CODES, VERSIONS, [f"{number:03}.9" for number in range(90, 120)]])
def test_codes_are_classes_as_written(codes, saved, caplog):
    rows = repeated(codes)
    assert read(saved(as_csv(rows, "topic"), "csv")) == read(rows) == rows
    assert "--task regression" in caplog.text
    assert labels(rows, task="regression") == [float(code) for _, code in rows]


@pytest.mark.parametrize("codes", [PADDED_CODES, CODES, [code[:-1] for code in CODES]])
def test_fasttext_labels_and_folders_name_classes(codes, saved, tmp_path):
    rows = repeated(codes)
    assert read(saved("".join(f"__label__{code} {text}\n" for text, code in rows), "txt")) == rows
    for code in codes:
        (tmp_path / "classes" / code).mkdir(parents=True)
        (tmp_path / "classes" / code / "0.txt").write_text("words")
    assert labels(tmp_path / "classes") == codes


def test_what_may_be_codes_or_numbers_needs_the_task(saved):
    path = saved(as_csv(rows := repeated(CODES)), "csv")
    with pytest.raises(InputError, match="may be codes or numbers; pass --task classification or --task regression"):
        read(path)
    assert read(path, task="classification") == rows


@pytest.mark.parametrize(
    ("column", "numbers", "times"),
    [
        ("price", CODES, 3),
        ("label", [f"{number**2 / 20:.2f}" for number in range(1, 40)], 1),
        ("label", [f"{number / 5:.3f}" for number in range(26)], 3),
        ("label", [*(f"{number / 7:.3f}" for number in range(26)), "3.8", "3.10", "5"], 1),
    ],
    ids=["a price list", "prices", "a scale", "mixed precision"],
)
def test_quantities_stay_numbers(column, numbers, times, saved):
    path = saved(as_csv(repeated(numbers, times), column), "csv")
    assert labels(path) == list(map(float, numbers)) * times


@pytest.mark.parametrize(
    ("suffix", "line"),
    [
        ("txt", "__label__{label}\t{text}"),
        ("txt", "{text}\t__label__{label}"),
        ("tsv", " __label__{label} \t{text}\t"),
        ("csv", "__label__{label},{text}"),
        ("csv", '__label__{label};"{text}"'),
    ],
)
def test_a_fasttext_label_in_a_cell_of_its_own_may_have_spaces(suffix, line, saved):
    rows = repeated(["card payments", "card reader", "bug"])
    found = read(saved("\n".join(line.format(text=text, label=label) for text, label in rows), suffix))
    assert [(text.strip(), label) for text, label in found] == rows


def test_a_tab_inside_a_text_is_no_end_of_its_label(saved, caplog):
    path = saved("".join(f"__label__{'ab'[row % 2]} title {row}\tbody\n" for row in range(8)), "txt")
    assert read(path)[:2] == [("title 0\tbody", "a"), ("title 1\tbody", "b")]
    assert "if it is 'a title 0', --format tsv" in caplog.text


def test_fasttexts_own_format_ends_a_label_at_a_space(saved, caplog):
    path = saved("__label__card reader\tbroken\n__label__bug\tcrash\n" * 3, "txt")
    assert labels(path, format="fasttext")[:2] == ["card", "bug"]
    assert "if it is 'card reader'" in caplog.text


@pytest.mark.parametrize(
    "line",
    ["__label__a b__label__c\tx", "__label__a b, __label__c\tx", "__label__a b\t__label__c\tx"],
)
def test_several_fasttext_labels_with_spaces(line, saved):
    assert read(saved(f"{line}\n" * 4, "txt")) == [("x", ("a b", "c"))] * 4


@pytest.mark.parametrize("joint", ["", "|"])
def test_fasttext_labels_without_a_space_between_them(joint, saved):
    assert labels(saved(f"__label__a{joint}__label__b x\n__label__b y\n", "txt")) == [("a", "b"), ("b",)]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["[a b, c]", "[c]", "[]"], {}, [("a b", "c"), ("c",), ()]),
        (['{"a, b",c}', "{c}", "{}"], {}, [("a, b", "c"), ("c",), ()]),
        (["[a]", "[b]", "[a]"], {"task": "multi-label"}, [("a",), ("b",), ("a",)]),
        (["[BUG]", "[DOC]", "[BUG]"], {}, ["[BUG]", "[DOC]", "[BUG]"]),
        (["""["it's" 'b']""", """["a' 'b", "c"]""", "['b']"], {}, [("it's", "b"), ("a' 'b", "c"), ("b",)]),
    ],
)
def test_lists_as_other_programs_write_them(cells, options, expected):
    assert labels({"text": WORDS[:3], "label": cells}, **options) == expected


@pytest.mark.parametrize(
    ("cells", "separator"), [(["a b", "a", "b"], " "), (["a/b", "a", "b"], "/"), (["a|b", "b|c", "a|c"], "|")]
)
def test_labels_that_are_not_cut_get_the_flag(cells, separator, caplog):
    assert labels({"text": WORDS[:3], "label": cells}) == cells
    assert f"--label-separator '{separator}'" in caplog.text


COMPOSED, DECOMPOSED = "caf\xe9", "cafe\u0301"


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([DECOMPOSED, COMPOSED, "tea"], {}),
        ([[DECOMPOSED, COMPOSED], [DECOMPOSED], ["tea"]], {}),
        ([f"{DECOMPOSED},tea", COMPOSED, "tea"], {"label_separator": ","}),
        ([{DECOMPOSED: 0.8, "tea": 0.2}, {COMPOSED: 0.9, "tea": 0.1}, {"tea": 1}], {}),
    ],
)
def test_composed_and_decomposed_accents_are_one_class(cells, options, caplog):
    data = TextDataModule(WORDS[:3], cells, **options)
    assert data.classes == [COMPOSED, "tea"]
    assert data.corpus.targets("whole").counts()[0] == 2
    assert "look alike" not in caplog.text


@pytest.mark.parametrize(("trained", "tested"), [(DECOMPOSED, COMPOSED), (COMPOSED, DECOMPOSED)])
def test_a_model_keeps_its_spelling_and_knows_the_other(trained, tested, command, saved, tmp_path):
    fitted(TextDataModule(["a", "b"], [trained, "tea"]), epochs=10).save_pretrained(model := tmp_path / "model")
    assert Predictor.from_pretrained(model).predict(["a"]) == [trained]
    path = saved([{"text": "a", "label": tested}, {"text": "b", "label": "tea"}])
    result = json.loads(command("evaluate", model, path, "--json", "--positive-label", tested).out)
    assert (result["accuracy"], result["f1"]) == (1, 1)


def test_a_label_that_is_cut_at_a_no_break_space_is_named(saved, caplog):
    read(saved("__label__card\xa0reader broken\n__label__bug crash\n", "txt"))
    assert "has its label 'card' cut at a no-break space" in caplog.text


def test_a_label_before_a_comma_in_a_text_file_is_named(saved, caplog):
    read(saved("__label__card reader,broken\n__label__card payments,late\n" * 3, "txt"))
    assert "if it is 'card reader', --format tsv or csv" in caplog.text
