"""Counting sorted numbers, for `training/cooccurrence.py`. NumPy would need several arrays of their size."""

import numpy as np

from lightning_swem.kernels.runtime import I32, I64, kernel


@kernel
def crossed(uppers: I32, upper_offsets: I64, lowers: I64, lower_offsets: I64, lower_bits: int) -> I64:
    """For each item of two ragged arrays, each of its `uppers` joined to each of its `lowers`."""
    size = 0
    for item in range(len(upper_offsets) - 1):
        size += (upper_offsets[item + 1] - upper_offsets[item]) * (lower_offsets[item + 1] - lower_offsets[item])
    joined, size = np.empty(size, np.int64), 0
    for item in range(len(upper_offsets) - 1):
        for lower in lowers[lower_offsets[item] : lower_offsets[item + 1]]:
            for upper in uppers[upper_offsets[item] : upper_offsets[item + 1]]:
                joined[size] = np.int64(upper) << lower_bits | lower
                size += 1
    return joined


@kernel
def merged(numbers: I64, counts: np.ndarray, more: I64, count_bits: int) -> tuple[I64, np.ndarray]:
    """Distinct `numbers` with their `counts`, and `more` that each hold a count in their lowest bits. All ascend."""
    room = len(numbers) + len(more)  # the pages that are never written take no memory
    new, sums, size, old, at = np.empty(room, np.int64), np.empty(room, np.float32), 0, 0, 0
    while old < len(numbers) or at < len(more):
        if at == len(more) or (old < len(numbers) and numbers[old] <= more[at] >> count_bits):
            number, total, old = numbers[old], np.float64(counts[old]), old + 1
        else:
            number, total = more[at] >> count_bits, np.float64(0)
        while at < len(more) and more[at] >> count_bits == number:
            total, at = total + (more[at] & (1 << count_bits) - 1), at + 1
        new[size], sums[size], size = number, total, size + 1
    return new[:size], sums[:size]


@kernel
def first_places(numbers: I64, lower_bits: int) -> I64:
    """Where the ascending `numbers` change in more than their lower bits."""
    places, size = np.empty(len(numbers), np.int64), 0
    for at in range(len(numbers)):
        if at == 0 or numbers[at] >> lower_bits != numbers[at - 1] >> lower_bits:
            places[size], size = at, size + 1
    return places[:size]
