"""Train a classifier on labelled texts, or a VLAE embedder on unlabeled ones, and save it as a model folder."""

import argparse
from collections.abc import Sequence

from lightning_swem.cli.reproducing import command_line, shareable
from lightning_swem.cli.training import parse, train_and_report
from lightning_swem.training.runs.settings import Settings


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    kinds = "a file; a folder of train, validation and test files, or with a folder for each class; or a Hub id"
    parser.add_argument("data", metavar="DATA", help=kinds)
    parser.add_argument("--output", metavar="DIR", required=True, help="the model folder to write")
    parsed, given = parse(parser, arguments)
    settings = Settings(**given, output=parsed.output)

    from lightning_swem.data.sources import name_of, open_source

    command = command_line(["lightning-swem", "train", shareable(parsed.data)], given)
    train_and_report(
        settings, lambda reading: (open_source(parsed.data, reading=reading), name_of(parsed.data)), command
    )
