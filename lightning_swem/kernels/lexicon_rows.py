"""Which rows of the spelling channel a batch reads, for a device that then adds them up."""

import numpy as np

from lightning_swem.kernels.lexicon import _token_keys, _word_rows, find_rows
from lightning_swem.kernels.runtime import I32, I64, kernel
from lightning_swem.kernels.words import word_end


@kernel
def lexicon_rows(ids: I32, offsets: I64, index: tuple) -> tuple[I32, I64, I32]:
    """Two bags for each text: the rows of its runs of letters, and those of its runs of words.

    Returns the rows, the bags' offsets (2 * texts + 1,), and their numbers of runs (2 * texts,), with a row or without.
    """
    longest, first_byte, (listed_rows, listed_starts, listed_runs) = index[8], index[11], index[14:]
    (keys, key_offsets), texts = _token_keys(ids, offsets, index), len(offsets) - 1
    bounds, runs = np.zeros(2 * texts + 1, np.int64), np.zeros(2 * texts, np.int32)
    rows, spare, size = np.empty(len(keys), np.int32), np.empty(0, np.int32), 0
    for text in range(texts):
        at = offsets[text]
        while longest and at < offsets[text + 1]:
            word, end = ids[at], word_end(ids, at, offsets[text + 1], first_byte)
            if end == at + 1 and word < len(listed_runs):
                own, its_runs = listed_rows[listed_starts[word] : listed_starts[word + 1]], listed_runs[word]
            else:
                spare, found, its_runs = _word_rows(ids[at:end], index, spare)
                own = spare[:found]
            rows, size = _extended(rows, size, own)
            runs[2 * text] += its_runs
            at = end
        bounds[2 * text + 1], its_keys = size, keys[key_offsets[text] : key_offsets[text + 1]]
        rows, size = _extended(rows, size, its_keys[: find_rows(its_keys, index)])
        bounds[2 * text + 2], runs[2 * text + 1] = size, len(its_keys)
    return rows[:size], bounds, runs


@kernel
def _extended(rows: I32, size: int, more: I32) -> tuple[I32, int]:
    """`rows`, or a larger array, with `more` after its first `size`; and the new size."""
    if size + len(more) > len(rows):
        rows = np.concatenate((rows, np.empty(len(rows) + len(more), np.int32)))
    for at in range(len(more)):
        rows[size + at] = more[at]
    return rows, size + len(more)
