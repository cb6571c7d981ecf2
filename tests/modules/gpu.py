"""A stand-in for a CUDA GPU that torch can see, and may have no kernels for."""

from contextlib import contextmanager
from unittest import mock

import torch

from lightning_swem.training import accelerators

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


@contextmanager
def visible_gpu(error=None):
    real_ones = torch.ones

    def ones(*shape, device=None, **options):
        if not str(device).startswith("cuda"):
            return real_ones(*shape, device=device, **options)
        if error:
            raise RuntimeError(f"{error}\nCUDA kernel errors might be asynchronously reported at some other API call.")
        return real_ones(*shape, **options)

    accelerators._probe_gpu.cache_clear()
    try:
        with (
            mock.patch("torch.cuda.is_available", lambda: True),
            mock.patch("torch.cuda.is_current_stream_capturing", lambda: False),  # optimizers ask it of any GPU
            mock.patch("torch.ones", ones),
        ):
            yield
    finally:
        accelerators._probe_gpu.cache_clear()
