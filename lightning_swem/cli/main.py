"""The entry points of the `lightning-swem` and `lightning` commands."""

import sys
from collections.abc import Sequence
from importlib import import_module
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
_LIGHTNING_USAGE = """\
usage: lightning run RECIPE.py [OPTIONS]

Run a training recipe, such as recipes/yelp.py; add --help to see its options.
This command comes with lightning-swem. See also: lightning-swem --help"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `lightning-swem`."""
    if arguments is None:
        arguments = sys.argv[1:]
    command = arguments[0] if arguments else None
    if command in _COMMANDS:
        _run_command("lightning-swem", *arguments)
        return
    with reporting_errors():
        if command in _FASTTEXT_COMMANDS:
            raise InputError(
                f"`{command}` is one of fastText's commands; "
                "the fastText guide, docs/guides/fasttext.md, shows what takes the place of each."
            )
        parser = Parser(prog="lightning-swem", description="Train and use fast text classifiers.")
        parser.add_argument("--version", action="version", version=__version__)
        commands = parser.add_subparsers(metavar="COMMAND", required=True)
        for name in _COMMANDS:
            commands.add_parser(name, help=_module_of(name).__doc__)
        parser.parse_args(arguments)  # prints the help or the version, or fails


def lightning_main() -> None:
    """Run `lightning`. Lightning ships no such command; lightning-sdk does, and it gets all that is not a recipe."""
    from importlib.metadata import entry_points

    arguments = sys.argv[1:]
    is_run = arguments[:1] == ["run"]
    is_recipe = is_run and len(arguments) > 1 and arguments[1].endswith(".py")
    scripts = () if is_recipe else entry_points(group="console_scripts", name="lightning")
    sdk = [script for script in scripts if script.dist and script.dist.name.replace("_", "-") == "lightning-sdk"]
    if arguments in (["-h"], ["--help"]):
        print(_LIGHTNING_USAGE)  # the SDK goes online when it is imported, so it cannot answer at once
        if sdk:
            print("Every other command goes to lightning-sdk. See: lightning-sdk --help")
    elif sdk:
        sys.exit(sdk[0].load()())
    elif is_run:
        _run_command("lightning", *arguments)
    else:
        with reporting_errors():
            raise InputError("the only command is `lightning run RECIPE.py`; see `lightning --help`.")


def _module_of(command: str) -> ModuleType:
    name = "import_" if command == "import" else command
    return import_module(f"lightning_swem.cli.{name}")


def _run_command(program: str, command: str, *arguments: str) -> None:
    module = _module_of(command)
    parser = Parser(prog=f"{program} {command}", description=module.__doc__)
    with reporting_errors(parser):
        module.main(parser, list(arguments))


if __name__ == "__main__":
    main()
