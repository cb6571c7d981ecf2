"""Draws held-out rows, folds and subsets: at random and stratified by class, or by time if the rows have one.

Rows are drawn in the units of `related.py`. Pseudo-labelled rows are held out only if there are no others.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.data.related import first_indices, with_units
from lightning_swem.data.splits import Split, factorise
from lightning_swem.tasks.labels import every_label

_MAX_HELD_OUT_ROWS = 10_000  # enough to tell models apart; more would only cost training data and time
_MAX_UNIT_SHARE = 0.1  # of the held-out rows; a larger unit would decide the score


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """Return the rows that stay, and those that are held out. Every class keeps a row."""
    if not fraction:
        return split, split.take([])
    rows = len(split.for_scoring())
    fraction = min(fraction, _MAX_HELD_OUT_ROWS / rows)
    sampler = _Sampler(with_units(split), seed)
    if split.times is not None:
        return sampler.hold_out(sampler.spare_classes(sampler.newest(fraction)))
    sizes = np.bincount(sampler.units)
    largest = max(_MAX_UNIT_SHARE * fraction * rows, 2 * np.median(sizes[sizes > 0]))
    strata = [stratum[sizes[stratum] <= largest] for stratum in sampler.scorable_strata()]
    # Each stratum passes its remainder on, or else the rare classes would all round to none.
    shares = fraction * np.cumsum(list(map(len, strata)))
    counts = np.diff(shares.round() if split.groups is None else np.ceil(shares), prepend=0).astype(int)
    chosen = [stratum[:count] for stratum, count in zip(strata, counts, strict=True)]
    return sampler.hold_out(sampler.spare_classes(np.concatenate(chosen)))


def validation_folds(split: Split, count: int, seed: int) -> list[tuple[Split, Split]]:
    """Return up to `count` folds, in which each row is held out once, unless its class would then have no row."""
    sampler = _Sampler(with_units(split), seed)
    order = np.concatenate(sampler.scorable_strata())
    turns = (sampler.spare_classes(order[turn::count]) for turn in range(count))
    return [sampler.hold_out(chosen) for chosen in turns if len(chosen)]


def folds(split: Split, count: int, seed: int, *, tests_all: bool = False) -> Iterator[tuple[Split, Split]]:
    """Yield each fold's training and test rows.

    Every row is tested once. By time, though, a fold trains only on earlier rows, so that the oldest are never tested,
    unless it `tests_all`.
    """
    sampler = _Sampler(with_units(split), seed)
    order = np.concatenate(sampler.scorable_strata())
    looks_forward = split.times is not None and not tests_all
    if len(order) < count + looks_forward:
        rows = "rows" if len(order) == len(split) else "different texts"
        units = "groups" if split.groups else rows
        raise InputError(f"{count} folds are too many for {len(order)} {units} of {split.name}.")
    if split.times is None:
        return (sampler.hold_out(order[fold::count]) for fold in range(count))
    periods = np.array_split(order[np.argsort(sampler.unit_times()[order], kind="stable")], count + looks_forward)
    if not looks_forward:
        return map(sampler.hold_out, periods)
    return (
        (sampler.hold_out(np.concatenate(periods[fold:]))[0], sampler.hold_out(periods[fold])[1])
        for fold in range(1, len(periods))
    )


def subset(split: Split, rows: float, seed: int) -> Split:
    """Return about `rows` rows, with one or more of each class. Under one seed, a larger subset holds a smaller."""
    groups = split.group_indices()
    sampler = _Sampler(replace(split, units=np.arange(len(split)) if groups is None else groups), seed)
    chosen = [stratum[: max(1, round(rows / len(split) * len(stratum)))] for stratum in sampler.strata]
    return split.take(np.flatnonzero(np.isin(sampler.units, np.concatenate(chosen))))


def cut(split: Split, shares: Sequence[float]) -> list[Split]:
    """Return parts of these shares, by time or else as `random.Random(0)` shuffles the rows, whatever the seed."""
    sampler = _Sampler(with_units(split), 0)
    rows = list(range(len(split)))
    random.Random(0).shuffle(rows)
    if split.times is not None:
        rows.sort(key=sampler.unit_times()[sampler.units].tolist().__getitem__)
    bounds = [0, *(round(len(rows) * bound) for bound in np.cumsum(shares).tolist())]
    places = np.argsort(rows)[sampler.units][rows]  # in that order, where each row's unit has landed
    parts = [
        sampler.split.take(np.array(rows)[(start <= places) & (places < stop)]) for start, stop in pairwise(bounds)
    ]
    if not all(parts):
        raise InputError(f"{split.name} has too few different rows to cut into train, validation and test.")
    return parts


class _Sampler:
    """Shuffles a split's units within strata.

    Attributes:
        units: (rows,) each row's unit, by its first row here.
        strata: The shuffled units of each class. Groups with several labels come first, in a stratum of their own,
            since they alone can be ranked.
    """

    def __init__(self, split: Split, seed: int) -> None:
        assert split.units is not None
        units = first_indices(split.units)
        classes = factorise(split.task.strata(split.labels)) if split.labels else np.zeros(len(split), np.int64)
        order = np.random.default_rng(seed).permutation(len(split))
        order = order[units[order] == order]
        strata = factorise(classes[order].tolist())
        if split.groups is not None:
            strata[np.isin(order, units[classes != classes[units]])] = -1
        by_stratum = np.argsort(strata, kind="stable")
        self.strata = np.split(order[by_stratum], np.flatnonzero(np.diff(strata[by_stratum])) + 1)
        self.units = units
        self.split = split

    def scorable_strata(self) -> list[np.ndarray]:
        """Return the strata without the units that are wholly pseudo-labelled, unless all are."""
        if not self.split.soft_labels or self.split.is_pseudo_labelled:
            return self.strata
        is_scorable = np.bincount(self.units, self.split.is_user_labelled()) > 0
        return [stratum[is_scorable[stratum]] for stratum in self.strata]

    def unit_times(self) -> np.ndarray:
        """Return, at each unit's index, the time of its oldest row."""
        times = np.full(len(self.split), np.inf)
        np.minimum.at(times, self.units, np.array(self.split.times))
        return times

    def newest(self, fraction: float) -> np.ndarray:
        """Return the units that lie wholly within about this share of the newest rows. Equal times stay together."""
        times, counts = np.unique(np.array(self.split.for_scoring().times), return_counts=True)
        if len(times) < 2:
            raise InputError(f"Every row of {self.split.name} has the same time, so none is newer; check --time.")
        newer_shares = 1 - counts.cumsum()[:-1] / counts.sum()
        newest_kept = times[np.abs(newer_shares - fraction).argmin()]
        units = np.concatenate(self.scorable_strata())
        units = units[self.unit_times()[units] > newest_kept]
        if not len(units) and self.split.groups is not None:
            raise InputError(f"Every group of {self.split.name} has older rows too; pass only --group, or --time.")
        return units

    def spare_classes(self, chosen: np.ndarray) -> np.ndarray:
        """Return the chosen units, without one for each class that would have no row left."""
        labels = self.split.labels
        if not labels or not self.split.task.has_classes:
            return chosen if len(chosen) < len(np.unique(self.units)) else chosen[1:]
        classes = factorise(list(every_label(labels)))
        units = self.units if self.split.task.is_exclusive else self.units.repeat(list(map(len, labels)))
        is_lost = ~np.isin(classes, classes[~np.isin(units, chosen)])
        return np.setdiff1d(chosen, units[is_lost][np.unique(classes[is_lost], return_index=True)[1]])

    def hold_out(self, chosen: np.ndarray) -> tuple[Split, Split]:
        is_chosen = np.isin(self.units, chosen)
        return self.split.take(np.flatnonzero(~is_chosen)), self.split.take(np.flatnonzero(is_chosen)).for_scoring()
