"""What a recipe file declares, and the command line that it gets for it."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lightning_swem.cli.console import Parser, reporting_errors
from lightning_swem.cli.training import parse, train_and_report
from lightning_swem.data.tables import Table
from lightning_swem.errors import InputError
from lightning_swem.training.settings import Settings

DATA_VARIABLE = "LIGHTNING_SWEM_DATA"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A dataset and the choices made for it.

    Args:
        name: The dataset's folder under `LIGHTNING_SWEM_DATA`.
        hub_id: Where it is on the Hub, for when there is no such folder.
        from_hub: Turns a row of the Hub's dataset into a dict of "text" and "label".
        paper: Settings under `--preset paper`, by their flags' names with underscores.
    """

    name: str
    hub_id: str
    from_hub: Callable[[dict[str, Any]], dict[str, Any]] = dict
    paper: Mapping[str, Any] = field(default_factory=dict)

    def main(self, arguments: Sequence[str] | None = None) -> None:
        """Train as the command line asks."""
        with reporting_errors():
            parser = Parser(prog=f"lightning run {sys.argv[0]}", description=f"Train a classifier on {self.name}.")
            where = f"the data (default: ${DATA_VARIABLE}/{self.name}, or else {self.hub_id} on the Hub)"
            parser.add_argument("--data", metavar="DIR", help=where)
            parser.add_argument(
                "--output", metavar="DIR", default="out", help="the model folder to write (default: out)"
            )
            parsed, given = parse(parser, sys.argv[1:] if arguments is None else arguments)
            settings = Settings(**{**(self.paper if parsed.preset == "paper" else {}), **given})
            train_and_report(settings, *self._open(parsed.data))

    def _open(self, data: str | None) -> tuple[dict[str, Table], str]:
        from lightning_swem.data.sources import load_hub_dataset, open_source

        root = data or os.environ.get(DATA_VARIABLE)
        if root and Path(root, self.name).is_dir():
            return open_source(Path(root, self.name)), f"{self.name} (local copy)"
        if data:
            return open_source(data), Path(data).absolute().name if Path(data).exists() else data
        if root and not Path(root).is_dir():
            raise InputError(f"{DATA_VARIABLE} names {root}, which is not a folder.")
        splits = load_hub_dataset(self.hub_id, "pass --data with a folder of train and test files")
        return open_source({name: map(self.from_hub, rows.to_list()) for name, rows in splits.items()}), self.hub_id
