import re
import shlex
import shutil
import zipfile

import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from sklearn.metrics import precision_recall_fscore_support

from lightning_swem import Predictor, SWEMModule, TextDataModule
from lightning_swem.artifact.card import with_report
from lightning_swem.artifact.hub import source_name
from lightning_swem.artifact.report import Evaluation, RunReport, Speed, TeacherReport, Training
from lightning_swem.artifact.saving import write_model
from tests.helpers import (
    BRIEFLY,
    LABELS,
    REVIEWS,
    ROOT,
    TEXTS,
    contents,
    fitted,
    printed_by,
    quiet_trainer,
    read_json,
    snippets,
    toy_vectors,
    write_jsonl,
    write_vectors,
)
from tests.kinds import data, make

MARKDOWN = MarkdownIt("commonmark").enable("table")
HOSTILE = [
    "<script>x</script>",
    "a`b\n# [c](d)",
    "x | y \\| z",
    "{{ 7*7 }}",
    "\n---\nlicense: mit\n---\n",
    "cut \ud83d",
]


def card_of(folder):
    return ModelCard.load(folder / "README.md")


def tables(text):
    """As a Markdown renderer reads them."""
    rendered = re.findall("<table>.*?</table>", MARKDOWN.render(text), re.DOTALL)
    return [[re.findall("<td>(.*?)</td>", row) for row in table.split("<tr>")[2:]] for table in rendered]


def test_a_commands_card_has_the_runs_figures_and_its_command_gives_the_same_model(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = [label if row % 5 else "mixed" for row, label in enumerate(LABELS)]
    write_jsonl(tmp_path / "my data" / "train.jsonl", {"text": TEXTS[:300], "label": labels[:300]})
    write_jsonl(tmp_path / "my data" / "test.jsonl", {"text": TEXTS[300:], "label": labels[300:]})
    vectors = write_vectors(tmp_path / "vectors.txt", toy_vectors())
    flags = ["--epochs=2", "--seed=3", "--keep-case", "--trainer.gradient_clip_val=0.5", f"--vectors={vectors}"]
    command("train", "my data", "--output=first", f"--trainer.default_root_dir={tmp_path}", *flags)
    card, metrics = card_of(tmp_path / "first"), read_json(tmp_path / "first" / "metrics.json")

    assert str(tmp_path) not in card.content
    results = {result.metric_type: result.metric_value for result in card.data.eval_results}
    assert results == pytest.approx(metrics["test"], abs=1e-4)
    assert {(result.dataset_type, result.dataset_split) for result in card.data.eval_results} == {("my-data", "test")}
    guesses = Predictor.from_pretrained("first").predict(TEXTS[300:])
    expected = zip(*precision_recall_fscore_support(labels[300:], guesses, zero_division=0), strict=True)
    for (_, rows, *shares), (*figures, support) in zip(tables(card.text)[1], expected, strict=True):
        assert [int(rows), *(share.replace("-", "0.0%") for share in shares)] == [
            support,
            *map("{:.1%}".format, figures),
        ]
    assert re.search(r"scored [1-9][\d,]* rows a second", card.text)
    assert re.search(r"Word vectors: `vectors.txt`, covering \d", card.text)

    (line,) = snippets(card.text, "sh")
    command(*shlex.split(line)[1:])
    assert (tmp_path / "out/model.safetensors").read_bytes() == (tmp_path / "first/model.safetensors").read_bytes()


def test_a_modules_card_has_only_scores_of_its_present_weights(tmp_path):
    module, trainer = SWEMModule("max"), quiet_trainer()
    trainer.fit(module, TextDataModule(REVIEWS))
    (tested,) = trainer.test(module, TextDataModule(TEXTS[:50], LABELS[:50]), verbose=False)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    for saved in (module, SWEMModule.load_from_checkpoint(tmp_path / "last.ckpt")):
        saved.save_pretrained(tmp_path)
        text = card_of(tmp_path).text
        assert [row[:3] for row in tables(text)[0]] == [
            ["validation", "<code>reviews.csv</code>", "40"],
            ["95% interval", "", ""],
            ["test", "", "50"],
            ["95% interval", "", ""],
        ]
        assert read_json(tmp_path / "metrics.json")["test"]["accuracy"] == pytest.approx(tested["test_accuracy"])
        assert "360 rows of `reviews.csv`" in text
        assert "`SWEMModule(pooling='max')`" in text
    quiet_trainer(limit_val_batches=0).fit(module, TextDataModule(REVIEWS))
    module.save_pretrained(tmp_path)
    assert (card_of(tmp_path).data.eval_results, tables(card_of(tmp_path).text)) == (None, [])
    assert not (tmp_path / "metrics.json").exists()


def test_a_hub_dataset_is_linked(hub, tmp_path):
    hub.repos["me/reviews"] = {"README.md": b"Reviews", "train.csv": REVIEWS.read_bytes()}
    fitted(TextDataModule("me/reviews")).save_pretrained(tmp_path)
    metadata = card_of(tmp_path).data
    assert (metadata.datasets, metadata.eval_results[0].dataset_type) == (["me/reviews"], "me/reviews")


def test_users_text_stays_text(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, column = "<b>: {x}\n---\n!!python`*a*.jsonl", "```\n<i>$(x)"
    write_jsonl(tmp_path / name, {column: TEXTS[:120], "label": HOSTILE * 20})
    command("train", name, "--text", column, "--output=out", "--epochs=1")
    card = card_of(tmp_path / "out")
    assert card.data.to_dict().keys() == {"library_name", "pipeline_tag", "tags", "model-index"}
    assert card.data.eval_results[0].dataset_name == " ".join(name.split())
    assert re.fullmatch(r"[\w.-]+", card.data.eval_results[0].dataset_type)

    blocks = MARKDOWN.parse(card.text)
    inline = [child for block in blocks for child in block.children or ()]
    assert {token.type for token in inline} == {"text", "code_inline", "softbreak"}
    assert not {block.type for block in blocks} & {"html_block", "hr"}
    spans = [token.content for token in inline if token.type == "code_inline"]
    for label in HOSTILE:  # in the list of labels, and in the table
        assert spans.count(" ".join(label.split()).replace("\ud83d", "?")) == 2
    (shell,) = [block.content for block in blocks if block.info == "sh"]
    assert shlex.split(shell)[2:5] == [name, "--text", column]


@pytest.mark.parametrize("kind", ["texts", "pairs", "embedder"])
def test_the_examples_run_and_agree(kind, tmp_path, monkeypatch):
    module = make("vlae", paired=kind == "pairs")
    quiet_trainer().fit(module, TextDataModule(TEXTS) if kind == "embedder" else data(kind == "pairs"))
    module.save_pretrained(tmp_path)
    monkeypatch.chdir(tmp_path)
    ([ours], [theirs]) = map(printed_by, snippets(card_of(tmp_path).text))
    if kind == "embedder":
        torch.testing.assert_close(theirs.detach(), torch.from_numpy(ours), atol=1e-4, rtol=0)
    else:
        assert ours == [theirs[0]["label"]]
    assert card_of(tmp_path).data.pipeline_tag == (
        "feature-extraction" if kind == "embedder" else "text-classification"
    )


def test_the_kept_cards_have_the_sections_of_todays(command, tmp_path):
    command("train", shutil.copy(REVIEWS, tmp_path), "--output", tmp_path / "out", "--epochs=1", "--batch-size=100")
    sections = re.findall("^## .*", card_of(tmp_path / "out").text, re.MULTILINE)
    assert "## Results" in sections
    for name in ("yelp_polarity", "imdb_vlae", "wikiqa"):
        kept = ModelCard.load(ROOT / "model_cards" / f"{name}.md")
        assert re.findall("^## .*", kept.text, re.MULTILINE) == sections, name
        assert snippets(kept.text, "sh")[0].startswith("lightning-swem run ")


@pytest.fixture
def private(tmp_path, monkeypatch, model_folder):
    """A folder whose name must not be told, with data and vectors in an archive, and a model."""
    folder = tmp_path / "confidential"
    shutil.copytree(model_folder, folder / "base")
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        archive.write(REVIEWS, "train")
        archive.write(write_vectors(tmp_path / "vectors.txt", toy_vectors()), "vectors.txt")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return folder


def assert_tells_no_path(folder):
    assert [name for name, content in contents(folder).items() if b"confidential" in content] == []
    assert card_of(folder).data.datasets is None


@pytest.mark.parametrize("flag", ["--vectors=all.zip/vectors.txt", "--tokenizer=base", "--from-model=base"])
@pytest.mark.parametrize("is_relative", [False, True])
def test_no_file_of_a_commands_model_tells_a_path(flag, is_relative, private, command, tmp_path):
    where = "../confidential" if is_relative else private
    command("train", f"{where}/all.zip/train", flag.replace("=", f"={where}/"), "--output", tmp_path / "out", *BRIEFLY)
    assert_tells_no_path(tmp_path / "out")
    text = card_of(tmp_path / "out").text
    assert "rows of `all.zip/train`" in text
    assert "train all.zip/train " in text
    assert f" {flag.replace('=', ' ')} " in text


def test_a_modules_card_tells_no_path_of_a_file_that_is_gone_or_from_an_older_checkpoint(private, tmp_path):
    rows, module, trainer = TextDataModule(shutil.copy(REVIEWS, private)), SWEMModule(), quiet_trainer()
    assert rows.classes
    (private / "reviews.csv").rename(private / "moved.csv")
    trainer.fit(module, rows)
    module.save_pretrained(tmp_path / "gone")
    assert_tells_no_path(tmp_path / "gone")

    trainer.save_checkpoint(tmp_path / "last.ckpt")
    checkpoint = torch.load(tmp_path / "last.ckpt")
    notes = checkpoint["lightning_swem_notes"]
    notes["training"]["data"] = notes["evaluations"]["validation"][1]["data"] = "/confidential/all.zip/train"
    torch.save(checkpoint, tmp_path / "last.ckpt")
    SWEMModule.load_from_checkpoint(tmp_path / "last.ckpt").save_pretrained(tmp_path / "older")
    assert_tells_no_path(tmp_path / "older")
    assert card_of(tmp_path / "older").text.count("`all.zip/train`") == 2


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("https://ann:secret@files.example/confidential/rows.csv?key=secret#secret", "rows.csv"),
        ("s3://ann:secret@bucket", "bucket"),
        ("/confidential/train-*.jsonl.gz", "train-*.jsonl.gz"),
        ("/confidential/rows/inner/..", "rows"),
        ("/confidential/all.zip/inner/rows.csv", "all.zip/inner/rows.csv"),
        ("me/glue:mnli:test=validation_matched", "me/glue:mnli:test=validation_matched"),
    ],
)
def test_a_sources_name(source, name):
    assert source_name(source) == source_name(name) == name


@pytest.mark.parametrize("edit", [b"", b"Ask Support before you use it.\n"], ids=["as generated", "edited"])
def test_an_edited_card_is_kept_aside_when_its_model_is_replaced(edit, command, model_folder, tmp_path):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    card = folder / "README.md"
    before = card.read_bytes().replace(b"## Use\n", edit + b"## Use\n")
    card.write_bytes(before)
    notes = command("train", REVIEWS, "--output", folder, *BRIEFLY).err
    kept = {path.name: path.read_bytes() for path in folder.glob("README.*.md")}
    assert list(kept.values()) == ([before] if edit else [])
    assert all(f"kept as {name}" in notes for name in kept)
    assert edit in before
    assert b"Ask Support" not in card.read_bytes()


@pytest.fixture
def reported(model_folder, tmp_path):
    """A model with a report that has every part."""
    data = "/confidential/rows.csv"
    report = RunReport(
        training=Training(
            data, 90, 0, 3, 1.5, "a CPU", 1, base_model="/confidential/base", teacher="/confidential/big"
        ),
        evaluations={"validation": Evaluation(data, 10, {"accuracy": 0.9}, [[4, 4, 5], [5, 6, 5]])},
        speed=Speed(1000.0, 20.0, "a CPU"),
        command="lightning-swem train rows.csv --output out",
        construction="SWEMModule(vectors='/confidential/vectors.txt')",
        teacher=TeacherReport({"validation": {"accuracy": 1.0}}, 10.0, "a GPU"),
        is_refitted=True,
    )
    model = with_report(Predictor.from_pretrained(model_folder).artifact, 1234, report)
    write_model(tmp_path / "model", model.files)
    return tmp_path / "model"


def test_calibrating_renders_the_card_again_from_the_saved_report(reported, command):
    before = (reported / "README.md").read_text().splitlines()
    assert_tells_no_path(reported)
    command("calibrate", reported, REVIEWS)
    after = (reported / "README.md").read_text().splitlines()
    dropped = [line for line in before if line not in after]
    assert [line for line in dropped if "calibrat" not in line and "checksum" not in line] == []
    assert "calibrat" not in "".join(after[: after.index("## Calibration")])
    assert list(reported.glob("README.*.md")) == []
    command("train", REVIEWS, "--output", reported, *BRIEFLY)
    assert list(reported.glob("README.*.md")) == [], "the calibrated card counts as generated"


def test_calibrating_keeps_an_edited_card_aside(reported, command):
    edited = (reported / "README.md").read_bytes() + b"\n## Contact\n\nCaf\xe9 Rossi"
    (reported / "README.md").write_bytes(edited)
    notes = command("calibrate", reported, REVIEWS).err
    (kept,) = reported.glob("README.*.md")
    assert kept.read_bytes() == edited
    assert f"kept as {kept.name}" in notes


def test_without_a_saved_report_the_card_has_the_scores_and_the_earlier_one_is_kept(reported, command):
    (reported / "card_data.json").unlink()
    before = (reported / "README.md").read_bytes()
    for _ in range(2):
        command("calibrate", reported, REVIEWS)
        assert [path.read_bytes() for path in reported.glob("README.*.md")] == [before]
        text = card_of(reported).text
        assert tables(text) == [[["validation", "", "", "90.00%"]]]
        assert "The validation scores are those of a first model" in text


def test_a_labels_control_characters_are_spelled_out(tmp_path):
    fitted(TextDataModule(["a", "b"], ["\x1b[31mred", "left\u202eright"])).save_pretrained(tmp_path)
    text = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert r"`\x1b[31mred`" in text
    assert r"`left\u202eright`" in text
    assert not {"\x1b", "\u202e"}.intersection(text)
