"""Runs JavaScript in Node, and the example's server."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from lightning_swem.cli.main import main
from tests.helpers import AWKWARD_TEXTS, ROOT, run
from tests.text.test_normalising import JOINING
from tests.text.test_tokenizer import TRICKY

MODULE = ROOT / "lightning_swem" / "onnx" / "swem.mjs"
AWKWARD = [
    *AWKWARD_TEXTS,
    *(f"{one} a{one}{one}b great{one}" for one in TRICKY + JOINING),
    *(TRICKY, JOINING, TRICKY[::-1], JOINING[::-1]),
    "ΟΔΟΣ οδος İyi I\u0307yi inv\xadoice \U0001d41b\U0001d428x don\u2019t wait… ❤\ufe0f <0x41>",
    "half an emoji \ud83d, \ude00 and a forged marker \U000f0000 \U000f0001",
    "constructor __proto__ toString $& HTTPS://a.b/c?d=1 @José_1 u/spez The end",
    "e" + "\u0302\u0323" * 300,
]


def require_node():
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("needs Node and npm on the PATH")


def evaluate(function, argument, cwd=None):
    """Call the source of an async function, as Playwright's `evaluate` does."""
    require_node()
    code = f"""
        import {{ text }} from "node:stream/consumers";
        console.log(JSON.stringify(await ({function})(JSON.parse(await text(process.stdin)))));
    """
    command = ["node", "--liftoff-only", "--input-type=module", "--eval", code]  # optimising WebAssembly takes seconds
    return json.loads(run(*command, input=json.dumps(argument), cwd=cwd).stdout)


def export(model, output):
    main(["export", str(model), "--onnx", "--output", str(output)])
    return output


@contextmanager
def served(example, folder):
    """Yields the page's address."""
    command = ["node", "serve.mjs", str(folder), "0"]
    with subprocess.Popen(command, cwd=example, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()
