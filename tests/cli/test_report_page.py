"""The page of `evaluate --report`."""

import base64
import hashlib
import re

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from lightning_swem import Predictor
from tests.browser import chromium, visit  # noqa: F401
from tests.cli.toys import HOSTILE, toy_model, toy_rows
from tests.helpers import python, records, toy_pairs, write_jsonl
from tests.test_docs import checkout, follow  # noqa: F401

ROWS = toy_rows(300, seed=1)
BACKGROUND = "getComputedStyle(document.body).backgroundColor"
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"


@pytest.fixture
def report(command, tmp_path):
    """Writes the page for these columns, and gives its path with the result of `--json`."""

    def report(model, columns, *flags):
        data = write_jsonl(tmp_path / "rows.jsonl", columns)
        (result,) = records(command("evaluate", model, data, *flags, "--report", tmp_path / "a.html", "--json"))
        return tmp_path / "a.html", result

    return report


def test_the_policy_allows_only_the_style_sheet(report):
    page = report(toy_model(), ROWS)[0].read_text(encoding="utf-8")
    sheet = re.search("<style>(.*)</style>", page, re.DOTALL)[1]
    digest = base64.b64encode(hashlib.sha256(sheet.encode()).digest()).decode()
    assert re.search("default-src 'none'; style-src '(.*?)';", page)[1] == f"sha256-{digest}"
    assert page.startswith("<!doctype html>")


def test_it_keeps_the_caveats_and_names_no_folder(report, tmp_path):
    path, _ = report(toy_model(), toy_rows(600, seed=0), "--baseline", toy_model("softmax"))
    page = path.read_text(encoding="utf-8")
    assert "rows of rows.jsonl repeat a training row" in page
    assert "The baseline never saw" in page
    for folder in (tmp_path, toy_model().parent, toy_model("softmax").parent):
        assert folder.name not in page


@pytest.mark.parametrize("label", ["label", "tags", "amount", "softmax", "ova"])
def test_a_file_of_one_row(label, report):
    columns = {name: cells[:1] for name, cells in ROWS.items()}
    path, _ = report(toy_model(label), columns, "--text", "title", "--by", "shop", "--baseline", toy_model(label))
    assert "On 1 row of" in path.read_text(encoding="utf-8")


def test_the_calibration_bins_add_up_to_the_scores(report):
    _, result = report(toy_model(), ROWS)
    counts, scores, correct = np.array([list(entry.values()) for entry in result["calibration_bins"]]).T
    top = Predictor.from_pretrained(toy_model()).predict_proba(ROWS["title"]).max(1)
    assert counts.tolist() == [count for count in np.histogram(top, 15, (0, 1))[0] if count]
    assert (counts @ scores, counts @ correct) == pytest.approx((top.sum(), 300 * result["accuracy"]))


@pytest.mark.slow
def test_it_needs_only_the_small_install(tmp_path):
    lacking = ["torch", "scipy", "sklearn", "matplotlib", "pandas", "pyarrow", "transformers", "datasets"]
    code = f"import sys; sys.modules |= dict.fromkeys({lacking}); from lightning_swem.cli.main import main; main()"
    flags = "--baseline", toy_model(text="body"), "--by", "shop", "--report", tmp_path / "a.html"
    python(code, "evaluate", toy_model(), write_jsonl(tmp_path / "a.jsonl", ROWS), *flags)
    assert "<mark" in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_it_shows_the_scores_the_matrix_and_the_surest_mistake(report, visit):  # noqa: F811
    path, result = report(toy_model(), ROWS, "--baseline", toy_model(text="body"), "--by", "shop")
    page = visit(path).page
    interval = "{:.2%} to {:.2%}".format(*result["intervals"]["accuracy"])
    assert page.locator(".tile").first.inner_text().splitlines() == ["Accuracy", f"{result['accuracy']:.2%}", interval]
    assert "accuracy is better" in page.inner_text("#comparison")
    assert sorted(page.locator("#slices td.name").all_inner_texts()) == ["(blank)", "north", "south"]

    predictor = Predictor.from_pretrained(toy_model())
    guesses = predictor.predict(ROWS["title"])
    cells = [int(text or 0) for text in page.locator(".matrix td").all_inner_texts()]
    assert cells == confusion_matrix(ROWS["label"], guesses, labels=predictor.labels).ravel().tolist()
    surest = (predictor.predict_proba(ROWS["title"]).max(1) * np.not_equal(guesses, ROWS["label"])).argmax()
    text = page.locator(".text").first
    assert text.inner_text() == ROWS["title"][surest]
    assert text.locator(".for.s5").inner_text() == ROWS["title"][surest].split()[0]

    light = page.evaluate(BACKGROUND)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(BACKGROUND) != light


@pytest.mark.slow
@pytest.mark.parametrize("label", ["hostile", "tags", "amount", "pairs"])
def test_users_text_stays_text_and_fits_a_phone(label, report, visit):  # noqa: F811
    columns = toy_pairs(300, seed=1) if label == "pairs" else dict(ROWS)
    text = "text" if label == "pairs" else "title"
    columns[text] = [f"{start} {' '.join(HOSTILE)}\ud83d {'so ' * 500}" for start in columns[text]]
    columns[HOSTILE[1]] = HOSTILE * 100
    if label == "pairs":
        columns["label"] = columns["label"][::-1]  # so that there are mistakes
    path, _ = report(toy_model(label), columns, "--by", HOSTILE[1], "--baseline", toy_model(label))
    seen = visit(path, width=360)
    assert seen.problems == []
    assert seen.requests in ([], [path.as_uri()])
    assert seen.page.evaluate(OVERFLOW) <= 0
    assert seen.page.locator("script, img, a, [onerror]").count() == 0
    shown = seen.page.locator(".text").first.inner_text()
    assert f"{HOSTILE[0]} {HOSTILE[1]} {{{{ 7 * 7 }}}}\\x1b[31m\\u202e" in shown
    assert len(shown) < 1400
    assert HOSTILE[0] in seen.page.inner_text("#slices")


@pytest.mark.slow
def test_700_classes_stay_readable(report, visit):  # noqa: F811
    columns = toy_rows(1400, seed=2) | {"label": [f"topic {row % 700}" for row in range(1400)]}
    seen = visit(report(toy_model("softmax"), columns, "--text", "title", "--by", "label")[0], width=360)
    page = seen.page
    assert page.locator(".matrix td").count() == 20 * 20
    assert page.evaluate(OVERFLOW) <= 0
    assert page.locator("#classes td.name:visible").count() == 10
    page.click("#classes summary")
    assert page.locator("#classes td.name:visible").count() == 702


@pytest.mark.slow
def test_the_guide(checkout):  # noqa: F811
    assert "Rows against the baseline" in follow("docs/guides/comparing.md")[-1]
    assert "Against the baseline" in (checkout / "report.html").read_text(encoding="utf-8")
