"""The `lightning-swem` command."""

import sys
from collections.abc import Sequence

from lightning_swem import __version__
from lightning_swem.cli import clusters, embed, evaluate, explain, export, predict, push, run, study, train
from lightning_swem.cli.console import Parser, reporting_errors

_FILES = (train, evaluate, predict, explain, embed, clusters, export, push, run, study)
_COMMANDS = {file.__name__.rpartition(".")[2]: file for file in _FILES}


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] in _COMMANDS:
        command = _COMMANDS[arguments[0]]
        with reporting_errors(parser := Parser(prog=f"lightning-swem {arguments[0]}", description=command.__doc__)):
            command.main(parser, arguments[1:])
        return
    with reporting_errors():
        parser = Parser(prog="lightning-swem", description="Train and use fast text classifiers.")
        parser.add_argument("--version", action="version", version=__version__)
        commands = parser.add_subparsers(metavar="COMMAND", required=True)
        for name, command in _COMMANDS.items():
            commands.add_parser(name, help=command.__doc__)
        parser.parse_args(arguments)  # prints the help or the version, or fails


if __name__ == "__main__":
    main()
