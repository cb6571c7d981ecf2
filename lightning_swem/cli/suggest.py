"""List the rows most worth labelling next."""

import argparse
from collections.abc import Sequence

from lightning_swem.cli import scoring, writing
from lightning_swem.cli.writing import FORMATS_HELP, LIST_SUFFIXES, check_rows, text_columns, write_rows
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.core.options import check_options


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser)
    scoring.add_input_arguments(parser)
    parser.add_argument("--rows", type=int, metavar="N", default=100, help="how many to list (default: %(default)s)")
    parser.add_argument("--seed", type=int, metavar="N", default=0, help="seeds the choice (default: %(default)s)")
    writing.add_output_argument(parser, FORMATS_HELP)
    parsed = parser.parse_intermixed_args(arguments)
    check_rows(parsed.rows)
    check_options({"seed": parsed.seed})

    from lightning_swem.tools.suggesting import Shortlist

    predictor = scoring.load_classifier(parsed)
    if not predictor.artifact.config.task.has_classes:
        raise InputError(
            f"{parsed.model} predicts a number, and so has no probabilities to tell where it is uncertain."
        )
    sources = scoring.protect_inputs(predictor, parsed.file, parsed.output)
    batches = scoring.input_batches(parsed, predictor, shows_progress=True)
    shortlist = Shortlist(predictor, parsed.rows)
    with writing.open_output(parsed.output, LIST_SUFFIXES, sources) as file:
        for batch in batches:
            shortlist.add(batch.texts, batch.pairs, batch.ids)
        chosen = shortlist.choose(parsed.seed)
        if len(chosen) < parsed.rows:
            notice(f"The {shortlist.rows:,} rows hold only {len(chosen):,} different texts that are not blank.")
        columns = text_columns(predictor.takes_pairs)
        records = [dict(zip(columns, (pick.row, *pick.sides), strict=True)) | pick.prediction for pick in chosen]
        if parsed.id is not None:
            records = list(writing.with_ids(records, [pick.id for pick in chosen]))
            columns = ["id", *columns]
        write_rows(file, parsed.output, [*columns, "label", "score"], records)
