"""Trains tables by rows where the kernels do not suit, as on a GPU, without ever waiting for the device.

The host has the batch's ids, so it works out which rows they read, and with that the size of every tensor. The device
gathers those rows into a small table, and the model's own torch code runs on that. A table's gradient is then sparse.
Its rows may repeat, since to drop the repeats the host would have to ask how many are left.
"""

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional

from lightning_swem.kernels.ragged import distinct_rows
from lightning_swem.kernels.runtime import I32, I64
from lightning_swem.modeling.losses import LossTargets
from lightning_swem.training.internals import stored_rows

ACCELERATORS = ("cuda",)  # those that have sparse tensors


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor to a device. A plain `to` would first wait for all the work that the device has been given."""
    if not tensor.is_cpu or device.type not in ACCELERATORS:
        return tensor.to(device)
    if device.type == "cuda":  # from memory that is not pinned, the driver may still wait
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=True)


def send_indices(device: torch.device, *arrays: I32 | I64) -> list[Tensor]:
    return [send(torch.from_numpy(array), device).long() for array in arrays]


def send_targets(targets: LossTargets, device: torch.device) -> LossTargets:
    return LossTargets(**{name: send(part, device) for name, part in vars(targets).items() if part is not None})


def touched_rows(ids: I32, table_rows: int) -> tuple[I64, I32]:
    """Return `distinct_rows`, except that a batch without ids gets row 0, so that no gathered table is empty."""
    rows, slots = distinct_rows(ids if len(ids) else np.zeros(1, np.int32), table_rows)
    return rows, slots[: len(ids)]


def gather(table: Tensor, rows: Tensor, sparse: bool = True) -> Tensor:
    """Return `table[rows]`, which gives the table a `sparse` gradient."""
    return functional.embedding(rows, table, sparse=sparse)


def sparse_gradient(rows: Tensor, values: Tensor, shape: torch.Size, is_coalesced: bool | None = None) -> Tensor:
    """Make a table's gradient that shares the memory of `values` (rows, width)."""
    return torch.sparse_coo_tensor(rows[None], values, shape, is_coalesced=is_coalesced, check_invariants=False)


def summed_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Sort a sparse gradient's rows, and return them with their values. The last of a row's repeats has their sum.

    The other repeats get zeros. Unlike `index_add`, this adds in a fixed order, so all ranks get the same bits.
    """
    rows, values = stored_rows(gradient)
    rows, order = rows.sort(stable=True)
    return rows, functional.embedding_bag(order, values, torch.searchsorted(rows, rows), mode="sum")


def make_room(table: Tensor, gradient: Tensor) -> None:
    """Make the table's gradient dense, if adding this one would give it more rows than the table has.

    Left sparse, torch would merge its repeats, and wait for their number.
    """
    total = table.grad
    if total is None or not (total.is_sparse and gradient.is_sparse):
        return
    if len(stored_rows(total)[0]) + len(stored_rows(gradient)[0]) > len(table):
        table.grad = table.new_zeros(table.shape).index_add_(0, *summed_rows(total))


def mean_over_ranks(gradient: Tensor, hosts: distributed.ProcessGroup) -> Tensor:
    """Average sparse gradients, which NCCL does not reduce. The `hosts` tell each other their sizes."""
    rows, values = stored_rows(gradient)
    sizes = torch.zeros(distributed.get_world_size(), dtype=torch.int64)
    sizes[distributed.get_rank()] = len(rows)
    distributed.all_reduce(sizes, group=hosts)
    counts = sizes.tolist()

    def concatenate_ranks(tensor: Tensor) -> Tensor:
        padded = tensor.new_zeros(max(*counts, 1), *tensor.shape[1:])
        padded[: len(tensor)] = tensor
        parts = [torch.empty_like(padded) for _ in counts]
        distributed.all_gather(parts, padded)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    return sparse_gradient(concatenate_ranks(rows), concatenate_ranks(values / len(counts)), gradient.shape)
