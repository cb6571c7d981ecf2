"""The docs' examples run, and their figures are the stored ones."""

import json
import re
import shutil

import pytest
import torch

from lightning_swem import Predictor
from tests.helpers import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_print_what_they_say(page, checkout):
    code, printed = "\n".join(blocks(page, "python")), []
    torch.manual_seed(0)
    exec(code, {"print": lambda value: printed.append(str(value))})
    assert printed == re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE) != []


def test_the_readmes_commands(checkout):
    (script,) = [block for block in blocks("README.md", "sh") if block.startswith("lightning-swem")]
    assert json.loads(run("sh", "-ec", script).stdout.splitlines()[-1])["label"] == "positive"
    vectors = [json.loads(line)["embedding"] for line in (checkout / "vectors.jsonl").read_text().splitlines()]
    assert (len(vectors), len(vectors[0])) == (400, Predictor.from_pretrained("out").encode([""]).shape[1])


@pytest.mark.slow
def test_the_demo(checkout):
    rows = [line.split()[:4] for line in run("python", "examples/demo.py").stdout.splitlines()[-4:]]
    assert [row[0] for row in rows] == [row[2] for row in rows] == ["positive", "negative", "positive", "negative"]
    assert [path.name for path in checkout.iterdir()] == ["examples"]


def test_speed_figures_are_those_of_the_stored_run():
    stored = json.loads((ROOT / "benchmarks" / "speed.json").read_text())
    readme, results = ((ROOT / page).read_text(encoding="utf-8") for page in ("README.md", "docs/results.md"))
    for row in (*stored["tokenizing"].values(), *stored["training"].values()):
        speeds = f"{row['tokens_per_second'] / 1e6:.2f} | {row['baseline_tokens_per_second'] / 1e6:.2f}"
        assert (
            f"| {speeds} | {row['ratio']:.1f} ({row['ratio_range'][0]:.1f} to {row['ratio_range'][1]:.1f}) |" in results
        )
    assert f"| {stored['tokenizing']['same_rules']['ratio']:.0f} times" in readme
    assert f"| {stored['training']['default_model']['ratio']:.1f} times" in readme


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (path or page.name)).read_text(encoding="utf-8"), re.MULTILINE
        )
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
