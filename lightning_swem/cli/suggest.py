"""List the rows most worth labelling next."""

import argparse
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from lightning_swem.cli import listing, scoring, writing
from lightning_swem.core.errors import InputError
from lightning_swem.core.notices import notice
from lightning_swem.core.options import check_options

if TYPE_CHECKING:
    from lightning_swem.inference.predictor import Predictor
    from lightning_swem.tools.suggesting import Candidate

_ROWS = 100


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser)
    scoring.add_input_arguments(parser)
    parser.add_argument("--rows", type=int, metavar="N", default=_ROWS, help=f"how many to list (default: {_ROWS})")
    parser.add_argument("--seed", type=int, metavar="N", default=0, help="seeds the choice (default: 0)")
    writing.add_output_argument(parser, listing.FORMATS_HELP)
    parsed = parser.parse_intermixed_args(arguments)
    listing.check_rows(parsed.rows)
    check_options({"seed": parsed.seed})

    from lightning_swem.tools.suggesting import Shortlist

    predictor = scoring.load_classifier(parsed)
    if not predictor.artifact.config.task.has_classes:
        raise InputError(f"{parsed.model} predicts a number, and so has no probabilities to tell where it is unsure.")
    sources = scoring.protect_inputs(predictor, parsed.file, parsed.output)
    batches, shortlist = (
        scoring.input_batches(parsed, predictor, shows_progress=True),
        Shortlist(predictor, parsed.rows),
    )
    with writing.opened(parsed.output, listing.SUFFIXES, sources) as file:
        for batch in batches:
            shortlist.add(batch.texts, batch.pairs, batch.ids)
        if len(chosen := shortlist.chosen(parsed.seed)) < parsed.rows:
            notice(f"The {shortlist.rows:,} rows hold only {len(chosen):,} different texts that are not blank.")
        records = writing.with_ids(
            _records(predictor, chosen), None if parsed.id is None else [its.id for its in chosen]
        )
        columns = [*["id"] * (parsed.id is not None), *listing.text_columns(predictor.takes_pairs), "label", "score"]
        listing.write_rows(file, parsed.output, columns, records)


def _records(predictor: "Predictor", chosen: list["Candidate"]) -> Iterable[dict[str, Any]]:
    """With the "label" and "score" of `predict`."""
    from lightning_swem.tools.rows import text_fields

    task = predictor.artifact.config.task
    for run in scoring.runs(((its.sides, its.row) for its in chosen), scoring.batch_rows(predictor)):
        logits = predictor.logits(*zip(*(sides for sides, _ in run), strict=True))
        for (sides, row), record in zip(run, task.records(logits, predictor.decisions, None), strict=True):
            yield {"row": row, **text_fields(sides), **record}
