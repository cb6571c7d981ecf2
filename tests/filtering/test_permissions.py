"""Nobody can read in the output what they cannot read in the input."""

import os
import stat
from pathlib import Path

import pytest

from tests.filtering.corpora import ROWS, save

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")


@pytest.fixture(autouse=True)
def umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def modes_of(name):
    return {mode(path) for path in Path("out").rglob(f"{name}*")}


@pytest.mark.parametrize(("given", "expected"), [(0o600, 0o600), (0o400, 0o600), (0o640, 0o640), (0o666, 0o644)])
@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.parquet", "a.txt"])
def test_every_file_of_a_shard_follows_its_mode(name, given, expected, filter_):
    if name == "a.txt":
        Path(name).write_bytes(b"great\n\xff\n")
    else:
        save(name, [{"text": "great"}, {"text": None}])
    Path(name).chmod(given)
    assert "set aside 1" in filter_(name).out
    assert modes_of(name) == {expected}


def test_a_private_folder_keeps_its_shards_private(filter_):
    for name in ("in/open/a.jsonl", "in/closed/b.jsonl", "safe/deep/c.jsonl"):
        save(name, ROWS[:2])
    Path("in/c.jsonl").symlink_to("../safe/deep/c.jsonl")
    for name in ("in/closed", "safe"):
        Path(name).chmod(0o700)
    filter_("in")
    assert [mode(name) for name in ("out", "out/open", "out/closed")] == [0o755, 0o755, 0o700]
    assert [modes_of(f"{name}.jsonl") for name in "abc"] == [{0o644}, {0o600}, {0o600}]


def test_so_does_one_that_is_named(filter_):
    save("in/a.jsonl", ROWS[:2]).parent.chmod(0o700)
    filter_("in")
    assert (mode("out"), mode("out/a.jsonl")) == (0o700, 0o600)


def test_a_shard_that_becomes_private_takes_its_result_along(filter_):
    filter_(str(save("a.jsonl", ROWS[:2])))
    Path("a.jsonl").chmod(0o600)
    assert "has done 1 of the 1" in filter_("a.jsonl").err
    assert mode("out/a.jsonl") == 0o600


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="finds a file by its descriptor")
def test_partial_files_lie_in_a_private_folder(filter_, monkeypatch):
    def fsync(descriptor):
        Path(f"seen-{mode(Path(f'/proc/self/fd/{descriptor}').resolve().parent):o}").touch()

    monkeypatch.setattr(os, "fsync", fsync)
    filter_(str(save("a.jsonl", ROWS[:2])))
    assert [path.name for path in Path().glob("seen-*")] == ["seen-700"]


@pytest.mark.skipif(os.name == "nt" or os.geteuid() != 0, reason="only root can give a file to any group")
@pytest.mark.parametrize("is_member", [True, False])
def test_no_other_group_takes_the_place_of_the_shards(is_member, filter_, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    save("a.jsonl", ROWS[:2]).chmod(0o640)
    os.chown("a.jsonl", -1, 4321)
    if not is_member:
        monkeypatch.setattr("os.chown", refuse)
    filter_("a.jsonl")
    expected = (0o640, 4321) if is_member else (0o600, os.getegid())
    assert (mode("out/a.jsonl"), Path("out/a.jsonl").stat().st_gid) == expected
