"""The fixed tensors of `modeling/overlap.py` in NumPy, checked for the kernel."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lightning_swem.artifact.lexicon import rises
from lightning_swem.kernels.runtime import F32, I32, U8
from lightning_swem.kernels.words import NO_BYTES
from lightning_swem.modeling.model_config import ModelConfig

FIXED = ("letters", "letter_starts", "commonness")


class Tables(NamedTuple):
    letters: U8
    letter_starts: I32
    commonness: F32
    first_byte: int
    unknown: int


def tables_of(config: ModelConfig, tensors: Mapping[str, np.ndarray]) -> Tables:
    """Raises ValueError if they do not fit together, because the kernel would read past their ends."""
    letters = np.require(tensors["letters"], np.uint8, ["C", "A"])
    starts = np.require(tensors["letter_starts"], np.int32, ["C", "A"])
    commonness, unknown = tensors["commonness"].astype(np.float32).clip(0, 1), int(config.unknown_id or 0)
    shapes = (config.overlap_letters,), (config.vocab_size + 1,), (config.vocab_size,)
    fits = (letters.shape, starts.shape, commonness.shape) == shapes and 0 <= unknown < config.vocab_size
    if not (fits and config.pair_features and rises(starts, len(letters))):
        raise ValueError("the tables of its overlap channel do not fit together")
    first_byte = NO_BYTES if config.first_byte_id is None else int(config.first_byte_id)
    return Tables(letters, starts, commonness, first_byte, unknown)
