"""Turn texts into vectors: one JSON line for each row, with its "embedding"."""

import argparse
from collections.abc import Sequence

from lightning_swem.cli import scoring


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser)
    scoring.add_input_argument(parser)
    parsed = parser.parse_intermixed_args(arguments)
    predictor = scoring.load_predictor(parsed)
    for (texts,) in scoring.input_batches(parsed):
        vectors = predictor.encode(texts).astype(float).round(8)  # more digits would be noise from float32
        scoring.write_lines({"embedding": vector.tolist()} for vector in vectors)
