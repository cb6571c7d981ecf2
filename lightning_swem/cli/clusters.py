"""Print the typical words of each cluster of a VLAE model."""

import argparse
from collections.abc import Sequence

from lightning_swem.cli import scoring, writing


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_model_argument(parser)
    parser.add_argument("--count", type=int, metavar="N", default=10, help="words for each cluster (default: 10)")
    parsed = parser.parse_args(arguments)

    from lightning_swem.inference.predictor import Predictor

    predictor = Predictor.from_pretrained(parsed.model, revision=parsed.revision)
    scoring.protect_inputs(predictor, None)
    for cluster, words in enumerate(predictor.typical_words(parsed.count)):
        shown = " ".join(word if word.isprintable() else ascii(word) for word in words)  # no control characters
        writing.say(f"{cluster}\t{shown}")
