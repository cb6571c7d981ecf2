from lightning_swem.kernels.lanes import LANES as LANES  # SHIM
