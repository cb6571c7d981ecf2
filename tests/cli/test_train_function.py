"""One plan, and so one model, from every entrance."""

import numpy as np
import pandas
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping

from lightning_swem import InputError, Predictor, SWEMClassifier, SWEMModule, TextDataModule, train
from tests.helpers import LABELS, TEXTS, contents, quiet_trainer, read_json, write_jsonl

ROWS = {"text": TEXTS[:220], "label": LABELS[:220]}


@pytest.fixture
def rows(tmp_path):
    return write_jsonl(tmp_path / "rows.jsonl", ROWS)


def test_the_function_and_the_estimator_do_what_the_command_does(rows, command, capsys, tmp_path):
    printed = command("train", rows, "--output", tmp_path / "command", "--epochs", 2, "--seed", 3).out
    predictor = train(rows, tmp_path / "function", seed=np.int64(3), epochs=2)
    assert capsys.readouterr().out == printed.replace(str(tmp_path / "command"), str(tmp_path / "function"))
    assert printed.startswith("Plan: classification by SWEM")
    SWEMClassifier(epochs=2, random_state=3).fit(*ROWS.values()).save_pretrained(tmp_path / "estimator")

    saved = [contents(tmp_path / name) for name in ("command", "function", "estimator")]
    for name in ("model.safetensors", "tokenizer.json", "plan.json"):
        assert saved[0][name] == saved[1][name] == saved[2][name]
    assert b"lightning-swem train rows.jsonl --epochs 2 --seed 3 --output out" in saved[1]["README.md"]
    np.testing.assert_array_equal(
        predictor.logits(TEXTS), Predictor.from_pretrained(tmp_path / "command").logits(TEXTS)
    )


def test_a_trainer_without_limits_follows_the_plan_to_the_commands_model(rows, command, tmp_path):
    command("train", rows, "--output", tmp_path / "command", "--no-refit", "--batch-size", 64)
    torch.manual_seed(0)
    module, trainer = SWEMModule(), quiet_trainer(max_epochs=None)
    trainer.fit(module, TextDataModule(rows, batch_size=64))
    module.save_pretrained(tmp_path / "module")
    assert trainer.current_epoch == module.plan.schedule.epochs == 12
    for name in ("model.safetensors", "config.json", "plan.json"):
        assert contents(tmp_path / "module")[name] == contents(tmp_path / "command")[name]


@pytest.mark.parametrize(
    ("limit", "epochs"),
    [({"max_epochs": 2}, 2), ({"max_steps": 2}, -1), ({"callbacks": [EarlyStopping("val_loss", 9, 1)]}, 1000)],
)
def test_the_users_own_limit_holds_and_the_saved_plan_tells_of_it(limit, epochs, rows, tmp_path):
    module, trainer = SWEMModule(), quiet_trainer(**{"max_epochs": None} | limit)
    trainer.fit(module, TextDataModule(rows, batch_size=200))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    SWEMModule.load_from_checkpoint(tmp_path / "last.ckpt").save_pretrained(tmp_path / "model")
    schedule = read_json(tmp_path / "model" / "plan.json")["schedule"]
    assert (trainer.global_step, trainer.max_epochs) == (2, epochs)
    assert schedule.items() >= {"epochs": epochs, "batch_size": 200, "metric": None, "refit": False}.items()


def test_rows_in_memory_need_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pandas.DataFrame({"note": ["good", "bad"] * 9, "mood": [1, 0] * 9})
    predictor = train(frame, text="note", label="mood", epochs=5, trainer={"gradient_clip_val": 1})
    assert predictor.predict(["bad", "good"]) == [0, 1]
    assert not list(tmp_path.iterdir())


def test_the_function_pushes_without_a_folder(hub):
    train(ROWS, epochs=1, refit=False, push_to_hub="me/reviews")
    assert Predictor.from_pretrained("me/reviews").labels == ["negative", "positive"]


@pytest.mark.parametrize(
    ("flags", "message"), [({"epoch": 1}, "no option 'epoch'"), ({"epochs": 0}, "epochs must"), ({"label": "x"}, "'x'")]
)
def test_bad_flags_are_named(flags, message):
    with pytest.raises(InputError, match=message):
        train(ROWS, **flags)


def test_the_help_has_the_everyday_flags_first(command, capsys):
    with pytest.raises(SystemExit):
        command("train", "--help")
    sections = capsys.readouterr().out.split("\n\n")
    first = next(section for section in sections if section.startswith("everyday options:"))
    assert sections.index(first) == 4, "after the usage, the summary, DATA and --output"
    flags = [line.split()[0] for line in first.splitlines() if line.startswith("  --")]
    assert flags == ["--text", "--label", "--text-pair", "--task", "--vectors", "--epochs", "--seed", "--features"]


def test_texts_in_memory_stay_out_of_the_card(rows, tmp_path):
    train(rows, tmp_path / "model", vectors="word2vec", unlabeled=["a secret"], embedding_dim=4, epochs=1, refit=False)
    card = (tmp_path / "model" / "README.md").read_text()
    assert "1 unlabeled texts" in card
    assert "secret" not in card
