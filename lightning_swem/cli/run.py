"""Run a recipe: a dataset with the choices made for it."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_swem.cli.console import Parser, reporting_errors
from lightning_swem.cli.reproducing import command_line, shareable
from lightning_swem.cli.training import parse, train_and_report
from lightning_swem.core.errors import InputError
from lightning_swem.runs.process import few_collections
from lightning_swem.runs.recipes import DATA_VARIABLE, DatasetChoices, recipe_files

if TYPE_CHECKING:
    from lightning_swem.data.splits import Split


class Recipe(DatasetChoices):
    """A dataset and the choices made for it.

    If the data has a validation split but no test split, that becomes the test split, and new validation rows are held
    out of training.

    Args:
        name: The dataset's folder under `LIGHTNING_SWEM_DATA`.
        hub_id: Where it is on the Hub, for when there is no such folder.
        hub_config: Its configuration there, if it has several.
        hub_revision: Its branch, tag or commit there.
        from_hub: Turns a row of the Hub's dataset into a dict of "text", "label" and perhaps "text_pair" and "group".
            None drops the row.
        from_local: Changes or drops a row of local files likewise, within the columns that they have.
        splits: Our names for splits that have unusual ones. Every split whose name starts with "test" is scored.
        settings: Settings for every run, by their flags' names with underscores.
        paper: Settings under `--preset paper`. They are for SWEM, unless their "encoder" is "vlae".
    """

    def main(self, arguments: Sequence[str] | None = None) -> None:
        """Train as the command line asks."""
        parser = Parser(prog=f"lightning run {sys.argv[0]}", description=f"Train a classifier on {self.name}.")
        with reporting_errors(parser), few_collections():
            parser.usage = "%(prog)s [options]"
            where = f"the data (default: ${DATA_VARIABLE}/{self.name}, or else {self.hub_id} on the Hub)"
            parser.add_argument("--data", metavar="DIR", help=where)
            parser.add_argument("--output", metavar="DIR", default="out", help="the model's folder (default: out)")
            parsed, given = parse(parser, sys.argv[1:] if arguments is None else arguments)
            settings = self.settings_with(given | {"output": parsed.output})

            from lightning_swem.runs.inputs import protect_inputs, read_for_run

            sources = [self.local_data(parsed.data), *filter(Path.is_file, [Path(sys.argv[0])])]
            protect_inputs(sources, vars(settings), recipe=self)
            ours = {path.resolve(): name for name, path in recipe_files().items()}
            start = ["lightning-swem", "run", ours.get(Path(sys.argv[0]).resolve()) or shareable(sys.argv[0])]
            command = command_line(start, ({"data": parsed.data} if parsed.data else {}) | given)

            def read_data() -> tuple[dict[str, "Split"], str]:
                tables, name = self.open(parsed.data, settings.reading())
                return read_for_run(settings, tables), name

            train_and_report(settings, read_data, command)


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
