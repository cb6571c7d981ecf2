"""Makes the buffers of the sparse n-gram and overlap channels in NumPy, and checks them for the kernels."""

from collections.abc import Sequence

import numpy as np

from lightning_swem.artifact.weights import Tensors, Weights
from lightning_swem.core.options import check_options
from lightning_swem.kernels.ngrams import KEY_BITS
from lightning_swem.kernels.overlap import OverlapTables
from lightning_swem.kernels.sparse_ngrams import LAST_KEY, Index
from lightning_swem.kernels.words import BY_HASH, NO_BYTES, Spellings
from lightning_swem.modeling.model_config import ModelConfig
from lightning_swem.text.ragged import offsets_of
from lightning_swem.text.rules import PAD, UNKNOWN
from lightning_swem.text.tokenizer import Tokenizer


def letter_tensors(tokenizer: Tokenizer, vocab_size: int, is_wanted: bool) -> Tensors:
    """Make a channel's `letters` and `letter_starts`. One without character n-grams keeps no letters."""
    if not is_wanted:
        return {"letters": np.zeros(1, np.uint8), "letter_starts": np.zeros(vocab_size + 1, np.int32)}
    words = [
        b"" if word in (PAD, UNKNOWN) else word.replace(" ", "_").encode(errors="replace") for word in tokenizer.words
    ]
    first = tokenizer.first_byte_id
    if first is not None:
        words[first : first + 256] = [bytes([byte]).strip(b" ") for byte in range(256)]
    words += [b""] * (vocab_size - len(words))
    return {
        "letters": np.frombuffer(bytearray(b" " + b" ".join(words)), np.uint8),
        "letter_starts": offsets_of([len(word) + 1 for word in words]).astype(np.int32),
    }


def to_csr(keys: np.ndarray, columns: np.ndarray, weight: np.ndarray) -> Tensors:
    """Make the sparse n-gram channel's table from each weight's key, column and value, which are in order."""
    count = int(np.searchsorted(keys, np.int32(LAST_KEY)))
    keys = keys[:count]
    starts = np.flatnonzero(np.append(count > 0, keys[1:] != keys[:-1]))
    return {
        "keys": np.append(keys[starts], LAST_KEY).astype(np.int32),
        "starts": np.append(starts, [count, count]).astype(np.int32),
        # No tensor may be empty.
        "columns": np.asarray(columns[:count] if count else [0], np.int32),
        "weight": np.asarray(weight[:count] if count else [0], np.float32)[:, None],
    }


def from_csr(tensors: Tensors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Undo `to_csr`."""
    keys = tensors["keys"].repeat(np.diff(tensors["starts"]))
    return keys, tensors["columns"][: len(keys)], tensors["weight"][: len(keys), 0]


def lexicon_size(tensors: Tensors) -> list[int]:
    """Return the config's `lexicon_size` for the sparse n-gram channel's tensors."""
    return [len(tensors[name]) for name in ("keys", "columns", "letters")]


def spellings_of(config: ModelConfig, weights: Weights, size: int, lengths: Sequence[int] | None) -> Spellings:
    """Check a channel's letters, of `size` bytes, and join them with the `lengths` of its character n-grams."""
    letters = weights.array("letters", size, dtype=np.uint8)
    starts = weights.array("letter_starts", config.vocab_size + 1, dtype=np.int32)
    _require(_ascends(starts, size))
    first_byte = NO_BYTES if config.first_byte_id is None else int(config.first_byte_id)
    return Spellings(letters, starts, first_byte, *map(int, lengths or (0, 0)))


def sparse_index(config: ModelConfig, weights: Weights, width: int) -> Index:
    """Check the sparse n-gram channel's buffers, for a table of `width` columns, and index its keys."""
    check_options({"char_ngrams": config.char_ngrams, "ngram_order": config.ngram_order})
    rows, size, letters = config.lexicon_size
    keys = weights.array("keys", rows, dtype=np.int32)
    starts = weights.array("starts", rows + 1, dtype=np.int32)
    columns = weights.array("columns", size, dtype=np.int32)
    spellings = spellings_of(config, weights, letters, config.char_ngrams)
    _require(_ascends(keys, LAST_KEY) and keys[-1] == LAST_KEY and _ascends(starts, size))
    _require(0 <= columns.min() <= columns.max() < width)

    bits = min(len(keys).bit_length(), KEY_BITS - 1)
    shift = KEY_BITS - bits
    counts = np.bincount(keys >> shift, minlength=1 << bits)
    directory = (counts.cumsum() - counts).astype(np.int32)
    index = empty_index(config, spellings)
    return index._replace(keys=keys, starts=starts, columns=columns, directory=directory, shift=shift)


def empty_index(config: ModelConfig, spellings: Spellings) -> Index:
    """Return an index without a table, which tells only how to find a text's n-grams."""
    nothing = np.zeros(0, np.int32)
    unknown = -1 if config.unknown_id is None else int(config.unknown_id)
    return Index(
        keys=nothing,
        starts=nothing,
        columns=nothing,
        directory=nothing,
        shift=0,
        spellings=spellings,
        order=int(config.ngram_order) if config.sparse_ngrams else 0,
        edges=bool(config.ngram_edges),
        unknown=unknown,
        unknown_in_ngrams=BY_HASH if config.hashes_words else unknown,
        is_distinct=bool(config.distinct_ngrams),
        field_ids=np.array(config.field_ids or (), np.int32).ravel(),
    )


def overlap_tables(config: ModelConfig, weights: Weights) -> OverlapTables:
    """Check the overlap channel's buffers."""
    spellings = spellings_of(config, weights, config.overlap_letters, (3, 3))
    unknown = int(config.unknown_id or 0)
    _require(config.pair_features and 0 <= unknown < config.vocab_size)
    return OverlapTables(spellings, weights.array("commonness", config.vocab_size).clip(0, 1), unknown)


def _ascends(numbers: np.ndarray, limit: int) -> np.bool_:
    return numbers[0] >= 0 and numbers[-1] <= limit and (numbers[1:] >= numbers[:-1]).all()


def _require(condition: object) -> None:
    """Refuse tables in which a kernel would read out of bounds."""
    if not condition:
        raise ValueError("its n-gram tables do not fit together")
