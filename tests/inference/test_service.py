"""`serve`, through Hugging Face's own client and plain HTTP, on a loopback port."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import fasttext
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import BadRequestError
from scipy.special import expit, softmax
from transformers import pipeline

from lightning_swem import InputError, Predictor
from lightning_swem.tools import service
from tests.helpers import AWKWARD_TEXTS, LABELS, ROOT, TEXTS
from tests.test_docs import follow, text_of

KEPT = ROOT / "tests" / "formats" / "v2"


@contextmanager
def serving(predictor):
    server = service.server(service.application(predictor))
    with service.listen("127.0.0.1", 0) as listener, ThreadPoolExecutor() as pool:
        url, running = f"http://127.0.0.1:{listener.getsockname()[1]}", pool.submit(server.run, [listener])
        try:
            yield url
        finally:
            server.should_exit = True
        running.result()


@pytest.fixture(scope="module")
def url(predictor):
    with serving(predictor) as url:
        yield url


def post(url, body):
    """The status, and the JSON that came with it. urllib closes each connection, and reads only once it has sent."""
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        assert response.headers["content-type"] == "application/json"
        return response.status, json.load(response)


def ranked(labels, scores):
    """What the answer should be for these scores (texts, labels)."""
    rows = (sorted(zip(labels, row, strict=True), key=lambda pair: -pair[1]) for row in scores.tolist())
    return [[{"label": str(label), "score": pytest.approx(score, abs=1e-5)} for label, score in row] for row in rows]


def test_the_hubs_client(url, predictor):
    client, logits = InferenceClient(url), predictor.logits(["so rude"])
    assert InferenceClient(url, provider="hf-inference").health_check()
    for function, scores in {None: softmax(logits), "softmax": softmax(logits), "sigmoid": expit(logits)}.items():
        found = client.text_classification("so rude", function_to_apply=function)
        assert [{"label": answer.label, "score": answer.score} for answer in found] == ranked(predictor.labels, scores)[
            0
        ]
    (best,) = client.text_classification("so rude", top_k=1, function_to_apply="none")
    assert (best.label, best.score) == ("negative", pytest.approx(logits.max()))
    assert len(client.text_classification("", top_k=99)) == 2
    with pytest.raises(BadRequestError, match="top_k must be a whole number from 1, not 0"):
        client.text_classification("so rude", top_k=0)


@pytest.mark.parametrize("kind", ["swem", "multi-label", "regression", "pair"])
def test_each_task_is_answered_as_by_the_pipeline(kind):
    predictor, reference = (
        Predictor.from_pretrained(KEPT / kind / "model"),
        pipeline(model=str(KEPT / kind / "model"), task="text-classification"),
    )
    inputs = [{"text": text, "text_pair": "so tea"} for text in TEXTS[:3]] if kind == "pair" else TEXTS[:3]
    expected = [
        [answer | {"score": pytest.approx(answer["score"], abs=1e-4)} for answer in row]
        for row in reference(inputs, top_k=None)
    ]
    with serving(predictor) as url:
        assert post(url, {"inputs": inputs}) == (200, expected)
        assert post(url, {"inputs": inputs[0], "parameters": {"top_k": 1}}) == (200, [expected[0][:1]])
        if kind == "pair":
            assert post(url, {"inputs": [[text, "so tea"] for text in TEXTS[:3]]}) == (200, expected)
            status, refusal = post(url, {"inputs": ["what of tea", "so tea"]})
            assert (status, "classifies pairs" in refusal["error"]) == (400, True)


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_a_model_of_fasttexts_is_answered_as_by_fasttext(loss, tmp_path):
    (lines := tmp_path / "train.txt").write_text("".join(map("__label__{} {}\n".format, LABELS, TEXTS)))
    theirs = fasttext.train_supervised(str(lines), dim=10, loss=loss, thread=1, verbose=0)
    theirs.save_model(str(tmp_path / "model.bin"))
    with serving(Predictor.from_pretrained(tmp_path / "model.bin")) as url:
        found = {
            f"__label__{answer.label}": answer.score for answer in InferenceClient(url).text_classification("so rude")
        }
    assert found == pytest.approx(dict(zip(*theirs.predict("so rude", k=2), strict=True)), abs=1e-4)


def test_any_texts_and_what_other_clients_add(url, predictor):
    texts = [*AWKWARD_TEXTS, "rude \ud83d", "\0"]
    body = {"inputs": texts, "parameters": {"truncation": True, "top_k": None}, "options": {"wait_for_model": True}}
    assert post(url, body) == (200, ranked(predictor.labels, predictor.predict_proba(texts)))
    assert post(url, {"inputs": {"text": "great"}, "parameters": None}) == post(url, {"inputs": "great"})
    assert post(url, {"inputs": []}) == (200, [])


BAD = [
    (b"", "not valid JSON"),
    (b"inputs=great", "not valid JSON"),
    (b'{"inputs": "caf\xe9"}', "not valid JSON"),
    (b"[" * 100_000, "not valid JSON"),
    (b'["great"]', 'object with "inputs"'),
    ({"text": "great"}, 'object with "inputs"'),
    ({"inputs": None}, "inputs is None"),
    ({"inputs": ["great", 5]}, "inputs[1] is 5"),
    ({"inputs": {"body": "\ud83d"}}, "inputs has no 'text'"),
    ({"inputs": {"text": "a", "text_pair": "b"}}, "single texts"),
    ({"inputs": "a", "parameters": [1]}, "parameters must be a JSON object"),
    ({"inputs": "a", "parameters": {"topk": 1}}, "no parameter 'topk'"),
    ({"inputs": "a", "parameters": {"top_k": True}}, "top_k must be"),
    ({"inputs": "a", "parameters": {"top_k": float("nan")}}, "top_k must be"),
    ({"inputs": "a", "parameters": {"function_to_apply": ["tanh"]}}, "function_to_apply must be one of"),
]


@pytest.mark.parametrize(("body", "cause"), BAD, ids=range(len(BAD)))
def test_a_bad_request_gets_its_cause(body, cause, url):
    status, refusal = post(url, body)
    assert status == 400
    assert cause in refusal["error"]


def test_a_wrong_path_or_method_is_told_the_right_one(url):
    assert post(f"{url}/predict", b"{}") == (404, {"error": "Not Found: this service answers POST / and GET /health."})
    assert post(url, None)[0] == post(f"{url}/health", b"{}")[0] == 405


def test_the_limits_hold_to_the_last_byte_and_text(url, monkeypatch):
    largest = b'{"inputs": "great"}'.ljust(service.MAX_BYTES)
    assert post(url, largest)[0] == post(url, {"inputs": ["a"] * service.MAX_TEXTS})[0] == 200
    too_large = (413, {"error": "The request is over the limit of 10,000,000 bytes."})
    assert post(url, largest + b" ") == post(url, iter([largest] * 3)) == too_large  # the second states no length
    assert post(url, {"inputs": ["a"] * 10_001}) == (
        413,
        {"error": "The request has 10,001 inputs, and the limit is 10,000."},
    )
    monkeypatch.setattr(service, "MAX_SCORES", 3)
    assert post(url, {"inputs": ["a", "b"]})[0] == 413
    assert post(url, {"inputs": ["a", "b", "c"], "parameters": {"top_k": 1}})[0] == 200


@pytest.fixture(scope="module")
def wide_url(tmp_path_factory):
    """Of a model with 5,000 labels, so that a short request has a long answer."""
    folder = tmp_path_factory.mktemp("wide")
    (folder / "train.txt").write_text("".join(f"__label__é{number} café{number}\n" for number in range(5000)), "utf-8")
    model = fasttext.train_supervised(str(folder / "train.txt"), dim=10, epoch=1, thread=1, verbose=0)
    model.save_model(str(folder / "model.bin"))
    with serving(Predictor.from_pretrained(folder / "model.bin")) as url:
        yield url


def as_utf8(body):
    return json.dumps(body, ensure_ascii=False).encode()


def test_the_limits_hold_for_text_that_is_not_ascii(url, wide_url):
    largest = as_utf8({"inputs": "rude… " * 1_249_998 + "é"})
    assert len(largest) == service.MAX_BYTES
    status, ((best, _),) = post(url, largest)
    assert (status, best["label"]) == (200, "negative")
    assert post(url, largest.replace("é".encode(), "…".encode()))[0] == 413

    status, answers = post(url, as_utf8({"inputs": ["très bon…"] * 10_000}))
    assert (status, len(answers)) == (200, 10_000)
    assert post(url, as_utf8({"inputs": ["très bon…"] * 10_001}))[0] == 413

    status, answers = post(wide_url, as_utf8({"inputs": ["café…"] * 200}))
    assert (status, sum(map(len, answers))) == (200, service.MAX_SCORES)
    status, refusal = post(wide_url, as_utf8({"inputs": ["café…"] * 9901, "parameters": {"top_k": 101}}))
    assert (status, "1,000,001 scores" in refusal["error"]) == (413, True)


def test_a_request_that_is_scored_in_several_batches(wide_url):
    texts = [f"café{number}" for number in range(7)]
    _, answers = post(wide_url, {"inputs": texts, "parameters": {"top_k": 6}})
    assert post(wide_url, {"inputs": texts * 300, "parameters": {"top_k": 6}}) == (200, answers * 300)


def test_a_small_request_overtakes_large_ones(wide_url, monkeypatch):
    """It is sent once four requests of a million scores each have begun."""
    begun = threading.Semaphore(0)
    ended = []
    real_answer = service.answer

    def answer(predictor, body):
        begun.release()
        content = real_answer(predictor, body)
        ended.append(len(json.loads(body)["inputs"]))
        return content

    def send(texts):
        with closing(http.client.HTTPConnection(wide_url.removeprefix("http://"), timeout=300)) as connection:
            connection.request("POST", "/", as_utf8({"inputs": ["café"] * texts}))
            response = connection.getresponse()
            response.read()
            return response.status

    monkeypatch.setattr(service, "answer", answer)
    with ThreadPoolExecutor(5) as pool:
        large = [pool.submit(send, 200) for _ in range(4)]
        assert all(begun.acquire(timeout=300) for _ in large)
        assert [send(1), *(request.result() for request in large)] == [200] * 5
    assert ended == [1, 200, 200, 200, 200]


@pytest.mark.parametrize("length", [100, 10**12])
def test_a_client_that_stalls_or_leaves_troubles_no_other(length, url, capfd):
    with closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("POST", "/", b'{"inputs": ', {"Content-Length": str(length)})
        assert post(url, {"inputs": "great"})[0] == 200
        if length > service.MAX_BYTES:
            response = connection.getresponse()
            assert (response.status, "over the limit" in json.load(response)["error"]) == (413, True)
    assert post(url, {"inputs": "great"})[0] == 200
    assert "Traceback" not in capfd.readouterr().err


def test_sixteen_clients_each_get_their_own_answers(model_folder):
    """Every client brings letters that are new to the tokenizer, which learns them while the others use it."""
    texts = [
        [f"{text} {chr(0x4E00 + 25 * client + at)}" for at, text in enumerate(TEXTS[client::16])]
        for client in range(16)
    ]
    with serving(Predictor.from_pretrained(model_folder)) as url, ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda own: [post(url, {"inputs": text})[1][0] for text in own], texts))
    reference = Predictor.from_pretrained(model_folder)
    assert found == [ranked(reference.labels, reference.predict_proba(own)) for own in texts]


def test_a_damaged_model_is_no_fault_of_the_request(url, monkeypatch):
    monkeypatch.setattr(Predictor, "logits", Mock(side_effect=InputError("The model is damaged.")))
    assert post(url, {"inputs": "great"}) == (500, {"error": "The model is damaged."})


@pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C as a signal")
def test_the_command_listens_on_loopback_and_ends_its_requests_on_ctrl_c(model_folder):
    command = [sys.executable, "-m", "lightning_swem.cli.main", "serve", model_folder, "--port=0"]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, preexec_fn=heed_ctrl_c) as process:
        try:
            address = re.fullmatch(r"Serving .* at http://(127\.0\.0\.1:\d+)\n", process.stdout.readline())[1]
            with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
                connection.request("POST", "/", b'{"inputs": ', {"Content-Length": "19"})
                assert InferenceClient(f"http://{address}").text_classification("so rude")[0].label == "negative"
                process.send_signal(signal.SIGINT)
                connection.send(b'"great"}')
                assert json.load(connection.getresponse())[0][0]["label"] == "positive"
            assert (process.communicate(timeout=60), process.returncode) == (("", "Interrupted.\n"), 130)
        finally:
            process.kill()


def test_what_the_command_refuses(refusal, model_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on 127.0.0.1, port {port}: " in refusal("serve", model_folder, "--port", port)
    assert "from 0 to 65,535" in refusal("serve", model_folder, "--port", 70_000)
    assert "host is empty" in refusal("serve", model_folder, "--host=")
    assert "embedder" in refusal("serve", KEPT / "vlae-embedder" / "model", "--port=0")


@pytest.mark.slow
def test_the_guide(url, tmp_path, monkeypatch):
    """The service that it starts on port 8000 is stood in for by ours, on a free one."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    guide = text_of("docs/guides/serving.md")
    monkeypatch.setattr("tests.test_docs.text_of", lambda page: guide.replace("http://127.0.0.1:8000", url))
    follow("docs/guides/serving.md")
    assert f"{service.MAX_BYTES // 10**6} MB or {service.MAX_TEXTS:,} inputs" in guide
    assert f"{service.MAX_SCORES:,} scores" in guide
