"""The pooling of `modeling/pooling.py`, fused with the table lookup and dropout, forward and backward.

Tables are (rows, width) float32. An empty array in place of an output or of the noise turns that part off.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.lanes import filled, if_greater, load, plus, prefetch, store, times
from lightning_swem.kernels.ragged import RowGroups
from lightning_swem.kernels.runtime import F32, I32, I64, Runner, exact_kernel, kernel, run_whole
from lightning_swem.kernels.widths import LANES


class Noise(NamedTuple):
    """Dropout without a random draw for each number: token `t` is multiplied by `values[starts[t]:][:width]`."""

    values: np.ndarray  # float32: zero, or one over the share that is kept
    starts: np.ndarray  # (tokens,) int32


NO_NOISE = Noise(np.empty(0, np.float32), np.empty(0, np.int32))
_TOKENS_AHEAD = 32
_NO_OUTPUT = np.empty((0, 0), np.float32)
_NO_WINNERS = np.empty((0, 0), np.int32)


def pool(
    table: F32,
    ids: I32,
    offsets: I64,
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
        run(_word_loop(shape[1]), offsets, shape[1], table, ids, offsets, *noise, sums, peaks, winners)
    if pooling in ("max", "hier"):
        return peaks, winners
    sums /= _lengths(offsets)
    return (sums if pooling == "aver" else np.concatenate([sums, peaks], axis=1)), winners


def pool_gradient(
    gradient: F32,
    groups: RowGroups,
    offsets: I64,
    winners: I32,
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
        run(_word_loop(width), groups.offsets, width, *arguments)
    if pooling != "aver":
        of_peaks = np.ascontiguousarray(gradient[:, -width:])
        _credit_winners(of_peaks, winners, groups.slots, offsets, *noise, window if pooling == "hier" else 1, rows)
    return rows


def _lengths(offsets: I64) -> np.ndarray:
    return np.maximum(offsets[1:] - offsets[:-1], 1).astype(np.float32)[:, None]


def _word_loop(width: int) -> Callable[..., None]:
    return pool_wide_words if width >= LANES else _pool_narrow_words


@exact_kernel
def pool_wide_words(
    first: int,
    last: int,
    table: F32,
    ids: I32,
    offsets: I64,
    noise: F32,
    noise_starts: I32,
    sums: F32,
    peaks: F32,
    winners: I32,
) -> None:
    width, strip = table.shape[1], noise.reshape(1, len(noise))
    for text in range(first, last):
        start, stop = offsets[text], offsets[text + 1]
        for block in range(0, width, LANES):
            column = min(block, width - LANES)  # the last block overlaps the one before, and repeats its results
            # What to fetch meanwhile: this word's next block or, in the last one, a later word's first.
            ahead, next_column = (0, column + LANES) if column + LANES < width else (_TOKENS_AHEAD, 0)
            total, winner = filled(np.float32(0)), filled(np.int32(start))
            peak = filled(np.float32(-np.inf if stop > start else 0))
            if len(noise) or len(winners):
                for at in range(start, stop):
                    values = load(table, ids[np.uint64(at)], column)
                    _prefetch_block(table, ids[np.uint64(min(at + ahead, len(ids) - 1))] * width + next_column)
                    if len(noise):
                        values = times(values, load(strip, 0, noise_starts[np.uint64(at)] + column))
                    winner = if_greater(values, peak, filled(np.int32(at)), winner)  # the first of tied words wins
                    total, peak = plus(total, values), if_greater(values, peak, values, peak)
            else:
                for at in range(start, stop):
                    values = load(table, ids[np.uint64(at)], column)
                    _prefetch_block(table, ids[np.uint64(min(at + ahead, len(ids) - 1))] * width + next_column)
                    total, peak = plus(total, values), if_greater(values, peak, values, peak)
            if len(sums):
                store(sums, text, column, total)
            if len(peaks):
                store(peaks, text, column, peak)
            if len(winners):
                store(winners, text, column, winner)


@kernel
def _prefetch_block(table: F32, place: int) -> None:
    prefetch(table, place + LANES // 2 - 1)
    prefetch(table, place + LANES - 1)


@kernel
def _pool_narrow_words(
    first: int,
    last: int,
    table: F32,
    ids: I32,
    offsets: I64,
    noise: F32,
    noise_starts: I32,
    sums: F32,
    peaks: F32,
    winners: I32,
) -> None:
    for text in range(first, last):
        start, stop = offsets[text], offsets[text + 1]
        for column in range(table.shape[1]):
            total, peak, winner = np.float32(0), np.float32(-np.inf if stop > start else 0), np.int32(start)
            for at in range(start, stop):
                value = table[np.uint64(ids[np.uint64(at)]), column]
                if len(noise):
                    value *= noise[noise_starts[at] + column]
                total += value
                if value > peak:
                    peak, winner = value, np.int32(at)
            if len(sums):
                sums[text, column] = total
            if len(peaks):
                peaks[text, column] = peak
            if len(winners):
                winners[text, column] = winner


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
    table: F32,
    ids: I32,
    offsets: I64,
    noise: F32,
    noise_starts: I32,
    window: int,
    peaks: F32,
    winners: I32,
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
    gradient: F32, winners: I32, slots: I32, offsets: I64, noise: F32, noise_starts: I32, window: int, rows: F32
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
