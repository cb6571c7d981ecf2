"""Functions that only kernels call."""

from numba.extending import register_jitable

from lightning_swem.kernels.runtime import Function


def inner(function: Function) -> Function:
    """It may neither make nor return an array. So it counts no references, which can cost more than a word's hash."""
    compile_later = register_jitable(_nrt=False, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
    return compile_later(function)
