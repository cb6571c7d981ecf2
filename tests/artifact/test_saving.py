"""Replacing a model in its folder."""

import itertools
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoConfig

from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule
from lightning_swem.artifact import saving
from tests.helpers import contents, fitted, python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="swapping two folders needs Linux")


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    fitted(TextDataModule(["a", "b"], [3, 7])).save_pretrained(folder)
    return contents(folder)


@pytest.fixture
def folder(model_folder, tmp_path):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    (folder / "logs").mkdir()
    (folder / "logs" / "notes.txt").write_text("mine")
    (folder / "model.onnx").write_text("of the old model")
    return folder


def test_saving_again_replaces_the_model_in_the_very_same_folder(folder, new):
    inodes = [path.stat().st_ino for path in (folder, folder / "logs", folder / "logs" / "notes.txt")]
    (link := folder.with_name("latest")).symlink_to(folder)
    saving.write_model(link, new)
    assert contents(folder) == new, "the old model's metrics and ONNX file must go"
    assert [path.stat().st_ino for path in (folder, folder / "logs", folder / "logs" / "notes.txt")] == inodes
    assert sorted(path.name for path in folder.parent.iterdir()) == ["latest", "model"]
    assert [path.name for path in folder.iterdir() if path.is_dir()] == ["logs"]


# The nth child dies, without any clean-up, just before its nth operation on files. A small process forks far faster.
KILLED_SAVES = """if True:
    import itertools, os, pathlib, pickle, shutil, signal, sys
    from lightning_swem.artifact import saving

    case, root = sys.argv[1], pathlib.Path(sys.argv[2])
    files, os.fsync = pickle.loads((root / "new.pickle").read_bytes()), lambda descriptor: None
    if case == "in place":
        saving._swap = lambda one, other: False

    def die(event, arguments):
        if event.startswith(("open", "os.", "ctypes.dlsym")) and next(count) == operation:
            os.kill(os.getpid(), signal.SIGKILL)

    for operation in itertools.count():
        target, count = root / str(operation) / "model", itertools.count()
        if case != "first":
            shutil.copytree(root / "model", target, copy_function=os.link)
        if not os.fork():
            sys.addaudithook(die)
            saving.write_model(target, files)
            os._exit(0)
        if (status := os.wait()[1]) != signal.SIGKILL:
            print(operation)
            sys.exit(bool(status))"""


@on_linux
@pytest.mark.parametrize("case", ["swapped", "in place", "first"])
def test_a_kill_at_any_moment_leaves_no_mixture(case, folder, new, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # a kill does not need it, and it is slow
    if case == "in place":
        monkeypatch.setattr(saving, "_swap", lambda one, other: False)
    new = {name: content for name, content in new.items() if not name.endswith(".py")}
    for path in folder.glob("*.py"):
        path.unlink()
    old, seen = contents(folder), []
    (tmp_path / "new.pickle").write_bytes(pickle.dumps(new))
    for operation in range(int(python(KILLED_SAVES, case, tmp_path).stdout)):
        target = tmp_path / str(operation) / "model"
        found = contents(target) if target.exists() else None
        seen.append("none" if found is None else "old" if found == old else "new" if found == new else "unfinished")
        if seen[-1] == "unfinished":
            with pytest.raises(ValueError, match="unfinished-swem"):
                AutoConfig.from_pretrained(target)
            with pytest.raises(InputError, match="has not finished"):
                Predictor.from_pretrained(target)
        saving.write_model(target, new)
        assert contents(target) == new
        assert list(target.parent.rglob(".*")) == []
        assert case == "first" or (target / "logs" / "notes.txt").read_text() == "mine"
    expected = {"swapped": ["old", "new"], "in place": ["old", "unfinished", "new"], "first": ["none"]}
    assert [state for state, _ in itertools.groupby(seen)] == expected[case]


@on_linux
def test_two_writers_and_a_reader_never_meet(folder, new):
    old = contents(folder)
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(saving.write_model, folder, files) for files in [old, new] * 6]
        while not saves[-1].done():
            assert Predictor.from_pretrained(folder).labels in ([3, 7], ["negative", "positive"])
    assert [save.result() for save in saves] == [None] * 12
    assert contents(folder) in (old, new)


@on_linux
def test_a_huge_folder_and_a_lock_that_never_ends_do_not_stop_a_save(folder, new, monkeypatch):
    import fcntl

    monkeypatch.setattr(saving, "_MOST_LINKED_FILES", 3)
    monkeypatch.setattr(saving, "_LOCK_SECONDS", 0.05)
    monkeypatch.setattr(saving, "_swap", lambda one, other: pytest.fail("it linked the whole folder"))
    fcntl.flock(held := os.open(folder.parent, os.O_RDONLY), fcntl.LOCK_EX)
    saving.write_model(folder, new)
    os.close(held)
    assert contents(folder) == new


def test_saving_into_the_working_directory(folder, monkeypatch):
    monkeypatch.chdir(folder)
    fitted(TextDataModule(["a", "b"], [3, 7])).save_pretrained(".")
    assert Predictor.from_pretrained(".").labels == [3, 7]


def test_a_failed_save_leaves_the_old_model(folder, monkeypatch):
    old, module = contents(folder), fitted(TextDataModule(["a", "b"], [3, 7]))

    def full_disk(descriptor):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            module.save_pretrained(folder)
    module.model.head.output.bias.data[0] = float("nan")
    with pytest.raises(InputError, match=r"head\.output\.bias holds NaN"):
        module.save_pretrained(folder)
    assert contents(folder) == old
    assert list(folder.parent.rglob(".*")) == []


def test_files_that_are_not_ours_are_never_overwritten(tmp_path):
    (tmp_path / "README.md").write_text("my project")
    with pytest.raises(InputError, match="would overwrite"):
        SWEMModule(vocab_size=3, num_labels=2).save_pretrained(tmp_path)
    assert contents(tmp_path) == {"README.md": b"my project"}
