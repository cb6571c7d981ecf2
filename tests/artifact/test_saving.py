"""Replacing a model in its folder."""

import errno
import itertools
import math
import os
import pickle
import re
import shutil
import stat
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from transformers import AutoConfig

from lightning_swem import InputError, Predictor, SWEMModule, TextDataModule
from lightning_swem.artifact import saving
from tests.helpers import contents, fitted, python
from tests.windows import as_on_windows

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="swapping two folders needs Linux")


def few(files):
    """One that is replaced, added or removed is like another, and each costs steps."""
    return {
        name: files[name]
        for name in ("config.json", "model.safetensors", "tokenizer.json", "model.onnx", "plan.json")
        if name in files
    }


def thinned(folder):
    kept = few(contents(folder))
    del kept["plan.json"]
    for name in contents(folder).keys() - kept:
        (folder / name).unlink()
    return kept


def shown(folder):
    """Without the lock file that a save may leave if it is killed, or can delete nothing."""
    return {name: content for name, content in contents(folder).items() if not name.startswith(".")}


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

    def die(event, arguments):
        if event.startswith(("open", "os.", "ctypes.dlsym")) and next(count) == operation:
            os.kill(os.getpid(), signal.SIGKILL)

    for operation in itertools.count():
        target, count = root / str(operation) / "model", itertools.count()
        if case != "first":
            shutil.copytree(root / "model", target, copy_function=os.link)
        if not os.fork():
            if case == "in place":
                os.chdir(target)  # around the working directory, there is no swap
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
    monkeypatch.setattr("lightning_swem.artifact.model.sleep", lambda seconds: None)
    new, old, seen = few(new), thinned(folder), []
    (tmp_path / "new.pickle").write_bytes(pickle.dumps(new))
    for operation in range(int(python(KILLED_SAVES, case, tmp_path).stdout)):
        target = tmp_path / str(operation) / "model"
        found = shown(target) if target.exists() else None
        seen.append("none" if found is None else "old" if found == old else "new" if found == new else "unfinished")
        if seen[-1] == "unfinished":
            with pytest.raises(ValueError, match="unfinished-swem"):
                AutoConfig.from_pretrained(target)
            with pytest.raises(InputError, match="has not finished") as refused:
                Predictor.from_pretrained(target)
            named = re.findall(r"model is in (\S+?)\.?(?: |$)", str(refused.value))
            assert [contents(Path(path)) for path in named] == [new, old]
        saving.write_model(target, new)
        assert contents(target) == new
        leftovers = [path for path in target.parent.rglob("*") if "/." in str(path.relative_to(tmp_path))]
        if (case, seen[-1]) == ("first", "new"):  # the kill came while the empty stage beside it was being removed
            leftovers = [path for path in leftovers if path.is_file() and path.stat().st_size]
        assert leftovers == []
        assert case == "first" or (target / "logs" / "notes.txt").read_text() == "mine"
    expected = {"swapped": ["old", "new"], "in place": ["old", "unfinished", "new"], "first": ["none", "new"]}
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
def test_two_writers_of_a_new_folder_take_turns(folder, new, tmp_path):
    models = [contents(folder), new]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(saving.write_model, [tmp_path / "fresh"] * 4, models * 2))
    assert contents(tmp_path / "fresh") in models
    assert list(tmp_path.rglob(".*")) == []


def test_a_huge_folder_is_not_copied(folder, new, monkeypatch):
    for number in range(10_000):
        (folder / "logs" / str(number)).touch()
    monkeypatch.setattr(shutil, "copytree", lambda *paths, **options: pytest.fail("it linked the whole folder"))
    saving.write_model(folder, new)
    assert contents(folder) == new


def test_a_failed_save_after_an_unfinished_one_keeps_both_of_its_models(folder, new, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    def replace(source, target, real=os.replace):
        return fail() if next(moves) > 3 else real(source, target)

    old, moves = contents(folder), itertools.count()
    monkeypatch.chdir(folder)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "replace", replace)
        saving.write_model(folder, new)
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "fsync", fail)
        saving.write_model(folder, new)
    with pytest.raises(InputError, match="has not finished") as refused:
        Predictor.from_pretrained(folder)
    named = re.findall(r"model is in (\S+?)\.?(?: |$)", str(refused.value))
    assert [contents(Path(path)) for path in named] == [new, old]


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


@on_linux
@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
@pytest.mark.parametrize("case", ["swapped", "in place", "without links", "first"])
def test_a_failure_at_any_step_loses_neither_model(case, lasting, folder, new, monkeypatch, tmp_path):
    new, old, real, outcomes = few(new), thinned(folder), {}, set()
    (spare := tmp_path / "spare").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spare))

    def failing(name):
        def call(path, *arguments, **options):
            if name == "link" and case == "without links":
                raise OSError(errno.EPERM, "Operation not permitted")
            place = Path(f"/proc/self/fd/{path}").resolve() if isinstance(path, int) else Path(path)
            if not place.is_relative_to(spare) and ((at := next(count)) == step or (lasting and at > step)):
                raise OSError(errno.EIO, "Input/output error")
            return None if name == "fsync" else real[name](path, *arguments, **options)

        real[name] = getattr(os, name)
        return call

    for step in itertools.count():
        target, count, said = tmp_path / str(step) / "model", itertools.count(), ""
        target.parent.mkdir()
        if case != "first":
            shutil.copytree(folder, target, copy_function=os.link)
        with monkeypatch.context() as patch:
            for name in ("mkdir", "fsync", "link", "replace", "unlink", "rmdir"):
                patch.setattr(os, name, failing(name))
            if case == "in place":
                patch.chdir(target)
            try:
                saving.write_model(target, new)
            except OSError as error:
                said = str(error)
        named = {what: Path(path) for what, path in re.findall(r"(model|held) is in (\S+?)[,.](?: |$)", said)}
        assert shown(named["model"] if said else target) == new
        if said and case != "first":
            assert shown(named.get("held", target)) == old
            assert ("the earlier model is still there" in said) == ("held" not in named)
        assert case == "first" or (target / "logs" / "notes.txt").read_text() == "mine"
        outcomes.add(len(named))
        if next(count) <= step:
            break
    assert outcomes == {0, 1, *[2] * (lasting and case in ("in place", "without links"))}


def test_ctrl_c_puts_the_earlier_model_back_and_keeps_the_new_one(folder, new, monkeypatch):
    def replace(source, target, real=os.replace):
        if Path(target).name == "tokenizer.json" and not next(count):
            raise KeyboardInterrupt
        real(source, target)

    old, count = contents(folder), itertools.count()
    monkeypatch.chdir(folder)  # where there is no swap
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(KeyboardInterrupt) as stopped:
        saving.write_model(folder, new)
    (kept,) = folder.glob("model-unsaved-*")
    assert f"the new model is in {kept}." in stopped.value.__notes__[0]
    assert (contents(folder), contents(kept)) == (old, new)
    saving.write_model(folder, old)
    assert contents(kept) == new, "a later save must leave it"


@pytest.mark.skipif(os.name == "nt", reason="needs modes")
@pytest.mark.parametrize("swaps", [True, False])
def test_a_private_model_stays_private(swaps, folder, new, monkeypatch):
    monkeypatch.chdir(folder.parent if swaps else folder)
    (folder / "plan.json").unlink()
    modes = {folder: 0o750, **{folder / name: 0o600 for name in contents(folder)}, folder / "README.md": 0o444}
    for path, mode in modes.items():
        path.chmod(mode)
    group = os.getgid() + (os.getuid() == 0)  # only root may give a file to any group
    os.chown(folder / "model.safetensors", -1, group)
    saving.write_model(folder, new)
    paths = [folder, *(folder / name for name in new)]
    assert {path: stat.S_IMODE(path.stat().st_mode) for path in paths} == {
        path: modes.get(path, 0o600) for path in paths
    }
    assert (folder / "model.safetensors").stat().st_gid == group


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_on_windows_a_reader_is_waited_for_and_one_that_stays_loses_nothing(name, folder, new, monkeypatch):
    old, in_use = contents(folder), as_on_windows(monkeypatch)
    in_use[folder / name] = math.inf
    with pytest.raises(PermissionError, match="the earlier model is still there"):
        saving.write_model(folder, new)
    assert (contents(folder), contents(next(folder.glob("model-unsaved-*")))) == (old, new)
    in_use[folder / name] = 2
    saving.write_model(folder, new)
    assert contents(folder) == new
    assert list(folder.parent.rglob(".*")) == []


def test_on_windows_two_writers_take_turns(folder, new, monkeypatch):
    models = [thinned(folder), few(new)]
    as_on_windows(monkeypatch)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(saving.write_model, [folder] * 6, models * 3)) == [None] * 6
    assert contents(folder) in models
