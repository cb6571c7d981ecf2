"""Upload a model folder to the Hugging Face Hub, in one commit."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lightning_swem.artifact.hub import Destination
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a model folder")
    parser.add_argument("repo_id", metavar="USER/NAME", help="the repository, which is created if need be")
    visibility = parser.add_mutually_exclusive_group()
    public_help = "make a new repository public (default: private)"
    visibility.add_argument("--public", dest="private", action="store_false", default=None, help=public_help)
    visibility.add_argument("--private", action="store_true", default=None, help="push only to a private repository")
    parser.add_argument("--revision", metavar="NAME", help="the branch, which is created if need be (default: main)")
    parser.epilog = "The token comes from HF_TOKEN, or from `hf auth login`."
    parsed = parser.parse_args(arguments)

    from lightning_swem.data.overwriting import refuse_overwriting
    from lightning_swem.fasttext.artifact import open_model

    destination = Destination(parsed.repo_id, parsed.private, parsed.revision)
    refuse_overwriting(models=[parsed.folder])
    saved = open_model(parsed.folder, needs_tokenizer=False)  # refuses files of different models
    if saved.folder and saved.folder.is_file():
        raise InputError(f"{saved.folder} is one file; push the folder that `lightning-swem import` writes of it.")
    say(destination.upload(parsed.folder))
