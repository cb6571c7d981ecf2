"""A plain run's own loop, against Lightning's Trainer."""

import io
import re
from unittest import mock

import lightning
import pytest

from lightning_swem import Recipe, SWEMClassifier, train
from lightning_swem.runs.loop import LoopFit
from lightning_swem.runs.settings import Settings
from tests.helpers import BRIEFLY, LABELS, REVIEWS, ROOT, TEXTS, contents, python, toy_pairs, toy_vectors, write_vectors
from tests.modules.gpu import visible_gpu

ROWS = {"text": TEXTS, "label": LABELS}
QUICKLY = {"epochs": 2, "batch_size": 90, "refit": False}
RUNS = {
    "with a refit": (ROWS, {"epochs": 3, "batch_size": 50, "embedding_dropout": 0.1, "seed": 3}),
    "an n-gram table": (ROWS, {**QUICKLY, "char_ngrams": "none", "class_weights": "balanced"}),
    "patience": (ROWS, {**QUICKLY, "epochs": 30, "patience": 2}),
    "cross-validation": ({"text": TEXTS[:60], "label": LABELS[:60]}, {"epochs": 1}),
    "no validation": (ROWS, {**QUICKLY, "validation_fraction": 0, "vectors": "vectors.txt"}),
    "the paper": (ROWS, {**QUICKLY, "preset": "paper", "vectors": "vectors.txt", "cut": [0.6, 0.2, 0.2]}),
    "ranked pairs": (toy_pairs(), {**QUICKLY, "group": "question", "positive_label": "answer"}),
    "aligned pairs": ({**ROWS, "text_pair": TEXTS[::-1]}, {**QUICKLY, "vectors": "vectors.txt"}),
    "several labels": (ROOT / "examples" / "feedback.csv", {**QUICKLY, "label_separator": "|"}),
    "weighted numbers": (
        {"text": TEXTS, "label": [len(text) / 7 for text in TEXTS], "weight": [1, 3] * 200},
        {**QUICKLY, "weight": "weight"},
    ),
}


def timeless(folder):
    files = contents(folder)
    lines = files["README.md"].splitlines()
    timed = re.compile(rb"rows a second|validation took|checksum")
    del files["card_data.json"]  # the card shows it
    return files | {"README.md": [line for line in lines if not timed.search(line)]}


@pytest.mark.parametrize("name", RUNS)
def test_both_print_and_save_the_same(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_vectors(tmp_path / "vectors.txt", toy_vectors())
    data, flags = RUNS[name]
    with mock.patch.object(lightning.Trainer, "fit", autospec=True, side_effect=lightning.Trainer.fit) as trainer_fit:
        train(data, "model", **flags)
        ours, printed = timeless(tmp_path / "model"), capsys.readouterr()
        assert not trainer_fit.called
        monkeypatch.setattr(LoopFit, "suits", lambda settings: False)
        train(data, "model", **flags)
        assert trainer_fit.called
    assert capsys.readouterr() == printed
    for file, content in timeless(tmp_path / "model").items():
        assert ours[file] == content, file
    assert name != "patience" or "of 30" not in printed.out


def test_recipes_and_runs_that_need_more_keep_to_the_trainer(model_folder, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert LoopFit.suits(Settings())
    more = [{"trainer": {"devices": 1}}, {"encoder": "cnn"}, {"search": 5}, {"from_model": str(model_folder)}]
    assert not any(LoopFit.suits(Settings(**options)) for options in more)
    assert not LoopFit.suits(Recipe(name="name", hub_id="me/name").settings_with({}))


def test_a_gpu_that_works_takes_the_trainer_unless_the_cpu_is_asked_for():
    with visible_gpu():
        assert not LoopFit.suits(Settings())
        assert not LoopFit.suits(Settings(trainer={"accelerator": "gpu"}))
        assert LoopFit.suits(Settings(trainer={"accelerator": "cpu"}))


def test_a_terminal_is_shown_the_epochs(monkeypatch):
    monkeypatch.setattr("sys.stdout", screen := io.StringIO())
    SWEMClassifier(**QUICKLY).fit(TEXTS, LABELS)
    assert not screen.getvalue()
    screen.isatty = lambda: True
    train(ROWS, **QUICKLY)
    assert "Epoch 2 of 2" in screen.getvalue()


IMPORTS = """if True:
    import sys
    from lightning_swem.cli.main import main
    main(sys.argv[1:])
    slow = {"lightning", "transformers", "torchmetrics", "torch._dynamo", "sympy", "sklearn", "httpx2"}
    print(sys.modules.keys() & slow)"""


@pytest.mark.parametrize("device", [[], ["--trainer.accelerator", "cpu"]])
def test_the_command_imports_no_library_that_it_does_not_use(device, tmp_path):
    flags = ["--output", tmp_path, *BRIEFLY, "--checkpoint-seconds=0", *device]
    assert python(IMPORTS, "train", REVIEWS, *flags, env={"CUDA_VISIBLE_DEVICES": ""}).stdout.endswith("set()\n")


COMPILED_LATER = """if True:
    import sys, torch
    from lightning_swem.training.internals import uncompiled as uncompiled
    is_compiling = uncompiled(lambda: torch.compiler.is_compiling())
    assert not is_compiling() and "torch._dynamo" not in sys.modules
    both = torch.compile(lambda x: (x + 1, torch.compiler.is_compiling(), is_compiling()), backend="eager")
    print(both(torch.ones(1))[1:])"""


@pytest.mark.slow
def test_a_compiler_that_is_imported_later_still_leaves_our_code_alone():
    assert python(COMPILED_LATER).stdout == "(True, False)\n"
