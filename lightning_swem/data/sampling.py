"""Drawing rows at random: held-out rows, folds and subsets. Classes keep their shares, and groups stay whole."""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from lightning_swem.base.errors import InputError
from lightning_swem.data.splits import Split, numbered
from lightning_swem.data.texts import taken

_MOST_HELD_ROWS = 10_000  # enough to tell models apart; more would only cost training data and time


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """The rows that stay, and those that are held out. Every class keeps a row."""
    fraction = min(fraction, _MOST_HELD_ROWS / len(split))
    units, strata = _strata(split, seed)
    rounded = round if split.groups is None else math.ceil  # or the few groups that can be ranked might all stay
    held = [members[: min(rounded(fraction * len(members)), len(members) - 1)] for members in strata]
    return _divide(split, units, np.concatenate(held))


def subset(split: Split, rows: float, seed: int) -> Split:
    """About so many rows, with at least one of each class. Under one seed, a larger subset holds every smaller one."""
    units, strata = _strata(split, seed)
    kept = [members[: max(1, round(rows / len(split) * len(members)))] for members in strata]
    return _divide(split, units, np.concatenate(kept))[1]


def folds(split: Split, count: int, seed: int) -> Iterator[tuple[Split, Split]]:
    """Each fold's training and test rows. Every row is tested once."""
    units, strata = _strata(split, seed)
    order = np.concatenate(strata)
    if len(order) < count:
        raise InputError(f"{count} folds are too many for {len(order)} {'groups' if split.groups else 'rows'}.")
    return (_divide(split, units, order[fold::count]) for fold in range(count))


def cut(split: Split, shares: Sequence[float]) -> list[Split]:
    """Parts of these shares, in the order that `random.Random(0)` shuffles the rows into, whatever the run's seed."""
    rows = list(range(len(split)))
    random.Random(0).shuffle(rows)
    bounds = [0, *(round(len(rows) * bound) for bound in np.cumsum(shares).tolist())]
    if len(set(bounds)) < len(bounds):
        raise InputError(f"{len(rows)} rows are too few to cut into train, validation and test.")
    return [split.take(rows[start:stop]) for start, stop in pairwise(bounds)]


def _strata(split: Split, seed: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each row's unit (its group, or itself), and the shuffled units of each class.

    Groups have two classes: those with one label throughout, and those with several, which alone need ranking.
    """
    generator = np.random.default_rng(seed)
    if (groups := split.group_indices()) is not None:
        kinds = set(zip(groups.tolist(), map(str, split.labels or [""] * len(split)), strict=True))
        is_mixed = np.bincount([group for group, _ in kinds]) > 1
        order = generator.permutation(len(is_mixed))
        return groups, [order[is_mixed[order] == kind] for kind in np.unique(is_mixed)]
    order = generator.permutation(len(split))
    classes = numbered(taken(split.task.strata(split.labels) if split.labels else [None] * len(split), order))
    members = np.split(order[np.argsort(classes, kind="stable")], np.cumsum(np.bincount(classes))[:-1])
    return np.arange(len(split)), members


def _divide(split: Split, units: np.ndarray, chosen: np.ndarray) -> tuple[Split, Split]:
    is_chosen = np.isin(units, chosen)
    return split.take(np.flatnonzero(~is_chosen)), split.take(np.flatnonzero(is_chosen))
