from lightning_swem.training.internals import uncompiled as uncompiled  # SHIM
