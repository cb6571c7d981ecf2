"""Commands that are interrupted, run out of room, or meet each other."""

import errno
import io
import math
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest
import torch

from lightning_swem import InputError, Predictor, train
from lightning_swem.cli.main import main
from lightning_swem.training.builder import Builder
from lightning_swem.training.evaluation import Evaluator
from lightning_swem.training.state import TrainingState
from tests.helpers import BRIEFLY, REVIEWS, contents, python
from tests.windows import as_on_windows

TRAIN = ["train", REVIEWS, *BRIEFLY, "--no-refit", "--checkpoint-seconds=0"]


@pytest.fixture
def during(monkeypatch):
    """Has an action run once, at this call of something that the Trainer and the loop share."""
    hooks = {
        "building": (Builder, "prepare_training"),
        "step": (TrainingState, "step"),
        "validation": (Evaluator, "compute"),
    }

    def during(hook, call, action):
        def hooked(*arguments, **named):
            calls.append(hook)
            if len(calls) == call:
                action()
            return original(*arguments, **named)

        calls, original = [], getattr(*hooks[hook])
        monkeypatch.setattr(*hooks[hook], hooked)

    return during


@pytest.fixture
def ending(capsys):
    def ending(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, capsys.readouterr().err

    return ending


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield lambda: signal.raise_signal(signal.SIGINT)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize(
    ("hook", "call", "flags"), [("step", 3, []), ("validation", 2, []), ("step", 3, ["--trainer.devices=1"])]
)
def test_ctrl_c_says_how_to_resume_and_that_works(hook, call, flags, during, ctrl_c, ending, command, tmp_path):
    during(hook, call, ctrl_c)
    advice = f"Run the same command again to resume from the checkpoint in {tmp_path / '.resume'}."
    assert ending(*TRAIN, *flags, "--output", tmp_path) == (130, f"Interrupted. {advice}\n")
    assert "resumed from the checkpoint" in command(*TRAIN, *flags, "--output", tmp_path).out


def test_ctrl_c_before_any_checkpoint(during, ctrl_c, ending, tmp_path):
    during("building", 1, ctrl_c)
    status, said = ending(*TRAIN, "--output", tmp_path / "new" / "model")
    assert (status, "starts again from the beginning" in said, list(tmp_path.iterdir())) == (130, True, [])
    during("step", 1, ctrl_c)
    assert ending("study", "compare", REVIEWS, "--output", tmp_path) == (130, "Interrupted.\n")
    during("step", 1, ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        train(REVIEWS)


def test_a_second_training_into_one_folder_is_refused(during, command, tmp_path):
    def second():
        before = contents(tmp_path / "model" / ".resume")
        with pytest.raises(InputError, match="Another training is writing to"):
            train(REVIEWS, tmp_path / "model", seed=1)
        checkpoints.extend(before.keys() & contents(tmp_path / "model" / ".resume"))

    checkpoints = []
    (tmp_path / "latest").symlink_to("model")
    during("step", 3, second)
    command(*TRAIN, "--output", tmp_path / "latest")
    assert len(checkpoints) == 1
    assert list(tmp_path.rglob(".*")) == []


def test_a_folder_that_is_taken_during_training_does_not_cost_the_model(during, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    during("step", 1, lambda: (tmp_path / "model" / "README.md").write_text("mine"))
    kept = re.search(
        r"would overwrite .* the new model is in (\S+)\.$", refusal(*TRAIN, "--output", tmp_path / "model")
    )
    assert Predictor.from_pretrained(kept[1]).labels == ["negative", "positive"]
    assert (tmp_path / "model" / "README.md").read_text() == "mine"


@pytest.mark.parametrize("allocate", [bytearray, torch.empty], ids=["python", "torch"])
def test_lack_of_memory_in_training_is_one_sentence(allocate, during, ending, tmp_path):
    during("step", 1, lambda: allocate(1 << 55))
    status, said = ending(*TRAIN, "--output", tmp_path)
    assert (status, said.count("\n")) == (2, 1)
    assert said.startswith("error: There is not enough memory;")


# The cap is on what a command takes beyond a first run on a short text, which loads the kernels.
UNDER_A_CAP = """if True:
    import os, re, resource, sys
    from lightning_swem.cli.main import main
    from lightning_swem.kernels.runtime import compile_from_now_on

    compile_from_now_on()
    model, short, long = sys.argv[1:]
    for name in ("predict", "embed", "evaluate", "explain"):
        main([name, model, short])
        for megabytes in (20, 900):
            if not os.fork():
                used = 1024 * int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
                resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20),) * 2)
                main([name, model, long])
                sys.exit()
            print(os.waitstatus_to_exitcode(os.wait()[1]), file=sys.stderr)"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_long_text_under_a_real_memory_cap(model_folder, tmp_path):
    for name, count in (("short.csv", 1), ("long.csv", 2_750_000)):
        (tmp_path / name).write_text(f"text,label\n{'great food ' * count},positive\n")
    said = python(UNDER_A_CAP, model_folder, tmp_path / "short.csv", tmp_path / "long.csv").stderr
    refused = r"error: There is not enough memory;.*\n2\n"
    assert re.fullmatch(rf"({refused}0\n){{3}}({refused}){{2}}", said), said


def test_a_full_disk_names_the_output_and_leaves_the_earlier_one(ending, model_folder, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (output := tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    said = f"error: No space left on device: {output}.\n"
    assert ending("predict", model_folder, REVIEWS, "--output", output) == (1, said)
    assert contents(tmp_path) == {"out.csv": b"earlier"}


def test_on_windows_results_are_kept_if_a_spreadsheet_has_the_file_open(ending, model_folder, tmp_path, monkeypatch):
    (output := tmp_path / "out.csv").write_text("earlier")
    as_on_windows(monkeypatch)[output] = math.inf
    _, said = ending("predict", model_folder, REVIEWS, "--output", output)
    kept = re.fullmatch(rf"error: {re.escape(str(output))} cannot be replaced .*; the new one is (\S+)\.\n", said)
    assert (Path(kept[1]).read_bytes().count(b"\r\n"), output.read_text()) == (401, "earlier")


def test_on_windows_a_closed_pipe_is_an_invalid_argument(ending, model_folder, tmp_path, monkeypatch):
    class ClosedPipe(io.FileIO):
        def write(self, content):
            raise OSError(errno.EINVAL, "Invalid argument")

    with io.TextIOWrapper(ClosedPipe(tmp_path / "pipe", "w")) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        as_on_windows(patch)
        assert ending("predict", model_folder, REVIEWS) == (141, "")


def test_on_windows_a_pipe_has_a_code_page_and_translates_line_ends(command, model_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    command(*TRAIN, "--output", tmp_path / "模型")
    assert pipe.buffer.getvalue().endswith(b"\\u6a21\\u578b\r\n")
    (tmp_path / "a.csv").write_text("id,text\n模,great\n", encoding="utf-8")
    command("predict", model_folder, tmp_path / "a.csv", "--id=id", "--csv")
    assert '"score"\r\n"模","positive"'.encode() in pipe.buffer.getvalue()
