"""Functions that only kernels call."""

from typing import cast

from lightning_swem.kernels.runtime import Function, Kernel


def inner(function: Function) -> Function:
    """It may neither make nor return an array. So it counts no references, which can cost more than a word's hash."""
    return cast(Function, Kernel(function, "inner"))
