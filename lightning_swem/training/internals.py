"""All that we need of torch and Lightning that has no public interface. Each has a way round, should it go."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from lightning import Trainer

OpenMPTask = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
COMPILER = "torch._dynamo"  # the module behind `torch.compile`; were it renamed, that would try to follow our kernels
_DDP_IGNORES = "_ddp_params_and_buffers_to_ignore"  # read by DistributedDataParallel and by Lightning


def _found(owner: object, path: str) -> Any:
    """The attribute at this dotted path, or None."""
    return reduce(lambda found, name: getattr(found, name, None), path.split("."), owner)


def distinct_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """A sparse gradient's rows in order (rows,), and their values (rows, width). The way round sorts them again."""
    indices, values = _found(gradient, "_indices"), _found(gradient, "_values")
    if indices and values:  # autograd forgets that a gradient was coalesced, and the public accessors then refuse
        rows = indices()[0]
        if ((array := rows.numpy())[1:] > array[:-1]).all():
            return rows, values()
    gradient = gradient.coalesce()
    return gradient.indices()[0], gradient.values()


@cache
def openmp_parallel() -> Any:
    """What `#pragma omp parallel` compiles to, in torch's own runtime. With None, the way round is plain threads."""
    try:
        parallel = _found(ctypes.CDLL(_found(torch, "_C.__file__")), "GOMP_parallel")
    except (OSError, TypeError):
        return None
    if parallel is not None:
        parallel.argtypes, parallel.restype = [OpenMPTask, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint], None
    return parallel


def ddp_can_ignore() -> bool:
    """Whether DDP can be told to leave parameters alone. The way round is dense gradients, which it exchanges."""
    return _found(nn.parallel.DistributedDataParallel, "_set_params_and_buffers_to_ignore_for_model") is not None


@contextmanager
def ignored_by_ddp(module: nn.Module, names: Sequence[str]) -> Iterator[None]:
    before = getattr(module, _DDP_IGNORES, [])
    setattr(module, _DDP_IGNORES, [*before, *names])
    try:
        yield
    finally:
        setattr(module, _DDP_IGNORES, before)


def batches_served(trainer: "Trainer") -> int:
    """Those of this epoch that a resumed run has had. The way round counts steps, and assumes like epochs."""
    restarting = _found(trainer, "fit_loop.restarting")
    served = _found(trainer, "fit_loop.epoch_loop.batch_progress.current.ready")
    if restarting is not None and served is not None:
        return served if restarting else 0
    steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches) if trainer.global_step else 0
    return max(0, trainer.global_step - trainer.current_epoch * steps) * trainer.accumulate_grad_batches


def set_max_epochs(trainer: "Trainer", epochs: int) -> None:
    """The way round is that the Trainer keeps its own, which the plan then reports."""
    if (loop := _found(trainer, "fit_loop")) is not None:
        loop.max_epochs = epochs


def trains_in_child_processes(trainer: "Trainer", strategy: object) -> bool:
    """Whether it spawns or forks them. The way round goes by the `strategy` that it was given, if that is a name."""
    method = _found(trainer.strategy, "_start_method")
    return method != "popen" if method else any(kind in str(strategy) for kind in ("_spawn", "_fork", "_notebook"))
