"""The pooling of `modeling/pooling.py`, fused with the table lookup and dropout, forward and backward.

Tables are (rows, width) float32. An empty array in place of an output or of the noise turns that part off.
"""

from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.ragged import RowGroups
from lightning_swem.kernels.runtime import Runner, kernel, run_whole


class Noise(NamedTuple):
    """Dropout without a random draw for each number: token `t` is multiplied by `values[starts[t]:][:width]`."""

    values: np.ndarray  # float32: zero, or one over the share that is kept
    starts: np.ndarray  # (tokens,) int32


NO_NOISE = Noise(np.empty(0, np.float32), np.empty(0, np.int32))
_NO_OUTPUT = np.empty((0, 0), np.float32)
_NO_WINNERS = np.empty((0, 0), np.int32)


def pool(
    table: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    pooling: str,
    window: int,
    *,
    noise: Noise = NO_NOISE,
    find_winners: bool = False,
    run: Runner = run_whole,
) -> tuple[np.ndarray, np.ndarray]:
    """The texts' vectors (texts, features), and for `pool_gradient` the first token of each maximum (texts, width)."""
    shape = (len(offsets) - 1, table.shape[1])
    sums = np.empty(shape, np.float32) if pooling in ("aver", "concat") else _NO_OUTPUT
    peaks = np.zeros(shape, np.float32) if pooling != "aver" else _NO_OUTPUT
    winners = np.empty(shape, np.int32) if find_winners and pooling != "aver" else _NO_WINNERS
    if pooling == "hier":
        run(_pool_windows, offsets, shape[1], table, ids, offsets, *noise, window, peaks, winners)
    else:
        run(_pool_words, offsets, shape[1], table, ids, offsets, *noise, sums, peaks, winners)
    if pooling in ("max", "hier"):
        return peaks, winners
    sums /= _lengths(offsets)
    return (sums if pooling == "aver" else np.concatenate([sums, peaks], axis=1)), winners


def pool_gradient(
    gradient: np.ndarray,
    groups: RowGroups,
    offsets: np.ndarray,
    winners: np.ndarray,
    pooling: str,
    window: int,
    *,
    noise: Noise = NO_NOISE,
    run: Runner = run_whole,
) -> np.ndarray:
    """The gradient (touched, width) of `groups.rows`, given the `gradient` (texts, features) of `pool`."""
    width = gradient.shape[1] // (2 if pooling == "concat" else 1)
    has_mean = pooling in ("aver", "concat")
    rows = (np.empty if has_mean else np.zeros)((len(groups.rows), width), np.float32)
    if has_mean:
        # A row's gradient is a sum over the texts that hold it: pooling again, with texts and rows changing places.
        shares = gradient[:, :width] / _lengths(offsets)
        starts = noise.starts[groups.tokens] if len(noise.starts) else noise.starts
        arguments = (shares, groups.texts, groups.offsets, noise.values, starts, rows, _NO_OUTPUT, _NO_WINNERS)
        run(_pool_words, groups.offsets, width, *arguments)
    if pooling != "aver":
        of_peaks = np.ascontiguousarray(gradient[:, -width:])
        _credit_winners(of_peaks, winners, groups.slots, offsets, *noise, window if pooling == "hier" else 1, rows)
    return rows


def _lengths(offsets: np.ndarray) -> np.ndarray:
    return np.maximum(offsets[1:] - offsets[:-1], 1).astype(np.float32)[:, None]


@kernel
def _pool_words(
    first: int,
    last: int,
    table: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    noise: np.ndarray,
    noise_starts: np.ndarray,
    sums: np.ndarray,
    peaks: np.ndarray,
    winners: np.ndarray,
) -> None:
    width = table.shape[1]
    noisy = np.empty((4, width), np.float32)
    for text in range(first, last):
        start, stop = offsets[text], offsets[text + 1]
        if len(sums):
            sums[text] = 0
        if len(peaks) and stop > start:
            peaks[text] = -np.inf
            if len(winners):
                winners[text] = start
        # Four tokens a pass: the outputs are read and written a quarter as often, and four rows load at once.
        for at in range(start, stop, 4):
            # Past the text's end its last token stands in: it cannot win a tie, and has no weight in the sum.
            at1, at2, at3 = min(at + 1, stop - 1), min(at + 2, stop - 1), min(at + 3, stop - 1)
            if len(noise):
                for lane in range(4):
                    token = min(at + lane, stop - 1)
                    row, shift = np.uint64(ids[token]), np.uint64(noise_starts[token])
                    for column in range(width):
                        noisy[lane, column] = table[row, column] * noise[shift + np.uint64(column)]
                _add_four(noisy, 0, 1, 2, 3, at, stop, text, sums, peaks, winners)
            else:
                _add_four(table, ids[at], ids[at1], ids[at2], ids[at3], at, stop, text, sums, peaks, winners)


@kernel
def _add_four(
    table: np.ndarray,
    row0: int,
    row1: int,
    row2: int,
    row3: int,
    at: int,
    stop: int,
    text: int,
    sums: np.ndarray,
    peaks: np.ndarray,
    winners: np.ndarray,
) -> None:
    width = table.shape[1]
    if len(sums):
        weight1, weight2, weight3 = np.float32(at + 1 < stop), np.float32(at + 2 < stop), np.float32(at + 3 < stop)
        for column in range(width):
            pair = table[row0, column] + weight1 * table[row1, column]
            sums[text, column] += pair + weight2 * table[row2, column] + weight3 * table[row3, column]
    if len(winners):
        at0, at1, at2, at3 = np.int32(at), np.int32(at + 1), np.int32(at + 2), np.int32(at + 3)
        for column in range(width):
            peak, winner = peaks[text, column], winners[text, column]
            peak, winner = _better(peak, winner, table[row0, column], at0)
            peak, winner = _better(peak, winner, table[row1, column], at1)
            peak, winner = _better(peak, winner, table[row2, column], at2)
            peaks[text, column], winners[text, column] = _better(peak, winner, table[row3, column], at3)
    elif len(peaks):
        for column in range(width):
            peak = _larger(_larger(peaks[text, column], table[row0, column]), table[row1, column])
            peaks[text, column] = _larger(_larger(peak, table[row2, column]), table[row3, column])


@kernel
def _larger(peak: float, value: float) -> float:
    return value if value > peak else peak  # one instruction; `max` spends more on NaN


@kernel
def _better(peak: float, winner: np.int32, value: float, at: np.int32) -> tuple[float, np.int32]:
    wins = value > peak  # strictly, so that the first of tied words keeps the gradient
    return (value if wins else peak), (at if wins else winner)


@kernel
def _pool_windows(
    first: int,
    last: int,
    table: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    noise: np.ndarray,
    noise_starts: np.ndarray,
    window: int,
    peaks: np.ndarray,
    winners: np.ndarray,
) -> None:
    width = table.shape[1]
    total = np.empty(width, np.float32)
    for text in range(first, last):
        start, stop = offsets[text], offsets[text + 1]
        size = min(window, stop - start)
        if size == 0:
            continue
        peaks[text] = -np.inf
        if len(winners):
            winners[text] = start
        for run in range(start, stop - size + 1):
            # Each run is summed afresh: a running sum would drift on long texts and break ties.
            total[:] = 0
            for at in range(run, run + size):
                row = np.uint64(ids[at])
                if len(noise):
                    shift = np.uint64(noise_starts[at])
                    for column in range(width):
                        total[column] += table[row, column] * noise[shift + np.uint64(column)]
                else:
                    for column in range(width):
                        total[column] += table[row, column]
            if len(winners):
                for column in range(width):
                    best = _better(peaks[text, column], winners[text, column], total[column], np.int32(run))
                    peaks[text, column], winners[text, column] = best
            else:
                for column in range(width):
                    peaks[text, column] = _larger(peaks[text, column], total[column])
        for column in range(width):
            peaks[text, column] /= size


@kernel
def _credit_winners(
    gradient: np.ndarray,
    winners: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    noise: np.ndarray,
    noise_starts: np.ndarray,
    window: int,
    rows: np.ndarray,
) -> None:
    for text in range(len(offsets) - 1):
        size = min(window, offsets[text + 1] - offsets[text])
        for step in range(size):
            share = np.float32(1 / size)
            for column in range(gradient.shape[1]):
                at = np.uint64(winners[text, column] + step)
                value = gradient[text, column] * share
                if len(noise):
                    value *= noise[noise_starts[at] + column]
                rows[np.uint64(slots[at]), column] += value
