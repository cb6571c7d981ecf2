"""What `predict`, `evaluate` and `explain` write."""

import csv
import gzip
import io
import json
import random
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas
import pytest
from sklearn.metrics import confusion_matrix, f1_score, precision_recall_fscore_support

from lightning_swem import TextDataModule
from lightning_swem.cli import evaluation_report
from tests.helpers import LABELS, REVIEWS, ROOT, TEXTS, fitted, read_json, records, write_jsonl

HOSTILE = ["=1+1", "@SUM(A1)", "<script>x</script>", "$\\frac$ \x1b[31m"]


@pytest.fixture(scope="module")
def hostile_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    fitted(TextDataModule(["one", "two", "three", "four"], HOSTILE), epochs=20).save_pretrained(folder)
    return folder


DIRTY = {
    "a.jsonl": (
        b'{"text": "great"}\n{"text": null}\n{broken\n{"text": "rude \\ud83d"}\n{"text": 5}\n{"text": "rude \xff"}\n{}',
        ["great", None, None, "rude \ufffd", "5", "rude ÿ", None],
    ),
    "a.csv": (
        b'id,text\n1,great\n2,\n3\n4,"rude\n5,a,b\n6,so\0 great\n',
        ["great", "", None, '"rude', "a", "so\0 great"],
    ),
    "one.csv": (b'text\ngreat, really\n""\nrude\n', ["great, really", "", "rude"]),
    "a.txt": (
        b"great, really\n\nso, rude\r\nbad\rthing, no\n\n",
        ["great, really", "", "so, rude", "bad thing, no", ""],
    ),
    "labels.txt": (b"__label__a great\n\n__label__b rude\n", ["great", "", "rude"]),
    "empty.jsonl": (b"", []),
    "export": (b"1\tgreat\n2\tso rude\n3\tfine food\n", ["great", "so rude", "fine food"]),
    "column": (b"Text\ngreat, really\n", ["great, really"]),
    "quote.txt": (b'{"a": 1} great\ntext\n', ['{"a": 1} great', "text"]),
    "a.parquet": (pandas.DataFrame({"text": ["great", None]}).to_parquet(), ["great", None]),
    "page.txt": (b"great\n" + b"<p>rude</p> " * 450_000 + b"\nfine", ["great", "<p>rude</p> " * 450_000, "fine"]),
}


@pytest.mark.parametrize("name", DIRTY)
def test_a_dirty_row_ends_no_job_and_moves_no_other(name, command, model_folder, predictor, tmp_path):
    content, texts = DIRTY[name]
    (tmp_path / name).write_bytes(content)
    printed = command("predict", model_folder, tmp_path / name)
    best = [(None, None) if text is None else predictor.top_k([text], 1)[0][0] for text in texts]
    assert records(printed) == [{"label": label, "score": pytest.approx(score, abs=1e-6)} for label, score in best]
    assert ("note: Line " in printed.err) == (name in ("a.jsonl", "a.csv", "export"))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("predict --top-k=1", '{"id": 7, "label": null, "score": null, "top": null}'),
        ("predict --top-k=1 --csv", '7,"","","",""'),
        ("embed", '{"id": 7, "embedding": null}'),
        ("explain --json", '{"id": 7, "label": null, "score": null, "words": null}'),
        ("explain", "7: (no text)"),
        ("explain --html", "<h4>7</h4><p>(no text)</p>"),
    ],
)
def test_a_row_without_a_text_gets_no_answer(line, expected, command, model_folder, stdin):
    stdin(b'{"id": 6, "text": "great"}\n{"id": 7}\n')
    name, *flags = line.split()
    printed = command(name, model_folder, "--format=jsonl", "--id=id", *flags)
    assert printed.out.splitlines()[-1] == expected
    assert printed.err == "note: Line 2 of standard input has no text in 'text', so it gets no answer.\n"


def test_nor_does_half_a_pair(command, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", {"text": ["tea", None, "tea"], "text_pair": ["tea", "tea", None]})
    printed = command("predict", ROOT / "tests" / "formats" / "v2" / "pair" / "model", path)
    assert [line["label"] is None for line in records(printed)] == [False, True, True]


def test_standard_input(command, model_folder, stdin):
    def labels(content, *flags):
        stdin(content)
        return [line["label"] for line in records(command("predict", model_folder, *flags))]

    expected = ["positive", "negative"]
    assert labels(b"great\nrude") == labels(gzip.compress("great\r\nrude\r\n".encode("utf-16"))) == expected
    assert labels(b"id;text\n1;great\n2;rude", "--format", "csv") == expected
    assert labels(b'{"body": "great"}\n{"body": "rude"}', "--text", "body") == expected


def test_labelled_rows_may_come_from_standard_input(command, model_folder, stdin):
    stdin(REVIEWS.read_bytes())
    assert command("evaluate", model_folder, "-").out == command("evaluate", model_folder, REVIEWS).out


def test_a_model_remembers_its_columns(command, tmp_path):
    columns = {"notes": [f"{text} {text} {text}" for text in TEXTS[::-1]], "said": TEXTS, "verdict": LABELS}
    path = write_jsonl(tmp_path / "a.jsonl", columns | {"label": ["x"] * 400})
    command("train", path, "--output", tmp_path / "model", "--text", "said", "--label", "verdict", "--epochs", 2)
    for source in (path, REVIEWS):
        printed = command("evaluate", tmp_path / "model", source, "--json")
        assert records(printed)[0]["accuracy"] > 0.9
        assert ["repeat a training row" in line for line in printed.err.splitlines()] == [True]


def test_ids_top_labels_and_abstention(command, model_folder, predictor, tmp_path):
    texts, ids = ["great food", "zzqx", "rude"], ["007", 8, None]
    path = write_jsonl(tmp_path / "a.jsonl", {"Ticket": ids, "text": texts})
    probabilities = predictor.predict_proba(texts)
    threshold = float(probabilities[1].max()) + 1e-3
    lines = records(command("predict", model_folder, path, "--id", "ticket", "--top-k", 5, "--threshold", threshold))
    assert [line["id"] for line in lines] == ids
    assert (
        [line["label"] for line in lines]
        == predictor.predict(texts, threshold=threshold)
        == ["positive", None, "negative"]
    )
    for line, top, row in zip(lines, predictor.top_k(texts, 5), probabilities, strict=True):
        assert top == sorted(zip(predictor.labels, row.tolist(), strict=True), key=lambda item: -item[1])
        assert line["top"] == [{"label": label, "score": pytest.approx(score, abs=1e-6)} for label, score in top]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_no_text_becomes_a_formula(name, command, hostile_model, tmp_path):
    ids = ["=HYPERLINK(1)", " +1+1", "-5", 'a;=b,"\n=c']
    path = write_jsonl(tmp_path / "a.jsonl", {"id": ids, "text": ["one", "two", "three", "four"]})
    assert not command("predict", hostile_model, path, "--id", "id", "--top-k", 1, "--output", tmp_path / name).out
    with (tmp_path / name).open(newline="") as file:
        header, *rows = csv.reader(file, delimiter="," if name == "out.csv" else "\t")
    assert header == ["id", "label", "score", "label_1", "score_1"]
    assert [row[0] for row in rows] == ["'=HYPERLINK(1)", "' +1+1", "-5", ids[3]]
    assert [row[1] for row in rows] == [row[3] for row in rows] == ["'=1+1", "'@SUM(A1)", *HOSTILE[2:]]


def test_results_replace_neither_the_input_nor_a_file_when_the_job_fails(refusal, model_folder, tmp_path):
    (source := tmp_path / "a.csv").write_text("text\ngreat\n")
    assert "would overwrite" in refusal("predict", model_folder, source, "--output", source)
    (tmp_path / "cut.txt.gz").write_bytes(gzip.compress("\n".join(TEXTS * 50).encode())[:-500])
    assert "cannot be decompressed" in refusal("predict", model_folder, tmp_path / "cut.txt.gz", "--output", source)
    assert source.read_text() == "text\ngreat\n"
    assert len(list(tmp_path.iterdir())) == 2


def test_evaluate_is_scikit_learns_and_an_unseen_label_is_wrong(command, model_folder, predictor, tmp_path):
    generator = random.Random(0)
    truths = [generator.choice([label, label, "positive", "meh"]) for label in LABELS]
    path = write_jsonl(tmp_path / "a.jsonl", {"text": [f"{text} zzqx" for text in TEXTS], "label": truths})
    printed = command("evaluate", model_folder, path, "--json", "--threshold", 0.9)
    (result,), names = records(printed), ["negative", "positive", "meh"]
    assert "never saw the labels 'meh'" in printed.err

    probabilities = predictor.predict_proba([f"{text} zzqx" for text in TEXTS])
    guesses, confidence = np.array(names)[probabilities.argmax(1)], probabilities.max(1)
    right, answered = guesses == truths, confidence >= 0.9
    assert (result["accuracy"], result["macro_f1"]) == pytest.approx(
        (right.mean(), f1_score(truths, guesses, average="macro"))
    )
    table = [[item[name] or 0 for item in result["classes"]] for name in ("precision", "recall", "f1", "rows")]
    np.testing.assert_allclose(table, precision_recall_fscore_support(truths, guesses, labels=names, zero_division=0))
    assert evaluation_report.confusion_matrix(result)[1] == confusion_matrix(truths, guesses, labels=names).tolist()
    bins = pandas.DataFrame({"gap": confidence - right}).groupby(np.minimum(confidence * 15 // 1, 14))
    assert result["calibration_error"] == pytest.approx(bins.sum().abs().gap.sum() / 400, abs=1e-6)
    assert result["at_threshold"] == pytest.approx(
        {
            "threshold": 0.9,
            "coverage": answered.mean(),
            "precision": right[answered].mean(),
            "recall": (right & answered).mean(),
            "unseen_abstained": 1 - answered[np.array(truths) == "meh"].mean(),
        }
    )
    tokens = re.findall(r"\w+|\S", " ".join(f"{text.lower()} zzqx" for text in TEXTS))
    known = read_json(model_folder / "tokenizer.json")["model"]["vocab"]
    assert result["unknown_rate"] == pytest.approx(np.mean([token not in known for token in tokens]))

    lines = [line.split() for line in command("evaluate", model_folder, path).out.splitlines()]
    assert ["meh", str(truths.count("meh")), "-", "0.0%", "0.0%"] in lines
    worst = result["confusions"][0]
    assert lines[lines.index(["Class", "Taken", "for", "Rows"]) + 1] == [str(value) for value in worst.values()]
    assert worst["rows"] == max(item["rows"] for item in result["confusions"])


def test_training_counts_an_unseen_test_label_as_evaluate_does(command, tmp_path):
    write_jsonl(tmp_path / "train.jsonl", {"text": TEXTS[:200], "label": LABELS[:200]})
    for name in ("validation", "test"):
        write_jsonl(tmp_path / f"{name}.jsonl", {"text": TEXTS[200:], "label": ["meh", "odd", "meh", *LABELS[203:]]})
    assert "'meh', 'odd'" in command("train", tmp_path, "--output", tmp_path / "model", "--epochs", 2).err
    (result,) = records(command("evaluate", tmp_path / "model", tmp_path, "--json"))
    reported = json.loads((tmp_path / "model" / "metrics.json").read_text())["test"]
    assert reported == pytest.approx({name: result[name] for name in reported})
    assert result["macro_f1"] < 0.5


def test_labels_stay_text_in_the_table_and_the_plot(command, hostile_model, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", {"text": ["one", "two", "three", "one"], "label": HOSTILE})
    printed = command("evaluate", hostile_model, path, "--plot", tmp_path / "a.svg").out
    assert "\x1b" not in printed
    assert {*HOSTILE[:3], "$\\frac$ \\x1b[31m"} <= set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    command("evaluate", hostile_model, path, "--plot", tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_page_holds_users_text_as_text(command, hostile_model, tmp_path):
    text = 'three <img src=x onerror="a"> & </p>'
    path = write_jsonl(tmp_path / "a.jsonl", {"id": ["<i>"], "text": [text]})
    tags, shown = [], io.StringIO()
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append(tag), shown.write
    parser.feed(command("explain", hostile_model, path, "--html", "--id", "id", "--for-label", HOSTILE[2]).out)
    assert set(tags) == {"meta", "title", "body", "p", "h4", "b", "br", "span"}
    assert all(part in shown.getvalue() for part in (text, "<i>", HOSTILE[2]))


def test_colour_is_for_a_terminal_which_obeys_only_ours(command, model_folder, predictor, monkeypatch):
    text = "so rude \x1b]0;title\x07"
    piped = command("explain", model_folder, text).out
    assert piped.startswith("negative (")
    assert "for: rude +" in piped
    assert "\x1b" not in piped
    (line,) = records(command("explain", model_folder, text, "--json"))
    assert [item["word"] for item in line["words"]] == [word for word, _ in predictor.explain(text).words]

    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    coloured = command("explain", model_folder, text).out
    assert re.search(r"\x1b\[[\d;]+mrude\x1b\[0m", coloured)
    assert not re.search(r"\x07|\x1b(?!\[[\d;]+m)", coloured)


COMMANDS_TO_A_TERMINAL = "\x1b]0;title\x07 \x9b2J \x7f \x08 \r \u202e"


@pytest.mark.parametrize(
    "line",
    ["predict --csv --top-k=4", "predict --top-k=4", "embed", "explain", "explain --html", "explain --json"],
)
def test_no_output_commands_a_terminal(line, command, hostile_model, tmp_path):
    odd = COMMANDS_TO_A_TERMINAL
    path = write_jsonl(tmp_path / "a.jsonl", {"id": [odd, "\x7f"], "text": [f"four {odd}", "four"]})
    name, *flags = line.split()
    printed = command(name, hostile_model, path, "--id=id", *flags)
    assert "]0;title" in printed.out
    assert all(map(str.isprintable, re.split("\r?\n", printed.out)))
    assert not printed.out.startswith("{") or [item["id"] for item in records(printed)] == [odd, "\x7f"]


def test_nor_does_a_note_or_an_error(command, refusal, model_folder, tmp_path):
    (path := tmp_path / "\x1b[2J.jsonl").write_text('{"text": "great"}\n{broken\n')
    assert "\\x1b[2J.jsonl" in command("predict", model_folder, path).err
    assert "\\x1b[2J.jsonl" in refusal("predict", model_folder, path, "--text=body")


@pytest.mark.parametrize("tags", [["bug", "praise"], ["bug, crash", 'it\'s "é"\\']], ids=["plain", "commas"])
def test_several_labels_can_be_read_back(tags, command, tmp_path):
    texts, sets = ["one", "two", "one two", "other"], [tags[:1], tags[1:], tags, []]
    fitted(TextDataModule(texts, sets), epochs=30).save_pretrained(tmp_path / "model")
    path = write_jsonl(tmp_path / "a.jsonl", {"key": texts, "text": texts})
    command("predict", tmp_path / "model", path, "--id=key", "--output", tmp_path / "out.csv")
    cell = pandas.read_csv(tmp_path / "out.csv")["label"][2]
    assert sorted(json.loads(cell) if "," in tags[0] else cell.split(",")) == tags
    (result,) = records(command("evaluate", tmp_path / "model", tmp_path / "out.csv", "--text=id", "--json"))
    assert (result["rows"], result["accuracy"]) == (4, 1)
