"""The `lightning-swem` command."""

import sys
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword
from types import ModuleType

from lightning_swem import __version__
from lightning_swem.cli.console import Parser, reporting_errors
from lightning_swem.core.errors import InputError

_COMMANDS = (
    *("train", "evaluate", "predict", "explain", "embed", "clusters"),
    *("audit", "suggest", "calibrate"),
    *("filter", "serve", "import", "export", "push", "run", "study"),
)
_FASTTEXT_COMMANDS = (
    *("supervised", "quantize", "test", "test-label", "predict-prob", "skipgram", "cbow"),
    *("print-word-vectors", "print-sentence-vectors", "print-ngrams", "nn", "analogies", "dump"),
)


def _file_of(command: str) -> ModuleType:
    return import_module(f"lightning_swem.cli.{command}{'_' * iskeyword(command)}")


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] in _COMMANDS:
        command = _file_of(arguments[0])
        with reporting_errors(parser := Parser(prog=f"lightning-swem {arguments[0]}", description=command.__doc__)):
            command.main(parser, arguments[1:])
        return
    with reporting_errors():
        if arguments and arguments[0] in _FASTTEXT_COMMANDS:
            guide = "the fastText guide, docs/guides/fasttext.md, shows what takes the place of each"
            raise InputError(f"`{arguments[0]}` is one of fastText's commands; {guide}.")
        parser = Parser(prog="lightning-swem", description="Train and use fast text classifiers.")
        parser.add_argument("--version", action="version", version=__version__)
        commands = parser.add_subparsers(metavar="COMMAND", required=True)
        for name in _COMMANDS:
            commands.add_parser(name, help=_file_of(name).__doc__)
        parser.parse_args(arguments)  # prints the help or the version, or fails


if __name__ == "__main__":
    main()
