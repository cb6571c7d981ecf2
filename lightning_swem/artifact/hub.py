"""Calling the Hub: time limits, trying again, and saying why a call failed."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http.client import responses
from importlib import import_module
from time import sleep
from typing import Any, TypeVar

from huggingface_hub import __version__, get_session, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.notices import notice

Result = TypeVar("Result")

# Each major release of the client has its own HTTP library. transformers 4 needs the first.
_HTTP = import_module({"0": "requests", "1": "httpx"}.get(__version__.partition(".")[0], "httpx2"))
_IS_REQUESTS = _HTTP.__name__ == "requests"
_NETWORK_ERRORS = (_HTTP.ConnectionError, _HTTP.Timeout) if _IS_REQUESTS else (_HTTP.TransportError,)
FAILURES = (OSError, ValueError, RuntimeError, _HTTP.HTTPError)
# Xet, which moves large files, raises built-in errors. They have the status only in their text.
_XET_STATUS = r"HTTP status \w+ error \((\d{3}) "


def check_token(token: str | None) -> None:
    """Refuse a token that cannot go into a header, because the HTTP client's own error would quote it."""
    if isinstance(used := token or get_token(), str) and not re.fullmatch("[!-~]*", used):
        raise InputError("The Hugging Face token holds a space, a line break or another stray character.")


def ask(call: Callable[[], Result], *, attempts: int, patience: float, longest_pause: float) -> Result:
    """Make the call, and again after a failure that may pass. The client itself retries only the transfer of files.

    Args:
        patience: The seconds of silence that end a request.
        longest_pause: If the Hub asks for more seconds than these, give up at once.
    """

    def attempt() -> Result:
        with _time_limit(patience):
            return call()

    retry = retry_if_exception(lambda error: may_pass(error) and _asked_pause(error) <= longest_pause)
    return Retrying(sleep=_pause, stop=stop_after_attempt(attempts), wait=_next_pause, retry=retry, reraise=True)(
        attempt
    )


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error, if there is one."""
    if refusal := _refusal(error):
        return refusal.response.status_code
    return next((int(found[1]) for cause in _causes(error) if (found := re.search(_XET_STATUS, str(cause)))), None)


def may_pass(error: BaseException) -> bool:
    """Whether trying again may help."""
    if status := status_of(error):
        return status in (408, 429) or status >= 500
    # The client parses the answer about the card before it looks at the status, and an error page is not JSON.
    passing = (*_NETWORK_ERRORS, ConnectionError, TimeoutError, json.JSONDecodeError)
    return any(isinstance(cause, passing) and not isinstance(cause, OfflineModeIsEnabled) for cause in _causes(error))


def cause_of(error: BaseException, token: str | None) -> str:
    """Part of a sentence, without the token, which a server may have quoted."""
    status, refusal = status_of(error), _refusal(error)
    if isinstance(error, OfflineModeIsEnabled):
        cause = "HF_HUB_OFFLINE is set"
    elif status == 429:
        ends = f" for the next {seconds} s" if (seconds := _asked_pause(error)) else ""
        higher = "" if token or get_token() else ", and is higher after `hf auth login`"
        cause = f"the Hub's rate limit is reached (429){ends}{higher}"
    elif status:
        said = (refusal and refusal.server_message) or responses.get(status, "")
        cause = f"the Hub answered {status} ({' '.join(said.split()).rstrip('.')})"
    else:
        cause = f"the Hub cannot be reached ({first_line(error)})" if may_pass(error) else first_line(error)
    used = token or get_token()
    return (cause.replace(used, "***") if isinstance(used, str) else cause)[:400]


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Most of the client's calls take no timeout, and wait for ever. A hook leaves the user's own session in place."""
    session: Any = get_session()
    send = session.send

    def limit(request: Any) -> None:
        if request.extensions.get("timeout", {}).get("read") is None:
            request.extensions["timeout"] = _HTTP.Timeout(seconds).as_dict()

    def send_with_limit(request: Any, timeout: Any = None, **options: Any) -> Any:
        return send(request, timeout=timeout or seconds, **options)

    with ExitStack() as undo:
        if _IS_REQUESTS:  # it has no hook before a request, but each thread has its own session
            session.send = send_with_limit
            undo.callback(setattr, session, "send", send)
        else:
            session.event_hooks["request"].append(limit)
            undo.callback(session.event_hooks["request"].remove, limit)
        yield


def _asked_pause(error: BaseException | None) -> int:
    """Every answer has a `RateLimit` header, which counts only when nothing is left. A proxy may send `Retry-After`."""
    if (refusal := _refusal(error)) is None:
        return 0
    headers = refusal.response.headers
    if used_up := re.search(r";\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)", headers.get("RateLimit", "")):
        return int(used_up[1]) + 1  # the header rounds down
    return int(asked) if (asked := headers.get("Retry-After", "")).isdecimal() else 0


def _next_pause(state: RetryCallState) -> int:
    """1, 2, 4 and so on, unless the Hub asks for more."""
    return max(2 ** (state.attempt_number - 1), _asked_pause(state.outcome.exception() if state.outcome else None))


def _pause(seconds: float) -> None:
    notice(f"The Hub is busy or out of reach; trying again in {seconds:.0f} s.")
    sleep(seconds)


def _causes(error: BaseException | None) -> list[BaseException]:
    """The client wraps the failure of a file's transfer."""
    return [error, *_causes(error.__cause__)] if error else []


def _refusal(error: BaseException | None) -> HfHubHTTPError | None:
    return next((cause for cause in _causes(error) if isinstance(cause, HfHubHTTPError)), None)
