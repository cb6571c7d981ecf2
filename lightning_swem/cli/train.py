"""Train a classifier on labelled texts, or a VLAE embedder on unlabeled ones, and save it as a model folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_swem.cli.console import Parser, data_source
from lightning_swem.cli.reproducing import command_line, shareable
from lightning_swem.cli.training import parse, train_and_report
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.options import plain
from lightning_swem.runs.process import few_collections
from lightning_swem.runs.settings import FLAGS, Settings

if TYPE_CHECKING:
    from lightning_swem.inference.predictor import Predictor
    from lightning_swem.runs.run import Outcome


def main(parser: Parser, arguments: Sequence[str]) -> None:
    parser.usage = "%(prog)s [DATA ...] --output DIR [options]"
    kinds = (
        "files or a glob; a folder of train, validation and test files, or with a folder for each class; or a Hub id"
    )
    parser.add_argument("data", metavar="DATA", nargs="*", help=kinds)
    parser.add_argument("--output", metavar="DIR", required=True, help="the model folder to write")
    parsed, given = parse(parser, arguments)
    with few_collections():
        _train(data_source(parsed.data) if parsed.data else None, parsed.output, given)


def train(data: object = None, output: str | os.PathLike[str] | None = None, **flags: object) -> "Predictor":
    """Do what `lightning-swem train` does, print what it prints, and give the model.

    Args:
        data: Any source of `TextDataModule`: a file, a folder, a Hub dataset's id, a DataFrame, and so on. With a
            `teacher` and `unlabeled` texts, it may be None.
        output: A model folder to write.
        **flags: The command's, with underscores; and `trainer`, a dict of arguments for `lightning.Trainer`.
    """
    names = [*(spec.name for spec in FLAGS), "trainer"]
    unknown = [name for name in flags if name not in names]
    if unknown:
        raise InputError(f"train has no option {listing(unknown)}; `lightning-swem train --help-all` lists them.")
    given = {name: plain(flags[name]) for name in names if flags.get(name) is not None}
    outcome = _train(data, plain(output), given)

    from lightning_swem.inference.predictor import Predictor

    return Predictor(outcome.artifact)


def _train(data: object, output: str | None, given: dict[str, Any]) -> "Outcome":
    settings = Settings(**given, output=output)
    if data is None and (settings.teacher is None or settings.unlabeled is None):
        raise InputError("Name the DATA to train on or, if you have no labels, a --teacher and --unlabeled texts.")

    from lightning_swem.data.sources import name_of
    from lightning_swem.runs.inputs import protect_inputs, read_source

    protect_inputs([data], vars(settings))
    name = name_of(settings.unlabeled if data is None else data)
    return train_and_report(settings, lambda: (read_source(settings, data), name), _command(data, given))


def _command(data: object, given: dict[str, object]) -> str | None:
    """Return the command for the card. None can name rows or objects that were in memory."""
    is_path_list = isinstance(data, list) and data and isinstance(data[0], Path)
    paths: Any = data if is_path_list else [data]
    if data is None:
        paths = []
    values = [value for name, value in given.items() if name not in ("trainer", "cut", "filter_widths")]
    if not all(isinstance(value, str | int | float | os.PathLike) for value in [*paths, *values]):
        return None
    return command_line(["lightning-swem", "train", *(shareable(os.fspath(path)) for path in paths)], given)
