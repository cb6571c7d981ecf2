from lightning_swem.kernels.runtime import inner as inner  # SHIM
