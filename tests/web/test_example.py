"""examples/web and its guide, as their reader uses them."""

import json
import re
import shutil
import subprocess
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from lightning_swem import Predictor
from tests.browser import chromium, visit  # noqa: F401
from tests.formats.keep import HERE
from tests.helpers import ROOT, read_json, run, snippets
from tests.test_docs import EXAMPLE, assert_shows, shell
from tests.web.node import export, served

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
ROWS = {
    "one label": [{"message": "I was charged twice"}, {"message": "wo ist\u2028mein Paket? 😀"}],
    "several labels": [{"comment": "It crashes, and sync costs too much"}, {"comment": "zzqx"}],
    "a number": [{"message": "Please hurry"}],
    "pairs": [{"question": "When is breakfast?", "answer": "Breakfast is from seven."}],
    "records": [{"message": "Where is it?", "days_waiting": "12"}, {"message": "Where is it?", "days_waiting": None}],
}


def classify(example, folder, lines):
    return run("node", "classify.mjs", folder, input=lines, cwd=example, check=False)


def jsonl(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.mark.parametrize("kind", ROWS)
def test_classify_writes_what_predict_does(kind, example, trained, command, tmp_path):
    (tmp_path / "rows.jsonl").write_text(jsonl(ROWS[kind]), encoding="utf-8")
    command("predict", trained(kind), tmp_path / "rows.jsonl", "--output", tmp_path / "labels.jsonl")
    expected = list(map(json.loads, (tmp_path / "labels.jsonl").read_bytes().splitlines()))
    values = [list(row.values()) for row in ROWS[kind]]
    plain = {"pairs": values, "records": []}.get(kind, [row[0] for row in values])
    result = classify(example, trained(kind), jsonl(ROWS[kind] + plain))
    assert (result.returncode, result.stderr) == (0, "")
    expected += expected[: len(plain)]
    for line, record in zip(result.stdout.splitlines(), expected, strict=True):
        assert json.loads(line) == {name: pytest.approx(value, abs=1e-4) for name, value in record.items()}


def test_a_bad_line_gets_nulls_and_the_others_their_labels(example, trained):
    lines = '\ufeff"my parcel"\r\nno quotes\n\n7\n{"subject": "a"}\n["a", "b"]\n"my parcel"'
    result = classify(example, trained("one label"), lines)
    labels = [json.loads(line)["label"] for line in result.stdout.splitlines()]
    (label,) = Predictor.from_pretrained(trained("one label")).predict(["my parcel"])
    assert (result.returncode, labels) == (1, [label, None, None, None, None, label])
    assert re.findall(r"Line (\d)", result.stderr) == ["2", "4", "5", "6"]
    assert "not JSON" in result.stderr
    assert 'has no "message"' in result.stderr


def test_classify_answers_a_line_before_the_next_comes(example, trained):
    command = ["node", "classify.mjs", trained("one label")]
    with subprocess.Popen(command, cwd=example, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(b'"my parcel"\n')
        assert json.loads(process.stdout.readline()).keys() == {"label", "score"}


def test_what_is_no_export_of_a_classifier_is_explained(example, trained, tmp_path):
    damaged = shutil.copytree(trained("one label"), tmp_path / "damaged")
    (damaged / "tokenizer.json").write_text("{")
    causes = {
        HERE / "v3" / "swem" / "model": "lightning-swem export",
        export(HERE / "v3" / "vlae-embedder" / "model", tmp_path / "embedder"): "embedder",
        damaged: "tokenizer.json cannot be read",
    }
    for folder, cause in causes.items():
        result = classify(example, folder, '"a"\n')
        assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
        assert cause in result.stderr


def test_the_server_gives_the_export_alone_and_under_its_own_name(example, trained):
    with served(example, trained("one label")) as address:
        assert json.load(urlopen(f"{address}model/onnx_config.json"))["task"] == "classification"
        for path in ("model/metrics.json", "model/", "package.json"):
            with pytest.raises(HTTPError, match="404"):
                urlopen(address + path)
        with pytest.raises(HTTPError, match="403"):
            urlopen(Request(address, headers={"Host": "example.invalid"}))


def shown(page):
    return dict(zip(*(page.locator(f"li {tag}").all_text_contents() for tag in ("bdi", "span")), strict=True))


@pytest.mark.parametrize("kind", ["several labels", "a number", "pairs", "records"])
def test_the_page_shows_pythons_answer_and_sends_nothing(kind, example, trained, visit):  # noqa: F811
    row = ROWS[kind][0]
    predictor = Predictor.from_pretrained(trained(kind))
    sides = [[text] for text in row.values()] if predictor.takes_pairs else [[row]]
    with served(example, trained(kind)) as address:
        seen = visit(address, width=320)
        page = seen.page
        page.wait_for_selector("#status[data-state=ready]")
        requests = list(seen.requests)
        for name, value in row.items():
            page.get_by_label(name).fill(value[:-1])
            page.get_by_label(name).press_sequentially(value[-1])
        figures = shown(page)
    (answer,) = predictor.predict(*sides)
    if predictor.task == "regression":
        assert float(figures["days_waiting"]) == pytest.approx(answer, rel=1e-3)
    else:
        expected = {str(label): 100 * score for label, score in predictor.top_k(sides[0], 5, *sides[1:])[0]}
        assert list(figures) == list(expected)
        assert {label: float(text[:-1]) for label, text in figures.items()} == pytest.approx(expected, abs=0.06)
        given = answer if isinstance(answer, list) else [answer]
        assert page.locator(".predicted bdi").all_text_contents() == list(map(str, given))
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert (seen.requests, seen.problems) == (requests, [])
    assert all(request.startswith(address) for request in requests)


def test_markup_stays_text(example, trained, visit, tmp_path):  # noqa: F811
    folder = shutil.copytree(trained("one label"), tmp_path / "model")
    config = read_json(folder / "onnx_config.json")
    config |= {"labels": [MARKUP + "x" * 200 + label for label in config["labels"]], "columns": {"text": [MARKUP]}}
    (folder / "onnx_config.json").write_text(json.dumps(config))
    with served(example, folder) as address:
        seen = visit(address, width=320)
        seen.page.get_by_label(MARKUP).fill(MARKUP)
        seen.page.wait_for_selector("li")
    assert sorted(shown(seen.page)) == sorted(config["labels"])
    assert (seen.page.locator("img, b").count(), seen.problems) == (0, [])
    assert seen.page.evaluate("document.documentElement.scrollWidth") <= 320
    seen.page.get_by_label(MARKUP).fill("")
    assert shown(seen.page) == {}


def test_the_page_says_that_it_is_loading_or_has_failed(example, trained, visit):  # noqa: F811
    page = visit(example / "index.html").page
    assert "needs a server" in page.text_content("#status[data-state=failed]")
    with served(example, trained("one label")) as address:
        held = []
        page.route("**/model.onnx", lambda route: held.append(route))
        with page.expect_request("**/model.onnx"):
            page.goto(address)
        assert page.text_content("#status") == "Loading the model…"
        held[0].fulfill(status=404)
        assert "model.onnx cannot be read: HTTP 404" in page.text_content("#status[data-state=failed]")


def test_the_guide(example, tmp_path, monkeypatch):
    """The commands that install and start are those of `example` and `served`."""
    guide = (ROOT / "docs" / "guides" / "web.md").read_text(encoding="utf-8")
    web = tmp_path / "examples" / "web"
    shutil.copytree(ROOT / "examples", web.parent, ignore=shutil.ignore_patterns("node_modules", "model"))
    (web / "node_modules").symlink_to(example / "node_modules")
    monkeypatch.chdir(tmp_path)
    assert read_json(web / "package.json")["scripts"]["start"] == "node serve.mjs"
    for _, code, output in EXAMPLE.findall(guide):
        if code.startswith("cd examples/web && npm install && npm start"):
            monkeypatch.chdir(web)
            continue
        printed = "".join(map(shell, code.splitlines()))
        if output:
            assert_shows(printed, output)
    (program,) = snippets(guide, "js")
    assert "billing" in run("node", "--liftoff-only", "--input-type=module", "--eval", program).stdout
