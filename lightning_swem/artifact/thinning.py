"""The spelling channel, made to fit a size: it keeps the weights that are likeliest to move a logit."""

import numpy as np

from lightning_swem.artifact import lexicon
from lightning_swem.artifact.config import Config
from lightning_swem.kernels.ngrams import STATE_BITS, hash_ngrams
from lightning_swem.kernels.words import runs_of_words
from lightning_swem.text.tokenizer import Tokenizer

ROW_BYTES, WEIGHT_BYTES = 8, 6  # a key and a start; a column, and the weight in half precision
_COMMON_WORDS = 300  # their pairs are common runs


def whole_bytes(tensors: lexicon.Tensors) -> int:
    """Of all its rows, without the letters."""
    return ROW_BYTES * (len(tensors["keys"]) + 1) + WEIGHT_BYTES * len(tensors["columns"])


def thinned(tensors: lexicon.Tensors, config: Config, tokenizer: Tokenizer, room: int) -> lexicon.Tensors:
    """For the `tokenizer` that is left. Its letters come on top of the `room`."""
    letters = lexicon.letters_of(tokenizer, config.vocab_size, bool(config.char_ngrams))
    keys, columns, weights = lexicon.weights_in(tensors)
    rows = np.arange(len(tensors["keys"])).repeat(np.diff(tensors["starts"]))
    frequencies = _frequencies(tensors["keys"], letters, config, tokenizer.vocab_size)
    order = np.argsort(-np.abs(weights) * np.sqrt(frequencies[rows]), kind="stable")
    costs = np.full(len(order), WEIGHT_BYTES)
    costs[np.unique(rows[order], return_index=True)[1]] += ROW_BYTES
    kept = np.sort(order[costs.cumsum() <= room - 2 * (ROW_BYTES + WEIGHT_BYTES)])
    return letters | lexicon.rows_of(keys[kept], columns[kept], weights[kept]) | {"bias": tensors["bias"]}


def _frequencies(keys: np.ndarray, letters: lexicon.Tensors, config: Config, words: int) -> np.ndarray:
    """(rows,): a guess by Zipf's law, since ids run from the commonest word to the rarest."""
    ids, shares = np.arange(words, dtype=np.int32), 1 / (np.arange(words) + 10)
    pairs = np.stack(np.meshgrid(ids[:_COMMON_WORDS], ids[:_COMMON_WORDS]), axis=-1).reshape(-1, 2)
    singles, doubles = (
        hash_ngrams(its.ravel(), np.arange(0, its.size + 1, size), size, 1 << STATE_BITS, False)[0]
        for its, size in ((ids, 1), (pairs, 2))
    )
    runs = [(singles, shares), (doubles[2::3], shares[pairs].prod(1))]
    if config.char_ngrams:
        spelled, offsets = runs_of_words(ids, letters["letters"], letters["letter_starts"], *config.char_ngrams)
        runs.append((spelled, shares.repeat(np.diff(offsets))))
    frequencies = np.full(len(keys), shares[-1] / 4)  # that of a run which no kept word has
    for its_keys, amounts in runs:
        rows = np.searchsorted(keys, its_keys)
        frequencies += np.bincount(rows, amounts * (keys[rows] == its_keys), len(keys))
    return frequencies
