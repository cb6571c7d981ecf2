"""Defines one optimizer for tables and dense layers. Two would cost Lightning's accumulation, clipping and resume."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from lightning_swem.core.errors import InputError
from lightning_swem.kernels.updates import EPSILON, adagrad_rows, adam_rows
from lightning_swem.training import devices, fused
from lightning_swem.training.internals import EagerOptimizer, stored_rows
from lightning_swem.training.threads import in_background, run_in_parallel

_DEFAULTS = {"rule": "adam", "lr": 1e-3, "betas": (0.9, 0.999), "weight_decay": 0.0, "floor": 0.0}
_WIDE_ROW = 32  # from this width, a table's update is split over all threads at once
_ROWS_PER_JOB = 8192  # of a narrower table
_NO_SIZES = np.empty((0, 0), np.float32)


class RowOptimizer(EagerOptimizer):
    """Updates each parameter group by its `rule`, at its `lr`. The Adams also follow its `betas`.

    - "adam": Adam, for dense layers, with any `weight_decay`. A table that comes with sparse gradients gets "row_adam".
    - "row_adagrad": Adagrad with one accumulator for each row of a table, which starts from the `floor`.
    - "row_adam": Adam on the rows that have a gradient, as in `torch.optim.SparseAdam`.

    The row rules give the same result for a dense gradient as for a sparse one, whose cost does not depend on the
    table's size. That one is applied by a kernel if it suits, and otherwise in torch, without waiting for the device.

    `step_sizes` may hold, for a table under "row_adagrad", a factor for each weight's steps. They are not saved.
    """

    step_sizes: Mapping[Tensor, Tensor | None] = {}

    def __init__(self, groups: Iterable[dict], step_sizes: Mapping[Tensor, Tensor | None] | None = None) -> None:
        super().__init__(groups, dict(_DEFAULTS))
        self.step_sizes = step_sizes or {}

    def add_param_group(self, param_group: dict) -> None:
        super().add_param_group(_with_defaults(param_group))

    def __setstate__(self, state: dict) -> None:
        """Fill in the keys that older checkpoints lack."""
        super().__setstate__(state | {"param_groups": list(map(_with_defaults, state["param_groups"]))})

    def step(self, closure: Callable | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad(), ExitStack() as self._jobs:
            for group in reversed(self.param_groups):  # the n-gram table first: its update runs beside the others
                tables = [parameter for parameter in group["params"] if parameter.grad is not None]
                if group["rule"] == "adam":
                    self._adam([parameter for parameter in tables if not parameter.grad.is_sparse], group)
                    tables = [parameter for parameter in tables if parameter.grad.is_sparse]
                if tables and group["weight_decay"]:
                    raise InputError(
                        "A table is updated by rows, without weight decay; use another optimizer for that."
                    )
                update = self._row_adagrad if group["rule"] == "row_adagrad" else self._row_adam
                for table in tables:
                    update(table, table.grad, float(group["lr"]), group)
        return loss

    def _moments(self, parameter: Tensor) -> dict[str, Tensor]:
        state = self.state[parameter]
        if not state:
            state.update(step=torch.zeros(()), mean=torch.zeros_like(parameter), square=torch.zeros_like(parameter))
        return state

    def _adam(self, parameters: list, group: dict) -> None:
        states = list(map(self._moments, parameters))
        means, squares, steps = ([state[key] for state in states] for key in ("mean", "square", "step"))
        beta1, beta2 = group["betas"]
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            means,
            squares,
            [],
            steps,
            fused=all(parameter.is_cpu for parameter in parameters) or None,  # elsewhere it needs `step` on the device
            lr=group["lr"],
            beta1=beta1,
            beta2=beta2,
            eps=EPSILON,
            weight_decay=group["weight_decay"],
            amsgrad=False,
            maximize=False,
        )

    def _row_adagrad(self, table: Tensor, gradient: Tensor, learning_rate: float, group: dict) -> None:
        state = self.state[table]
        sizes = self.step_sizes.get(table)
        if not state:
            state["square"] = table.new_full((len(table),), group["floor"])
            if group["floor"] and sizes is not None:
                state["square"] /= sizes.square().mean(1)
        if gradient.is_sparse and fused.suits_kernels(table):
            factors = _NO_SIZES if sizes is None else sizes.numpy()
            self._run_kernel(adagrad_rows, table, gradient, state["square"].numpy(), factors, learning_rate)
            return
        with _touched_rows(gradient, table, state["square"]) as (rows, gradient, table, square):
            square += gradient.square().mean(1)
            steps = gradient if sizes is None else gradient * sizes[rows]
            table.addcdiv_(steps, (square.sqrt() + EPSILON)[:, None], value=-learning_rate)

    def _row_adam(self, table: Tensor, gradient: Tensor, learning_rate: float, group: dict) -> None:
        state = self._moments(table)
        mean = state["mean"]
        square = state["square"]
        step = state["step"].add_(1).item()
        beta1, beta2 = group["betas"]
        learning_rate *= math.sqrt(1 - beta2**step) / (1 - beta1**step)
        if gradient.is_sparse and fused.suits_kernels(table):
            self._run_kernel(adam_rows, table, gradient, mean.numpy(), square.numpy(), learning_rate, beta1, beta2)
            return
        with _touched_rows(gradient, table, mean, square) as (_, gradient, table, mean, square):
            is_touched = gradient.any(1, keepdim=True).to(table.dtype)  # (rows, 1)
            mean.lerp_(gradient, is_touched * (1 - beta1))
            square.lerp_(gradient.square(), is_touched * (1 - beta2))
            table.addcdiv_(mean * is_touched, square.sqrt() + EPSILON, value=-learning_rate)

    def _run_kernel(self, loop: Callable, table: Tensor, gradient: Tensor, *options: object) -> None:
        """Update a table's rows by a kernel. Some of that work may go on until the end of the `step`."""
        rows, values = (part.contiguous().numpy() for part in _distinct_rows(gradient))
        arguments = (table.detach().numpy(), rows, values, *options)
        if table.shape[1] < _WIDE_ROW:
            # The other thread takes the jobs from the front, and this one, once it is free, from the back.
            for first in range(0, len(rows), _ROWS_PER_JOB):
                job = partial(loop, first, min(first + _ROWS_PER_JOB, len(rows)), *arguments)
                self._jobs.callback(in_background(job, len(rows)))
        else:
            run_in_parallel(loop, np.arange(len(rows) + 1), table.shape[1], *arguments)
        torch.autograd.graph.increment_version(table)


def _distinct_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct rows of a sparse gradient on the CPU, in order, and their values."""
    rows, values = stored_rows(gradient)
    array = rows.numpy()
    if (array[1:] > array[:-1]).all():  # autograd forgets that a gradient was coalesced
        return rows, values
    return stored_rows(gradient.coalesce())


@contextmanager
def _touched_rows(gradient: Tensor, *tables: Tensor) -> Iterator[tuple]:
    """Yield the rows that a gradient has, its values, and those rows of each table, which are then written back."""
    if not gradient.is_sparse:
        yield slice(None), gradient, *tables
        return
    rows, sums = devices.summed_rows(gradient)
    parts = [table[rows] for table in tables]
    # Every repeat of a row gets its whole gradient, so they all write back the same numbers.
    yield rows, sums[torch.searchsorted(rows, rows, right=True) - 1], *parts
    for table, part in zip(tables, parts, strict=True):
        table.index_copy_(0, rows, part)


def _with_defaults(group: dict) -> dict:
    """Add all the keys that Lightning's monitor logs. It takes the first of the `betas` for the momentum."""
    no_momentum = {"betas": (0.0, 0.0)} if group.get("rule") == "row_adagrad" else {}
    return _DEFAULTS | no_momentum | group


def clip_gradients(parameters: Iterable[Tensor], limit: float, by_value: bool) -> None:
    """Clip by norm or by value, as torch does. Its own functions reject sparse gradients."""
    gradients = []
    for parameter in parameters:
        values = parameter.grad
        if values is None:
            continue
        if values.is_sparse:
            rows, values = _distinct_rows(values) if fused.suits_kernels(parameter) else devices.summed_rows(values)
            parameter.grad = devices.sparse_gradient(rows, values, parameter.shape)
        gradients.append(values)
    if by_value:
        for values in gradients:
            values.clamp_(-limit, limit)
    else:
        scale = (limit / (torch.nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
        for values in gradients:
            values.mul_(scale)
