"""Keeping `torch.compile` out of our code without importing its compiler, which takes longer than a whole training."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
import wrapt

from lightning_swem.training.internals import COMPILER

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """`torch.compiler.disable`, put off until something else has imported the compiler."""
    if COMPILER in sys.modules:
        return cast(Function, torch.compiler.disable(function))
    current = function

    def disable(compiler: object) -> None:
        nonlocal current
        current = cast(Function, torch.compiler.disable(function))

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return current(*arguments, **named)

    wrapt.register_post_import_hook(disable, COMPILER)
    return cast(Function, call)


class EagerOptimizer(torch.optim.Optimizer):
    """torch wraps these methods in a `disable` that imports the compiler at the first call. Here they have ours."""

    add_param_group = uncompiled(inspect.unwrap(torch.optim.Optimizer.add_param_group))
    zero_grad = uncompiled(inspect.unwrap(torch.optim.Optimizer.zero_grad))
    state_dict = uncompiled(inspect.unwrap(torch.optim.Optimizer.state_dict))
    load_state_dict = uncompiled(inspect.unwrap(torch.optim.Optimizer.load_state_dict))
