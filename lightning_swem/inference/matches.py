"""Which words of a pair have a match in the other text, as the channels that compare them see it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lightning_swem.inference.channels import Comparer
from lightning_swem.inference.explanation import Locate, Words
from lightning_swem.text.ragged import Ragged

_ALIKE = 0.5
_MOST_COMPARED = 1000  # distinct words of each text; the later ones match only if they are the same


class Matches(NamedTuple):
    matched: list[tuple[str, str]] | None = None
    unmatched: tuple[list[str], list[str]] | None = None


def find_matches(sides: list[str], locate: Locate, channels: Iterable[object]) -> Matches:
    """A word that is not shared matches the likest of the other text's such words, if that is like enough."""
    if not (comparers := [channel for channel in channels if isinstance(channel, Comparer)]):
        return Matches()
    first, second = ({ids: name for name, ids in Words(text, locate).spellings.items()} for text in sides)
    pairs = [(ids, ids) for ids in first if ids in second]
    own = [[ids for ids in ours if ids not in theirs] for ours, theirs in ((first, second), (second, first))]
    if all(own):
        words = [Ragged.from_arrays([np.array(ids, np.int32) for ids in its[:_MOST_COMPARED]]) for its in own]
        likeness = np.maximum.reduce([comparer.likeness(*words) for comparer in comparers])
        is_best = np.zeros(likeness.shape, bool)
        is_best[np.arange(len(words[0])), likeness.argmax(1)] = True
        is_best[likeness.argmax(0), np.arange(len(words[1]))] = True
        pairs += [(own[0][word], own[1][other]) for word, other in np.argwhere(is_best & (likeness >= _ALIKE))]
    found = [{pair[side] for pair in pairs} for side in range(2)]
    lone = [[names[ids] for ids in names if ids not in its] for names, its in zip((first, second), found, strict=True)]
    return Matches([(first[ids], second[others]) for ids, others in pairs], (lone[0], lone[1]))
