"""A run that is killed ends, once resumed, exactly where the whole one does. Dropout is on throughout."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from lightning_swem.training.state import TrainingState
from tests.helpers import (
    LABELS,
    REVIEWS,
    TEXTS,
    assert_same_weights,
    contents,
    quiet_trainer,
    run,
    toy_vectors,
    write_jsonl,
    write_vectors,
)
from tests.kinds import data, make


class KilledError(Exception):
    pass


def outcome(folder):
    files = contents(folder)
    return files["model.safetensors"], files["metrics.json"], re.findall(rb"epoch \d+ of \d+", files["README.md"])


@pytest.mark.parametrize(
    ("kind", "options"),
    [("swem", {}), ("swem", {"accumulate_grad_batches": 2}), ("vlae", {}), ("lstm mean", {"val_check_interval": 2})],
    ids=str,
)
def test_from_any_of_lightnings_checkpoints(kind, options, tmp_path):
    savers = [
        ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1),
        ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1, save_on_train_epoch_end=True),
        ModelCheckpoint(tmp_path, "validated-{step}", monitor="val_loss", save_top_k=-1, save_on_train_epoch_end=False),
    ]
    dropout = {} if kind == "vlae" else {"embedding_dropout": 0.2}
    whole = make(kind, **dropout)
    quiet_trainer(max_epochs=2, enable_checkpointing=True, callbacks=savers, **options).fit(whole, data(False))
    assert {path.name[:4] for path in tmp_path.iterdir()} == {"step", "epoc", "vali"}
    for path in sorted(tmp_path.iterdir()):
        resumed = make(kind, **dropout)
        torch.manual_seed(99)
        quiet_trainer(max_epochs=2, **options).fit(resumed, data(False), ckpt_path=path, weights_only=True)
        assert_same_weights(resumed, whole, atol=0, rtol=0, msg=path.name)


@pytest.fixture
def kill_at(monkeypatch):
    """Call it with a place in a run, and that training step raises. It returns the list of the places reached.

    A place is the number of the fit, and the ids of the batch.
    """
    step = TrainingState.step

    def kill_at(place):
        def watched(state, batch, *arguments, **named):
            reached.append((fits.setdefault(state, len(fits)), batch["input_ids"].tolist()))
            if reached[-1] == place:
                raise KilledError
            return step(state, batch, *arguments, **named)

        fits, reached = {}, []
        monkeypatch.setattr(TrainingState, "step", watched)
        return reached

    return kill_at


@pytest.mark.parametrize(
    "flags",
    [
        ["--patience=1", "--epochs=9"],
        ["--preset=paper", "--vectors=vectors.txt", "--epochs=2"],
        ["--trainer.val_check_interval=1", "--patience=4", "--epochs=9"],
        ["--trainer.accumulate_grad_batches=2", "--trainer.val_check_interval=2", "--epochs=2"],
        ["--encoder=vlae", "--vectors=vectors.txt", "--autoencoder-steps=4", "--epochs=2", "--batch-size=12"],
        ["--folds=2", "--epochs=2", "--metric=accuracy"],
        ["--epochs=1", "--batch-size=40"],  # by cross-validation
    ],
    ids=lambda flags: flags[0],
)
def test_a_command_that_is_run_again_resumes(flags, command, kill_at, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vectors(tmp_path / "vectors.txt", toy_vectors())
    write_jsonl(tmp_path / "rows.jsonl", {"text": TEXTS[:120], "label": LABELS[:120]})
    train = ["train", "rows.jsonl", "--validation-fraction=0.2", "--checkpoint-seconds=0", *flags]
    if not flags[-1].startswith("--batch-size"):
        train.append("--batch-size=20")
    steps = kill_at(None)
    command(*train, "--output=whole")
    for place in [
        steps[index] for index in sorted({0, *range(1, len(steps), 3), len(steps) - 1})
    ]:  # one run, so a fault at any of them shows at its end
        kill_at(place)
        with pytest.raises(KilledError):
            command(*train, "--output=out")
    rest = kill_at(None)
    printed = command(*train, "--output=out").out
    assert outcome(tmp_path / "out") == outcome(tmp_path / "whole")
    assert not (tmp_path / "out" / ".resume").exists()
    assert len(rest) < len(steps) / 2
    assert "resumed from the checkpoint of step" in printed


@pytest.mark.parametrize("change", [None, "flag", "callback", "rows", "vectors", "damage"])
def test_only_the_same_run_takes_the_checkpoint(change, command, kill_at, tmp_path, monkeypatch):
    def train(changed):
        write_jsonl(tmp_path / "rows.jsonl", {"text": TEXTS, "label": LABELS[:: -1 if changed == "rows" else 1]})
        (tmp_path / "vectors.txt").write_text(f"great 1 {3 if changed == 'vectors' else 2}\n")
        flags = ["--vectors=vectors.txt", "--checkpoint-seconds=0", "--batch-size=90", "--epochs=1"]
        stopper = ["+=EarlyStopping", ".monitor=val_loss", f".patience={2 + (changed == 'callback')}"]
        flags += [f"--trainer.callbacks{option}" for option in stopper]
        command("train", "rows.jsonl", "--output=out", *flags, *["--head-dropout=0.1"] * (changed == "flag"))

    monkeypatch.chdir(tmp_path)
    whole = kill_at(None)
    train(None)
    kill_at(whole[2])
    with pytest.raises(KilledError):
        train(None)
    (checkpoint,) = (tmp_path / "out" / ".resume").glob("*.ckpt")
    if change == "damage":
        checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    steps = kill_at(None)
    train(change)
    assert len(steps) == len(whole) == 4 if change else steps == whole[2:]


def test_a_short_run_writes_no_checkpoint(command, kill_at, tmp_path):
    train = ["train", REVIEWS, "--output", tmp_path, "--epochs=1", "--no-refit"]
    steps = kill_at(None)
    command(*train)
    kill_at(steps[-1])
    with pytest.raises(KilledError):
        command(*train)
    assert not (tmp_path / ".resume").exists()


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
@pytest.mark.parametrize(("devices", "kill"), [(1, signal.SIGTERM), (2, signal.SIGKILL)])
def test_real_processes_that_are_really_killed(devices, kill, command, tmp_path):
    flags = ["--epochs=4", "--embedding-dropout=0.1", f"--trainer.devices={devices}"]
    train = [sys.executable, "-m", "lightning_swem.cli.main", "train", REVIEWS, *flags, "--output"]
    whole = [*train, tmp_path / "whole", "--checkpoint-seconds=60"]
    command(*whole[3:]) if devices == 1 else run(*whole)
    killed = [*train, tmp_path / "out", "--checkpoint-seconds=0"]
    with subprocess.Popen(killed, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        while process.poll() is None and not list(tmp_path.glob("out/.resume/*.ckpt")):
            time.sleep(0.01)
        time.sleep(0.2)
        os.killpg(process.pid, kill)
    assert process.returncode in (-kill, 128 + kill)
    assert "resumed from the checkpoint" in run(*train, tmp_path / "out", "--checkpoint-seconds=60").stdout
    assert outcome(tmp_path / "out") == outcome(tmp_path / "whole")
