"""Measure a model on labelled texts: accuracy and macro-F1, and where they apply F1, MAP and MRR."""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence

from lightning_swem.cli import scoring
from lightning_swem.data.tables import Columns
from lightning_swem.errors import InputError, listing
from lightning_swem.hub.folder import positive_index
from lightning_swem.hub.report import describe_scores


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    scoring.add_scoring_arguments(parser)
    scoring.add_pair_argument(parser)
    parser.add_argument("data", metavar="DATA", help="a labelled file, or a folder or Hub dataset with a test split")
    parser.add_argument("--label", metavar="NAME", help="the label column (default: label)")
    parser.add_argument("--positive-label", metavar="NAME", help="the class for F1 and ranking (default: the model's)")
    parser.add_argument("--group", metavar="NAME", help="a column that says which rows to rank together")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parsed = parser.parse_intermixed_args(arguments)

    import numpy as np

    from lightning_swem.data.splits import read_split
    from lightning_swem.serving.scores import classification_scores, log_odds, ranking_scores

    predictor = scoring.load_classifier(parsed)
    names = list(map(str, predictor.labels))
    positive = positive_index(parsed.positive_label or predictor.positive_label, predictor.labels)
    if parsed.group is not None and positive is None:
        raise InputError("--group ranks rows by their score for one class; name it with --positive-label.")
    columns = Columns(parsed.text, parsed.label, scoring.pair_column(parsed, predictor), parsed.group)
    split = read_split(scoring.open_table(parsed.data), columns)
    truths = [str(label) for label in split.require_labels()]
    if unseen := sorted(set(truths) - set(names)):
        print(f"warning: the model never saw the labels {listing(unseen)}; their rows count as wrong.", file=sys.stderr)

    logits = predictor.logits(split.texts, split.pairs)
    outcomes = Counter(zip(truths, (names[index] for index in logits.argmax(1).tolist()), strict=True))
    scores = classification_scores(outcomes, None if positive is None else names[positive])
    if positive is not None and (groups := split.group_indices()) is not None:
        relevant = np.array([truth == names[positive] for truth in truths])
        scores |= ranking_scores(log_odds(logits, positive), relevant, groups)
    if parsed.json:
        scoring.write_lines([{"rows": len(split), **scores}])
    else:
        figures = describe_scores(scores)
        print(f"{figures[0].upper()}{figures[1:]} on {len(split):,} rows.")
