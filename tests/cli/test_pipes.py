"""`predict` and `embed` on real pipes: an open one is answered line by line, and any gives what a file would."""

import gzip
import json
import os
import select
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_swem import Predictor
from lightning_swem.cli.main import main
from lightning_swem.data.readers.files import Pipe
from lightning_swem.data.tables import Reading
from tests.cli.test_scoring import DIRTY
from tests.helpers import ROOT, TEXTS, records, write_jsonl

pytestmark = pytest.mark.skipif(os.name == "nt", reason="waits on pipes with select")
NO_ANSWER = {"label": None, "score": None}
PATIENCE = 120  # seconds, for the kernels to compile; only a failing test waits them out


def answer_from(file):
    assert select.select([file], [], [], PATIENCE)[0], "no answer while the pipe is open"
    return json.loads(file.readline())


@contextmanager
def opened_pipe():
    ends = os.pipe()
    with os.fdopen(ends[0], encoding="utf-8") as reader, os.fdopen(ends[1], "wb", 0) as writer:
        yield reader, writer


@pytest.fixture
def conversation(monkeypatch):
    """Runs a command on a thread. Gives a function that sends it bytes, and waits for so many answers."""

    @contextmanager
    def conversation(*arguments, by_name=False):
        results, printed = os.pipe()
        with (
            os.fdopen(results, "rb", 0) as answers,
            os.fdopen(printed, "w") as output,
            opened_pipe() as (reader, writer),
            ThreadPoolExecutor() as pool,
            monkeypatch.context() as patch,
        ):
            patch.setattr("sys.stdin", reader)
            patch.setattr("sys.stdout", output)
            job = pool.submit(main, [*map(str, arguments), *[f"/dev/fd/{reader.fileno()}"] * by_name])
            with writer:
                yield lambda data, count=1: writer.write(data) and [answer_from(answers) for _ in range(count)]
            job.result()
            output.close()
            assert answers.read() == b""

    return conversation


@pytest.fixture
def piped(command, monkeypatch):
    """Runs a command while another thread writes these bytes to its standard input."""

    def piped(content, *arguments):
        def feed():
            with suppress(BrokenPipeError), writer:
                writer.write(content)

        with ThreadPoolExecutor() as pool, opened_pipe() as (reader, writer), reader:
            monkeypatch.setattr("sys.stdin", reader)
            pool.submit(feed)
            return command(*arguments)

    return piped


def results_for(predictor, *sides):
    best = predictor.top_k(sides[0], 1, *sides[1:])
    return [{"label": label, "score": pytest.approx(score, abs=1e-6)} for ((label, score),) in best]


def test_another_program_gets_each_answer_before_it_sends_the_next_line(model_folder, predictor):
    command = [sys.executable, "-m", "lightning_swem.cli.main", "predict", model_folder]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        for text in ["great food", "", "so rude", "我要退款 ❤️", "fine " * 50_000]:
            process.stdin.write(f"{text}\n".encode())
            assert [answer_from(process.stdout)] == results_for(predictor, [text])
    assert process.returncode == 0


def test_half_a_line_holds_up_no_whole_one(conversation, model_folder, predictor):
    with conversation("predict", model_folder) as send:
        assert send(b"great\r\nso\rrude\ncaf\xc3", 2) == results_for(predictor, ["great", "so\rrude"])
        assert send(b"\xa9 was great\n") == results_for(predictor, ["café was great"])


def test_a_line_that_is_not_utf8_waits_for_no_more_evidence(conversation, model_folder, predictor, capsys):
    with conversation("predict", model_folder) as send:
        for text in ["the café was rude", "great crêpes", "rude"]:
            assert send(f"{text}\n".encode("cp1252")) == results_for(predictor, [text])
    assert "standard input is not UTF-8, and is read as cp1252" in capsys.readouterr().err


def test_bad_bytes_in_one_line_spoil_no_later_one(conversation, model_folder, capsys):
    with conversation("predict", model_folder, "--format=jsonl", "--id=text", "--text=text") as send:
        sent = [b"great", b"rude \xff", b"\x81\x8d", "上".encode()]
        read = [send(b'{"text": "%s"}\n' % text)[0]["id"] for text in sent]
    assert read == ["great", "rude \ufffd", "\ufffd\ufffd", "上"]
    assert "Line 2 of standard input has U+FFFD" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [["--format=jsonl"], ["--text=body"], []], ids=str)
@pytest.mark.parametrize("by_name", [False, True])
def test_json_lines(flags, by_name, conversation, model_folder, predictor, capsys):
    great, rude = results_for(predictor, ["great food", "so rude"])
    with conversation("predict", model_folder, "--id=key", *flags, by_name=by_name) as send:
        assert send(b'{"key": "a", "body": "great food", "spans": [{"at": 0}]}\n\n') == [{"id": "a", **great}]
        assert send(b"{broken\n") == [{"id": None, **NO_ANSWER}]
        assert send(b'\n{"key": 7, "body": "so rude"}\n \n') == [{"id": 7, **rude}]
    assert " is not a JSON object" in (notes := capsys.readouterr().err)
    assert "Line 3 of " in notes


@pytest.mark.parametrize("column", ["text", "body"])
@pytest.mark.parametrize(("first", "key"), [(b"{broken", None), (b"{}", None), (b'{"key": "a"}', "a")])
def test_even_the_first_row_may_be_bad(first, key, column, conversation, model_folder, predictor, capsys):
    flags = ["--text=body"] if column == "body" else []
    with conversation("predict", model_folder, "--format=jsonl", "--id=key", *flags) as send:
        assert send(first + b"\n") == [{"id": key, **NO_ANSWER}]
        (rude,) = results_for(predictor, ["so rude"])
        assert send(b'{"key": 7, "%s": "so rude"}\n' % column.encode()) == [{"id": 7, **rude}]
    assert f"Line 1 of standard input has no text in '{column}'" in capsys.readouterr().err


def test_pairs_and_vectors(conversation, model_folder, predictor):
    folder = ROOT / "tests" / "formats" / "v2" / "pair" / "model"
    with conversation("predict", folder) as send:
        assert send(b"what of tea\tso tea\n") == results_for(
            Predictor.from_pretrained(folder), ["what of tea"], ["so tea"]
        )
    with conversation("embed", model_folder, "--format=lines", by_name=True) as send:
        assert send(b"great\n") == [{"embedding": pytest.approx(predictor.encode(["great"])[0], abs=1e-6)}]


def test_lines_that_are_waiting_are_scored_together(conversation, model_folder, monkeypatch):
    sizes, logits = [], Predictor.logits
    monkeypatch.setattr(Predictor, "logits", lambda self, *sides: sizes.append(len(sides[0])) or logits(self, *sides))
    with conversation("predict", model_folder) as send:
        send(b"ok\n" * 5000, 5000)  # which any pipe holds whole
        send(b"ok\n")
    assert sizes == [4096, 904, 1]


ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS[:30])]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
LINES = "".join(f"{text} 上\n" for text in TEXTS[:30])
STUDIO = [{"id": row["id"], "data": {"text": row["text"]}, "annotations": []} for row in ROWS]
SAVED = {
    "lines": (DIRTY["a.txt"][0], "--format=lines"),
    "a long line, and none to end the last": (b"great\n" + b"rude " * 50_000 + b"\nfine", "--format=lines"),
    "returns": (LINES.replace("\n", "\r").encode(), "--format=lines"),
    "utf-16": (LINES.encode("utf-16"), "--format=lines"),
    "utf-16 by name": (LINES.encode("utf-16-be"), "--format=lines", "--encoding=utf-16-be"),
    "cp1251": ("очень вкусно и быстро\nгрубый персонал\n".encode("cp1251") * 9, "--format=lines"),
    "gzip": (gzip.compress(LINES.encode()), "--format=lines"),
    "nothing": (b"", "--format=jsonl"),
    "dirty json lines": (DIRTY["a.jsonl"][0], "--format=jsonl"),
    "json lines with a mark": (f"\n{JSON_LINES}".encode("utf-8-sig"), "--id=id"),
    "compressed json lines": (gzip.compress(JSON_LINES.encode()), "--format=jsonl"),
    "a list": (json.dumps(ROWS).encode() + b"\n", "--id=id"),
    "an indented list": (json.dumps(ROWS, indent=2).encode(), "--format=json"),
    "a document": (json.dumps({"status": "ok", "rows": ROWS}).encode() + b"\n", "--id=id"),
    "label studio": ("".join(json.dumps(row) + "\n" for row in STUDIO).encode(), "--format=jsonl", "--id=id"),
    "csv": (DIRTY["a.csv"][0], "--id=id"),
    "parquet": (DIRTY["a.parquet"][0], "--text=text"),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_pipe_gives_what_a_file_gives(kind, piped, command, model_folder, tmp_path):
    content, *flags = SAVED[kind]
    (path := tmp_path / "rows").write_bytes(content)
    expected, printed = command("predict", model_folder, path, *flags), piped(content, "predict", model_folder, *flags)
    assert bool(printed.out) == bool(content)
    assert printed.out == expected.out
    assert sorted(printed.err.splitlines()) == sorted(expected.err.replace(str(path), "standard input").splitlines())


class Pieces:
    """A pipe that gives one piece at a time. It has no descriptor to watch, like one on Windows."""

    def __init__(self, pieces):
        self.pieces = list(pieces)

    def peek(self):
        return self.pieces[0]

    def read1(self, size):
        return self.pieces.pop(0) if self.pieces else b""

    def fileno(self):
        raise OSError


@settings(max_examples=200)
@given(st.lists(st.text("a é上\u2028", max_size=5), min_size=1), st.sets(st.integers(1, 60)), st.booleans())
def test_however_the_bytes_are_cut_each_line_comes_once_and_with_its_last_byte(texts, cuts, is_ended):
    content = ("\n".join(texts) + "\n" + "z" * (not is_ended)).encode()
    cuts = sorted(cut for cut in cuts if cut < len(content))
    stream = Pieces(content[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True))
    pipe = Pipe(stream, Reading(format="lines"), "a pipe")
    table, read = pipe.table(), []
    pipe.is_streaming = True
    for number, (text,) in table.select(["text"]):
        read.append(text)
        arrived = content[: len(content) - sum(map(len, stream.pieces))]
        assert pipe.is_drained == (number >= arrived.count(b"\n"))
    assert read == texts + ["z"] * (not is_ended)


def test_a_line_without_end_is_refused_while_the_pipe_is_open(refusal, model_folder, monkeypatch):
    monkeypatch.setattr("lightning_swem.core.limits.TEXT_CHARACTERS", 1000)
    with ThreadPoolExecutor() as pool, opened_pipe() as (reader, writer), reader:
        monkeypatch.setattr("sys.stdin", reader)
        pool.submit(writer.write, b"great\n" + b"a" * 10_000_000)
        assert "Line 2 of standard input is longer than the limit" in refusal("predict", model_folder)


def test_json_lines_that_are_taken_for_texts_get_a_note(piped, model_folder):
    assert "pass --format jsonl" in piped(JSON_LINES.encode(), "predict", model_folder).err
    printed = piped(JSON_LINES.encode(), "predict", model_folder, "--format=lines")
    assert (len(records(printed)), "jsonl" in printed.err) == (len(ROWS), False)


@pytest.mark.parametrize("name", ["predict", "embed", "explain"])
def test_several_files_or_a_glob_are_one_input(name, command, refusal, model_folder, tmp_path):
    whole = write_jsonl(tmp_path / "all.jsonl", {"text": TEXTS[:4]})
    parts = [write_jsonl(tmp_path / f"part-{at}.jsonl", {"text": TEXTS[at : at + 2]}) for at in (0, 2)]
    expected = command(name, model_folder, whole).out
    assert command(name, model_folder, parts[0], "--threads=1", parts[1]).out == expected
    assert command(name, model_folder, tmp_path / "part-*.jsonl").out == expected
    assert "would overwrite" in refusal(name, model_folder, *parts, "--output", parts[1])
