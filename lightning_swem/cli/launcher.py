"""The `lightning` command. Lightning ships none; lightning-sdk ships one, which gets all that is not ours."""

import sys
from importlib.metadata import EntryPoint, entry_points

from lightning_swem.cli import run
from lightning_swem.cli.console import Parser, reporting_errors

_USAGE = """\
usage: lightning run RECIPE.py [OPTIONS]

Run a training recipe, such as recipes/yelp.py; add --help to see its options.
This command comes with lightning-swem. See also: lightning-swem --help"""


def main() -> None:
    arguments = sys.argv[1:]
    is_run = arguments[:1] == ["run"]
    if arguments in (["-h"], ["--help"]):
        print(_USAGE)  # the SDK goes online when it is imported, so it cannot answer at once
        if _sdk_commands():
            print("Every other command goes to lightning-sdk. See: lightning-sdk --help")
        return
    if not (is_run and arguments[1:2] and arguments[1].endswith(".py")) and (sdk := _sdk_commands()):
        sys.exit(sdk[0].load()())
    with reporting_errors():
        parser = Parser(prog="lightning run" if is_run else "lightning", description=run.__doc__)
        if not is_run:
            parser.error("the only command is `lightning run RECIPE.py`")
        run.main(parser, arguments[1:])


def _sdk_commands() -> list[EntryPoint]:
    scripts = entry_points(group="console_scripts", name="lightning")
    return [script for script in scripts if script.dist and script.dist.name.replace("_", "-") == "lightning-sdk"]
