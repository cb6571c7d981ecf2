"""Train a classifier on labelled texts, and save it as a model folder."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lightning_swem.cli.training import parse, train_and_report
from lightning_swem.training.settings import Settings


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    kinds = "a CSV, TSV or JSON Lines file; a folder of train, validation and test files; or a Hub dataset id"
    parser.add_argument("data", metavar="DATA", help=kinds)
    parser.add_argument("--output", metavar="DIR", required=True, help="the model folder to write")
    parsed, given = parse(parser, arguments)
    settings = Settings(**given)

    from lightning_swem.data.sources import open_source

    path = Path(parsed.data)  # the card is shared, so it names the data without its local path
    train_and_report(settings, open_source(parsed.data), path.absolute().name if path.exists() else parsed.data)
