"""A model behind HTTP, by Starlette and uvicorn."""

import asyncio
import json
import math
import socket
from collections import defaultdict
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from lightning_swem.core.errors import InputError
from lightning_swem.core.files import cause_of
from lightning_swem.inference.predictor import Predictor
from lightning_swem.kernels.runtime import compile_from_now_on
from lightning_swem.tools.protocol import MOST_BYTES, RequestError, answer

_AT_ONCE = 4  # requests of each order of magnitude that are being scored, which bounds their memory
_IDLE_SECONDS = 75  # longer than clients and proxies keep a connection, or they could send into one that is closing
_GRACE_SECONDS = 10  # for a request that is under way to end


def application(predictor: Predictor) -> Starlette:
    """It has scored once already, so no request waits for the kernels to compile."""
    compile_from_now_on()
    first = ["A first text, naïve as it is."] * (1 + predictor.takes_pairs)
    answer(predictor, json.dumps({"inputs": [first], "parameters": {"top_k": 1}}).encode())
    # A pool for each order of magnitude, so that no request queues behind much larger ones.
    pools = defaultdict[int, ThreadPoolExecutor](lambda: ThreadPoolExecutor(_AT_ONCE, "lightning-swem-serve"))

    async def classify(request: Request) -> Response:
        pieces, body = request.stream(), bytearray()
        if int(request.headers.get("content-length", 0)) > MOST_BYTES:
            return _TooLarge(pieces)
        try:
            async for piece in pieces:
                body += piece
                if len(body) > MOST_BYTES:
                    return _TooLarge(pieces)
            pool = pools[_magnitude(body, len(predictor.labels))]
            content = await asyncio.wrap_future(pool.submit(answer, predictor, bytes(body)))
        except InputError as error:  # unless it is about the request, the model is damaged
            return JSONResponse({"error": str(error)}, error.status if isinstance(error, RequestError) else 500)
        except ClientDisconnect:
            return Response(status_code=400)
        return Response(content, media_type="application/json")

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    routes = [Route("/", classify, methods=["POST"]), Route("/health", health)]
    return Starlette(routes=routes, exception_handlers={HTTPException: _wrong_route})


def _magnitude(body: bytearray, labels: int) -> int:
    """Of the bytes to read and the scores to compute. Parsing would block the event loop, so quotes count the texts."""
    texts = body.count(b'"') // 2
    return int(math.log10(1 + len(body) + texts * labels))


async def _wrong_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    problem = f"{error.detail}: this service answers POST / and GET /health."
    return JSONResponse({"error": problem}, error.status_code, error.headers)


class _TooLarge(JSONResponse):
    """It is sent at once, but ends only with the request: many clients read nothing until they have sent all."""

    def __init__(self, rest: AsyncIterator[bytes]) -> None:
        super().__init__({"error": f"The request is over the limit of {MOST_BYTES:,} bytes."}, 413)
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
    """uvicorn could do this, but would not say which port it got for 0, and would end the process on an error."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {cause_of(error)}.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body would wait 40 ms for an ACK
    return listener


def server(app: Starlette) -> uvicorn.Server:
    """Its `run([listener])` answers until Ctrl-C or SIGTERM, and then ends the requests that are under way."""
    limits: dict[str, Any] = {"timeout_keep_alive": _IDLE_SECONDS, "timeout_graceful_shutdown": _GRACE_SECONDS}
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", **limits))
