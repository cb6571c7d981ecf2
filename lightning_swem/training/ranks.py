"""A module's Trainer, and agreement between its processes. Without a Trainer, nothing here imports Lightning."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, cast

from torch import distributed
from torch.utils.data import DistributedSampler

from lightning_swem.core.errors import InputError

if TYPE_CHECKING:
    from lightning import LightningModule, Trainer

Value = TypeVar("Value")


def attached_trainer(module: LightningModule) -> Trainer | None:
    from lightning import Trainer

    try:
        trainer = module.trainer
    except RuntimeError:  # which is how Lightning says that there is none
        return None
    return trainer if isinstance(trainer, Trainer) else None  # under Fabric, it is a stand-in


def running(trainer: Trainer | None) -> Trainer | None:
    """Modules and data stay attached to a Trainer that has finished."""
    return trainer if trainer and trainer.state.status == "running" else None


def callbacks_of(trainer: Trainer | None, kind: Any) -> list[Any]:
    """Those of this class, or union of classes."""
    return [callback for callback in getattr(trainer, "callbacks", ()) if isinstance(callback, kind)]


def is_first_rank(module: LightningModule) -> bool:
    """The module's own `global_rank` is always 0 under Fabric."""
    return (module.fabric or module).global_rank == 0


def gathered(trainer: Trainer | None, value: Value) -> list[Value]:
    """Each rank's value. Every rank must call this."""
    if trainer is None or trainer.world_size == 1 or not distributed.is_initialized():
        return [value]
    values = [value] * trainer.world_size
    distributed.all_gather_object(values, value)
    return values


def from_first_rank(trainer: Trainer | None, make: Callable[[], Value]) -> Value:
    """What `make` gives on the first rank, which alone calls it. If it refuses its input, every rank raises."""
    if trainer is None or trainer.world_size == 1:
        return make()
    outcome: Any = None
    if trainer.is_global_zero:
        try:
            outcome = make()
        except InputError as error:
            outcome = error
    if isinstance(outcome := trainer.strategy.broadcast(outcome), InputError):
        raise outcome
    return outcome


def scored_loader(trainer: Trainer | None, index: int) -> Any:
    """The validation or test dataloader that is being read."""
    loaders = trainer and (trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders)
    loaders = list(loaders.values()) if isinstance(loaders, Mapping) else loaders
    return loaders[index] if isinstance(loaders, list | tuple) and index < len(loaders) else loaders


def is_pseudo_labelled(loader: Any) -> bool:
    """Whether it is one of ours, with only a teacher's labels."""
    return getattr(loader, "is_pseudo_labelled", False)


def distinct_rows(loader: Any) -> int:
    """How many of a rank's rows count. torch's sampler ends with repeats, to make all ranks' shares equal."""
    sampler: Any = getattr(getattr(loader, "batch_sampler", None) or loader, "sampler", None)
    if not isinstance(sampler, DistributedSampler):
        return sys.maxsize
    from lightning.fabric.utilities.distributed import DistributedSamplerWrapper

    if type(sampler) not in (DistributedSampler, DistributedSamplerWrapper):
        return sys.maxsize
    return len(range(sampler.rank, len(cast(Any, sampler.dataset)), sampler.num_replicas))
