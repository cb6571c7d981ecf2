"""Computes the pooling of `modeling/pooling.py`, fused with the table lookup and dropout, forward and backward.

Tables are (rows, width) float32. An empty array in place of an output or of the noise turns that part off.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lightning_swem.kernels.lanes import LANES, add, broadcast, load, multiply, prefetch, store, where_greater
from lightning_swem.kernels.ragged import RowGroups
from lightning_swem.kernels.runtime import F32, I32, I64, exact_kernel, inner, kernel, run_serially


class Noise(NamedTuple):
    """Dropout without a random draw for each number: token `t` is multiplied by `values[starts[t]:][:width]`.

    Kernels take the fields one by one, since Numba's dispatch on a named tuple adds 3 microseconds to a single text.
    """

    values: F32  # zero, or one over the share that is kept
    starts: I32  # (tokens,)


NO_NOISE = Noise(np.empty(0, np.float32), np.empty(0, np.int32))
_NO_OUTPUT = np.empty((0, 0), np.float32)
_NO_ARGMAX = np.empty((0, 0), np.int32)
_PREFETCH_DISTANCE = 32  # tokens


def pool(
    table: F32,
    ids: I32,
    offsets: I64,
    pooling: str,
    window: int,
    noise: Noise = NO_NOISE,
    run: Callable = run_serially,
    wants_argmax: bool = False,
) -> tuple[np.ndarray, I32]:
    """Return the texts' vectors (texts, features) and, for `pool_gradient`, each maximum's token (texts, width)."""
    width = table.shape[1]
    shape = (len(offsets) - 1, width)
    sums = np.empty(shape, np.float32) if pooling in ("aver", "concat") else _NO_OUTPUT
    maxima = np.zeros(shape, np.float32) if pooling != "aver" else _NO_OUTPUT
    argmax = np.empty(shape, np.int32) if wants_argmax and pooling != "aver" else _NO_ARGMAX
    if pooling == "hier":
        run(_pool_windows, offsets, width, table, ids, offsets, *noise, window, maxima, argmax)
    else:
        run(_word_loop(width), offsets, width, table, ids, offsets, *noise, sums, maxima, argmax)
    if pooling in ("max", "hier"):
        return maxima, argmax
    sums /= _lengths(offsets)
    return (sums if pooling == "aver" else np.concatenate([sums, maxima], axis=1)), argmax


def pool_gradient(
    gradient: F32, groups: RowGroups, offsets: I64, argmax: I32, pooling: str, window: int, noise: Noise, run: Callable
) -> F32:
    """Return the gradient (touched, width) of `groups.rows`, from the `gradient` (texts, features) of `pool`."""
    width = gradient.shape[1] // (2 if pooling == "concat" else 1)
    shape = (len(groups.rows), width)
    if pooling in ("aver", "concat"):
        # A row's gradient is a sum over the texts that hold it: pooling again, with texts and rows changing places.
        rows = np.empty(shape, np.float32)
        shares = gradient[:, :width] / _lengths(offsets)
        starts = noise.starts[groups.tokens] if len(noise.starts) else noise.starts
        arguments = (shares, groups.texts, groups.offsets, noise.values, starts, rows, _NO_OUTPUT, _NO_ARGMAX)
        run(_word_loop(width), groups.offsets, width, *arguments)
    else:
        rows = np.zeros(shape, np.float32)
    if pooling != "aver":
        max_gradient = np.ascontiguousarray(gradient[:, -width:])
        _add_max_gradient(max_gradient, argmax, groups.slots, offsets, *noise, window if pooling == "hier" else 1, rows)
    return rows


def _lengths(offsets: I64) -> F32:
    return np.maximum(offsets[1:] - offsets[:-1], 1).astype(np.float32)[:, None]


def _word_loop(width: int) -> Callable:
    return pool_wide_words if width >= LANES else _pool_narrow_words


@exact_kernel
def pool_wide_words(
    first: int,
    last: int,
    table: F32,
    ids: I32,
    offsets: I64,
    factors: F32,
    noise_starts: I32,
    sums: F32,
    maxima: F32,
    argmax: I32,
) -> None:
    """Write these texts' `sums`, `maxima` and `argmax` (texts, width), for a table at least `LANES` wide."""
    width = table.shape[1]
    strip = factors.reshape(1, len(factors))
    for text in range(first, last):
        start = offsets[text]
        stop = offsets[text + 1]
        for block in range(0, width, LANES):
            column = min(block, width - LANES)  # the last block overlaps the one before, and repeats its results
            # What to prefetch meanwhile: this word's next block or, in the last one, a later word's first.
            ahead, next_column = (0, column + LANES) if column + LANES < width else (_PREFETCH_DISTANCE, 0)
            total = broadcast(np.float32(0))
            peak = broadcast(np.float32(-np.inf if stop > start else 0))
            winner = broadcast(np.int32(start))
            if len(factors) or len(argmax):
                for at in range(start, stop):
                    values = load(table, ids[np.uint64(at)], column)
                    _prefetch_block(table, ids[np.uint64(min(at + ahead, len(ids) - 1))] * width + next_column)
                    if len(factors):
                        values = multiply(values, load(strip, 0, noise_starts[np.uint64(at)] + column))
                    winner = where_greater(values, peak, broadcast(np.int32(at)), winner)  # the first of ties wins
                    total = add(total, values)
                    peak = where_greater(values, peak, values, peak)
            else:  # inference has its own loop, which needs fewer registers
                for at in range(start, stop):
                    values = load(table, ids[np.uint64(at)], column)
                    _prefetch_block(table, ids[np.uint64(min(at + ahead, len(ids) - 1))] * width + next_column)
                    total = add(total, values)
                    peak = where_greater(values, peak, values, peak)
            if len(sums):
                store(sums, text, column, total)
            if len(maxima):
                store(maxima, text, column, peak)
            if len(argmax):
                store(argmax, text, column, winner)


@inner
def _prefetch_block(table: F32, index: int) -> None:
    """Prefetch the two cache lines of a block of `LANES` numbers."""
    prefetch(table, index + LANES // 2 - 1)
    prefetch(table, index + LANES - 1)


@kernel
def _pool_narrow_words(
    first: int,
    last: int,
    table: F32,
    ids: I32,
    offsets: I64,
    factors: F32,
    noise_starts: I32,
    sums: F32,
    maxima: F32,
    argmax: I32,
) -> None:
    """Do the work of `pool_wide_words` for a narrower table, a column at a time."""
    for text in range(first, last):
        start = offsets[text]
        stop = offsets[text + 1]
        for column in range(table.shape[1]):
            total = np.float32(0)
            peak = np.float32(-np.inf if stop > start else 0)
            winner = start
            for at in range(start, stop):
                value = table[np.uint64(ids[np.uint64(at)]), column]
                if len(factors):
                    value *= factors[noise_starts[at] + column]
                total += value
                if value > peak:
                    peak = value
                    winner = at
            if len(sums):
                sums[text, column] = total
            if len(maxima):
                maxima[text, column] = peak
            if len(argmax):
                argmax[text, column] = winner


@kernel
def _pool_windows(
    first: int,
    last: int,
    table: F32,
    ids: I32,
    offsets: I64,
    factors: F32,
    noise_starts: I32,
    window: int,
    maxima: F32,
    argmax: I32,
) -> None:
    """Write the maxima of these texts' window means, and the token at which each maximum's window starts."""
    width = table.shape[1]
    total = np.empty(width, np.float32)
    for text in range(first, last):
        start = offsets[text]
        stop = offsets[text + 1]
        size = min(window, stop - start)
        if size == 0:
            continue
        peaks = maxima[text]
        peaks[:] = -np.inf
        if len(argmax):
            argmax[text] = start
        for position in range(start, stop - size + 1):
            # Each window is summed afresh: a running sum would drift on long texts and break ties.
            total[:] = 0
            for at in range(position, position + size):
                row = np.uint64(ids[at])
                if len(factors):
                    shift = np.uint64(noise_starts[at])
                    for column in range(width):
                        total[column] += table[row, column] * factors[shift + np.uint64(column)]
                else:
                    for column in range(width):
                        total[column] += table[row, column]
            if len(argmax):
                for column in range(width):
                    if total[column] > peaks[column]:  # strictly, so that the first of ties keeps the gradient
                        argmax[text, column] = position
            for column in range(width):
                value = total[column]
                peak = peaks[column]
                peaks[column] = value if value > peak else peak  # one instruction; `max` spends more on NaN
        for column in range(width):
            peaks[column] /= size


@kernel
def _add_max_gradient(
    gradient: F32, argmax: I32, slots: I32, offsets: I64, factors: F32, noise_starts: I32, window: int, rows: F32
) -> None:
    """Add each maximum's `gradient` (texts, width) to the `rows` of the words in its window."""
    for text in range(len(offsets) - 1):
        size = min(window, offsets[text + 1] - offsets[text])
        for step in range(size):
            share = np.float32(1 / size)
            for column in range(gradient.shape[1]):
                at = np.uint64(argmax[text, column] + step)
                value = gradient[text, column] * share
                if len(factors):
                    value *= factors[noise_starts[at] + column]
                rows[np.uint64(slots[at]), column] += value
