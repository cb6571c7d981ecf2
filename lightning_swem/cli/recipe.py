"""A recipe, and the command line that it gets."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lightning_swem.cli.console import Parser, reporting_errors
from lightning_swem.cli.reproducing import command_line, shareable
from lightning_swem.cli.training import few_collections, parse, train_and_report
from lightning_swem.runs.recipes import DATA_VARIABLE, DatasetChoices, recipe_files
from lightning_swem.runs.settings import Settings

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

            from lightning_swem.runs.inputs import local_data, protect_inputs

            sources = [local_data(self, parsed.data), *filter(Path.is_file, [Path(sys.argv[0])])]
            protect_inputs(sources, vars(settings.with_preset()), recipe=self)
            ours = {path.resolve(): name for name, path in recipe_files().items()}
            start = ["lightning-swem", "run", ours.get(Path(sys.argv[0]).resolve()) or shareable(sys.argv[0])]
            command = command_line(start, ({"data": parsed.data} if parsed.data else {}) | given)
            train_and_report(settings, partial(self._read, settings, parsed.data), command)

    def _read(self, settings: Settings, data: str | None) -> tuple[dict[str, "Split"], str]:
        from lightning_swem.runs.reading import read_for_run

        tables, name = self.open(data, settings.reading())
        return read_for_run(settings, tables), name
