"""Draws rows at random: held-out rows, folds and subsets, all stratified by class.

Rows are drawn in units, so that a group, or a text and its repeats, stay on one side. A unit is identified by its first
row. Texts are repeats if they have the same tokens. Pseudo-labelled rows are held out only if there are no others.
"""

import math
import random
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from lightning_swem.core.errors import InputError
from lightning_swem.data.splits import Split, factorise
from lightning_swem.data.texts import blocks, concatenate, take
from lightning_swem.kernels.ragged import fingerprints
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.rules import Rules
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vocabulary import Vocabulary

Tokenizing = Tokenizer | Rules  # a model's tokenizer, or the rules of one that is still to be learned

_MAX_HELD_OUT_ROWS = 10_000  # enough to tell models apart; more would only cost training data and time
_MAX_UNIT_SHARE = 0.1  # of the held-out rows; a larger unit would decide the score
_PREFIX_TOKENS = 8
_PREFIX_CHARACTERS = 96
_SPARE_TOKENS = 3  # those at a prefix's end, and a template's closing ones, may not be the whole text's
_ALL_TOKENS = 1 << 62


def hold_out(split: Split, fraction: float, seed: int, tokenizing: Tokenizing) -> tuple[Split, Split]:
    """Returns the rows that stay, and those that are held out. Every class keeps a row."""
    if not fraction:
        return split, split.take([])
    rows = len(split.for_scoring())
    fraction = min(fraction, _MAX_HELD_OUT_ROWS / rows)
    sampler = _Sampler(split, seed, tokenizing)
    sizes = np.bincount(sampler.units)
    is_too_large = sizes > max(_MAX_UNIT_SHARE * fraction * rows, 2 * np.median(sizes[sizes > 0]))
    to_integer = round if split.groups is None else math.ceil  # or the few groups that can be ranked might all stay
    chosen = []
    for stratum in sampler.scorable_strata():
        count = min(to_integer(fraction * len(stratum)), len(stratum) - 1)
        chosen.append(stratum[np.argsort(is_too_large[stratum], kind="stable")[:count]])
    return sampler.hold_out(sampler.spare_classes(np.concatenate(chosen)))


def validation_folds(split: Split, count: int, seed: int, tokenizing: Tokenizing) -> list[tuple[Split, Split]]:
    """Returns up to `count` folds, in which each row is held out once, unless its class would then have no row."""
    sampler = _Sampler(split, seed, tokenizing)
    order = np.concatenate(sampler.scorable_strata())
    turns = (sampler.spare_classes(order[turn::count]) for turn in range(count))
    return [sampler.hold_out(chosen) for chosen in turns if len(chosen)]


def folds(split: Split, count: int, seed: int, tokenizing: Tokenizing) -> Iterator[tuple[Split, Split]]:
    """Yields each fold's training and test rows. Every row is tested once."""
    sampler = _Sampler(split, seed, tokenizing)
    order = np.concatenate(sampler.scorable_strata())
    if len(order) < count:
        rows = "rows" if len(order) == len(split) else "different texts"
        units = "groups" if split.groups else rows
        raise InputError(f"{count} folds are too many for {len(order)} {units} of {split.name}.")
    return (sampler.hold_out(order[fold::count]) for fold in range(count))


def subset(split: Split, rows: float, seed: int) -> Split:
    """Returns about `rows` rows, with one or more of each class. Under one seed, a larger subset holds a smaller."""
    sampler = _Sampler(split, seed, None)
    chosen = [stratum[: max(1, round(rows / len(split) * len(stratum)))] for stratum in sampler.strata]
    return split.take(np.flatnonzero(np.isin(sampler.units, np.concatenate(chosen))))


def cut(split: Split, shares: Sequence[float], tokenizing: Tokenizing) -> list[Split]:
    """Returns parts of these shares, in the order that `random.Random(0)` shuffles rows into, whatever the seed."""
    rows = list(range(len(split)))
    random.Random(0).shuffle(rows)
    bounds = [0, *(round(len(rows) * bound) for bound in np.cumsum(shares).tolist())]
    places = np.argsort(rows)[_units(split, tokenizing)][rows]  # in that order, where each row's unit has landed
    parts = [split.take(np.array(rows)[(start <= places) & (places < stop)]) for start, stop in pairwise(bounds)]
    if not all(parts):
        raise InputError(f"{split.name} has too few different rows to cut into train, validation and test.")
    return parts


class _Sampler:
    """Shuffles a split's units within strata.

    Attributes:
        units: (rows,) each row's unit.
        strata: The shuffled units of each class, which is that of a unit's first row. Groups have two strata instead:
            those with one label throughout, and those with several, which alone need ranking.
    """

    def __init__(self, split: Split, seed: int, tokenizing: Tokenizing | None) -> None:
        units = _units(split, tokenizing)
        classes = factorise(split.task.strata(split.labels)) if split.labels else np.zeros(len(split), np.int64)
        generator = np.random.default_rng(seed)
        if split.groups is None:
            order = generator.permutation(len(split))
            order = order[units[order] == order]
            strata = factorise(classes[order].tolist())
            self.strata = np.split(order[np.argsort(strata, kind="stable")], np.cumsum(np.bincount(strata))[:-1])
        else:
            order = generator.permutation(np.unique(units))
            is_mixed = np.isin(order, units[classes != classes[units]])
            self.strata = [order[is_mixed == value] for value in np.unique(is_mixed)]
        self.units = units
        self._split = split
        self._classes = classes

    def scorable_strata(self) -> list[np.ndarray]:
        """Returns the strata without the units that are wholly pseudo-labelled, unless all are."""
        if not self._split.soft_labels or self._split.is_pseudo_labelled:
            return self.strata
        return [stratum[np.isin(stratum, self.units[self._split.is_user_labelled()])] for stratum in self.strata]

    def spare_classes(self, chosen: np.ndarray) -> np.ndarray:
        """Returns the chosen units, without those of any class that would have no row left."""
        remaining_classes = self._classes[~np.isin(self.units, chosen)]
        return np.setdiff1d(chosen, self.units[~np.isin(self._classes, remaining_classes)])

    def hold_out(self, chosen: np.ndarray) -> tuple[Split, Split]:
        is_chosen = np.isin(self.units, chosen)
        return self._split.take(np.flatnonzero(~is_chosen)), self._split.take(np.flatnonzero(is_chosen)).for_scoring()


def _units(split: Split, tokenizing: Tokenizing | None) -> np.ndarray:
    """Returns each row's unit, as (rows,). Without `tokenizing`, repeats may be parted."""
    units = np.arange(len(split)) if tokenizing is None else first_occurrences(split, tokenizing)
    groups = split.group_indices()
    if groups is None:
        return units
    from scipy import sparse

    # A repeat links its group to that of its first occurrence.
    links = sparse.coo_array((np.ones(len(split)), (groups, groups[units])), shape=(groups.max() + 1,) * 2)
    components = sparse.csgraph.connected_components(links, directed=False)[1][groups]
    return np.unique(components, return_index=True)[1][components]


def first_occurrences(split: Split, tokenizing: Tokenizing) -> np.ndarray:
    """Returns the first row that has the same tokens as each row, as (rows,) int64. A pair equals its reverse too."""
    keys = _row_keys(split.sides(), split.pairs is not None, tokenizing)
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[places]


def count_repeats(rows: Split, others: Split, tokenizing: Tokenizing) -> int:
    """Counts the `rows` that have the same tokens as one of the `others`."""
    keys = _row_keys(concatenate(rows.sides(), others.sides()), rows.pairs is not None, tokenizing)
    return int(np.isin(keys[: len(rows)], keys[len(rows) :]).sum())


def _row_keys(texts: Sequence[str], is_paired: bool, tokenizing: Tokenizing) -> np.ndarray:
    """Hashes each row's tokens, as (rows,) uint64. Only texts that share their first tokens are tokenized whole."""
    encode = tokenizing.encode if isinstance(tokenizing, Tokenizer) else Vocabulary(rules=tokenizing).scan

    def prefix_keys(block: list[str]) -> np.ndarray:
        limit = _PREFIX_CHARACTERS
        prefixes = encode([text if len(text) <= limit else text[:limit].rpartition(" ")[0] for text in block])
        keys = _hash_tokens(prefixes, _PREFIX_TOKENS)
        has_few_tokens = np.diff(prefixes.offsets) < _PREFIX_TOKENS + _SPARE_TOKENS
        cut_too_soon = [row for row in np.flatnonzero(has_few_tokens).tolist() if len(block[row]) > limit]
        keys[cut_too_soon] = _hash_tokens(encode([block[row] for row in cut_too_soon]), _PREFIX_TOKENS)
        return keys

    keys = np.concatenate(list(map(prefix_keys, blocks(texts))))
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    alike = np.flatnonzero(counts[places] > 1)
    keys[alike] = np.concatenate([_hash_tokens(encode(block), _ALL_TOKENS) for block in blocks(take(texts, alike))])
    return keys.reshape(-1, 2 if is_paired else 1).sum(1)


def _hash_tokens(texts: Ragged, max_tokens: int) -> np.ndarray:
    return fingerprints(np.asarray(texts.ids), texts.offsets, max_tokens)
