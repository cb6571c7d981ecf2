"""Choosing between the CPU and a CUDA GPU."""

import os
from functools import cache

import torch

from lightning_swem.core.errors import InputError, first_line
from lightning_swem.core.notices import notice


def choose_accelerator(requested: str = "auto", devices: object = 1) -> str:
    """Return the Trainer's `accelerator`. Its "auto" would take a GPU that cannot work, or MPS over the kernels."""
    if requested not in ("auto", "gpu", "cuda"):
        return requested
    if not torch.cuda.is_available():
        return "cpu" if requested == "auto" else requested
    has_gpu_indices = isinstance(devices, list) or "," in str(devices)  # the first GPU may then be someone else's
    return "cuda" if has_gpu_indices else _probe_gpu(is_required=requested != "auto")


@cache
def _probe_gpu(is_required: bool) -> str:
    """Run a kernel, because `is_available` is also true of a GPU that this build of torch has no kernels for."""
    index = int(os.environ.get("LOCAL_RANK", 0)) % max(torch.cuda.device_count(), 1)
    try:
        torch.ones(1, device=f"cuda:{index}").item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        problem = f"torch cannot use the GPU ({first_line(error)})"
        if is_required:
            raise InputError(f"{problem}; leave out --trainer.accelerator to use the CPU.") from error
        notice(f"{problem}, so this runs on the CPU.")
        return "cpu"
    return "cuda"
