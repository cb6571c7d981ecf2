"""Holds all that we need of torch and Lightning that has no public interface. Each use has a fallback, should it go."""

import ctypes
import inspect
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, cast

import torch
import wrapt
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_swem.kernels.runtime import Function

if TYPE_CHECKING:
    from lightning import Trainer

OpenMPTask = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_COMPILER = "torch._dynamo"  # the module behind `torch.compile`; were it renamed, that would try to follow our kernels
_DDP_IGNORES = "_ddp_params_and_buffers_to_ignore"  # read by DistributedDataParallel and by Lightning
_SIGTERM_CHECK = "_broadcast_sigterm_tensor"


def _lookup(owner: object, path: str) -> Any:
    """Return the attribute at this dotted path, or None."""
    for name in path.split("."):
        owner = getattr(owner, name, None)
    return owner


def uncompiled(function: Function) -> Function:
    """Apply `torch.compiler.disable` once something else imports the compiler, which takes longer than a training."""
    if _COMPILER in sys.modules:
        return torch.compiler.disable(function)
    current = function

    def disable(compiler: object) -> None:
        nonlocal current
        current = torch.compiler.disable(function)

    @wraps(function)
    def call(*arguments: object, **keywords: object) -> object:
        return current(*arguments, **keywords)

    wrapt.register_post_import_hook(disable, _COMPILER)
    return cast(Function, call)


class EagerOptimizer(Optimizer):
    """An optimizer that does not import the compiler. torch wraps these methods in a `disable` that would."""

    add_param_group = uncompiled(inspect.unwrap(Optimizer.add_param_group))
    zero_grad = uncompiled(inspect.unwrap(Optimizer.zero_grad))
    state_dict = uncompiled(inspect.unwrap(Optimizer.state_dict))
    load_state_dict = uncompiled(inspect.unwrap(Optimizer.load_state_dict))


def stored_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Return a sparse gradient's rows (rows,) as stored, with any repeats, and their values (rows, width).

    The public accessors refuse until it is coalesced, which sorts, and waits for a GPU. That is the fallback.
    """
    indices = _lookup(gradient, "_indices")
    values = _lookup(gradient, "_values")
    if indices and values:
        return indices()[0], values()
    gradient = gradient.coalesce()
    return gradient.indices()[0], gradient.values()


def times_changed(tensor: Tensor) -> int | None:
    """Return how often a tensor has been changed in place, or None if that is not known."""
    return _lookup(tensor, "_version")


@cache
def openmp_parallel() -> Callable | None:
    """Return what `#pragma omp parallel` compiles to, in torch's own runtime. The fallback is plain threads."""
    try:
        parallel = _lookup(ctypes.CDLL(_lookup(torch, "_C.__file__")), "GOMP_parallel")
    except (OSError, TypeError):
        return None
    if parallel is not None:
        parallel.argtypes = [OpenMPTask, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        parallel.restype = None
    return parallel


def ddp_can_ignore() -> bool:
    """Return whether DDP can be told to leave parameters alone. The fallback is dense gradients, which it exchanges."""
    return _lookup(nn.parallel.DistributedDataParallel, "_set_params_and_buffers_to_ignore_for_model") is not None


@contextmanager
def ignored_by_ddp(module: nn.Module, names: Sequence[str]) -> Iterator[None]:
    """Have DDP leave these parameters and buffers alone, if it wraps the module meanwhile."""
    before = getattr(module, _DDP_IGNORES, [])
    setattr(module, _DDP_IGNORES, [*before, *names])
    try:
        yield
    finally:
        setattr(module, _DDP_IGNORES, before)


@contextmanager
def sigterm_checked_only_if(trainer: "Trainer", has_sigterm: Callable[[], bool]) -> Iterator[None]:
    """Skip Lightning's check for a SIGTERM until there is one. Before each batch, that check waits for the GPU."""
    loop = _lookup(trainer, "fit_loop.epoch_loop")
    check = _lookup(loop, _SIGTERM_CHECK)
    if check is None:
        yield
        return
    setattr(loop, _SIGTERM_CHECK, lambda: has_sigterm() and check())
    try:
        yield
    finally:
        delattr(loop, _SIGTERM_CHECK)


def batches_served(trainer: "Trainer") -> int:
    """Count this epoch's batches that a resumed run has had. The fallback counts steps, and assumes equal epochs."""
    restarting = _lookup(trainer, "fit_loop.restarting")
    served = _lookup(trainer, "fit_loop.epoch_loop.batch_progress.current.ready")
    if restarting is not None and served is not None:
        return served if restarting else 0
    steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches) if trainer.global_step else 0
    return max(0, trainer.global_step - trainer.current_epoch * steps) * trainer.accumulate_grad_batches


def set_max_epochs(trainer: "Trainer", epochs: int) -> None:
    """Change the Trainer's `max_epochs`. The fallback is that it keeps its own, which the plan then reports."""
    if loop := _lookup(trainer, "fit_loop"):
        loop.max_epochs = epochs


def trains_in_child_processes(trainer: "Trainer", strategy: object) -> bool:
    """Return whether the Trainer spawns or forks. The fallback goes by the name of the `strategy` that it was given."""
    if method := _lookup(trainer.strategy, "_start_method"):
        return method != "popen"
    return any(kind in str(strategy) for kind in ("_spawn", "_fork", "_notebook"))
