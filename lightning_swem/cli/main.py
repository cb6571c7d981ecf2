"""The entry points of the `lightning-swem` and `lightning` commands."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module

from lightning_swem import __version__
from lightning_swem.cli import flags
from lightning_swem.cli.console import Parser, reporting_errors
from lightning_swem.core.errors import InputError

# Each command's module, which has `NAME_command`. It is imported only once the arguments are parsed.
_COMMANDS = {
    "train": "train",
    "evaluate": "evaluate",
    "predict": "predict",
    "explain": "explain",
    "embed": "predict",
    "clusters": "predict",
    "audit": "audit",
    "suggest": "suggest",
    "calibrate": "calibrate",
    "filter": "filter",
    "serve": "predict",
    "import": "export",
    "export": "export",
    "push": "export",
    "run": "run",
    "study": "run",
}
_FASTTEXT_COMMANDS = """supervised quantize test test-label predict-prob skipgram cbow print-word-vectors
    print-sentence-vectors print-ngrams nn analogies dump"""
_LIGHTNING_USAGE = """\
usage: lightning run RECIPE.py [OPTIONS]

Run a training recipe, such as recipes/yelp.py; add --help to see its options.
This command comes with lightning-swem. See also: lightning-swem --help"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `lightning-swem`."""
    parser = Parser("lightning-swem", "Train and use fast text classifiers.", arguments)
    command = next(iter(parser.arguments), None)
    with reporting_errors():
        if command in _COMMANDS:
            _run_command(parser.prog, *parser.arguments)
            return
        if command in _FASTTEXT_COMMANDS.split():
            raise InputError(
                f"`{command}` is one of fastText's commands; "
                "the fastText guide, docs/guides/fasttext.md, shows what takes the place of each."
            )
        parser.add_argument("--version", action="version", version=__version__)
        commands = parser.add_subparsers(metavar="COMMAND", required=True, parser_class=ArgumentParser)
        for name in _COMMANDS:
            commands.add_parser(name, help=getattr(flags, f"{name}_flags").__doc__)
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
    else:
        with reporting_errors():
            if not is_run:
                raise InputError("the only command is `lightning run RECIPE.py`; see `lightning --help`.")
            _run_command("lightning", *arguments)


def _run_command(program: str, command: str, *arguments: str) -> None:
    add_flags = getattr(flags, f"{command}_flags")
    parser = Parser(f"{program} {command}", add_flags.__doc__, arguments)
    add_flags(parser)
    parsed = parser.parse()
    module = import_module(f"lightning_swem.cli.{_COMMANDS[command]}")
    getattr(module, f"{command}_command")(parsed)


if __name__ == "__main__":
    main()
