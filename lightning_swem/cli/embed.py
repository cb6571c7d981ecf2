"""Turn texts into vectors: one JSON line for each row, with its "embedding"."""

import argparse
from collections.abc import Sequence

from lightning_swem.cli import scoring, writing


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser, pairs=False)
    scoring.add_input_arguments(parser)
    writing.add_output_argument(parser)
    parsed = parser.parse_intermixed_args(arguments)
    predictor = scoring.load_predictor(parsed)
    sources = scoring.protect_inputs(predictor, parsed.file, parsed.output)
    batches = scoring.input_batches(parsed, predictor, shows_progress=writing.shows_progress(parsed))
    with writing.open_output(parsed.output, writing.JSON_SUFFIXES, sources) as file:
        for batch in batches:
            vectors = predictor.encode(batch.texts).astype(float).round(8)  # more digits would be noise from float32
            records = batch.with_nulls({"embedding": vector.tolist()} for vector in vectors)
            writing.write(file, writing.json_lines(writing.with_ids(records, batch.ids)), is_printable=True)
