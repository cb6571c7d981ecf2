"""Takes optimizer steps on the distinct `rows` (touched,) of a `table`, from their `gradients` (touched, width)."""

import numpy as np

from lightning_swem.kernels.lanes import prefetch
from lightning_swem.kernels.ngrams import WIDE
from lightning_swem.kernels.runtime import F32, I64, kernel

EPSILON = 1e-8
_BLOCK_ROWS = 128  # are on their way from memory at once


@kernel
def adagrad_rows(
    first: int, last: int, table: F32, rows: I64, gradients: F32, squares: F32, sizes: F32, learning_rate: float
) -> None:
    """Apply Adagrad with one accumulator a row, in `squares`. Unless empty, `sizes` scales each weight's step."""
    width = table.shape[1]
    steps = np.empty(_BLOCK_ROWS, np.float32)
    for start in range(first, last, _BLOCK_ROWS):
        block = rows[start : min(start + _BLOCK_ROWS, last)]
        values = gradients[start:]
        for touched in block:
            prefetch(squares, touched)
            prefetch(table, touched * width)
            if len(sizes):
                prefetch(sizes, touched * width)

        # A narrow table's loops go along the rows, and a wide one's along the columns, so that both vectorise.
        steps[:] = 0
        if width >= WIDE:
            for at in range(len(block)):
                total = np.float32(0)
                for column in range(width):
                    total += values[at, column] * values[at, column]
                steps[at] = total
        else:
            for column in range(width):
                for at in range(len(block)):
                    steps[at] += values[at, column] * values[at, column]
        for at in range(len(block)):
            row = np.uint64(block[at])
            steps[at] = squares[row] + steps[at] * np.float32(1 / width)
            squares[row] = steps[at]
        for at in range(len(block)):
            steps[at] = np.float32(learning_rate) / (np.sqrt(steps[at]) + np.float32(EPSILON))

        if width < WIDE:
            for column in range(width):
                for at in range(len(block)):
                    row = np.uint64(block[at])
                    size = sizes[row, column] if len(sizes) else np.float32(1)
                    table[row, column] -= steps[at] * size * values[at, column]
            continue
        for at in range(len(block)):
            row = np.uint64(block[at])
            step = steps[at]
            for column in range(width):
                size = sizes[row, column] if len(sizes) else np.float32(1)
                table[row, column] -= step * size * values[at, column]


@kernel
def adam_rows(
    first: int,
    last: int,
    table: F32,
    rows: I64,
    gradients: F32,
    means: F32,
    squares: F32,
    learning_rate: float,
    beta1: float,
    beta2: float,
) -> None:
    """Apply Adam to the rows whose gradient is not all zero. `learning_rate` includes the bias correction."""
    for slot in range(first, last):
        if not gradients[slot].any():
            continue
        row = np.uint64(rows[slot])
        for column in range(table.shape[1]):
            gradient = gradients[slot, column]
            mean = means[row, column] + np.float32(1 - beta1) * (gradient - means[row, column])
            square = squares[row, column] + np.float32(1 - beta2) * (gradient * gradient - squares[row, column])
            means[row, column] = mean
            squares[row, column] = square
            table[row, column] -= np.float32(learning_rate) * mean / (np.sqrt(square) + np.float32(EPSILON))
