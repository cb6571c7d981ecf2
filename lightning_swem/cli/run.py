"""The commands `run` and `study`, and `Recipe`."""

import os
import signal
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from lightning_swem.cli.console import Parser, reporting_errors
from lightning_swem.cli.flags import recipe_flags
from lightning_swem.cli.train import command_line, given_settings, shareable, train_and_report
from lightning_swem.cli.writing import say
from lightning_swem.core.environment import is_first_process
from lightning_swem.core.errors import InputError
from lightning_swem.runs.process import few_collections
from lightning_swem.runs.recipes import DATA_VARIABLE, DatasetChoices, recipe_files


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
        script = Path(sys.argv[0])
        parser = Parser(f"lightning run {script}", f"Train a classifier on {self.name}.", arguments)
        with reporting_errors(), few_collections():
            recipe_flags(parser, f"${DATA_VARIABLE}/{self.name}, or else {self.hub_id} on the Hub")
            parsed = parser.parse()
            given = given_settings(parsed)
            settings = self.settings_with(given | {"output": parsed.output})

            from lightning_swem.runs.inputs import protect_inputs, read_for_run

            protect_inputs([self.local_data(parsed.data), *filter(Path.is_file, [script])], vars(settings), recipe=self)
            ours = {path.resolve(): name for name, path in recipe_files().items()}
            start = ["run", ours.get(script.resolve()) or shareable(script)]
            command = command_line(start, {"data": parsed.data} | given if parsed.data else given)

            def read_data() -> tuple[dict, str]:
                tables, name = self.open(parsed.data, settings.reading())
                return read_for_run(settings, tables), name

            train_and_report(settings, read_data, command)


def run_command(parsed: Namespace) -> None:
    recipes = recipe_files()
    script = recipes.get(parsed.recipe, Path(parsed.recipe))
    if not script.is_file():
        raise InputError(f"There is no recipe at {script}; give a Python file, or one of: {', '.join(recipes)}.")
    # The recipe becomes the main script, because DDP starts the other ranks by running that again.
    command = [sys.executable, str(script), *parsed.options]
    if os.name == "nt":  # where exec would return to the shell at once
        signal.signal(signal.SIGINT, lambda *_: None)  # the recipe gets Ctrl-C too, and `call` would then kill it
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)


def study_command(parsed: Namespace) -> None:
    from lightning_swem.studies.study import describe, study

    # Each argument has the name of a parameter or option of `study`, which ignores those that are None.
    result = study(**vars(parsed) | given_settings(parsed), announce=lambda line: say(line, sys.stderr))
    if is_first_process():
        say(f"{describe(result)}\n\nSaved to {Path(parsed.output, parsed.name)}.json, .md and .png")
