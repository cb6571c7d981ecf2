"""One optimizer for tables and dense layers alike. Two would cost Lightning's accumulation, clipping and resume."""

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
from lightning_swem.kernels.updates import adagrad_rows, adam_rows
from lightning_swem.training import devices, fused
from lightning_swem.training.eager import EagerOptimizer
from lightning_swem.training.internals import distinct_rows
from lightning_swem.training.threads import beside, run_split

_DEFAULTS = {"rule": "adam", "lr": 1e-3, "betas": (0.9, 0.999), "weight_decay": 0.0, "floor": 0.0}
_EPSILON = 1e-8
_WIDE_ROW, _ROWS_IN_A_PART = 32, 8192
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

    step_sizes: Mapping[Tensor, Tensor] = {}

    def __init__(self, groups: Iterable[dict[str, Any]], step_sizes: Mapping[Tensor, Tensor] | None = None) -> None:
        super().__init__(groups, dict(_DEFAULTS))
        self.step_sizes = step_sizes or {}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(_completed(param_group))

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Older checkpoints lack some keys."""
        super().__setstate__(state | {"param_groups": list(map(_completed, state["param_groups"]))})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad(), ExitStack() as self._updating:
            for group in reversed(self.param_groups):  # the n-gram table first: its update runs beside the others
                parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
                if group["rule"] == "adam":
                    self._adam([parameter for parameter in parameters if not parameter.grad.is_sparse], group)
                    parameters = [parameter for parameter in parameters if parameter.grad.is_sparse]
                if parameters and group["weight_decay"]:
                    raise InputError(
                        "A table is updated by rows, without weight decay; use another optimizer for that."
                    )
                for table in parameters:
                    if group["rule"] == "row_adagrad":
                        self._row_adagrad(table, table.grad, float(group["lr"]), group["floor"])
                    else:
                        self._row_adam(table, table.grad, float(group["lr"]), group["betas"])
        return loss

    def _update_rows(self, loop: Callable[..., None], table: Tensor, gradient: Tensor, *options: object) -> None:
        rows, values = (part.contiguous().numpy() for part in distinct_rows(gradient))
        arguments = (table.detach().numpy(), rows, values, *options)
        if table.shape[1] < _WIDE_ROW:
            # The other thread takes the parts from the front, and this one, once it is free, from the back.
            for first in range(0, len(rows), _ROWS_IN_A_PART):
                part = partial(loop, first, min(first + _ROWS_IN_A_PART, len(rows)), *arguments)
                self._updating.callback(beside(part, len(rows)))
        else:
            run_split(loop, np.arange(len(rows) + 1), table.shape[1], *arguments)
        torch.autograd.graph.increment_version(table)

    def _moments(self, parameter: Tensor) -> dict[str, Tensor]:
        state = self.state[parameter]
        if not state:
            state.update(step=torch.zeros(()), mean=torch.zeros_like(parameter), square=torch.zeros_like(parameter))
        return state

    def _adam(self, parameters: list[Any], group: dict[str, Any]) -> None:
        states = [self._moments(parameter) for parameter in parameters]
        means, squares, steps = ([state[key] for state in states] for key in ("mean", "square", "step"))
        gradients = [parameter.grad for parameter in parameters]
        is_fused = all(its.is_cpu for its in parameters) or None  # elsewhere that needs `step` on the device
        rate, (first, second), decay = group["lr"], group["betas"], group["weight_decay"]
        adam(parameters, gradients, means, squares, [], steps, fused=is_fused, lr=rate, beta1=first, beta2=second,
             eps=_EPSILON, weight_decay=decay, amsgrad=False, maximize=False)  # fmt: skip

    def _row_adagrad(self, table: Tensor, gradient: Tensor, rate: float, floor: float) -> None:
        state, sizes = self.state[table], self.step_sizes.get(table)
        if not state:
            state["square"] = table.new_full((len(table),), floor)
            if floor and sizes is not None:
                state["square"] /= sizes.square().mean(1)
        if _is_for_kernels(table, gradient):
            factors = _NO_SIZES if sizes is None else sizes.numpy()
            self._update_rows(adagrad_rows, table, gradient, state["square"].numpy(), factors, rate, _EPSILON)
            return
        with _touched(gradient, table, state["square"]) as (rows, gradient, table, square):
            square += gradient.square().mean(1)
            steps = gradient if sizes is None else gradient * sizes[rows]
            table.addcdiv_(steps, (square.sqrt() + _EPSILON)[:, None], value=-rate)

    def _row_adam(self, table: Tensor, gradient: Tensor, rate: float, betas: tuple[float, float]) -> None:
        state = self._moments(table)
        step, mean, square = state["step"].add_(1).item(), state["mean"], state["square"]
        rate *= math.sqrt(1 - betas[1] ** step) / (1 - betas[0] ** step)
        if _is_for_kernels(table, gradient):
            self._update_rows(adam_rows, table, gradient, mean.numpy(), square.numpy(), rate, *betas, _EPSILON)
            return
        with _touched(gradient, table, mean, square) as (_, gradient, table, mean, square):
            touched = gradient.any(1, keepdim=True).to(table.dtype)  # (rows, 1)
            mean.lerp_(gradient, touched * (1 - betas[0]))
            square.lerp_(gradient.square(), touched * (1 - betas[1]))
            table.addcdiv_(mean * touched, square.sqrt() + _EPSILON, value=-rate)


def _is_for_kernels(table: Tensor, gradient: Tensor) -> bool:
    return gradient.is_sparse and fused.suits_kernels(table)


@contextmanager
def _touched(gradient: Tensor, *tables: Tensor) -> Iterator[tuple[Any, ...]]:
    """The rows that a gradient has, its values, and those rows of each table, which are written back afterwards."""
    if not gradient.is_sparse:
        yield slice(None), gradient, *tables
        return
    rows, sums = devices.summed_rows(gradient)
    parts = [table[rows] for table in tables]
    # Every repeat of a row gets its whole gradient, so they all write back the same numbers.
    yield rows, sums[torch.searchsorted(rows, rows, right=True) - 1], *parts
    for table, part in zip(tables, parts, strict=True):
        table.index_copy_(0, rows, part)


def _completed(group: dict[str, Any]) -> dict[str, Any]:
    """With all that Lightning's monitor logs. It takes the first of the `betas` for the momentum."""
    return _DEFAULTS | ({"betas": (0.0, 0.0)} if group.get("rule") == "row_adagrad" else {}) | group


def clip_gradients(parameters: Iterable[Tensor], limit: float, by_value: bool) -> None:
    """Clip by norm or by value, as torch does. Its own functions reject sparse gradients."""
    numbers = []
    for parameter in parameters:
        if parameter.grad is not None and parameter.grad.is_sparse:
            rows, values = (distinct_rows if fused.suits_kernels(parameter) else devices.summed_rows)(parameter.grad)
            parameter.grad = devices.sparse_gradient(rows, values, parameter.shape)
            numbers.append(values)
        elif parameter.grad is not None:
            numbers.append(parameter.grad)
    scale = (limit / (torch.nn.utils.get_total_norm(numbers) + 1e-6)).clamp(max=1) if not by_value else None
    for tensor in numbers:
        if scale is None:
            tensor.clamp_(-limit, limit)
        else:
            tensor.mul_(scale)
