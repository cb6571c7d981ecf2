"""Measure a model's accuracy and macro-F1 on labelled texts."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence

from lightning_swem.cli import scoring
from lightning_swem.errors import listing
from lightning_swem.serving.scores import classification_scores


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_model_arguments(parser)
    parser.add_argument("data", metavar="DATA", help="a labelled file, or a folder or Hub dataset with a test split")
    parser.add_argument("--label", metavar="NAME", help="the label column (default: label)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parsed = parser.parse_intermixed_args(arguments)

    from lightning_swem.data.splits import read_split

    predictor = scoring.load_predictor(parsed)
    split = read_split(scoring.open_table(parsed.data), parsed.text, parsed.label)
    truths = [str(label) for label in split.require_labels()]
    if unseen := sorted(set(truths) - set(map(str, predictor.labels))):
        print(f"warning: the model never saw the labels {listing(unseen)}; their rows count as wrong.", file=sys.stderr)
    scores = classification_scores(Counter(zip(truths, map(str, predictor.predict(split.texts)), strict=True)))
    if parsed.json:
        scoring.write_lines([scores])
    else:
        print(f"Accuracy {scores['accuracy']:.2%}, macro-F1 {scores['macro_f1']:.2%} on {scores['rows']:,} rows.")
