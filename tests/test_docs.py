"""The docs' examples run and print what they show, their links work, and their measurements are the stored ones."""

import csv
import io
import json
import re
import shlex
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import lightning_swem
from benchmarks import page as generated
from benchmarks.experiments import EXPERIMENTS
from benchmarks.page.claims import ahead, verdict
from benchmarks.page.peers import command_headline, headline, spelling_headline
from benchmarks.page.scores import subjects_headline, tables_headline
from benchmarks.stored import RESULTS, load
from benchmarks.teaching import PARTS
from lightning_swem import Predictor
from lightning_swem.cli.main import main
from tests.helpers import REVIEWS, ROOT, run, snippets

PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PEERS = (
    "peers-rivals",
    "peers-ours",
    "peers-speed",
    "peers-scoring",
    "peers-spelling-rivals",
    "peers-spelling-ours",
    "peers-spelling-speed",
)
# A block of `text` that comes straight after an example is its output.
EXAMPLE = re.compile(r"^```(sh|python)\n((?:(?!```).*\n)*)```\n(?:\n```text\n((?:(?!```).*\n)*)```\n)?", re.MULTILINE)
OUR_COMMAND = re.compile(r"(?:(?P<feeder>.*?) \| )?lightning-swem (?P<arguments>.*?)(?: > (?P<file>\S+))?(?: +# .*)?")
NUMBER = re.compile(r"(\d+\.\d+%?)")
DRIFT = 0.03  # processors round differently, and training carries that into a model's scores


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def shell(line):
    """Return what a terminal would show. Our command runs in this process, which saves importing torch each time."""
    ours = OUR_COMMAND.fullmatch(line)
    if not ours:
        return run("sh", "-ec", line).stdout
    fed = run("sh", "-ec", ours["feeder"]).stdout if ours["feeder"] else ""
    shown = io.BytesIO()
    screen = io.TextIOWrapper(shown, encoding="utf-8", write_through=True)
    stdin = io.TextIOWrapper(io.BytesIO(fed.encode()))
    with redirect_stdout(screen), redirect_stderr(sys.stderr if ours["file"] else screen), patch("sys.stdin", stdin):
        main(shlex.split(ours["arguments"]))
    if ours["file"]:
        Path(ours["file"]).write_bytes(shown.getvalue())
        return ""
    return re.sub(r"(?m)^\r.*\n|\r$", "", shown.getvalue().decode())  # the Hub client's progress bars


def output_of(language, code, names):
    """Run an example, and return its output. For Python, that is only what the example itself prints."""
    if language == "sh":
        lines = (line for line in code.splitlines() if not line.startswith(("pip ", "make ")))
        return "".join(map(shell, lines))
    printed = []
    names["print"] = printed.append
    exec(code, names)
    return "".join(f"{value}\n" for value in printed)


def comparable(output):
    """Split an output into its words and its decimal numbers, without what depends on the machine."""
    output = re.sub(r"(?m)^It ran on .*$|(?<=^Pushed to )http://[^/]+|(?<=/commit/)\w+|(?<=kept epoch )\d+", "", output)
    parts = NUMBER.split(output)
    return parts[::2], parts[1::2]


def value_of(number):
    return float(number.rstrip("%")) / (100 if number.endswith("%") else 1)


def near(number):
    """Match a value within the drift, or within one in the last digit shown."""
    last_digit = value_of(re.sub(r"\d(?=%?$)", "1", re.sub(r"\d", "0", number)))
    return pytest.approx(value_of(number), rel=DRIFT, abs=max(DRIFT, 1.01 * last_digit))


def assert_shows(output, shown):
    if shown.startswith("...\n"):  # only its last lines are shown
        shown = shown.removeprefix("...\n")
        output = "".join(output.splitlines(keepends=True)[-shown.count("\n") :])
    elif shown.endswith("\n...\n"):  # only its first lines are
        shown = shown.removesuffix("...\n")
        output = "".join(output.splitlines(keepends=True)[: shown.count("\n")])
    words, numbers = comparable(re.sub(" +", " ", output))
    shown_words, shown_numbers = comparable(re.sub(" +", " ", shown))
    assert words == shown_words, output
    assert list(map(value_of, numbers)) == list(map(near, shown_numbers)), output


def without_numbers(output):
    return re.sub(r"\d[\d,.]*", "N", re.sub(" +", " ", output))


def follow(page, has_steady_figures=True):
    """Run a page's examples in order, as its reader would. Return what each printed."""
    torch.manual_seed(0)
    names = {"__name__": "example"}  # shared by the page's Python examples
    outputs = []
    checked = 0
    for language, code, shown in EXAMPLE.findall(text_of(page)):
        outputs.append(output_of(language, code, names))
        shown += "".join(re.findall(r"^print\(.*\)  # (.*\n)", code, re.MULTILINE))
        if shown or language == "python":
            if has_steady_figures:
                assert_shows(outputs[-1], shown)
            else:
                assert_shows(without_numbers(outputs[-1]), without_numbers(shown))
        checked += bool(shown)
    assert checked >= text_of(page).count("```text")
    assert outputs
    return outputs


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("node_modules"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readme(checkout, monkeypatch):
    """The example reviews stand in for Yelp, as the recipe's local copy."""
    shutil.copytree(ROOT / "recipes", checkout / "recipes")
    (checkout / "yelp_polarity").mkdir()
    shutil.copy(REVIEWS, checkout / "yelp_polarity" / "train.csv")
    monkeypatch.setenv("LIGHTNING_SWEM_DATA", str(checkout))
    follow("README.md")
    for folder in ("out", "yelp", "reviews"):
        assert Predictor.from_pretrained(folder).predict(["Great food, friendly staff."]) == ["positive"]


@pytest.mark.parametrize(
    "use", ["lightning run recipes/yelp.py", "from lightning_swem import SWEMModule", "AutoModel.from_pretrained"]
)
def test_the_readme_opens_with_an_example_of_each_main_use(use):
    opening = text_of("README.md").partition("\n## ")[0]
    assert any(use in code for _, code, _ in EXAMPLE.findall(opening))


@pytest.mark.parametrize("guide", ["tickets", "tags", "pairs", "duplicates", "lightning"])
def test_a_guide_prints_what_it_shows(guide, checkout):
    follow(f"docs/guides/{guide}.md")


@pytest.mark.slow
def test_the_tables_guide(checkout):
    compared = follow("docs/guides/tables.md")[1]
    assert "Rows against the baseline" in compared
    answers = {row["label"] for row in csv.DictReader((checkout / "routed.csv").read_text().splitlines())}
    assert {"", "returns", "delivery > missing"} <= answers


def test_publishing(checkout, hub):
    assert json.loads(follow("docs/guides/publishing.md")[-1].splitlines()[-1])["label"] == "positive"
    assert (hub.commits, hub.private) == (["me/reviews", "me/reviews@v2"], {"me/reviews"})


@pytest.mark.slow
@pytest.mark.parametrize("page", ["python", "hub", "plan"])
def test_a_reference_page_prints_what_it_shows(page, checkout, hub):
    follow(f"docs/reference/{page}.md")


@pytest.mark.slow
def test_the_tasks_page(checkout):
    follow("docs/reference/tasks.md")
    assert {"confusions.png", "labels.csv", "tickets.html"} < {path.name for path in checkout.iterdir()}
    assert "warm-started from" in (checkout / "out" / "README.md").read_text()


@pytest.mark.slow
def test_the_vlae_page(checkout):
    assert follow("docs/reference/vlae.md")[1].splitlines()[-1].startswith("15\t")


@pytest.mark.slow
def test_the_study_of_the_example_reviews(checkout):
    commands = "".join(snippets(text_of("docs/reference/experiments.md"), "sh"))
    (line,) = re.findall("^lightning-swem study .*examples/.*", commands, re.MULTILINE)
    assert "\n| lstm | " in shell(f"{line} --seeds 1 --epochs 2")
    assert sorted(path.suffix for path in (checkout / "study").iterdir()) == [".json", ".md", ".png"]


def test_a_shown_output_may_differ_only_in_its_last_digits_and_its_hardware():
    shown = "It ran on 1 CPU process of 2 threads.\nbilling 0.985513 on 20 rows\nyes (92.9%) park +4.35 0.7\n"
    assert_shows("It ran on 1 GPU.\nbilling 0.9849 on 20 rows\nyes (92.8%) park +4.38 0.8\n", shown)
    words = [("billing", "returns"), ("20", "21"), ("rows\n", "rows\nmore\n"), ("+", "-")]
    for old, new in [*words, ("0.985513", "0.94"), ("92.9", "88.9"), ("4.35", "4.6"), ("0.7", "0.9")]:
        with pytest.raises(AssertionError):
            assert_shows(shown.replace(old, new), shown)


def test_the_manual_names_every_public_name():
    named = set(re.findall(r"`(\w+)`", text_of("docs/reference/python.md").partition("\n## ")[0]))
    assert named >= set(lightning_swem.__all__)


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\]\((docs/[^)#]*\.md)", text_of("README.md"))) == {
        page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md")
    }


@pytest.mark.slow
def test_the_demo(checkout):
    rows = [line.split()[:4] for line in run("python", "examples/demo.py").stdout.splitlines()[-4:]]
    assert [row[0] for row in rows] == [row[2] for row in rows] == ["positive", "negative", "positive", "negative"]
    assert [path.name for path in checkout.iterdir()] == ["examples"]


@pytest.mark.parametrize("name", generated.PAGES)
def test_a_generated_page_is_written_from_the_stored_runs(name):
    assert text_of(f"docs/{name}") == generated.render(name), "run python -m benchmarks.page"


def test_the_stored_runs_are_those_of_todays_commands():
    stored = {path.stem: load(path.stem).get("command") for path in RESULTS.glob("*.json")}
    commands = {name: " ".join(experiment.command("english-300d.bin")) for name, experiment in EXPERIMENTS.items()}
    others = ("speed", "vlae-speed", "tasks", "scale", "refit", "labelling", "imported", "filtering", "serving")
    others += ("pairs", "command", "many-labels-subjects", "many-labels-synthetic", "cascade", "web")
    others += ("validation-inputs", "validation-rare_labels", "validation-draws", "tables-new_repositories")
    others += ("tables-github_issues", "tables-debian_packages", "tables-library_classes")
    assert stored == commands | dict.fromkeys((*others, *PEERS, *(f"teaching-{part}" for part in PARTS)))


@pytest.mark.parametrize("part", [headline, command_headline, spelling_headline, tables_headline, subjects_headline])
def test_the_readmes_measurements_are_the_stored_ones(part):
    assert part() in text_of("README.md")


def test_a_claim_is_judged_on_each_dataset():
    assert verdict({"a": ahead(1.2), "b": ahead(4)}) == "Held"
    mixed = {"a": ahead(-1.2), "b": ahead(0.9), "c": ahead(1.2), "d": ahead(-0.9)}
    assert verdict(mixed) == "Held on c; too close on b, d; did not hold on a"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
