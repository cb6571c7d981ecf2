"""Training by rows where the kernels do not suit, as on a GPU, without ever waiting for the device.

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
from lightning_swem.training.device_internals import stored_rows

ACCELERATORS = ("cuda",)  # those that have sparse tensors


def has_sparse_tensors(table: Tensor) -> bool:
    return table.is_cpu or table.device.type in ACCELERATORS


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, which would first wait for all the work that the device has been given."""
    if not tensor.is_cpu or device.type not in ACCELERATORS:
        return tensor.to(device)
    if device.type == "cuda":  # from memory that is not pinned, the driver may still wait
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=True)


def send_indices(device: torch.device, *arrays: I32 | I64) -> list[Tensor]:
    return [send(torch.from_numpy(array), device).long() for array in arrays]


def sent_goal(goal: LossTargets, device: torch.device) -> LossTargets:
    return LossTargets(**{name: send(part, device) for name, part in vars(goal).items() if part is not None})


def touched(ids: I32, table_rows: int) -> tuple[I64, I32]:
    """The distinct rows, and each id's place among them. A batch without ids gets row 0, so that no table is empty."""
    rows, slots = distinct_rows(ids if len(ids) else np.zeros(1, np.int32), table_rows)
    return rows, slots[: len(ids)]


def gather(table: Tensor, rows: Tensor) -> Tensor:
    """(rows, width), which give the table a sparse gradient."""
    return functional.embedding(rows, table, sparse=True)


def sparse_gradient(rows: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    """It shares the memory of `values` (rows, width)."""
    return torch.sparse_coo_tensor(rows[None], values, shape, check_invariants=False)


def summed_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """A sparse gradient's rows in order, and their values. The last of a row's repeats has their sum, and the rest 0.

    Unlike `index_add`, this adds in a fixed order, so all ranks get the same bits.
    """
    rows, values = stored_rows(gradient)
    rows, order = rows.sort(stable=True)
    return rows, functional.embedding_bag(order, values, torch.searchsorted(rows, rows), mode="sum")


def make_room(table: Tensor, gradient: Tensor) -> None:
    """Before a `gradient` is added to the table's. Dense is the smaller form for a sum that would outgrow the table.

    Left sparse, torch would merge its repeats, and wait for their number.
    """
    so_far = table.grad
    if so_far is None or not (so_far.is_sparse and gradient.is_sparse):
        return
    if len(stored_rows(so_far)[0]) + len(stored_rows(gradient)[0]) > len(table):
        table.grad = table.new_zeros(table.shape).index_add_(0, *summed_rows(so_far))


def mean_over_ranks(gradient: Tensor, hosts: distributed.ProcessGroup) -> Tensor:
    """That of sparse gradients, which NCCL does not reduce. The `hosts` tell each other their sizes."""
    rows, values = stored_rows(gradient)
    counts = torch.zeros(distributed.get_world_size(), dtype=torch.int64)
    counts[distributed.get_rank()] = len(rows)
    distributed.all_reduce(counts, group=hosts)
    rows, values = (_joined(part, counts.tolist()) for part in (rows, values / len(counts)))
    return sparse_gradient(rows, values, gradient.shape)


def _joined(own: Tensor, counts: list[int]) -> Tensor:
    """Each rank's tensor in turn, given their lengths. They travel padded to one length."""
    padded = own.new_zeros(max(*counts, 1), *own.shape[1:])
    padded[: len(own)] = own
    parts = [torch.empty_like(padded) for _ in counts]
    distributed.all_gather(parts, padded)
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
