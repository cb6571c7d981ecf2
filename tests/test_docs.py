"""The docs' examples run, and their figures are the stored ones."""

import json
import re
import shlex
import shutil

import pytest
import torch
from sklearn.metrics import accuracy_score

from benchmarks.claims import ahead, verdict
from benchmarks.experiments import EXPERIMENTS
from benchmarks.page import PAGE, render
from benchmarks.peers_page import headline
from benchmarks.stored import RESULTS, load
from lightning_swem import Predictor
from tests.helpers import LABELS, ROOT, TEXTS, printed_by, run, snippets

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PEERS = ("peers-rivals", "peers-ours", "peers-speed")


def blocks(page, language):
    return snippets((ROOT / page).read_text(encoding="utf-8"), language)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/vlae.md", "docs/hub.md"])
def test_python_examples_print_what_they_say(page, checkout, hub):
    code = "\n".join(blocks(page, "python"))
    torch.manual_seed(0)
    printed = list(map(str, printed_by(code)))
    assert printed == re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE) != []


def test_the_readmes_commands(checkout):
    (script,) = [block for block in blocks("README.md", "sh") if block.startswith("lightning-swem")]
    assert json.loads(run("sh", "-ec", script).stdout.splitlines()[-1])["label"] == "positive"
    vectors = [json.loads(line)["embedding"] for line in (checkout / "vectors.jsonl").read_text().splitlines()]
    assert (len(vectors), len(vectors[0])) == (400, Predictor.from_pretrained("out").encode([""]).shape[1])


def test_the_commands_of_the_tasks_page(checkout, command):
    command("train", "examples/reviews.csv", "--output", "out")
    for line in "".join(blocks("docs/tasks.md", "sh")).splitlines():
        command(*shlex.split(line)[1:])
    assert {"confusions.png", "labels.csv", "reviews.html"} < {path.name for path in checkout.iterdir()}
    assert "went on from" in (checkout / "out" / "README.md").read_text()


def test_moving_from_fasttext(checkout, command):
    lines = [f"__label__{label} {text}\n" for label, text in zip(LABELS, TEXTS, strict=True)]
    (checkout / "train.txt").write_text("".join(lines[:360]))
    (checkout / "test.txt").write_text("".join(lines[360:]))
    printed = [command(*line.split()[1:]).out for line in "".join(blocks("docs/fasttext.md", "sh")).splitlines()]
    labels = [json.loads(line)["label"] for line in printed[2].splitlines()]
    assert accuracy_score(LABELS[360:], labels) > 0.75
    assert Predictor.from_pretrained("model-compressed").predict(TEXTS[360:]) == labels
    assert printed_by("".join(blocks("docs/fasttext.md", "python"))) == [["positive"]]


@pytest.mark.slow
def test_the_readmes_study(checkout):
    (line,) = re.findall("^lightning-swem study .*", "".join(blocks("README.md", "sh")), re.MULTILINE)
    assert "\n| lstm | " in run(*line.split()).stdout
    assert sorted(path.suffix for path in (checkout / "study").iterdir()) == [".json", ".md", ".png"]


@pytest.mark.slow
def test_vlaes_commands(checkout):
    (script,) = blocks("docs/vlae.md", "sh")
    assert run("sh", "-ec", script).stdout.splitlines()[-1].startswith("15\t")


@pytest.mark.slow
def test_the_hubs_commands(checkout, hub):
    (script,) = blocks("docs/hub.md", "sh")
    assert json.loads(run("sh", "-ec", script).stdout.splitlines()[-1])["label"] == "positive"
    assert hub.commits == ["me/reviews", "me/reviews@v2"]


@pytest.mark.slow
def test_the_demo(checkout):
    rows = [line.split()[:4] for line in run("python", "examples/demo.py").stdout.splitlines()[-4:]]
    assert [row[0] for row in rows] == [row[2] for row in rows] == ["positive", "negative", "positive", "negative"]
    assert [path.name for path in checkout.iterdir()] == ["examples"]


def test_the_results_page_is_written_from_the_stored_runs():
    assert PAGE.read_text(encoding="utf-8") == render(), "run python -m benchmarks.page"


def test_the_stored_runs_are_those_of_todays_commands():
    stored = {path.stem: load(path.stem).get("command") for path in RESULTS.glob("*.json")}
    commands = {name: " ".join(experiment.command("english-300d.bin")) for name, experiment in EXPERIMENTS.items()}
    assert stored == commands | dict.fromkeys(("speed", "vlae-speed", "tasks", "scale", *PEERS))


def test_the_readmes_figures_are_the_stored_ones():
    assert headline() in (ROOT / "README.md").read_text(encoding="utf-8")


def test_a_claim_is_judged_on_each_dataset():
    assert verdict({"a": ahead(1.2), "b": ahead(4)}) == "Held"
    mixed = {"a": ahead(-1.2), "b": ahead(0.9), "c": ahead(1.2), "d": ahead(-0.9)}
    assert verdict(mixed) == "Held on c; too close on b, d; did not hold on a"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
