"""Finds which words of a pair have a match in the other text, as the overlap and alignment channels see it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lightning_swem.inference.channels import AlignmentScorer, OverlapScorer, Scorer
from lightning_swem.inference.explanation import Locate, Words

_MIN_SIMILARITY = 0.5
_MAX_WORDS = 1000  # distinct words of each text; the later ones match only if they are the same


class Matches(NamedTuple):
    """The fields of these names in an `Explanation`."""

    matched: list[tuple[str, str]] | None = None
    unmatched: tuple[list[str], list[str]] | None = None


def find_matches(sides: list[str], locate: Locate, channels: Iterable[Scorer]) -> Matches:
    """Match equal words, and then each other word with the most similar one that is left, if that is similar enough."""
    scorers = [channel for channel in channels if isinstance(channel, OverlapScorer | AlignmentScorer)]
    if not scorers:
        return Matches()
    first, second = ({ids: name for name, ids in Words(text, locate).spellings.items()} for text in sides)
    pairs = [(ids, ids) for ids in first if ids in second]
    only_first = [ids for ids in first if ids not in second]
    only_second = [ids for ids in second if ids not in first]
    if only_first and only_second:
        words, others = ([np.array(ids, np.int32) for ids in side[:_MAX_WORDS]] for side in (only_first, only_second))
        similarity = np.maximum.reduce([scorer.similarity(words, others) for scorer in scorers])
        is_best = np.zeros(similarity.shape, bool)
        is_best[np.arange(len(words)), similarity.argmax(1)] = True
        is_best[similarity.argmax(0), np.arange(len(others))] = True
        rows, columns = np.nonzero(is_best & (similarity >= _MIN_SIMILARITY))
        pairs += [(only_first[row], only_second[column]) for row, column in zip(rows, columns, strict=True)]
        only_first = [ids for row, ids in enumerate(only_first) if row not in rows]
        only_second = [ids for column, ids in enumerate(only_second) if column not in columns]
    unmatched = [first[ids] for ids in only_first], [second[ids] for ids in only_second]
    return Matches([(first[ids], second[other_ids]) for ids, other_ids in pairs], unmatched)
