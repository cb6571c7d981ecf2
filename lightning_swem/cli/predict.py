"""Label texts: one JSON line for each row, with its "label" and "score"."""

import argparse
from collections.abc import Sequence

from lightning_swem.cli import scoring


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser)
    scoring.add_pair_argument(parser)
    scoring.add_input_argument(parser)
    parsed = parser.parse_intermixed_args(arguments)
    predictor = scoring.load_classifier(parsed)
    for sides in scoring.input_batches(parsed, scoring.pair_column(parsed, predictor)):
        probabilities = predictor.predict_proba(*sides)
        best = zip(probabilities.argmax(1).tolist(), probabilities.max(1).tolist(), strict=True)
        scoring.write_lines({"label": predictor.labels[index], "score": round(score, 6)} for index, score in best)
