"""Upload a model folder to the Hugging Face Hub, in one commit."""

import argparse
from collections.abc import Sequence
from pathlib import Path


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a model folder")
    parser.add_argument("repo_id", metavar="USER/NAME", help="the repository, which is created if need be")
    parser.add_argument("--private", action="store_true", default=None, help="push only to a private repository")
    parser.add_argument("--revision", metavar="NAME", help="the branch, which is created if need be (default: main)")
    parser.epilog = "The token comes from HF_TOKEN, or from `hf auth login`."
    parsed = parser.parse_args(arguments)

    from lightning_swem.artifact.upload import Destination

    print(f"Pushed to {Destination(parsed.repo_id, parsed.private, parsed.revision).upload(parsed.folder)}")
