"""A server of OpenAI's chat protocol on this machine, and texts that it can label."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = {"billing": ("invoice", "refund"), "bug": ("crash", "freeze"), "praise": ("thanks", "lovely")}
CLASSES = list(WORDS)
_FILLERS = [a + b + c for a in "bdfgklmp" for b in ("ao", "eu", "io", "ua") for c in "nrstvz"]


def tickets(count, seed=0, vague=0.0):
    """Return texts with one telling word each. A `vague` share has none, and its class cannot be learned."""
    generator = random.Random(seed)
    telling = [word for words in WORDS.values() for word in words]
    return [
        " ".join([*generator.sample(_FILLERS, 4), "hmm" if generator.random() < vague else generator.choice(telling)])
        for _ in range(count)
    ]


def label_of(text):
    told = [label for label, words in WORDS.items() if any(word in text for word in words)]
    return told[0] if told else random.Random(ascii(text)).choice(CLASSES)


def ask(texts):
    return list(map(label_of, texts))


class LoopbackChat(ThreadingHTTPServer):
    """`answer` gives a text's reply, as its content or as a dict of the choice. `fault` may give an HTTP status."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda text: json.dumps({"label": label_of(text)})
        self.fault = lambda body: None
        self.location = ""
        self.requests = []  # each one's headers and body
        self.answered = []  # the texts that would be billed
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):  # a client that was killed
        pass


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.headers, body))
        status = server.fault(body) or 200
        if status == "hang up":
            return
        reply = {"error": {"message": f"No, {self.headers['Authorization']}."}}  # real ones repeat a wrong key too
        if status == 200:
            text = json.loads(body["messages"][-1]["content"].partition("\n")[0].removeprefix("Text: "))
            answer = server.answer(text)
            server.answered.append(text)
            choice = answer if isinstance(answer, dict) else {"message": {"content": answer}}
            reply = {"choices": [choice], "usage": {"prompt_tokens": 50, "completion_tokens": 3}}
        content = json.dumps(reply).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(content), "Retry-After": "0.001"}
        for name, value in (headers | {"Location": server.location}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)
