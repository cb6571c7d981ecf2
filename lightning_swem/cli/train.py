"""Train a classifier on labelled texts, or a VLAE embedder on unlabeled ones, and save it as a model folder."""

import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lightning_swem.base.errors import InputError, listing
from lightning_swem.base.options import plain
from lightning_swem.cli.reproducing import command_line, shareable
from lightning_swem.cli.training import parse, train_and_report
from lightning_swem.training.runs.settings import FLAGS, Settings

if TYPE_CHECKING:
    from lightning_swem.serving.predictor import Predictor
    from lightning_swem.training.runs.run import Outcome


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.usage = "%(prog)s DATA --output DIR [options]"
    kinds = "a file; a folder of train, validation and test files, or with a folder for each class; or a Hub id"
    parser.add_argument("data", metavar="DATA", help=kinds)
    parser.add_argument("--output", metavar="DIR", required=True, help="the model folder to write")
    parsed, given = parse(parser, arguments)
    _train(parsed.data, parsed.output, given)


def train(data: Any, output: str | os.PathLike[str] | None = None, **flags: Any) -> "Predictor":
    """Do what `lightning-swem train` does, print what it prints, and give the model.

    Args:
        data: Any source of `TextDataModule`: a file, a folder, a Hub dataset's id, a DataFrame, and so on.
        output: A model folder to write.
        **flags: The command's, with underscores; and `trainer`, a dict of arguments for `lightning.Trainer`.
    """
    names = [*(spec.name for spec in FLAGS), "trainer"]
    if unknown := [name for name in flags if name not in names]:
        raise InputError(f"train has no option {listing(unknown)}; `lightning-swem train --help` lists them.")
    given = {name: plain(flags[name]) for name in names if flags.get(name) is not None}
    outcome = _train(data, plain(output), given)

    from lightning_swem.serving.predictor import Predictor

    return Predictor(outcome.module.to_artifact(outcome.report, timed=False))


def _train(data: Any, output: str | None, given: dict[str, Any]) -> "Outcome":
    settings = Settings(**given, output=output)

    from lightning_swem.data.sources import name_of, open_source
    from lightning_swem.training.runs.inputs import protect_inputs

    protect_inputs([data], vars(settings))

    # No command gives rows or objects that were in memory, so the card then shows the module.
    values = [value for name, value in given.items() if name not in ("trainer", "cut", "filter_widths")]
    is_typable = isinstance(data, str | os.PathLike) and all(isinstance(value, str | int | float) for value in values)
    command = command_line(["lightning-swem", "train", shareable(os.fspath(data))], given) if is_typable else None
    return train_and_report(settings, lambda reading: (open_source(data, reading=reading), name_of(data)), command)
