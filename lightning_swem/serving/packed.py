"""The tables of `modeling/compression.py` in NumPy: packing one, and unpacking those of a saved model."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_swem.artifact.folder import encoder_prefix

CENTRES = 256
_FITTED_ROWS, _ITERATIONS = 20_000, 12
_MOST_UNPACKED = 1 << 31  # numbers; a damaged config must not ask for all memory


def table_names(config: dict[str, Any]) -> dict[str, str]:
    """By its key in the config's `compression`, what a table's tensors are named after."""
    return {"words": f"{encoder_prefix(config)}embed_tokens", "ngrams": "ngrams.packed"}


def weight_name(name: str) -> str:
    """That of the table when it is not packed."""
    return name.removesuffix(".packed") + ".weight"


def packed_bytes(shape: tuple[Any, ...], kept_rows: Any, groups: int) -> Any:
    """For a table's (rows, width). The two counts of rows may be arrays."""
    rows, width = shape
    return -(-rows // 8) + kept_rows * groups + 2 * groups * CENTRES * -(-width // groups)


def pack(table: np.ndarray, is_kept: np.ndarray, groups: int, weights: np.ndarray) -> dict[str, np.ndarray]:
    """The tensors by their names. The `weights` (rows,) say how much each row's error counts."""
    from sklearn.cluster import KMeans

    rows, weights, size = table[is_kept], weights[is_kept], -(-table.shape[1] // groups)
    parts = np.pad(rows, [(0, 0), (0, groups * size - table.shape[1])]).reshape(len(rows), groups, size)
    codes, centres = np.zeros((len(rows), groups), np.uint8), np.zeros((groups, CENTRES, size), np.float32)
    sample = np.argsort(-weights * np.random.default_rng(0).random(len(rows)))[:_FITTED_ROWS]
    for group in range(groups):
        if len(rows) <= CENTRES:
            codes[:, group], centres[group, : len(rows)] = np.arange(len(rows)), parts[:, group]
            continue
        means = KMeans(CENTRES, init="k-means++", n_init=1, max_iter=_ITERATIONS, random_state=0)
        with warnings.catch_warnings(action="ignore"):  # of fewer distinct parts than centres
            means.fit(parts[sample, group], sample_weight=weights[sample])
        codes[:, group], centres[group] = means.predict(parts[:, group]), means.cluster_centers_
    return {"kept": np.packbits(is_kept, bitorder="little"), "codes": codes, "centres": centres}


def unpacked(config: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays, with a plain table in place of each packed one. Raises KeyError or ValueError if they do not fit."""
    plain = dict(arrays)
    for key, (rows, width, kept_rows, groups) in (config.get("compression") or {}).items():
        name = table_names(config)[key]
        kept, codes, centres = (plain.pop(f"{name}.{part}") for part in ("kept", "codes", "centres"))
        shapes = (-(-rows // 8),), (kept_rows, groups), (groups, CENTRES, -(-width // max(groups, 1)))
        is_bytes = kept.dtype == codes.dtype == np.uint8
        if (kept.shape, codes.shape, centres.shape) != shapes or not is_bytes or rows * width > _MOST_UNPACKED:
            raise ValueError(f"{name} is not packed as its config says")
        table, is_kept = np.zeros((rows, width), np.float32), np.unpackbits(kept, count=rows, bitorder="little")
        parts = centres[np.arange(groups), codes].reshape(kept_rows, groups * centres.shape[2])
        table[is_kept.view(bool)] = parts[:, :width]
        plain[weight_name(name)] = table
    return plain
