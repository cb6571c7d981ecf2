"""No command writes over what it reads."""

import os
import shutil
import stat
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import datasets
import pytest

from lightning_swem import InputError, Predictor, Recipe, study, train
from tests.helpers import BRIEFLY, contents, read_json, toy_vectors, write_vectors

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs links and modes")
ROWS = "text,label\ngreat food,positive\nso rude,negative\n"


@pytest.fixture(autouse=True)
def place(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("M", "earlier"):
        shutil.copytree(model_folder, name)
    texts = {"classes/good/a.txt": "great food", "classes/bad/a.txt": "so rude", "elsewhere.txt": "lovely"}
    tables = ["a.csv", "splits/train.csv", "splits/test.csv", "earlier/metrics.json", "results/compare.json"]
    tables.append("earlier/.resume/a.csv")
    for name, content in (texts | dict.fromkeys(tables, ROWS)).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    with zipfile.ZipFile("archive", "w") as archive:
        archive.write("a.csv")
    links = {"link.csv": "a.csv", "link.png": "a.csv", "link.onnx": "M/config.json", "L": "M", "to-splits": "splits"}
    for link, target in (links | {"classes/good/b.txt": "elsewhere.txt", "results/compare.md": "archive"}).items():
        Path(link).symlink_to(tmp_path / target)
    os.link("a.csv", "hard.csv")
    os.link("M/tokenizer.json", "results/compare.png")


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def no_work(monkeypatch):
    """Fails if a row is read, or any file changes."""
    before = everything()
    monkeypatch.setattr("lightning_swem.data.readers.source.Source.__init__", lambda *_, **__: pytest.fail("it read"))
    yield
    assert everything() == before


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("predict M a.csv --output splits/../a.csv", "a.csv"),
        ("predict M a.csv --output link.csv", "a.csv"),
        ("predict M link.csv --output a.csv", "link.csv"),
        ("predict M a.csv --output hard.csv", "a.csv"),
        ("predict M splits --output splits/test.csv", "splits/test.csv"),
        ("predict M to-splits --output splits/train.csv", "splits/train.csv"),
        ("predict M classes --output classes/bad/a.txt", "bad/a.txt"),
        ("predict M classes --output elsewhere.txt", "good/b.txt"),
        ("predict M archive/a.csv --output archive", "archive"),
        ("predict M a.csv --output M/config.json", "M/config.json"),
        ("predict L a.csv --output M/README.md", "L/README.md"),
        ("predict M --output a.csv < a.csv", "standard input"),
        ("predict M a.csv >> a.csv", "a.csv"),
        ("predict M < hard.csv >> a.csv", "standard input"),
        ("embed M a.csv --output L/model.safetensors", "M/model.safetensors"),
        ("embed M --output link.csv < a.csv", "standard input"),
        ("explain M a.csv --html --output hard.csv", "a.csv"),
        ("explain M lovely --output M/tokenizer.json", "M/tokenizer.json"),
        ("evaluate M a.csv --plot link.png", "a.csv"),
        ("evaluate M a.csv --plot results/compare.png", "M/tokenizer.json"),
        ("evaluate M splits >> splits/test.csv", "splits/test.csv"),
        ("clusters M >> M/config.json", "M/config.json"),
        ("push M me/model >> M/README.md", "M/README.md"),
        ("export M --onnx --output link.onnx", "M/config.json"),
        ("export M --compress >> M/plan.json", "M/plan.json"),
        ("train earlier/metrics.json --output earlier", "earlier/metrics.json"),
        ("train a.csv --output earlier --vectors earlier/metrics.json", "earlier/metrics.json"),
        ("train a.csv --output earlier --tokenizer earlier/metrics.json", "earlier/metrics.json"),
        ("train a.csv --output earlier --vectors word2vec --unlabeled earlier/README.md", "earlier/README.md"),
        ("train a.csv --output new --from-model M >> M/config.json", "M/config.json"),
        ("train earlier/.resume/a.csv --output earlier", ".resume/a.csv"),
        ("train a.csv --output new >> link.csv", "a.csv"),
        ("study compare results/compare.json --output results", "results/compare.json"),
        ("study compare archive/a.csv --output results", "archive"),
        ("study compare a.csv --output results --vectors archive/a.csv", "archive"),
        ("study compare a.csv --output results --tokenizer M", "M/tokenizer.json"),
        ("study compare a.csv --output results --codebook M", "M/tokenizer.json"),
    ],
)
def test_an_input_is_refused_as_an_output(line, read, refusal, no_work, monkeypatch):
    words = line.split()
    with ExitStack() as stack, monkeypatch.context() as patch:
        while words[-2] in ("<", ">>"):
            *words, sign, name = words
            stream, mode = ("stdin", "r") if sign == "<" else ("stdout", "a")
            patch.setattr(sys, stream, stack.enter_context(Path(name).open(mode)))
        assert f"{read}, which is an input" in refusal(*words)


def test_the_functions_and_a_recipe_refuse_likewise(no_work, capsys, monkeypatch):
    with pytest.raises(InputError, match="which is an input"):
        train({"train": "a.csv", "test": Path("earlier/metrics.json")}, "earlier")
    recipe = Recipe(name="splits", hub_id="me/reviews", settings={"vectors": "results/compare.json"})
    with pytest.raises(InputError, match=r"compare\.json, which is an input"):
        study("compare", recipe, output="results")
    monkeypatch.setenv("LIGHTNING_SWEM_DATA", ".")
    with Path("splits/test.csv").open("a") as log, monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(sys, "stdout", log)
        recipe.main([])
    assert "test.csv, which is an input" in capsys.readouterr().err


def test_a_saved_dataset_is_an_input(refusal):
    datasets.DatasetDict(test=datasets.Dataset.from_dict({"text": ["great"]})).save_to_disk("saved")
    assert "which is an input" in refusal("predict", "M", "saved", "--output", "saved/test/state.json")


def test_what_the_shell_has_emptied_gives_no_empty_success(refusal, monkeypatch):
    with Path("a.csv").open("w") as emptied, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", emptied)
        assert "the shell's > has emptied it" in refusal("predict", "M", "a.csv")


def test_results_may_lie_beside_the_inputs_and_replace_earlier_ones(command):
    for output in 2 * ["splits/test_results.csv", "splits/more/test.csv", "M/results.json", os.devnull]:
        command("predict", "M", "splits", "--output", output)
    for output in 2 * ["classes/results.csv", "classes/.more/results.csv"]:
        command("predict", "M", "classes", "--output", output)
    command("export", "M", "--onnx"), command("export", "L", "--onnx", "--output", "M/model.onnx")
    assert Path("splits/test_results.csv").read_text().count("\n") == 3


@pytest.mark.parametrize("flag", ["--from-model=L", "--tokenizer=M/tokenizer.json"])
def test_a_model_may_replace_the_one_that_it_starts_from(flag, command):
    before = contents(Path("M"))
    command("train", "a.csv", "--output=M", flag, *BRIEFLY)
    assert contents(Path("M"))["model.safetensors"] != before["model.safetensors"]
    assert Predictor.from_pretrained("M").unknown_rate(["the waiter"]) == 0


def test_a_model_may_replace_the_one_whose_clusters_it_takes(command):
    write_vectors(Path("vectors.txt"), toy_vectors())
    flags = ["--encoder=vlae", "--vectors=vectors.txt", "--autoencoder-steps=1", "--code-size=1", *BRIEFLY]
    command("train", "a.csv", "--output=M", "--clusters=2", *flags)
    command("train", "a.csv", "--output=M", "--codebook=M", *flags)
    assert read_json(Path("M/config.json"))["clusters"] == 2


def test_a_model_among_class_folders_is_no_class(command):
    shutil.copytree("M", "classes/good/kept/first")
    command("export", "M", "--onnx", "--output", "classes/onnx")
    for _ in range(2):
        printed = command("train", "classes", "--output", "classes/model", *BRIEFLY)
        assert "Trained on 3 rows" in printed.out
    assert "classes/model holds a model, so its files are not read" in printed.err
    assert Predictor.from_pretrained("classes/model").labels == ["bad", "good"]


def test_nothing_is_written_that_would_change_a_folder_of_classes(refusal, no_work):
    assert "holds texts of classes" in refusal("train", "classes", "--output", "classes/good")
    assert "would become one of its texts" in refusal("predict", "M", "classes", "--output", "classes/good/out.txt")
    assert "would become one of its texts" in refusal("study", "compare", "classes", "--output", "classes/out")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("predict M a.csv --output out.csv", "out.csv"),
        ("evaluate M a.csv --plot out.svg", "out.svg"),
        ("export M --onnx", "M/model.onnx"),
    ],
)
def test_a_replaced_file_keeps_its_mode(line, name, command):
    (path := Path(name)).touch()
    path.chmod(0o600)
    command(*line.split())
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_size > 0) == (0o600, True)


def test_naming_standard_output_still_appends(command, monkeypatch):
    with Path("elsewhere.txt").open("a") as log, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", log)
        command("predict", "M", "a.csv", "--output", f"/dev/fd/{log.fileno()}")
    assert Path("elsewhere.txt").read_text().startswith('lovely{"label": "positive"')


def test_an_output_that_cannot_be_written_is_named(refusal):
    assert "splits is a folder" in refusal("predict", "M", "a.csv", "--output", "splits")
    assert "a.csv/x.png cannot be written, because a.csv is a file" in refusal(
        *["evaluate", "M", "splits", "--plot", "a.csv/x.png"]
    )
