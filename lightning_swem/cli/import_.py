"""Write a fastText model as a model folder."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lightning_swem.artifact.saving import check_destination, write_model
from lightning_swem.cli.writing import say
from lightning_swem.core.errors import InputError


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    kinds = "a supervised .bin or .ftz, a file of save_model's, or the Hub id of a repository that holds one"
    parser.add_argument("model", metavar="MODEL", help=kinds)
    parser.add_argument("--output", metavar="DIR", type=Path, required=True, help="the model folder to write")
    parser.add_argument("--revision", metavar="NAME", help="its branch, tag or commit on the Hub (default: main)")
    parsed = parser.parse_args(arguments)
    check_destination(parsed.output)

    from lightning_swem.artifact.model import NOTES_FILE
    from lightning_swem.data.overwriting import refuse_overwriting
    from lightning_swem.fasttext.artifact import ImportedArtifact, open_model
    from lightning_swem.inference.predictor import Predictor

    saved = open_model(parsed.model, parsed.revision)
    if saved.folder and saved.folder.is_dir():
        raise InputError(f"{parsed.model} is a model folder already, which every command takes as it is.")
    refuse_overwriting(models=[saved.folder], new_model=parsed.output)
    Predictor(saved).encode([""])  # a damaged model must not replace another
    files = saved.folder_files() if isinstance(saved, ImportedArtifact) else saved.files
    write_model(parsed.output, {name: content for name, content in files.items() if name != NOTES_FILE})
    say(f"Saved to {parsed.output}")
