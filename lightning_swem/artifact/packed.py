"""The tables of `modeling/compression.py` in NumPy: their names, and unpacking them."""

from collections.abc import Mapping

import numpy as np

from lightning_swem.artifact.config import Config

CENTRES = 256
_MOST_UNPACKED = 1 << 31  # numbers; a damaged config must not ask for all memory


def table_names(config: Config) -> dict[str, str]:
    """By its key in the config's `compression`, what a table's tensors are named after."""
    return {"words": f"{config.encoder_prefix}embed_tokens", "ngrams": "ngrams.packed", "overlap": "overlap.packed"}


def weight_name(name: str) -> str:
    """That of the table when it is not packed."""
    return name.removesuffix(".packed") + ".weight"


def unpacked(config: Config, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays, with a plain table in place of each packed one. Raises KeyError or ValueError if they do not fit."""
    plain = dict(arrays)
    for key, (rows, width, kept_rows, groups) in (config.compression or {}).items():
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
