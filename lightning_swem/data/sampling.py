"""Drawing rows at random: held-out rows, folds and subsets.

Classes keep their shares. Rows are drawn in units, so that a group, or a text and its repeats, stay on one side. A unit
goes by the number of its first row. Rows that a teacher labelled are held out only if there are no others.
"""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.data.repeats import Tokenizing, first_equals
from lightning_swem.data.splits import Split, numbered

_MOST_HELD_ROWS = 10_000  # enough to tell models apart; more would only cost training data and time
_LARGEST_SHARE = 0.1  # of the held-out rows that may be one unit, which would otherwise decide the score


def hold_out(split: Split, fraction: float, seed: int, tokenizing: Tokenizing) -> tuple[Split, Split]:
    """The rows that stay, and those that are held out. Every class keeps a row."""
    if not fraction:
        return split, split.take([])
    rows, units, kinds = len(split.for_scoring()), _units(split, tokenizing), _kinds(split)
    fraction, sizes, held = min(fraction, _MOST_HELD_ROWS / rows), np.bincount(units), []
    is_outsize = sizes > max(_LARGEST_SHARE * fraction * rows, 2 * np.median(sizes[sizes > 0]))
    rounded = round if split.groups is None else math.ceil  # or the few groups that can be ranked might all stay
    for members in _scorable(split, units, _strata(split, units, kinds, seed)):
        count = min(rounded(fraction * len(members)), len(members) - 1)
        held.append(members[np.argsort(is_outsize[members], kind="stable")[:count]])
    return _held_apart(split, units, _sparing_classes(np.concatenate(held), units, kinds))


def rotations(split: Split, count: int, seed: int, tokenizing: Tokenizing) -> list[tuple[Split, Split]]:
    """Up to so many hold-outs, in which each row has its turn unless its class would then have no other."""
    units, kinds = _units(split, tokenizing), _kinds(split)
    order = np.concatenate(_scorable(split, units, _strata(split, units, kinds, seed)))
    turns = (_sparing_classes(order[turn::count], units, kinds) for turn in range(count))
    return [_held_apart(split, units, chosen) for chosen in turns if len(chosen)]


def subset(split: Split, rows: float, seed: int) -> Split:
    """About so many rows, with at least one of each class. Under one seed, a larger subset holds every smaller one."""
    units = _units(split, None)
    strata = _strata(split, units, _kinds(split), seed)
    kept = [members[: max(1, round(rows / len(split) * len(members)))] for members in strata]
    return _divide(split, units, np.concatenate(kept))[1]


def folds(split: Split, count: int, seed: int, tokenizing: Tokenizing) -> Iterator[tuple[Split, Split]]:
    """Each fold's training and test rows. Every row is tested once."""
    units = _units(split, tokenizing)
    order = np.concatenate(_scorable(split, units, _strata(split, units, _kinds(split), seed)))
    if len(order) < count:
        what = "groups" if split.groups else "rows" if len(order) == len(split) else "different texts"
        raise InputError(f"{count} folds are too many for {len(order)} {what} of {split.name}.")
    return (_held_apart(split, units, order[fold::count]) for fold in range(count))


def cut(split: Split, shares: Sequence[float], tokenizing: Tokenizing) -> list[Split]:
    """Parts of these shares, in the order that `random.Random(0)` shuffles the rows into, whatever the run's seed."""
    rows = list(range(len(split)))
    random.Random(0).shuffle(rows)
    bounds = [0, *(round(len(rows) * bound) for bound in np.cumsum(shares).tolist())]
    places = np.argsort(rows)[_units(split, tokenizing)][rows]  # in that order, where each row's unit has landed
    parts = [split.take(np.array(rows)[(start <= places) & (places < stop)]) for start, stop in pairwise(bounds)]
    if not all(parts):
        raise InputError(f"{split.name} has too few different rows to cut into train, validation and test.")
    return parts


def _units(split: Split, tokenizing: Tokenizing | None) -> np.ndarray:
    """(rows,): each row's unit. Without `tokenizing`, repeats may part."""
    rows = np.arange(len(split))
    units = rows if tokenizing is None else first_equals(split, tokenizing)
    if (groups := split.group_indices()) is None:
        return units
    from scipy import sparse

    # A row links its group to that of its first equal.
    links = sparse.coo_array((np.ones(len(rows)), (groups, groups[units])), shape=(groups.max() + 1,) * 2)
    linked = sparse.csgraph.connected_components(links, directed=False)[1][groups]
    return np.unique(linked, return_index=True)[1][linked]


def _kinds(split: Split) -> np.ndarray:
    """(rows,): the numbers of the classes that are to keep their shares."""
    return numbered(split.task.strata(split.labels)) if split.labels else np.zeros(len(split), np.int64)


def _strata(split: Split, units: np.ndarray, kinds: np.ndarray, seed: int) -> list[np.ndarray]:
    """The shuffled units of each class, which is that of a unit's first row.

    Groups have two classes: those with one label throughout, and those with several, which alone need ranking.
    """
    generator = np.random.default_rng(seed)
    if split.groups is not None:
        order = generator.permutation(np.unique(units))
        is_mixed = np.isin(order, units[kinds != kinds[units]])
        return [order[is_mixed == kind] for kind in np.unique(is_mixed)]
    order = generator.permutation(len(split))
    order = order[units[order] == order]
    classes = numbered(kinds[order].tolist())
    return np.split(order[np.argsort(classes, kind="stable")], np.cumsum(np.bincount(classes))[:-1])


def _scorable(split: Split, units: np.ndarray, strata: list[np.ndarray]) -> list[np.ndarray]:
    if not split.soft_labels or split.is_pseudo_labelled:
        return strata
    return [members[np.isin(members, units[split.is_own()])] for members in strata]


def _sparing_classes(chosen: np.ndarray, units: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Without the units of any class that would have no row left."""
    is_lost = ~np.isin(kinds, kinds[~np.isin(units, chosen)])
    return np.setdiff1d(chosen, units[is_lost])


def _held_apart(split: Split, units: np.ndarray, chosen: np.ndarray) -> tuple[Split, Split]:
    kept, held = _divide(split, units, chosen)
    return kept, held.for_scoring()


def _divide(split: Split, units: np.ndarray, chosen: np.ndarray) -> tuple[Split, Split]:
    is_chosen = np.isin(units, chosen)
    return split.take(np.flatnonzero(~is_chosen)), split.take(np.flatnonzero(is_chosen))
