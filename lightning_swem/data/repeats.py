"""Finding the rows that a model cannot tell apart, because their texts have the same tokens."""

from collections.abc import Callable, Sequence

import numpy as np

from lightning_swem.data.splits import Split
from lightning_swem.data.texts import blocks, joined, taken
from lightning_swem.kernels.ragged import fingerprints
from lightning_swem.text.ragged import Ragged
from lightning_swem.text.rules import Rules
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vocabulary import Vocabulary

Tokenizing = Tokenizer | Rules  # a model's tokenizer, or the rules of one that is still to be learned
_Encoder = Callable[[list[str]], Ragged]

_OPENING_TOKENS, _OPENING_CHARACTERS = 8, 96
_SPARE_TOKENS = 3  # those at a cut, and a template's closing ones, may not be the whole text's
_EVERY_TOKEN = 1 << 62


def first_equals(split: Split, tokenizing: Tokenizing) -> np.ndarray:
    """(rows,) int64: the first row that has the same tokens as each. A pair equals its reverse too."""
    keys = _row_keys(split.sides(), split.pairs is not None, tokenizing)
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[places]


def count_repeats(rows: Split, others: Split, tokenizing: Tokenizing) -> int:
    """How many of the rows have the tokens of one of the others."""
    keys = _row_keys(joined(rows.sides(), others.sides()), rows.pairs is not None, tokenizing)
    return int(np.isin(keys[: len(rows)], keys[len(rows) :]).sum())


def _row_keys(texts: Sequence[str], is_paired: bool, tokenizing: Tokenizing) -> np.ndarray:
    encode = tokenizing.encode if isinstance(tokenizing, Tokenizer) else Vocabulary(rules=tokenizing).scan
    return _text_keys(texts, encode).reshape(-1, 1 + is_paired).sum(1)


def _text_keys(texts: Sequence[str], encode: _Encoder) -> np.ndarray:
    """(texts,) uint64. Most texts differ in their first tokens, so only the others are tokenized whole."""
    keys = np.concatenate([_opening_keys(block, encode) for block in blocks(texts)])
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    alike = np.flatnonzero(counts[places] > 1)
    keys[alike] = np.concatenate([_keys(encode(block), _EVERY_TOKEN) for block in blocks(taken(texts, alike))])
    return keys


def _opening_keys(texts: list[str], encode: _Encoder) -> np.ndarray:
    most = _OPENING_CHARACTERS
    openings = encode([text if len(text) <= most else text[:most].rpartition(" ")[0] for text in texts])
    keys, is_short = _keys(openings, _OPENING_TOKENS), np.diff(openings.offsets) < _OPENING_TOKENS + _SPARE_TOKENS
    cut_too_soon = [row for row in np.flatnonzero(is_short).tolist() if len(texts[row]) > most]
    keys[cut_too_soon] = _keys(encode([texts[row] for row in cut_too_soon]), _OPENING_TOKENS)
    return keys


def _keys(texts: Ragged, most_tokens: int) -> np.ndarray:
    return fingerprints(np.asarray(texts.ids), texts.offsets, most_tokens)
