"""Serves a model over HTTP, by Starlette and uvicorn, in Hugging Face's protocol for text classification."""

import asyncio
import json
import math
import socket
from collections import defaultdict
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from lightning_swem.core.errors import InputError, first_line, listing
from lightning_swem.core.files import cause_of
from lightning_swem.core.notices import notice
from lightning_swem.inference.inputs import Renderer
from lightning_swem.inference.predictor import Predictor, for_rendered
from lightning_swem.kernels.runtime import compile_from_now_on
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL

MAX_BYTES = 10_000_000  # of a request
MAX_TEXTS = 10_000  # of a request
MAX_SCORES = 1_000_000  # of an answer
_BATCH_LOGITS = 1 << 22
_SCORES_PER_DUMP = 1 << 12  # `json.dumps` holds the GIL, and other requests wait for it
_CONCURRENT_REQUESTS = 4  # of each order of magnitude, which bounds their memory
_IDLE_SECONDS = 75  # longer than clients and proxies keep a connection, or they could send into one that is closing
_GRACE_SECONDS = 10  # for a request that is under way to end

_TASKS = {"softmax": CLASSIFICATION, "sigmoid": MULTI_LABEL}  # whose probabilities apply that function
_FUNCTIONS = (*_TASKS, "none", "default")
_PARAMETERS = ("top_k", "function_to_apply", "truncation", "padding")  # clients send the last two, which we ignore


def answer(predictor: Predictor, body: bytes) -> bytes:
    """Return JSON that lists the labels and scores of each input, even of a lone one, with the highest first."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The request is not valid JSON: {first_line(error)}.") from error
    if not isinstance(request, dict) or "inputs" not in request:
        raise HTTPException(400, 'The request must be a JSON object with "inputs", as in {"inputs": "a text"}.')
    rows = _parse_inputs(request["inputs"], predictor)
    top_k, function = _parse_parameters(request.get("parameters"), len(predictor.labels))
    if len(rows) * top_k > MAX_SCORES:
        problem = f"The answer would hold {len(rows) * top_k:,} scores, and the limit is {MAX_SCORES:,}"
        raise HTTPException(413, f"{problem}; send fewer texts, or a smaller top_k.")

    wants_probabilities = function == "default" and predictor.artifact.config.task.has_classes
    predictor = for_rendered(predictor)
    batch_size = min(_BATCH_LOGITS // len(predictor.labels), _SCORES_PER_DUMP // top_k) + 1
    dumps = []
    for start in range(0, len(rows), batch_size):
        texts, *pairs = zip(*rows[start : start + batch_size], strict=True)
        if wants_probabilities:
            ranking = predictor.top_k(texts, top_k, *pairs)
        else:
            logits = predictor.logits(texts, *pairs)
            scores = _TASKS[function].probabilities(logits) if function in _TASKS else logits
            ranking = predictor.decisions.top(scores, top_k)
        answers = [[{"label": str(label), "score": value} for label, value in row] for row in ranking]
        dumps.append(json.dumps(answers)[1:-1])
    return f"[{', '.join(dumps)}]".encode()


def _parse_inputs(inputs: object, predictor: Predictor) -> list[list[str]]:
    """Return each input's text or, for a pair model, its two texts."""
    parse = partial(_parse_input, takes_pairs=predictor.takes_pairs, render=predictor.renderer)
    if not isinstance(inputs, list):
        return [parse(inputs, "inputs")]
    if len(inputs) > MAX_TEXTS:
        raise HTTPException(413, f"The request has {len(inputs):,} inputs, and the limit is {MAX_TEXTS:,}.")
    return [parse(value, f"inputs[{index}]") for index, value in enumerate(inputs)]


def _parse_input(value: object, name: str, takes_pairs: bool, render: Renderer) -> list[str]:
    sides: list = value if isinstance(value, list) else [value]
    if isinstance(value, dict) and not takes_pairs and ("text" not in value or render.reads_text_field):
        try:
            return render([value])
        except InputError as error:
            raise HTTPException(400, str(error).replace("The record at index 0", name)) from error
    if isinstance(value, dict):
        sides = [value.get("text")]
        if value.get("text_pair") is not None:
            sides.append(value["text_pair"])
    if len(sides) == (2 if takes_pairs else 1) and all(isinstance(side, str) for side in sides):
        return [*render(sides[:1]), *sides[1:]]
    needs = 'pairs, as in {"text": "one", "text_pair": "other"}' if takes_pairs else "single texts, each a string"
    raise HTTPException(400, f"This model classifies {needs}, but {name} is {listing([value])}.")


def _parse_parameters(parameters: object, label_count: int) -> tuple[int, str]:
    """Return how many labels to give, and the function to apply."""
    if parameters is None:
        parameters = {}
    if not isinstance(parameters, dict):
        raise HTTPException(400, f"parameters must be a JSON object, not {listing([parameters])}.")
    if unknown := [name for name in parameters if name not in _PARAMETERS]:
        raise HTTPException(400, f"There is no parameter {listing(unknown)}, only top_k and function_to_apply.")
    top_k = parameters.get("top_k")
    if top_k is not None and (type(top_k) is not int or top_k < 1):
        raise HTTPException(400, f"top_k must be a whole number from 1, not {listing([top_k])}.")
    function = parameters.get("function_to_apply")
    if function not in (None, *_FUNCTIONS):
        raise HTTPException(
            400, f"function_to_apply must be one of {', '.join(_FUNCTIONS)}, not {listing([function])}."
        )
    return min(top_k or label_count, label_count), function or "default"


def application(predictor: Predictor) -> Starlette:
    """Make the app. It scores a text first, so that no request waits for the kernels to compile."""
    compile_from_now_on()
    text = "A first text, naïve as it is."
    row = [text, text] if predictor.takes_pairs else text
    answer(predictor, json.dumps({"inputs": [row], "parameters": {"top_k": 1}}).encode())
    # Each order of magnitude has a pool, so that no request queues behind much larger ones.
    pools: dict = defaultdict(lambda: ThreadPoolExecutor(_CONCURRENT_REQUESTS, "lightning-swem-serve"))

    async def classify(request: Request) -> Response:
        stream = request.stream()
        if int(request.headers.get("content-length", 0)) > MAX_BYTES:
            return _TooLarge(stream)
        body = bytearray()
        try:
            async for piece in stream:
                body += piece
                if len(body) > MAX_BYTES:
                    return _TooLarge(stream)
            texts = body.count(b'"') // 2  # parsing would block the event loop
            magnitude = int(math.log10(1 + len(body) + texts * len(predictor.labels)))
            content = await asyncio.wrap_future(pools[magnitude].submit(answer, predictor, bytes(body)))
        except InputError as error:  # the model is damaged
            raise HTTPException(500, str(error)) from error
        except ClientDisconnect:
            return Response(status_code=400)
        return Response(content, media_type="application/json")

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    routes = [Route("/", classify, methods=["POST"]), Route("/health", health)]
    return Starlette(routes=routes, exception_handlers={HTTPException: _error_response})


async def _error_response(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    advice = ": this service answers POST / and GET /health." if error.status_code in (404, 405) else ""
    return JSONResponse({"error": error.detail + advice}, error.status_code, error.headers)


class _TooLarge(JSONResponse):
    """A response that is sent at once, but ends only with the request: many clients send all before they read."""

    def __init__(self, rest: AsyncIterator[bytes]) -> None:
        super().__init__({"error": f"The request is over the limit of {MAX_BYTES:,} bytes."}, 413)
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError, ClientDisconnect):
            async with asyncio.timeout(_GRACE_SECONDS):
                async for _ in self._rest:
                    pass
        await send({"type": "http.response.body"})


def listen(host: str, port: int) -> socket.socket:
    """Open the socket. uvicorn would not say which port it got for 0, and would end the process on an error."""
    if not host:  # as from a variable that is not set; it would mean every address
        raise InputError("host is empty; name an address, such as 127.0.0.1.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {cause_of(error)}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body would wait 40 ms for an ACK
    return listener


def address_of(listener: socket.socket) -> str:
    """Return the service's URL, with a notice if it is not on loopback."""
    host, port = listener.getsockname()[:2]
    if not ip_address(host).is_loopback:
        notice("Other machines may reach this address, and the service asks for no password.")
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server(app: Starlette) -> uvicorn.Server:
    """Make a server whose `run([listener])` answers until Ctrl-C or SIGTERM, and then finishes its open requests."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        ws="none",
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    return uvicorn.Server(config)
