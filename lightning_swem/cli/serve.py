"""Answer requests over HTTP, in Hugging Face's protocol for text classification."""

import argparse
from collections.abc import Sequence
from ipaddress import ip_address

from lightning_swem.cli import scoring
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_model_argument(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="its port, or 0 for any free one (default: %(default)s)")
    scoring.add_threads_argument(parser)
    parser.epilog = 'POST / takes {"inputs": "a text"} or a list of texts. GET /health answers once the model is ready.'
    parsed = parser.parse_args(arguments)
    if not 0 <= parsed.port <= 65_535:
        raise InputError(f"port must be a whole number from 0 to 65,535, not {parsed.port}.")
    if not parsed.host:  # as from a variable that is not set; it would mean every address
        raise InputError("host is empty; name an address, such as 127.0.0.1.")

    from lightning_swem.tools import service

    app = service.application(scoring.load_classifier(parsed))
    with service.listen(parsed.host, parsed.port) as listener:
        host, port = listener.getsockname()[:2]
        if not ip_address(host).is_loopback:
            notice("Other machines may reach this address, and the service asks for no password.")
        if ":" in host:
            host = f"[{host}]"
        say(f"Serving {parsed.model} at http://{host}:{port}")
        service.server(app).run([listener])
