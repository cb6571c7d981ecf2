"""The tensors of `modeling/lexicon.py` in NumPy: making them, and checking them for the kernels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lightning_swem.core.options import check_options
from lightning_swem.kernels.lexicon import LAST_KEY, Index, directory_of
from lightning_swem.kernels.words import BY_HASH, NO_BYTES
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.text.ragged import offsets_of
from lightning_swem.text.rules import PAD, UNKNOWN
from lightning_swem.text.tokenizer import Tokenizer

Tensors = dict[str, np.ndarray]  # by their names in the channel


def letters_of(tokenizer: Tokenizer, vocab_size: int, is_wanted: bool) -> Tensors:
    """`letters` and `letter_starts`. A channel without runs of letters keeps none."""
    if not is_wanted:
        return {"letters": np.zeros(1, np.uint8), "letter_starts": np.zeros(vocab_size + 1, np.int32)}
    words = (word.replace(" ", "_").encode(errors="replace") for word in tokenizer.words)
    spellings = [b"" if word in (PAD.encode(), UNKNOWN.encode()) else word for word in words]
    if (first := tokenizer.first_byte_id) is not None:
        spellings[first : first + 256] = [bytes([byte]).strip(b" ") for byte in range(256)]
    spellings += [b""] * (vocab_size - len(spellings))
    letters = np.frombuffer(bytearray(b" " + b" ".join(spellings)), np.uint8)
    return {"letters": letters, "letter_starts": offsets_of([len(its) + 1 for its in spellings]).astype(np.int32)}


def rows_of(keys: np.ndarray, columns: np.ndarray, weight: np.ndarray) -> Tensors:
    """`keys`, `starts`, `columns` and `weight`, from each weight's key and column, which are in order."""
    count = int(np.searchsorted(keys, np.int32(LAST_KEY)))
    keys, columns, weight = keys[:count], columns[:count], weight[:count]
    firsts = np.flatnonzero(np.append(count > 0, keys[1:] != keys[:-1]))
    return {
        "keys": np.append(keys[firsts], LAST_KEY).astype(np.int32),
        "starts": np.append(firsts, [count] * 2).astype(np.int32),
        # No tensor may be empty.
        "columns": np.asarray(columns if count else [0], np.int32),
        "weight": np.asarray(weight if count else [0], np.float32)[:, None],
    }


def weights_in(tensors: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What `rows_of` was given."""
    keys = tensors["keys"].repeat(np.diff(tensors["starts"]))
    return keys, tensors["columns"][: len(keys)], tensors["weight"][: len(keys), 0]


def size_of(tensors: Mapping[str, np.ndarray]) -> list[int]:
    """The config's `lexicon_size`."""
    return [len(tensors[name]) for name in ("keys", "columns", "letters")]


def index_of(config: ModelConfig, labels: int, tensors: Mapping[str, np.ndarray]) -> Index:
    """Raises ValueError if they do not fit together, because the kernels would read past their ends."""
    keys, starts, columns, letters, letter_starts = (
        np.require(tensors[name], np.uint8 if name == "letters" else np.int32, ["C", "A"])
        for name in ("keys", "starts", "columns", "letters", "letter_starts")
    )
    check_options({"char_ngrams": config.char_ngrams, "ngram_order": config.ngram_order})
    rows, weights, letter_count = config.lexicon_size
    shapes = [array.shape for array in (keys, starts, columns, letters, letter_starts)]
    fits = shapes == [(rows,), (rows + 1,), (weights,), (letter_count,), (config.vocab_size + 1,)] and rows and weights
    fits = fits and rises(keys, LAST_KEY) and keys[-1] == LAST_KEY and rises(starts, weights)
    if not (
        fits
        and rises(letter_starts, letter_count)
        and 0 <= columns.min() <= columns.max() < labels * config.ngram_sides
    ):
        raise ValueError("the tables of its spelling channel do not fit together")
    shortest, longest = map(int, config.char_ngrams or (0, 0))
    order, first_byte = int(config.ngram_order) * bool(config.sparse_ngrams), config.first_byte_id
    unknown = -1 if config.unknown_id is None else int(config.unknown_id)
    in_ngrams = BY_HASH if config.hashes_words else unknown
    words = (NO_BYTES if first_byte is None else int(first_byte), unknown, in_ngrams)
    spelling = (letters, letter_starts, shortest, longest)
    parts: Any = (keys, starts, columns, *directory_of(keys), *spelling, order, bool(config.ngram_edges), *words)
    return Index(*parts)


def rises(numbers: np.ndarray, most: int) -> bool:
    return bool(numbers[0] >= 0 and numbers[-1] <= most and (numbers[1:] >= numbers[:-1]).all())
