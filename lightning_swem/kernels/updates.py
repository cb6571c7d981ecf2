"""Optimizer steps on the distinct `rows` (touched,) of a `table`, from their `gradients` (touched, width)."""

import numpy as np

from lightning_swem.kernels.runtime import kernel


@kernel
def adagrad_rows(
    first: int,
    last: int,
    table: np.ndarray,
    rows: np.ndarray,
    gradients: np.ndarray,
    squares: np.ndarray,
    rate: float,
    epsilon: float,
) -> None:
    """Adagrad with one accumulator a row: `squares` is (rows,)."""
    width = table.shape[1]
    for slot in range(first, last):
        row = np.uint64(rows[slot])
        total = np.float32(0)
        for column in range(width):
            total += gradients[slot, column] * gradients[slot, column]
        squares[row] += total / np.float32(width)
        step = np.float32(rate) / (np.sqrt(squares[row]) + np.float32(epsilon))
        for column in range(width):
            table[row, column] -= step * gradients[slot, column]


@kernel
def adam_rows(
    first: int,
    last: int,
    table: np.ndarray,
    rows: np.ndarray,
    gradients: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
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
