"""Run a recipe: a dataset with the choices made for it."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from lightning_swem.core.errors import InputError
from lightning_swem.runs.recipes import recipe_files


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    recipes = recipe_files()
    parser.add_argument("recipe", metavar="RECIPE", help=f"a Python file, or one of: {', '.join(recipes)}")
    parser.epilog = "Options after RECIPE go to the recipe; --help there lists them."
    name = parser.parse_args(arguments[:1]).recipe
    script = recipes.get(name, Path(name))
    if not script.is_file():
        raise InputError(f"There is no recipe at {name}; give a Python file, or one of: {', '.join(recipes)}.")
    # The recipe becomes the main script, because DDP starts the other ranks by running that again.
    command = [sys.executable, str(script), *arguments[1:]]
    if os.name == "nt":  # where exec would return to the shell at once
        signal.signal(signal.SIGINT, lambda *_: None)  # the recipe gets Ctrl-C too, and `call` would then kill it
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
