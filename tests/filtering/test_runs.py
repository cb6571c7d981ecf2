"""A run that is killed, repeated or mistaken loses nothing, and never leaves half a shard."""

import errno
import fcntl
import os
import pty
import shutil
import signal
import stat
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from filelock import FileLock

from tests.filtering.corpora import ROWS, load, save, shown
from tests.helpers import ROOT

CUT = "cannot be decompressed, because it is cut short"
OTHER_MODEL = ROOT / "tests" / "formats" / "v2" / "swem" / "model"
# The command, but a worker that has written part of c.jsonl notes its id and crawls on for ever.
STALLING = """
import os, pathlib, time
from lightning_swem.cli.main import main
from lightning_swem.tools.filtering.lines import LinesShard

def stalling(shard, judge, layout, draft, real=LinesShard.filter):
    real(shard, judge, layout, draft)
    while shard.sample[0]["id"] == 60:
        pathlib.Path(f"stalled-{os.getpid()}").touch()
        time.sleep(0.02)
        draft.advance(0.5)

LinesShard.filter = stalling
main("filter M in --output out --workers 2".split())
"""


@pytest.fixture(autouse=True)
def corpus(place):
    for at, name in enumerate("abc"):
        save(f"in/{name}.jsonl", ROWS[30 * at : 30 * at + 30])


def times():
    return {path.name: path.stat().st_mtime_ns for path in Path("out").glob("*.jsonl")}


@contextmanager
def stalled_run(**streams):
    """The process and its stalled worker's id, once the two other shards are done."""
    with subprocess.Popen([sys.executable, "-c", STALLING], start_new_session=True, text=True, **streams) as process:
        try:
            while len(times()) < 2 or not list(Path().glob("stalled-*")):
                assert process.poll() is None
                time.sleep(0.02)
            yield process, int(next(Path().glob("stalled-*")).name.partition("-")[2])
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the workers must be forked")
@pytest.mark.parametrize("ending", ["killed", "worker killed", "interrupted"])
def test_a_stopped_run_resumes_where_it_was(ending, filter_, command):
    with stalled_run(stderr=subprocess.PIPE) as (process, worker):
        if ending == "interrupted":
            os.killpg(process.pid, signal.SIGINT)
        else:
            os.kill(process.pid if ending == "killed" else worker, signal.SIGKILL)
        said = process.communicate(timeout=60)[1]  # which ends only once no worker holds the pipe
    assert process.returncode == {"killed": -9, "worker killed": 1, "interrupted": 130}[ending]
    assert "Traceback" not in said
    assert ending == "killed" or said.endswith("The same command resumes after the shards that are done.\n")
    assert shown("out").keys() == (before := times()).keys() == {"a.jsonl", "b.jsonl"}

    printed = filter_("in")
    assert "has done 2 of the 3 shards" in printed.err
    assert "Read 90 rows in 3 shards" in printed.out
    assert times().items() > before.items()
    command("filter", "M", "in", "--output", "whole")
    assert shown("out") == shown("whole")
    assert [path.name for path in Path("out/.filter").iterdir()] == ["receipts"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the workers must be forked")
def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with stalled_run(stderr=theirs), os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs):
        assert b"Filtering:  " in screen.read(200)


@pytest.mark.slow
def test_workers_may_be_spawned_as_on_windows_and_macos(filter_, command, monkeypatch):
    command("filter", "M", "in", "--output", "forked")
    monkeypatch.setattr("lightning_swem.tools.filtering.job._START_METHOD", "spawn")
    filter_("in --workers 1")
    assert shown("out") == shown("forked")


def test_only_what_is_new_changed_or_missing_is_done_again(filter_):
    filter_("in")
    before, whole = times(), shown("out")
    assert "Read 90 rows in 3 shards" in filter_("in/*.jsonl --workers 1").out
    assert times() == before
    Path("out/a.jsonl").write_bytes(whole["a.jsonl"][:100])
    Path("out/b.jsonl").unlink()
    Path("in/d.jsonl").write_text('{"text": "great"}\nbroken\n')
    assert "set aside 1" in filter_("in").out
    assert shown("out").items() > whole.items()
    save("in/d.jsonl", ROWS[:2])
    assert "Read 92 rows in 4 shards: kept 92" in filter_("in").out
    assert (times()["c.jsonl"], shown("out").keys()) == (before["c.jsonl"], {*whole, "d.jsonl"})


def test_a_change_that_keeps_a_shards_size_and_time_is_seen(filter_):
    path = save("in/a.jsonl", [{"text": "nice"}])
    filter_("in")
    status, before = path.stat(), times()
    save(path, [{"text": "rude"}])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    Path("in/b.jsonl").touch()
    assert "are filtered again: 1." in filter_("in").err
    assert (load("out/a.jsonl")[0]["text"], times()["b.jsonl"]) == ("rude", before["b.jsonl"])


def test_the_result_of_a_deleted_shard_is_named(filter_):
    filter_("in")
    Path("in/b.jsonl").unlink()
    printed = filter_("in")
    assert "deleted or are not among these (1, not counted): 'b.jsonl'." in printed.err
    assert "Read 60 rows in 2 shards" in printed.out
    Path("out/b.jsonl").unlink()
    assert "b.jsonl" not in filter_("in").err


@pytest.mark.parametrize("name", ["0.jsonl", "z.parquet"])
def test_an_added_shard_with_a_score_undoes_no_work(name, filter_):
    filter_("in")
    before = times()
    save(f"in/{name}", [ROWS[0] | {"score": 5}])
    for done in (3, 4):
        said = filter_("in").err
        assert f"has done {done} of the 4 shards" in said
        assert "In 1 of the rows the name of an added key was taken" in said
    assert times().items() >= before.items()
    first = load("out/a.jsonl")[0]
    assert load(f"out/{name}") == [first | {"score": 5, "predicted_score": first["score"]}]


def test_nor_does_one_that_would_change_the_guess_of_the_text(filter_):
    filter_(str(save("more/b.jsonl", [{"body": "great food"}]).parent))
    save("more/a.jsonl", [{"body": "so rude", "text": "great food"}])
    assert "has done 1 of the 2 shards" in filter_("more").err
    assert load("out/a.jsonl")[0]["label"] == "negative"


@pytest.mark.parametrize("change", ["--min-score=0.9", "--keep=positive", "--text=id,text", "--prefix=a", ""])
def test_another_model_or_option_starts_over(change, filter_, command):
    filter_("in")
    first, model = shown("out"), "M" if change else OTHER_MODEL
    Path("out/a.jsonl").chmod(0o600)
    assert "so this starts over" in filter_(f"in {change}", model).err
    command("filter", model, "in", "--output", "fresh", *change.split())
    assert shown("out") == shown("fresh") != first
    assert stat.S_IMODE(Path("out/a.jsonl").stat().st_mode) == 0o600


def test_the_model_and_the_corpus_may_move(filter_):
    filter_("in")
    Path("in").rename("moved")
    assert "has done 3 of the 3" in filter_("moved", shutil.copytree("M", "copy")).err
    assert "has done 3 of the 3" in filter_(shutil.copytree("moved", "copied")).err


def test_names_that_would_clash_keep_their_folders(filter_):
    save("other/a.jsonl", ROWS[:1])
    filter_(f"in/a.jsonl other/a.jsonl {Path('in/a.jsonl').absolute()}")
    assert {name: len(load(f"out/{name}")) for name in shown("out")} == {"in/a.jsonl": 30, "other/a.jsonl": 1}


def test_the_output_and_a_model_inside_the_corpus_are_no_shards(command):
    shutil.copytree("M", "in/model")
    Path("in/loop").symlink_to("..")
    for source in ("in", "in", "in/**/?.jsonl"):
        assert "Read 90 rows in 3 shards" in command("filter", "M", source, "--output", "in/out").out
        Path("in/loop").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("z.jsonl.gz", lambda whole: whole[:-200], CUT),
        ("z.jsonl.zst", lambda whole: whole[:-200], CUT),
        *((f"z.jsonl.{kind}", lambda whole: b"", CUT) for kind in ("gz", "zst", "bz2", "xz")),
        ("z.jsonl.xz", lambda whole: whole[:3], CUT),
        ("z.parquet", lambda whole: b"", "cannot be read"),
        ("z.parquet", lambda whole: whole[:-200], "cannot be read"),
        ("z.parquet", lambda whole: whole[:4] + bytes(3000) + whole[3004:], "cannot be read"),
        ("z.jsonl", lambda whole: whole.decode().encode("utf-16"), "is in UTF-16"),
        ("z.json", lambda whole: b'[\n{"text": "a"},\n{"text": "b"}\n]', "is not JSON Lines"),
        ("z.jsonl", lambda whole: b'[{"text": "a"}, {"text": "b"}]', "is not JSON Lines"),
        ("z.jsonl", lambda whole: whole.replace(b"\n", b"\r"), "ends its lines with a carriage return"),
        ("z.csv", lambda whole: b"text\ngreat\n", "is not JSON Lines"),
        ("z.bin", lambda whole: bytes(100), "is not JSON Lines"),
    ],
)
def test_a_shard_that_cannot_be_read_is_named_and_the_others_are_done(name, content, cause, refusal):
    save(name, ROWS * 30).write_bytes(content(Path(name).read_bytes()))
    said = refusal("filter", "M", name, "in", "--output", "out")
    assert said.startswith(f"error: {name} {cause}")
    assert said.endswith("Shards that were not filtered: 1 of 4.")
    assert shown("out").keys() == {"a.jsonl", "b.jsonl", "c.jsonl"}


def test_a_full_disk_names_the_shard_and_leaves_none_of_it(filter_, capsys, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(SystemExit):
        filter_("in/a.jsonl")
    assert capsys.readouterr().err.startswith("error: No space left on device: out/a.jsonl.")
    assert [path for path in Path("out").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("M in --output in", "would overwrite in/a.jsonl"),
        ("M in/a.jsonl --output link", "would overwrite in/a.jsonl"),
        ("M out --output out", "would overwrite out/a.jsonl"),
        ("M in --output other", "other/a.jsonl is there already"),
        ("M other --output out", "out/a.jsonl was made from"),
        ("M in/a.jsonl --output out --min-score 0.5", "with another model or other options"),
        ("M in --output in/a.jsonl", "in/a.jsonl is a file"),
        ("M nowhere --output new", "no file or folder at nowhere"),
        ("M in/*.csv --output new", "none matches it"),
        ("M M --output new", "holds no shard"),
        ("M in --output new --keep neutral", "'neutral' is not one of 'negative', 'positive'"),
        ("M in --output new --text body", "in/a.jsonl has no column 'body'"),
        ("M in --output new --text-pair id", "takes no --text-pair"),
        ("M in --output new --min-score 90", "from 0 to 1"),
        ("M in --output new --min-score nan", "must be a number"),
        ("M in --output new --workers 0", "workers must be a whole number from 1"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(line, message, filter_, refusal):
    save("other/a.jsonl", ROWS[:1])
    Path("link").symlink_to("in")
    filter_("in")
    before = shown(".")
    assert message in refusal("filter", *line.split())
    assert shown(".") == before
    assert not Path("new").exists()


def test_two_runs_cannot_share_a_folder(refusal, monkeypatch):
    monkeypatch.setattr("lightning_swem.tools.filtering.output._LOCK_SECONDS", 0)
    Path("out/.filter").mkdir(parents=True)
    with FileLock("out/.filter/drafts.lock"):
        assert "Another run is writing to out" in refusal("filter", "M", "in", "--output", "out")
