"""Run one of the papers' studies, and write JSON, a table and a plot."""

import sys
from collections.abc import Sequence
from pathlib import Path

from lightning_swem.cli.console import Parser
from lightning_swem.cli.training import parse
from lightning_swem.cli.writing import say
from lightning_swem.config.options import numbers, whole_numbers
from lightning_swem.core.environment import is_first_process
from lightning_swem.core.options import CHOICES
from lightning_swem.runs.settings import DELIVERY


def main(parser: Parser, arguments: Sequence[str]) -> None:
    parser.usage = "%(prog)s NAME DATA [options]"
    parser.add_argument("name", metavar="NAME", choices=CHOICES["study"], help="%(choices)s")
    parser.add_argument("data", metavar="DATA", help="any data that `train` takes, or a recipe's name or file")
    parser.add_argument("--output", metavar="DIR", default="out", help="for NAME.json, .md and .png (default: out)")
    parser.add_argument("--seeds", type=int, metavar="N", default=3, help="runs of each model (default: 3)")
    parser.add_argument(
        "--encoders",
        metavar="NAME,NAME",
        help="for compare, low-data and convergence: "
        "swem-aver, swem-max, swem-concat, swem-hier, swem (the default), cnn, lstm, vlae, avg-small, avg-large",
    )
    parser.add_argument("--fractions", type=numbers, metavar="X,X", help="for low-data (default: 0.001 to 1)")
    parser.add_argument("--dimensions", type=whole_numbers, metavar="N,N", help="for dimensions (default: 3 to 1000)")
    parsed, given = parse(parser, arguments, without=["folds", "refit", "teacher", "classes", *DELIVERY])

    from lightning_swem.studies.study import describe, study

    # Each argument has the name of a parameter or option of `study`, which ignores those that are None.
    result = study(**vars(parsed) | given, announce=lambda line: say(line, sys.stderr))
    if is_first_process():
        say(f"{describe(result)}\n\nSaved to {Path(parsed.output, parsed.name)}.json, .md and .png")
