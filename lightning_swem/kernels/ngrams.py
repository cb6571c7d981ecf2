"""The n-gram channel of `modeling/ngrams.py`, forward and backward."""

import numpy as np

from lightning_swem.kernels.ragged import group_by_row
from lightning_swem.kernels.runtime import Runner, kernel, run_whole

MULTIPLIER = 1_327_217_885
STATE_BITS = 31


@kernel
def hash_ngrams(ids: np.ndarray, offsets: np.ndarray, order: int, buckets: int) -> tuple[np.ndarray, np.ndarray]:
    """The bucket of every run of 1 to `order` tokens inside a text, and each text's offset into them."""
    hashed = np.empty(len(ids) * order, np.int32)
    hashed_offsets = np.zeros(len(offsets), np.int64)
    count = 0
    for text in range(len(offsets) - 1):
        stop = offsets[text + 1]
        for start in range(offsets[text], stop):
            state = 0
            for at in range(start, min(start + order, stop)):
                state = (state + ids[np.uint64(at)] + 1) * MULTIPLIER & (1 << STATE_BITS) - 1
                hashed[np.uint64(count)] = state * buckets >> STATE_BITS
                count += 1
        hashed_offsets[text + 1] = count
    return hashed[:count], hashed_offsets


def ngram_logits(table: np.ndarray, hashed: np.ndarray, offsets: np.ndarray, run: Runner = run_whole) -> np.ndarray:
    """(texts, labels) from a `table` (buckets, labels) and the result of `hash_ngrams`."""
    return _sums(table, hashed, offsets, run) * _scale(offsets)


def ngram_gradient(
    gradient: np.ndarray, hashed: np.ndarray, offsets: np.ndarray, run: Runner = run_whole
) -> tuple[np.ndarray, np.ndarray]:
    """The touched rows (ascending) and their gradients (touched, labels), given that of `ngram_logits`."""
    groups = group_by_row(hashed, offsets)
    return groups.rows, _sums(gradient * _scale(offsets), groups.texts, groups.offsets, run)


def _scale(offsets: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(np.maximum(offsets[1:] - offsets[:-1], 1), dtype=np.float32)[:, None]


def _sums(table: np.ndarray, ids: np.ndarray, offsets: np.ndarray, run: Runner) -> np.ndarray:
    sums = np.zeros((len(offsets) - 1, table.shape[1]), np.float32)
    run(_sum_narrow_rows, offsets, table.shape[1], table, ids, offsets, sums)
    return sums


@kernel
def _sum_narrow_rows(
    first: int, last: int, table: np.ndarray, ids: np.ndarray, offsets: np.ndarray, sums: np.ndarray
) -> None:
    width = table.shape[1]
    for bag in range(first, last):
        start, stop = offsets[bag], offsets[bag + 1]
        if width >= 8:
            for at in range(start, stop):
                row = np.uint64(ids[at])
                for column in range(width):
                    sums[bag, column] += table[row, column]
            continue
        for column in range(width):  # too few columns to vectorise: keep the sum in a register instead
            total = np.float32(0)
            for at in range(start, stop):
                total += table[np.uint64(ids[np.uint64(at)]), column]
            sums[bag, column] = total
