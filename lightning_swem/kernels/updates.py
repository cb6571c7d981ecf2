"""Optimizer steps on the distinct `rows` (touched,) of a `table`, from their `gradients` (touched, width)."""

import numpy as np

from lightning_swem.kernels.lanes import prefetch
from lightning_swem.kernels.runtime import F32, I64, kernel

_ROWS_AT_ONCE = 128
_WIDE = 8  # columns; fewer do not vectorise


@kernel
def adagrad_rows(
    first: int, last: int, table: F32, rows: I64, gradients: F32, squares: F32, sizes: F32, rate: float, epsilon: float
) -> None:
    """Adagrad with one accumulator a row: `squares` is (rows,). Unless empty, `sizes` scales each weight's step."""
    # In blocks, so that many rows are on their way from memory at once.
    width, steps = table.shape[1], np.empty(_ROWS_AT_ONCE, np.float32)
    for start in range(first, last, _ROWS_AT_ONCE):
        block, own = rows[start : min(start + _ROWS_AT_ONCE, last)], gradients[start:]
        for touched in block:
            prefetch(squares, touched), prefetch(table, touched * width)
            if len(sizes):
                prefetch(sizes, touched * width)
        steps[:] = 0
        if width >= _WIDE:
            for at in range(len(block)):
                total = np.float32(0)
                for column in range(width):
                    total += own[at, column] * own[at, column]
                steps[at] = total
        else:
            for column in range(width):
                for at in range(len(block)):
                    steps[at] += own[at, column] * own[at, column]
        for at in range(len(block)):
            steps[at] = squares[np.uint64(block[at])] + steps[at] * np.float32(1 / width)
            squares[np.uint64(block[at])] = steps[at]
        for at in range(len(block)):
            steps[at] = np.float32(rate) / (np.sqrt(steps[at]) + np.float32(epsilon))
        if width < _WIDE:
            for column in range(width):
                for at in range(len(block)):
                    size = sizes[np.uint64(block[at]), column] if len(sizes) else np.float32(1)
                    table[np.uint64(block[at]), column] -= steps[at] * size * own[at, column]
            continue
        for at in range(len(block)):
            row, step = np.uint64(block[at]), steps[at]
            if len(sizes):
                for column in range(width):
                    table[row, column] -= step * sizes[row, column] * own[at, column]
            else:
                for column in range(width):
                    table[row, column] -= step * own[at, column]


@kernel
def adam_rows(
    first: int,
    last: int,
    table: F32,
    rows: I64,
    gradients: F32,
    means: F32,
    squares: F32,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Adam on the rows whose gradient is not all zero. `rate` includes the bias correction."""
    width = table.shape[1]
    for slot in range(first, last):
        row = np.uint64(rows[slot])
        touched = False
        for column in range(width):
            touched |= gradients[slot, column] != 0
        if not touched:
            continue
        for column in range(width):
            gradient = gradients[slot, column]
            mean = means[row, column] + np.float32(1 - beta1) * (gradient - means[row, column])
            square = squares[row, column] + np.float32(1 - beta2) * (gradient * gradient - squares[row, column])
            means[row, column], squares[row, column] = mean, square
            table[row, column] -= np.float32(rate) * mean / (np.sqrt(square) + np.float32(epsilon))
