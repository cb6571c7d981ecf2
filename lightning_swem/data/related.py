"""Finds the rows that must stay on one side of a split. Each set of them is a *unit*, named by its first row.

Rows are related by a group, by being repeats or near-duplicates, or as pairs that share a text.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from lightning_swem.artifact.seen_rows import SeenRows
from lightning_swem.core.notices import notice
from lightning_swem.data.splits import Split, factorise
from lightning_swem.data.texts import blocks
from lightning_swem.kernels.runtime import available_threads, map_threads
from lightning_swem.kernels.similarity import similar_texts, sketch_texts
from lightning_swem.text.strings import chunks, joined_utf8


def with_units(split: Split) -> Split:
    """Return the split with its `keys` and `units`."""
    if split.units is not None or not split:
        return split
    sides = 1 if split.pairs is None else 2
    exact_keys, loose_keys, signatures = _sketch(split.sides())
    repeats = first_indices(_row_keys(exact_keys, sides))
    groups = split.group_indices()
    units = repeats if groups is None else first_indices(groups)
    classes = factorise(split.labels) if split.labels and split.task.is_exclusive else None

    bands = (similar_texts(signatures, first_hash) for first_hash in range(0, signatures.shape[1], 2))
    texts = _components(np.arange(len(signatures)), *bands).reshape(-1, sides)
    is_divided = np.zeros(len(split), bool)
    for links in ([repeats], *_links(texts)):
        merged = _components(units, *links)
        is_too_large = _is_too_large(merged, classes)
        is_divided |= is_too_large & (merged != units)
        units = np.where(is_too_large, units, merged)
    if is_divided.any():
        notice(
            f"About {is_divided.sum():,} rows of {split.name} are linked by repeated or similar texts into sets too "
            "large to hold out whole, so the scores are for texts as similar to the training rows as those."
        )
    return replace(split, keys=_row_keys(loose_keys, sides), units=units)


def row_keys(split: Split) -> np.ndarray:
    """Return (rows,) uint64, equal for rows that differ only in letter case, punctuation, links or numbers."""
    if split.keys is not None:
        return split.keys
    return _row_keys(_sketch(split.sides())[1], 1 if split.pairs is None else 2)


def scoring_units(split: Split) -> np.ndarray:
    """Return `ScoredRows.units`. In a split that we did not make, only groups and equal keys count as related."""
    if split.units is not None:
        return factorise(split.units.tolist())
    groups = split.group_indices()
    return row_keys(split).view(np.int64) if groups is None else groups


def first_occurrences(split: Split) -> np.ndarray:
    """Return the first row (rows,) that each repeats, but for letter case and spacing. A pair equals its reverse."""
    return first_indices(_row_keys(_sketch(split.sides())[0], 1 if split.pairs is None else 2))


def is_seen(split: Split, seen: SeenRows | None) -> np.ndarray:
    """Tell (rows,) whether a model has trained on a row or on a related one. None stands for not knowing."""
    if seen is None:
        return np.ones(len(split), bool)
    is_found = seen.contains(row_keys(split))
    if not seen.count_repeats(int(is_found.sum()), len(split)):
        return np.zeros(len(split), bool)
    return is_found if split.units is None else np.isin(split.units, split.units[is_found])


def _sketch(texts: Sequence[str]) -> list[np.ndarray]:
    def sketch(chunk: list[str]) -> tuple[np.ndarray, ...]:
        folded = [text if text.isascii() else unicodedata.normalize("NFKC", text).casefold() for text in chunk]
        return sketch_texts(*joined_utf8(folded))

    parts = [part for block in blocks(texts) for part in map_threads(sketch, chunks(block), available_threads())]
    return list(map(np.concatenate, zip(sketch([]), *parts, strict=True)))


def _row_keys(text_keys: np.ndarray, sides: int) -> np.ndarray:
    return text_keys.reshape(-1, sides).sum(1)


def first_indices(values: np.ndarray) -> np.ndarray:
    """Return the first index of each of these values."""
    _, firsts, places = np.unique(values, return_index=True, return_inverse=True)
    return firsts[places]


def _links(texts: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Yield each kind of link, the closest first, from the texts' near-duplicate sets (rows, sides)."""
    yield [first_indices(texts.min(1) * texts.size + texts.max(1))]
    if texts.shape[1] == 2:
        yield [first_indices(texts[:, 0])]
        yield [first_indices(texts[:, 1])]
        yield list((first_indices(texts.ravel()) // 2).reshape(-1, 2).T)


def _components(*links: np.ndarray) -> np.ndarray:
    """Return the first row of each row's connected component. Each array (rows,) links every row to another."""
    rows = np.arange(len(links[0]))
    edges = np.concatenate([np.stack([rows, link])[:, link != rows] for link in links], axis=1)
    from scipy import sparse

    graph = sparse.coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (len(rows),) * 2)
    return first_indices(sparse.csgraph.connected_components(graph, directed=False)[1])


def _is_too_large(units: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Tell (rows,) whether a row's unit would leave too little to hold out.

    So it does if it is far larger than the others, or if most rows are in units that hold a whole class.
    """
    sizes = np.bincount(units)
    is_large = sizes[units] > np.clip(2 * np.median(sizes[sizes > 0]), len(units) / 10, len(units) / 3)
    if classes is None:
        return is_large
    has_several_units = np.bincount(classes, units != units[first_indices(classes)]) > 0
    has_whole_class = np.isin(units, units[~has_several_units[classes]])
    return is_large | has_whole_class if has_whole_class.mean() > 0.5 else is_large
