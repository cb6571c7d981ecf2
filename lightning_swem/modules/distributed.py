"""Agreement between a Trainer's processes, and the exchange of sparse gradients under DDP."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch.callbacks import BaseFinetuning
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
from torch import Tensor, distributed
from torch.utils.data import DistributedSampler

from lightning_swem.core.errors import InputError
from lightning_swem.modules.data_module import callbacks_of
from lightning_swem.training import devices, fused, internals
from lightning_swem.training.internals import sigterm_checked_only_if
from lightning_swem.training.learners import buffer_names, table_names

Value = TypeVar("Value")


def all_gather(value: Value, world_size: int) -> list[Value]:
    """Return each rank's value. Every rank must call this."""
    values = [value] * world_size
    if world_size > 1 and distributed.is_initialized():
        distributed.all_gather_object(values, value)
    return values


def on_first_rank(trainer: Trainer, make: Callable[[], Value]) -> Value:
    """Call `make` on the first rank alone, and return its result on all. If it refuses its input, every rank raises."""
    outcome: object = None
    if trainer.is_global_zero:
        try:
            outcome = make()
        except InputError as error:
            outcome = error
    outcome = trainer.strategy.broadcast(outcome)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome  # type: ignore[return-value]


def distinct_rows(loader: object) -> int:
    """Return how many of a rank's rows count. torch's sampler ends with repeats, to make all ranks' shares equal."""
    sampler = getattr(getattr(loader, "batch_sampler", None) or loader, "sampler", None)
    if type(sampler) is not DistributedSampler and type(sampler) is not DistributedSamplerWrapper:
        return sys.maxsize
    return len(range(sampler.rank, len(sampler.dataset), sampler.num_replicas))  # type: ignore[arg-type]


def tables_of(module: LightningModule) -> list[Tensor]:
    """Return the parameters whose gradients may be sparse."""
    return [table for name, table in module.named_parameters() if name in table_names()]


class ScopedCallback(Callback):
    """Whatever it enters into `_stack` is undone when `fit` ends, in any way."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._stack.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stack.close()


class TableExchange(ScopedCallback):
    """Averages the tables' gradients over the ranks in DDP's place, so that only the touched rows travel.

    DDP must know when it wraps a module whether a gradient will be sparse, but that depends on the optimizer, which is
    made afterwards. So DDP is told to leave the tables alone, and a hook exchanges either kind of gradient.

    Whatever a host must know goes from host to host, since to read it from a device would be to wait.
    """

    @staticmethod
    def suits(trainer: Trainer) -> bool:
        is_ddp = isinstance(trainer.strategy, DDPStrategy) and not isinstance(trainer.strategy, DeepSpeedStrategy)
        has_sparse_tensors = trainer.strategy.root_device.type in ("cpu", *devices.ACCELERATORS)
        return is_ddp and has_sparse_tensors and internals.ddp_can_ignore()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self._stack.enter_context(internals.ignored_by_ddp(pl_module, [*table_names(), *buffer_names()]))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        hosts = _host_group(self._stack)
        self._stack.enter_context(sigterm_checked_only_if(trainer, partial(_first_had_sigterm, trainer, hosts)))
        for table in tables_of(pl_module):
            distributed.broadcast(table.detach(), src=0)
            if table.requires_grad:
                self._stack.enter_context(table.register_hook(partial(_average_over_ranks, hosts, table)))


class UnfrozenExchange(ScopedCallback):
    """Averages the gradients of weights that fine-tuning unfreezes. DDP knows only those that trained at the start."""

    @staticmethod
    def suits(trainer: Trainer) -> bool:
        return isinstance(trainer.strategy, DDPStrategy) and bool(callbacks_of(trainer, BaseFinetuning))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        hosts = _host_group(self._stack)
        for weight in pl_module.parameters():
            if not weight.requires_grad:  # torch takes a hook only while it does, but then keeps it
                average = partial(_average_over_ranks, hosts, weight)
                self._stack.enter_context(weight.requires_grad_().register_hook(average))
                weight.requires_grad_(False)


def _host_group(stack: ExitStack) -> distributed.ProcessGroup:
    """Return a gloo group of all ranks, on which none of DDP's own reductions is ever in flight."""
    hosts = distributed.new_group(backend="gloo")
    stack.callback(distributed.destroy_process_group, hosts)
    return hosts


def _first_had_sigterm(trainer: Trainer, hosts: distributed.ProcessGroup) -> bool:
    answer = torch.tensor([int(trainer.received_sigterm)])
    distributed.broadcast(answer, src=0, group=hosts)
    return bool(answer)


def _average_over_ranks(hosts: distributed.ProcessGroup, weight: Tensor, gradient: Tensor) -> Tensor:
    if gradient.is_sparse and not fused.suits_kernels(weight):  # gloo itself reduces the kernels' sparse gradients
        return devices.mean_over_ranks(gradient, hosts)
    gradient = gradient / distributed.get_world_size()
    distributed.all_reduce(gradient, group=hosts if gradient.is_cpu else None)
    return gradient
